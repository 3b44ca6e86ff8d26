"""Attack: step an image, or a crowd, across the islands."""

from dataclasses import replace
from typing import Any

import streamlit as st
import torch

from app import components, journeys, link, look, subject, waiting
from app.maps import Map
from app.parts import atlas, lanes, models, plan, sources
from app.store import Model
from app.subject import Subject
from gaussviz import InputError
from gaussviz.analysis.journey import Plan, proven_limit
from gaussviz.analysis.overview import has_use
from gaussviz.analysis.survey import familiar_images
from gaussviz.analysis.verdicts import Verdicts
from gaussviz.analysis.wording import ceiled, stretch_text
from gaussviz.attacks.geometry import LINF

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
    model = models.page_top(
        "Attack",
        "An attack nudges the pixels, step by step, to change the answer. Press Play or → to watch the point move.",
        "mnist-gauss-2d",
    )
    panel, picture = st.columns([1, 4.2], gap="medium")
    notices, stage = picture.container(gap="xsmall"), picture.container()
    with panel:
        mode = link.choice(link.segments, "Attack", "mode", MODES, label_visibility="collapsed", width="stretch")
        crowded, controls = mode == "crowd", st.container()
        racers = [model, *_rival(model)]
        overview = any(has_use(racer.familiar.features) for racer in racers) and _wants_overview(crowded)
        if not crowded:
            sources.random_buttons(model)
        size, step_size, seed = _expert(model, crowded)
    with notices:
        chosen = subject.current(model)
    verdicts = [] if crowded else [racer.judge(chosen.image[None]) for racer in racers]
    with controls:
        planned = plan.controls(model, must_pull=any(verdict.outlier for verdict in verdicts))
    planned = replace(planned, step_size=step_size and step_size * planned.eps, seed=seed)

    with notices:
        if crowded:
            runs = [_crowd(racer, planned, size, overview, model) for racer in racers]
        else:
            runs = [
                _single(racer, chosen, said, planned, overview) for racer, said in zip(racers, verdicts, strict=True)
            ]
    shown, packed = zip(*runs, strict=True)
    identity = repr((chosen.key, planned, crowded, size, [(each.model.key, hash(each.still)) for each in shown]))
    with stage:
        components.player({"id": identity, "lanes": packed, "colours": look.OUTCOME_COLOURS})
        look.note(f"{shown[0].explanation()} {_footnote(crowded, chosen, model, planned)}")


def _rival(model: Model) -> list[Model]:
    if not (offered := models.relatives(model)):
        return []
    options = {ALONE: "Race another model…"} | {name: f"Race {name}" for name in offered}
    name = link.choice(st.selectbox, "Race against", "rival", options, label_visibility="collapsed")
    return [] if name == ALONE else models.open_all([offered[name]])


def _wants_overview(crowded: bool) -> bool:
    name, usual = ("crowd_view", "overview") if crowded else ("trail_view", "pair")
    return link.choice(link.segments, "View", name, VIEWS, usual, label_visibility="collapsed") == "overview"


def _expert(model: Model, crowded: bool) -> tuple[int, float | None, int | None]:
    """The crowd's size, the step as a share of ε, and the seed of a random start."""
    with st.popover("Expert", icon=":material/tune:"):
        size = link.number("Images in a crowd", "crowd", model.effort.crowd, 10, 1000, step=10, disabled=not crowded)
        stride = link.number(
            "Step size, in % of ε", "stride", 0, 0, 100, help="0 stands for 2.5 ε divided by the steps."
        )
        seed = link.number("Seed of a random start", "seed", 0, 0, 10**6, help="0 starts from the image itself.")
    return size, stride / 100 or None, seed or None


def _single(model: Model, chosen: Subject, verdict: Verdicts, planned: Plan, overview: bool) -> Run:
    _forewarn(model, chosen, verdict, planned)
    with waiting.bar() as listener:
        journey = journeys.of_one(model, chosen, verdict, planned, listener)
    shown = atlas.choose_map(model, journey.pair(), overview=overview, around=journey.features[:, 0])
    return shown, lanes.single(shown, journey, planned, verdict.headline_radius() or 0, chosen.label_in(model))


def _crowd(model: Model, planned: Plan, size: int, overview: bool, leader: Model) -> Run:
    """The first test images; for the two-island view, the first of the two classes that the `leader` confuses most."""
    first, second = leader.familiar.most_confused()
    pair = (first, second) if planned.target in (None, first, second) else (first, planned.target)
    test, shown = familiar_images(model.network).images, atlas.choose_map(model, pair, overview=overview)
    wanted = torch.ones_like(test.labels, dtype=torch.bool) if planned.target is None else test.labels != planned.target
    if not (overview or leader.flat):
        wanted &= torch.isin(test.labels, torch.tensor(pair))
    index = wanted.nonzero()[:size, 0]
    if len(index) == 0:
        raise InputError("There are no test images of another class than the target.")
    with waiting.bar() as listener:
        journey = journeys.of_crowd(model, repr(index.tolist()), *test.take(index), planned, listener)
    return shown, lanes.crowd(shown, journey)


def _forewarn(model: Model, chosen: Subject, verdict: Verdicts, planned: Plan) -> None:
    """Whatever is known before the first step."""
    label, pixels = int(verdict.presumed_labels()), chosen.image.numel()
    reach = planned.ball.l2_reach(planned.eps, pixels)
    if label == planned.target:
        look.notice(
            f"{model.name} reads this image as {model.classes[label]} already, so the attack only strengthens that."
        )
    if not verdict.outlier and chosen.truth not in (None, model.classes[label]):
        look.notice(
            f"{model.name} is wrong from the start: the label is {chosen.truth}. The attack sets out from its answer."
        )
    if limit := proven_limit(verdict.proof, label, reach):
        size = f"an L2 change of at most {ceiled(reach)}" if planned.ball is LINF else f"L2 {reach:g}"
        look.notice(f"This budget is provably too small for {model.name}: within {size}, {_LIMITS[limit]}.", "proof")
    elif 0 < planned.eps < 1 / 255:
        look.notice("This budget is less than one grey level, so an 8-bit image cannot change at all.")


def _footnote(crowded: bool, chosen: Subject, model: Model, planned: Plan) -> str:
    if crowded:
        return (
            "Held is accepted by its own class, rejected is out at sea, and fooled is accepted by a wrong class. "
            "These counts are this one attack's; the Compare page has the worst case."
        )
    reach, lipschitz = planned.ball.l2_reach(planned.eps, chosen.image.numel()), model.judge.lipschitz
    grey = " In the change, orange is lighter and blue darker." * (len(chosen.image) == 1)
    leash = (
        f" The budget allows an L2 change of {ceiled(reach)}, which moves the point at most "
        f"L = {stretch_text(lipschitz)} times as far: that is the dashed leash."
    ) * (lipschitz < _USEFUL_LEASH)
    return f"The image is {chosen.name}, and each step is judged as an 8-bit file.{grey}{leash}"
