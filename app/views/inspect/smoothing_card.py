"""A randomised-smoothing radius for the image under study, on request. A hardened model shows its vote."""

import streamlit as st

from app.frontend import html
from app.state import proofs
from app.state.model_cache import Model
from app.state.selected_image import SelectedImage
from app.views.inspect.verdict_card import figure
from gaussviz.certificates.by_smoothing import ABSTAINS, Smoothing
from gaussviz.certificates.by_vote import Copies, Vote
from gaussviz.certificates.noise_level import SIGMAS
from gaussviz.certificates.proof import NORMS, Proof
from gaussviz.formats import floored

_OWN = 0.0  # stands for the model's default σ


def show(model: Model, chosen: SelectedImage) -> None:
    if copies := proofs.copies(model, chosen):
        _vote(model, copies)
        return
    explanation = "Classifies many noisy copies of the image. It works for any network, and holds with a probability."
    with st.container(horizontal=True, vertical_alignment="center"):
        clicked = st.button("Find a radius by randomised smoothing", icon=":material/grain:", help=explanation)
        sigma = st.selectbox(
            "Noise",
            [_OWN, *SIGMAS],
            format_func=lambda it: f"Noise of σ = {it:g}" if it else "Noise that suits the model",
            key="smoothing_sigma",
            label_visibility="collapsed",
            width=230,
        )
    asked, smoothing = (model.key, chosen.key, sigma), Smoothing(sigma=sigma or None)
    if clicked:
        with html.progress_bar() as listener:
            caveat = smoothing.caveat(model.predictor, listener)
            proof = smoothing.prove(model.predictor, chosen.image[None], "l2", listener)
        st.session_state["smoothed"] = asked, proof, caveat
    answered, *result = st.session_state.get("smoothed", (None,))
    if answered == asked:
        _card(model, chosen, *result)


def _vote(model: Model, copies: Copies) -> None:
    html.show(
        '<div class="gv-card gv-vote"><div class="gv-row">{}{}<p class="gv-note gv-grow">{} {}</p></div></div>',
        html.figure(html.pixels_url(copies.noisy), "A noisy copy", 96, crisp=False),
        html.figure(html.pixels_url(copies.denoised), "Denoised", 96, crisp=False),
        Vote().caveat(model.predictor),
        "Its point on the map is that of a typical copy among the winners.",
    )


def _difference(model: Model, chosen: SelectedImage, label: int) -> str:
    """Where the smoothed classifier's answer is not the verdict above."""
    verdict = proofs.verdict(model, chosen)
    if label == ABSTAINS or (label == int(verdict.label) and not verdict.outlier):
        return ""
    own = "an outlier" if verdict.outlier else model.classes[verdict.label]
    return (
        f"This is not a proof of the verdict above, which is {own}: under noise the answer is {model.classes[label]}, "
        "and the radius is about that. A hardened model has one answer for both: see `gaussviz harden`."
    )


def _card(model: Model, chosen: SelectedImage, proof: Proof, caveat: str) -> None:
    label, draws = int(proof.label), proof.draws
    answer = "abstains" if label == ABSTAINS else html.chip(label, model.classes[label])
    figures = [figure("smoothed-answer", "The smoothed classifier's answer", answer, f"from {draws:,} noisy copies")]
    if label == ABSTAINS:
        caveat = f"No class has a clear majority, so there is no radius: try less noise. {caveat}"
    else:
        for norm, symbol in NORMS.items():
            radius = floored(float(proof.in_norm(norm, chosen.image.numel()).radius))
            remark = f"with probability {proof.probability:.1%}"
            figures.append(figure(f"smoothed-{norm}", f"Its radius ({symbol})", radius, remark))
    if difference := _difference(model, chosen, label):
        html.notice(difference, "caution")
    html.show(
        '<div class="gv-card gv-smoothed"><dl class="gv-stats">{}</dl><p class="gv-note">{}</p></div>',
        html.joined(figures),
        caveat,
    )
