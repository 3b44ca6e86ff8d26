"""Attack: step an image, or a crowd, across the islands."""

from dataclasses import replace
from typing import Any

import streamlit as st
import torch

from app import frontend
from app.state import attack_traces, selected_image, url_state
from app.state.model_cache import Model
from app.state.selected_image import SelectedImage
from app.widgets import attack_form, html, image_sources, map_panel, model_picker, player, progress
from app.widgets.maps import Map
from gaussviz import InputError
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.trace import AttackConfig, proven_limit
from gaussviz.inference.features import familiar_images
from gaussviz.inference.predictor import Verdicts
from gaussviz.maps.overview import has_use
from gaussviz.reporting.formats import ceiled, stretch_text

MODES = {"one": "One image", "crowd": "Crowd"}
VIEWS = {"pair": "Two islands", "overview": "Overview"}
ALONE = "none"
_USEFUL_LEASH = 10  # with a larger L it lies far off the map
Run = tuple[Map, dict[str, Any]]  # a model's map, and its lane in the player
_LIMITS = {
    "held": "it stays on its island and keeps its class",
    "class": "its nearest class cannot change, though it may be pushed out to sea",
    "unfooled": "no other class can accept it, though it may be pushed out to sea",
    "outlier": "it stays an outlier",
}


def show() -> None:
    model = model_picker.page_top(
        "Attack",
        "An attack nudges the pixels, step by step, to change the answer. Press Play or → to watch the point move.",
        "mnist-gauss-2d",
    )
    panel, picture = st.columns([1, 4.2], gap="medium")
    notices, stage = picture.container(gap="xsmall"), picture.container()
    with panel:
        mode = url_state.choice(
            url_state.segments, "Attack", "mode", MODES, label_visibility="collapsed", width="stretch"
        )
        crowded, controls = mode == "crowd", st.container()
        racers = [model, *_rival(model)]
        overview = any(has_use(racer.familiar.features) for racer in racers) and _wants_overview(crowded)
        if not crowded:
            image_sources.random_buttons(model)
        size, step_size, seed = _expert(model, crowded)
    with notices:
        chosen = selected_image.current(model)
    verdicts = [] if crowded else [racer.predictor(chosen.image[None]) for racer in racers]
    with controls:
        config = attack_form.controls(model, must_pull=any(verdict.outlier for verdict in verdicts))
    config = replace(config, step_size=step_size and step_size * config.eps, seed=seed)

    with notices:
        if crowded:
            runs = [_crowd(racer, config, size, overview, model) for racer in racers]
        else:
            runs = [
                _single(racer, chosen, said, config, overview) for racer, said in zip(racers, verdicts, strict=True)
            ]
    shown, packed = zip(*runs, strict=True)
    identity = repr((chosen.key, config, crowded, size, [(each.model.key, hash(each.still)) for each in shown]))
    with stage:
        frontend.player({"id": identity, "lanes": packed, "colours": html.OUTCOME_COLOURS})
        html.note(f"{shown[0].explanation()} {_footnote(crowded, chosen, model, config)}")


def _rival(model: Model) -> list[Model]:
    if not (offered := model_picker.relatives(model)):
        return []
    options = {ALONE: "Race another model…"} | {name: f"Race {name}" for name in offered}
    name = url_state.choice(st.selectbox, "Race against", "rival", options, label_visibility="collapsed")
    return [] if name == ALONE else model_picker.open_all([offered[name]])


def _wants_overview(crowded: bool) -> bool:
    name, usual = ("crowd_view", "overview") if crowded else ("trail_view", "pair")
    return url_state.choice(url_state.segments, "View", name, VIEWS, usual, label_visibility="collapsed") == "overview"


def _expert(model: Model, crowded: bool) -> tuple[int, float | None, int | None]:
    """The crowd's size, the step as a share of ε, and the seed of a random start."""
    with st.popover("Expert", icon=":material/tune:"):
        size = url_state.number(
            "Images in a crowd", "crowd", model.effort.crowd, 10, 1000, step=10, disabled=not crowded
        )
        stride = url_state.number(
            "Step size, in % of ε", "stride", 0, 0, 100, help="0 stands for 2.5 ε divided by the steps."
        )
        seed = url_state.number("Seed of a random start", "seed", 0, 0, 10**6, help="0 starts from the image itself.")
    return size, stride / 100 or None, seed or None


def _single(model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig, overview: bool) -> Run:
    _forewarn(model, chosen, verdict, config)
    with progress.bar() as listener:
        trace = attack_traces.of_one(model, chosen, verdict, config, listener)
    shown = map_panel.choose_map(model, trace.pair(), overview=overview, around=trace.features[:, 0])
    return shown, player.single(shown, trace, config, verdict.headline_radius() or 0, chosen.label_in(model))


def _crowd(model: Model, config: AttackConfig, size: int, overview: bool, leader: Model) -> Run:
    """The first test images; for the two-island view, the first of the two classes that the `leader` confuses most."""
    first, second = leader.familiar.most_confused()
    pair = (first, second) if config.target in (None, first, second) else (first, config.target)
    test, shown = familiar_images(model.network).images, map_panel.choose_map(model, pair, overview=overview)
    wanted = torch.ones_like(test.labels, dtype=torch.bool) if config.target is None else test.labels != config.target
    if not (overview or leader.flat):
        wanted &= torch.isin(test.labels, torch.tensor(pair))
    index = wanted.nonzero()[:size, 0]
    if len(index) == 0:
        raise InputError("There are no test images of another class than the target.")
    with progress.bar() as listener:
        trace = attack_traces.of_crowd(model, repr(index.tolist()), *test.take(index), config, listener)
    return shown, player.crowd(shown, trace)


def _forewarn(model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig) -> None:
    """Whatever is known before the first step."""
    label, pixels = int(verdict.presumed_labels()), chosen.image.numel()
    reach = config.ball.l2_reach(config.eps, pixels)
    if label == config.target:
        html.notice(
            f"{model.name} reads this image as {model.classes[label]} already, so the attack only strengthens that."
        )
    if not verdict.outlier and chosen.truth not in (None, model.classes[label]):
        html.notice(
            f"{model.name} is wrong from the start: the label is {chosen.truth}. The attack sets out from its answer."
        )
    if limit := proven_limit(verdict.proof, label, reach):
        size = f"an L2 change of at most {ceiled(reach)}" if config.ball is LINF else f"L2 {reach:g}"
        html.notice(f"This budget is provably too small for {model.name}: within {size}, {_LIMITS[limit]}.", "proof")
    elif 0 < config.eps < 1 / 255:
        html.notice("This budget is less than one grey level, so an 8-bit image cannot change at all.")


def _footnote(crowded: bool, chosen: SelectedImage, model: Model, config: AttackConfig) -> str:
    if crowded:
        return (
            "Held is accepted by its own class, rejected is out at sea, and fooled is accepted by a wrong class. "
            "These counts are this one attack's; the Compare page has the worst case."
        )
    reach, lipschitz = config.ball.l2_reach(config.eps, chosen.image.numel()), model.predictor.lipschitz
    grey = " In the change, orange is lighter and blue darker." * (len(chosen.image) == 1)
    leash = (
        f" The budget allows an L2 change of {ceiled(reach)}, which moves the point at most "
        f"L = {stretch_text(lipschitz)} times as far: that is the dashed leash."
    ) * (lipschitz < _USEFUL_LEASH)
    return f"The image is {chosen.name}, and each step is judged as an 8-bit file.{grey}{leash}"
