"""Inspect: what a model makes of one image, and what can be proven about that."""

import streamlit as st
import torch
from torch import Tensor

from app import pages
from app.frontend.payloads import Mark, Segment
from app.state import attack_traces, selected_image, url_state
from app.state.model_cache import Model, cached
from app.state.selected_image import SelectedImage
from app.widgets import batch_table, charts, html, image_sources, map_panel, maps, model_picker, verdict_card
from gaussviz.attacks.bracket import Bracket, TheoremTwo, bracket
from gaussviz.certificates.lipschitz import layer_bounds
from gaussviz.inference.predictor import Verdicts
from gaussviz.reporting.curves import certified_axis, certified_curves
from gaussviz.reporting.formats import ceiled, stretch_text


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
        judged = model.predictor(chosen.image[None])
        verdict_card.card(model, chosen, judged)
        verdict_card.peers(_peers(model), chosen)
        bracket_slot = st.container()
    with bringing:
        _bring(model, chosen, judged)
    batch_table.show(model)
    with bracket_slot:
        found = _bracket(model, chosen.key, chosen.image) if model.effort.brisk or _asked_for(model, chosen) else None
        if found:
            verdict_card.bracket_bar(found)
    picture, numbers = st.columns([1.7, 1], gap="medium")
    with picture:
        _map(model, judged, found)
    with numbers:
        html.section("Every class" if len(model.classes) <= html.MANY_CLASSES else "The nearest classes")
        verdict_card.class_table(judged)
        _nearest(model, judged)
    _certificate(model, chosen, judged)
    url_state.publish()
    attack_traces.prefetch(model, chosen, judged)


def _asked_for(model: Model, chosen: SelectedImage) -> bool:
    """A large network's smallest attack takes a while, so it waits for a click."""
    asked = model.key, chosen.key
    if st.session_state.get("bracket_for") != asked:
        label = "Find the smallest change that breaks it"
        st.button(label, icon=":material/straighten:", on_click=st.session_state.update, kwargs={"bracket_for": asked})
    return st.session_state.get("bracket_for") == asked


@cached(64, "Searching for the smallest attack")
def _bracket(model: Model, key: str, _image: Tensor) -> Bracket:
    return bracket(model.network, model.predictor, _image)


def _peers(model: Model) -> list[Model]:
    """The paper's network and softmax on the same data, with the same kind of map where there is a choice."""
    entries = [*model_picker.relatives(model, flat=model.flat).values(), *model_picker.relatives(model).values()]
    methods = [method for method in ("gauss", "softmax", "certified") if method != model.network.card.method]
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


def _map(model: Model, judged: Verdicts, found: Bracket | None) -> None:
    disc = "No change within the certified radius can move the point out of the green disc."
    html.section("On the map", disc * judged.proof.proven)
    shown = maps.exact_map(model, found.pair if found else judged.top_two(), judged.features)
    marks = [map_panel.mark(shown, judged, "this image")]
    if found and found.broken:
        marks.append(map_panel.mark(shown, found.after, "smallest attack", shape=3))
    discs = shown.disc(torch.tensor(marks[0]["at"]), judged.headline_radius() or 0, "certified", "certified:")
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
            discs=discs,
            segments=segments,
            focus=[mark["at"] for mark in marks],
            faint=True,
        )


def _segments(shown: maps.Map, found: Bracket, terms: TheoremTwo, marks: list[Mark]) -> list[Segment]:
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
    empty = " A bound below zero says nothing." * (terms.bound < 0)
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


def _certificate(model: Model, chosen: SelectedImage, judged: Verdicts) -> None:
    if not judged.proof.proven:
        return
    details = st.expander("The certificate in detail", key="details", on_change="rerun")
    if not details.open:
        return
    promises, layers, curve = details.columns(3, gap="medium")
    with promises:
        html.section("What is proven", "Each radius is a distance in feature space, divided by L.")
        verdict_card.radii_table(model, judged, chosen.image.numel())
    with layers:
        html.section(
            f"L = {stretch_text(judged.proof.lipschitz)}",
            "The most that the network can stretch a change: the product of its layers' bounds, rounded up.",
        )
        bounds = {name: bound for name, bound in layer_bounds(model.network).items() if bound != 1}
        charts.draw(charts.layer_shares(bounds), "layers")
    with curve:
        html.section("Over many images", "The true robust accuracy lies between the two curves.")
        if (evaluation := model.evaluation()) and evaluation.certificates:
            charts.draw(charts.curves(certified_curves(evaluation), "L2 radius", certified_axis(evaluation)), "curve")
        else:
            html.note("Evaluate this model on the Compare page to see its curves.")
