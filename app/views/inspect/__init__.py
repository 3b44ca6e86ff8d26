"""Inspect: what a model makes of one image, and what can be proven about that."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import streamlit as st
import torch
from streamlit.delta_generator import DeltaGenerator
from torch import Tensor

from app import frontend, pages
from app.frontend import html
from app.frontend.payloads import Mark, Segment
from app.state import attack_traces, proofs, selected_image, url_state
from app.state.model_cache import Model, cached_for_images
from app.state.proofs import Proofs
from app.state.selected_image import SelectedImage
from app.views.inspect import batch_table, smoothing_card, verdict_card, why
from app.widgets import charts, image_sources, map_data, map_panel, model_picker
from gaussviz.attacks.bracket import Bracket, TheoremTwo, bracket
from gaussviz.attacks.geometry import BALLS
from gaussviz.certificates.proof import NORMS, Proof
from gaussviz.formats import ceiled, floored, stretch_text
from gaussviz.inference.features import score_features
from gaussviz.inference.prediction import Verdicts
from gaussviz.reporting.curves import certified_axis, certified_curves


def show() -> None:
    model = model_picker.page_top(
        "Inspect an image",
        "What the model answers, how sure it is, and how far that answer is proven to hold.",
        "mnist-certified",
    )
    bringing, answering = st.columns([1, 2.5], gap="medium")
    with answering:
        image_sources.read_arrivals(model)
        chosen = selected_image.current(model)
        judged = proofs.verdict(model, chosen)
        card = st.empty()
        if model.promise:
            html.note(model.promise)
        table_slot = st.container()
        page = _Page(model, chosen, judged, card, st.empty(), st.empty())
        smoothing_slot = st.container()
    best = _best(page) if st.session_state.get("proven_for") == (model.key, chosen.key) else None
    _draw_card(page, best)
    with bringing:
        _bring(model, chosen, judged)
    if not best:
        _draw_card(page, proofs.quick(chosen, judged) if model.has_quick_proof or judged.voted else None)
        _draw_peers(page, lambda peer: proofs.verdict(peer, chosen).proof if peer.has_quick_proof else None)
    with table_slot:
        fill_in_table = batch_table.show(model)
    frontend.reveal(".gv-verdict")
    attacked = model.effort.brisk or _asked_for(page)
    if attacked and not (best and model.effort.brisk):
        with page.bracket:
            verdict_card.waiting_for_brackets()
    with smoothing_slot:
        smoothing_card.show(model, chosen)
    found = _bracket(model, chosen.key, "l2", chosen.image) if attacked else None
    _details(model, chosen, judged, found)
    why_slot, certificate_slot = st.container(), st.container()
    url_state.publish()
    with why_slot:
        why.show(model, chosen)
    best = _prove(page, attacked)
    with certificate_slot:
        _certificate(model, judged, best)
    fill_in_table()
    _prefetch_attack(model, chosen, judged)


class _Page(NamedTuple):
    """What is studied, and the places that are drawn again as better proofs come in."""

    model: Model
    chosen: SelectedImage
    judged: Verdicts
    card: DeltaGenerator
    peers: DeltaGenerator
    bracket: DeltaGenerator


def _draw_card(page: _Page, known: Proofs | None) -> None:
    with page.card:
        verdict_card.card(page.model, page.chosen, page.judged, known)


def _draw_peers(page: _Page, proving: Callable[[Model], Proof | None]) -> None:
    known = {peer: proving(peer) for peer in _peers(page.model)}
    with page.peers:
        verdict_card.peers(known, page.chosen)


def _best(page: _Page) -> Proofs:
    return {norm: proofs.best(page.model, page.chosen, norm) for norm in NORMS}


def _prove(page: _Page, attacked: bool) -> Proofs:
    """The slow part, which comes last: the best proofs, and both sides of the bracket."""
    for known in proofs.growing(page.model, page.chosen):
        _draw_card(page, known)
    model, chosen, best = page.model, page.chosen, _best(page)
    _draw_card(page, best)
    if attacked:
        sides = {norm: _bracket(model, chosen.key, norm, chosen.image) for norm in best}
        outlier = bool(page.judged.outlier)
        with page.bracket:
            verdict_card.brackets_card(
                [replace(side, proven=best[norm].headline(outlier)) for norm, side in sides.items()]
            )
    _draw_peers(page, lambda peer: proofs.best(peer, chosen, "l2"))
    st.session_state["proven_for"] = model.key, chosen.key
    return best


def _details(model: Model, chosen: SelectedImage, judged: Verdicts, found: Bracket | None) -> None:
    picture, numbers = st.columns([1.7, 1], gap="medium")
    with picture:
        _map(model, chosen, judged, found)
    with numbers:
        html.section("Every class" if len(model.classes) <= html.MANY_CLASSES else "The nearest classes")
        verdict_card.class_table(judged)
        _nearest(model, judged)


def _asked_for(page: _Page) -> bool:
    """A large network's smallest attack takes a while, so it waits for a click."""
    asked = page.model.key, page.chosen.key
    if st.session_state.get("bracket_for") != asked:
        label = "Find the smallest change that breaks it"
        page.bracket.button(
            label, icon=":material/straighten:", on_click=st.session_state.update, kwargs={"bracket_for": asked}
        )
    return st.session_state.get("bracket_for") == asked


@cached_for_images(128)
def _bracket(model: Model, key: str, norm: str, _image: Tensor) -> Bracket:
    return bracket(model.network, model.predictor, _image, BALLS[norm])


def _peers(model: Model) -> list[Model]:
    """The paper's network and softmax on the same data, with the same kind of map where there is a choice."""
    entries = [*model_picker.peers(model).values(), *model_picker.relatives(model).values()]
    methods = [
        method
        for method in ("gauss", "softmax", "certified", "adopted", "hardened")
        if method != model.network.card.method
    ]
    firsts = [next((entry for entry in entries if entry.card.method == method), None) for method in methods]
    return model_picker.open_all([entry for entry in firsts if entry][:2])


def _bring(model: Model, chosen: SelectedImage, judged: Verdicts) -> None:
    uploading, *drawing, sampling = st.tabs(
        ["Upload", *["Draw"] * (model.network.card.preparation != "photo"), "Samples"]
    )
    with uploading:
        image_sources.upload(model)
    for tab in drawing:
        with tab:
            image_sources.draw()
    with sampling:
        image_sources.samples(model)
    image_sources.cleaning_switch()
    label = "Attack it toward an island" if judged.outlier else "Attack this image"
    st.button(label, icon=":material/swords:", type="primary", on_click=_attack, args=(model,))


def _attack(model: Model) -> None:
    url_state.remember("model", model.name)
    url_state.forget("mode")
    pages.go("attack")


def _map(model: Model, chosen: SelectedImage, judged: Verdicts, found: Bracket | None) -> None:
    top = st.container(horizontal=True, vertical_alignment="center")
    title = top.container()
    with top:
        view = map_panel.chosen_view([model], "image_view")
    shown = map_panel.choose_map(model, view, found.pair if found else judged.top_two(), judged.features)
    label = "this image"
    if not (model.has_quick_proof or judged.voted):
        radius = proofs.best(model, chosen, "l2").headline(bool(judged.outlier))
        label += f", certified: L2 {floored(radius)}" if radius else ""
    marks = [map_panel.mark(shown, judged, label, chosen.image)]
    if found and found.broken:
        marks.append(map_panel.mark(shown, found.after, "smallest attack", found.image, shape=3))
    copies = proofs.copies(model, chosen)
    clouds = [shown.cloud(score_features(model.network, copies.penultimate), "noisy copies")] if copies else []
    discs = shown.certified_disc(torch.tensor(marks[0]["at"]), judged)
    discs += shown.lipschitz_ring(judged)
    with title:
        promise = "No change smaller than the size on the green line can move the point across it."
        html.section("On the map", promise if discs else "")
    slot = st.container()
    terms = found.theorem_two if found and shown.centroid(found.pair[0]) else None
    segments = []
    if (
        found
        and terms
        and url_state.toggle(
            "Show Theorem 2's terms", "terms", help="The paper's Figure 2b, for this image and its smallest attack."
        )
    ):
        segments = _segments(shown, found, terms, marks)
        html.note(_theorem_two(terms, found))
    with slot:
        map_panel.show_map(
            "map",
            shown,
            "470px",
            marks=marks,
            clouds=clouds,
            discs=discs,
            segments=segments,
            focus=[mark["at"] for mark in marks],
            close_up=True,
            faint=True,
        )


def _segments(shown: map_data.Map, found: Bracket, terms: TheoremTwo, marks: list[Mark]) -> list[Segment]:
    home, away = (shown.centroid(k) for k in found.pair)
    assert home
    assert away
    lines = (
        (home, away, "a", terms.between),
        (marks[1]["at"], away, "b", terms.from_attacked),
        (marks[0]["at"], home, "c", terms.from_image),
    )
    return [{"from": start, "to": end, "label": f"{name} = {length:.2f}"} for start, end, name, length in lines]


def _theorem_two(terms: TheoremTwo, found: Bracket) -> str:
    says = (
        f"Theorem 2 bounds an attack by (a − b − c) / L = ({terms.between:.2f} − {terms.from_attacked:.2f} − "
        f"{terms.from_image:.2f}) / {stretch_text(terms.lipschitz)} = {terms.bound:.2g}, "
        f"and this one has size {ceiled(found.broken or 0)}."
    )
    empty = " A bound below zero says nothing." if terms.bound < 0 else ""
    return f"{says}{empty} As b depends on the attack, the certified radius uses the distance to the border instead."


def _nearest(model: Model, judged: Verdicts) -> None:
    if (images := model.images(model.data)) is None:
        return
    html.section("Nearest test images", "With their labels and their distances in feature space.")
    figures = []
    for distance, index in zip(*model.familiar.nearest(judged.features[0], 6), strict=True):
        near, label = selected_image.sample(images, int(index)), int(model.familiar.labels[index])
        caption = html.markup("{}<br>{:.2f}", html.chip(label, model.classes[label]), float(distance))
        figures.append(html.figure(html.pixels_url(near.image, 64), caption, 62))
    html.gallery(figures)


def _certificate(model: Model, judged: Verdicts, best: Proofs) -> None:
    if judged.voted or not judged.proof.proven:
        return
    details = st.expander("The certificate in detail", key="details", on_change="rerun")
    if not details.open:
        return
    promises, layers, curve = details.columns(3, gap="medium")
    with promises:
        html.section("What is proven", "Each is the better of two proofs: the Lipschitz bound, and linear bounds.")
        verdict_card.radii_table(model, judged, best)
    with layers:
        html.section(
            f"L = {stretch_text(judged.proof.lipschitz)}",
            "The most that the network can stretch a change: the product of its layers' bounds, rounded up.",
        )
        bounds = {name: bound for name, bound in model.predictor.layer_bounds().items() if bound != 1}
        charts.draw(charts.layer_shares(bounds), "layers")
    with curve:
        html.section("Over many images", "The true robust accuracy lies between the two curves.")
        if (evaluation := model.evaluation()) and evaluation.certificates:
            charts.draw(charts.curves(certified_curves(evaluation), "L2 radius", certified_axis(evaluation)), "curve")
        else:
            html.note("Evaluate this model on the Compare page to see its curves.")


def _prefetch_attack(model: Model, chosen: SelectedImage, verdict: Verdicts) -> None:
    """Record the usual attack while the visitor is still reading, so that the Attack page opens at once."""
    if model.effort.brisk:
        recorder = attack_traces.of_one(model, chosen, verdict, attack_traces.default_config(model))
        deque(attack_traces.watch([recorder]), maxlen=0)
        map_panel.choose_map(model)
