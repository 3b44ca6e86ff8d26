"""Inspect: what a model makes of one image, and what can be proven about that."""

from collections import deque
from collections.abc import Iterable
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
from app.state.model_cache import Model, cached_for_images, is_private
from app.state.proofs import Proofs
from app.state.selected_image import SelectedImage
from app.views.inspect import batch_table, smoothing_card, verdict_card, why
from app.widgets import charts, image_sources, map_data, map_panel, model_picker
from gaussviz.attacks.bracket import Bracket, TheoremTwo, bracket
from gaussviz.attacks.geometry import BALLS
from gaussviz.certificates.proof import NORMS
from gaussviz.formats import ceiled, stretch_text
from gaussviz.hardening.fitting import can_harden
from gaussviz.inference.features import score_features
from gaussviz.inference.prediction import Verdicts
from gaussviz.reporting.curves import certified_axis, certified_curves
from gaussviz.store.catalogue import Entry

_NEAREST = 6
MORE = {
    "why": "Why",
    "classes": "Every class",
    "proofs": "Proofs and attacks",
    "models": "Other models",
    "smoothing": "Smoothing",
}


class _Page(NamedTuple):
    """What is studied."""

    model: Model
    chosen: SelectedImage
    judged: Verdicts


def show() -> None:
    model = model_picker.page_top(
        "Inspect an image",
        "What the model answers, how sure it is, and how far that answer is proven to hold.",
        "mnist-certified",
    )
    notices = st.container(gap="xsmall")
    bringing, answering, mapping = st.columns([1, 1.45, 1.45], gap="medium")
    with notices:
        image_sources.read_arrivals(model)
        chosen = selected_image.current(model)
    page, card = _Page(model, chosen, proofs.verdict(model, chosen)), answering.empty()
    is_proven = st.session_state.get("proven_for") == (model.key, chosen.key)
    _draw_card(page, card, _best(page) if is_proven or model.has_quick_proof else None)
    with answering:
        _next_steps(page)
    with bringing:
        _bring(page)
    table_slot, more = st.container(), _chosen_part(model)
    attacked = more == "proofs" and (model.effort.brisk or _asked_for(page))
    with mapping:
        _map(page, _bracket(model, chosen.key, "l2", chosen.image) if attacked else None)
    frontend.reveal(".gv-verdict")
    url_state.publish()
    part_slot = st.container()
    _prove(page, card)
    with part_slot:
        _part(page, more, attacked)
    with table_slot:
        fill_in_table = batch_table.show(model)
    fill_in_table()
    _prefetch_attack(*page)


def _chosen_part(model: Model) -> str:
    titles = MORE | ({"smoothing": "The vote"} if model.network.traits.smoothed else {})
    lacking = {"models": not _peers(model), "smoothing": len(model.classes) == 1}
    if url_state.linked("terms"):
        url_state.remember("more", "proofs")
    offered = {name: title for name, title in titles.items() if not lacking.get(name)}
    return url_state.choice(url_state.segments, "More", "more", offered, label_visibility="collapsed")


def _part(page: _Page, name: str, attacked: bool) -> None:
    model, chosen, judged = page
    if name == "why":
        why.show(model, chosen)
    elif name == "classes":
        numbers, near = st.columns(2, gap="medium")
        with numbers:
            html.section("Every class" if len(model.classes) <= html.MANY_CLASSES else "The nearest classes")
            verdict_card.class_table(judged)
        with near:
            _nearest(page)
    elif name == "proofs":
        _proofs(page, attacked)
    elif name == "models":
        others = model_picker.open_all(_peers(model))
        verdict_card.peers({other: proofs.best(other, chosen, "l2") for other in others}, chosen)
    else:
        smoothing_card.show(model, chosen)


def _draw_card(page: _Page, card: DeltaGenerator, known: Proofs | None) -> None:
    with card:
        verdict_card.card(*page, known, why.reason(page.model, page.chosen), why.spots(page.model, page.chosen))


def _best(page: _Page, norms: Iterable[str] = ()) -> Proofs:
    """By default in the one norm that the card shows."""
    return {norm: proofs.best(page.model, page.chosen, norm) for norm in norms or page.model.network.card.norms[-1:]}


def _prove(page: _Page, card: DeltaGenerator) -> None:
    """The slow part of the card, which comes after the map."""
    model, chosen, judged = page
    if st.session_state.get("proven_for") == (model.key, chosen.key):
        return
    if judged.voted:
        _draw_card(page, card, proofs.quick(chosen, judged))
    for known in proofs.growing(model, chosen):
        _draw_card(page, card, known)
    _draw_card(page, card, _best(page))
    st.session_state["proven_for"] = model.key, chosen.key


def _proofs(page: _Page, attacked: bool) -> None:
    """The best proof in each norm, and both sides of the bracket."""
    (model, chosen, judged), radii, slot = page, st.empty(), st.empty()
    if attacked:
        with slot:
            verdict_card.waiting_for_brackets()
    best = _best(page, NORMS)
    with radii:
        verdict_card.radii(chosen, judged, best)
    if attacked:
        sides = {norm: _bracket(model, chosen.key, norm, chosen.image) for norm in best}
        with slot:
            verdict_card.brackets_card(
                [replace(side, proven=best[norm].headline(bool(judged.outlier))) for norm, side in sides.items()]
            )
    _certificate(model, judged, best)


def _next_steps(page: _Page) -> None:
    model = page.model
    with st.container(horizontal=True, gap="small"):
        label = "Attack it to get it accepted" if page.judged.outlier else "Attack this image"
        st.button(label, icon=":material/swords:", type="primary", on_click=_attack, args=(model,))
        if (
            is_private()
            and can_harden(model.network.card)
            and not (model.is_certified or model_picker.listed()[model.name].is_shipped)
        ):
            explanation = "Train lists your models, each with Harden, which makes a copy whose answers can be proven."
            st.button("Harden it for a proof", help=explanation, on_click=pages.go, args=("train",))
    if model.promise:
        html.note(model.promise)


def _asked_for(page: _Page) -> bool:
    """A large network's smallest attack takes a while, so it waits for a click."""
    asked = page.model.key, page.chosen.key
    if st.session_state.get("bracket_for") != asked:
        label = "Find the smallest change that breaks it"
        st.button(label, icon=":material/straighten:", on_click=st.session_state.update, kwargs={"bracket_for": asked})
    return st.session_state.get("bracket_for") == asked


@cached_for_images(128)
def _bracket(model: Model, key: str, norm: str, _image: Tensor) -> Bracket:
    return bracket(model.network, model.predictor, _image, BALLS[norm])


def _peers(model: Model) -> list[Entry]:
    """The paper's network and softmax on the same data, with the same kind of map where there is a choice."""
    entries = [*model_picker.peers(model).values(), *model_picker.relatives(model).values()]
    methods = [
        method
        for method in ("gauss", "softmax", "certified", "adopted", "hardened")
        if method != model.network.card.method
    ]
    firsts = [next((entry for entry in entries if entry.card.method == method), None) for method in methods]
    return [entry for entry in firsts if entry][:2]


def _bring(page: _Page) -> None:
    model, names = page.model, ["Upload", "Draw", "Camera", "Samples"]
    names = [name for name in names if name != "Draw" or model.network.card.preparation != "photo"]
    tabs = dict(zip(names, st.tabs(names, key="bringing", on_change="rerun"), strict=True))
    with tabs["Upload"]:
        image_sources.upload(model)
    if "Draw" in tabs:
        with tabs["Draw"]:
            image_sources.draw()
            html.show('<p class="gv-phone-answer">Read as {}</p>', verdict_card.answer(page.judged))
    if tabs["Camera"].open:
        with tabs["Camera"]:
            image_sources.camera()
    with tabs["Samples"]:
        image_sources.samples(model)
    image_sources.cleaning_switch()


def _attack(model: Model) -> None:
    url_state.remember("model", model.name)
    url_state.forget("mode")
    pages.go("attack")


def _map(page: _Page, found: Bracket | None) -> None:
    (model, chosen, judged), slot = page, st.container()
    view = map_panel.chosen_view([model], "image_view")
    shown = map_panel.choose_map(model, view, found.pair if found else judged.top_two(), judged.features)
    marks = [map_panel.mark(shown, judged, "this image", chosen.image)]
    if found and found.broken:
        marks.append(map_panel.mark(shown, found.after, "smallest attack", found.image, shape=3))
    copies = proofs.copies(model, chosen)
    clouds = [shown.cloud(score_features(model.network, copies.penultimate), "noisy copies")] if copies else []
    disc, ring = shown.certified_disc(torch.tensor(marks[0]["at"]), judged), shown.lipschitz_ring(judged)
    if ring:
        html.note(
            "The card's radius keeps this class the nearest. The green ring's smaller radius also keeps the "
            "image accepted."
        )
    elif disc:
        html.note("No change within the certified radius can move the point out of the green disc.")
    terms, segments = found.theorem_two if found and shown.centroid(found.pair[0]) else None, []
    explanation = "The paper's Figure 2b, for this image and its smallest attack."
    if found and terms and url_state.toggle("Show Theorem 2's terms", "terms", help=explanation):
        segments = _segments(shown, found, terms, marks)
        html.note(_theorem_two(terms, found))
    with slot:
        map_panel.show_map(
            "map",
            shown,
            "clamp(340px, 100vh - 330px, 520px)",
            explained=view != "archipelago",
            marks=marks,
            clouds=clouds,
            discs=disc + ring,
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


def _nearest(page: _Page) -> None:
    model, chosen, judged = page
    if (images := model.images(model.data)) is None:
        return
    html.section("Nearest test images", "With their labels and their distances in feature space.")
    figures = []
    for distance, index in zip(*model.familiar.nearest(judged.features[0], _NEAREST + 1), strict=True):
        near, label = selected_image.sample(images, int(index)), int(model.familiar.labels[index])
        caption = html.markup("{}<br>{:.2f}", html.chip(label, model.classes[label]), float(distance))
        if not torch.equal(near.image, chosen.image):
            figures.append(html.figure(html.pixels_url(near.image, 64), caption, 62))
    html.gallery(figures[:_NEAREST])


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
        recorder = attack_traces.of_one(model, chosen, verdict, attack_traces.default_config(model, verdict))
        deque(attack_traces.watch([recorder]), maxlen=0)
        map_panel.choose_map(model)
