"""An attack in the player: packed for the browser, and shown as its steps come."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import streamlit as st
from PIL import Image
from torch import Tensor

from app import frontend
from app.frontend import html
from app.frontend.payloads import CrowdDetail, Disc, Frame, ImageDetail, Milestone, PlayerData, Point, Recording
from app.state import attack_traces
from app.state.attack_traces import Recorded, Recorder
from app.state.model_cache import Model
from app.state.selected_image import SelectedImage
from app.widgets import map_data, map_panel
from app.widgets.map_data import Map, bulk_corners, numbers
from gaussviz.attacks.outcomes import Outcome, tally
from gaussviz.attacks.trace import (
    AttackConfig,
    AttackTrace,
    crowd_indices,
    crowd_pair,
    leading_classes,
    magnified_changes,
)
from gaussviz.data.images import NO_CLASS, rank_in_class
from gaussviz.data.prepare import to_png
from gaussviz.formats import confidence_text
from gaussviz.inference.features import familiar_images
from gaussviz.inference.prediction import Verdicts

LIGHTER, DARKER = np.array([255, 169, 14]), np.array([63, 144, 218])
USEFUL_LEASH = 10  # with a larger L it lies far off the map
_CHANGE_SIDE = 128
_CURVES = 3  # of a model with many classes


def _recording(
    chart: Map,
    trace: AttackTrace,
    places: Tensor,
    focus: list[Point],
    discs: list[Disc],
    detail: ImageDetail | CrowdDetail,
) -> Recording:
    return {
        "title": chart.model.name,
        "map": chart.payload({"faint": True, "focus": focus, "discs": discs, "close_up": detail["kind"] == "image"}),
        "places": numbers(places),
        "outcomes": trace.outcomes.tolist(),
        "detail": detail,
    }


def _crowd(chart: Map, recorded: Recorded) -> Recording:
    trace = recorded.trace
    places = chart.place(trace.features, trace.log_confidences, recorded.penultimate)
    detail: CrowdDetail = {
        "kind": "crowd",
        "counts": [list(tally(frame).values()) for frame in trace.outcomes],
        "faint": [not chart.has_island(label) for label in trace.labels.tolist()],
    }
    return _recording(chart, trace, places, bulk_corners(places.flatten(0, 1)), [], detail)


def _change_url(change: Tensor) -> str:
    """A change (C, H, W) from −1 to 1, on grey; or, for one channel, orange for lighter and blue for darker."""
    if len(change) > 1:
        return html.pixels_url(0.5 + change / 2, _CHANGE_SIDE)
    values = change[0].clamp(-1, 1).numpy()[..., None]
    pixels = np.abs(values) * np.where(values > 0, LIGHTER, DARKER)
    return html.data_url(html.encoded(Image.fromarray(pixels.astype(np.uint8))))


def _verdict(trace: AttackTrace, step: int, truth: int | None) -> str:
    outcome = Outcome(int(trace.outcomes[step, 0]))
    if outcome == Outcome.FOOLED and int(trace.log_confidences[step, 0].argmax()) == truth:
        return "Put right"
    return "Outlier" if outcome == Outcome.REJECTED and trace.labels[0] == NO_CLASS else outcome.name.title()


def _step_name(config: AttackConfig) -> str:
    return "Severity" if config.is_damage else "Step"


def _milestones(chart: Map, trace: AttackTrace, config: AttackConfig, truth: int | None) -> list[Milestone]:
    model, unit = chart.model, _step_name(config).lower()
    found: list[Milestone] = []
    if model.has_sea and (step := trace.left_island(model.network.head.log_tau)):
        found.append({"kind": "rejected", "step": step, "label": f"leaves its island, {unit} {step}"})
    if step := trace.fooled():
        verdict = _verdict(trace, step, truth).lower()
        found.append({"kind": "fooled", "step": step, "label": f"{verdict}, {unit} {step}"})
    return sorted(found, key=lambda milestone: milestone["step"])


def _image_detail(chart: Map, trace: AttackTrace, config: AttackConfig, truth: int | None) -> ImageDetail:
    model, images, scores = chart.model, trace.first_images, trace.log_confidences[:, 0]
    changes, magnification = magnified_changes(images)
    frames: list[Frame] = [
        {
            "image": html.data_url(to_png(images[step], model.name)),
            "change": _change_url(changes[step]),
            "size": f"{config.ball.symbol} size {size:.3g}",
            "predicted": int(scores[step].argmax()),
            "confidence": confidence_text(float(scores[step].max().exp())),
            "verdict": _verdict(trace, step, truth),
        }
        for step, size in enumerate(config.ball.size(images - images[0]))
    ]
    many = len(model.classes) > html.MANY_CLASSES
    charted = leading_classes(trace, _CURVES) if many else range(len(model.classes))
    return {
        "kind": "image",
        "classes": chart.class_styles(),
        "frames": frames,
        "curves": [{"class_index": k, "values": numbers(scores[:, k].exp(), 6)} for k in charted],
        "milestones": _milestones(chart, trace, config, truth),
        "tau": model.tau if model.has_sea else None,
        "magnification": magnification,
    }


def _single(
    chart: Map, recorded: Recorded, config: AttackConfig, verdict: Verdicts | None, truth: int | None
) -> Recording:
    """`verdict` is on the image as it was. One that starts out misread may be pulled onto its `truth`."""
    trace = recorded.trace
    places = chart.place(trace.features, trace.log_confidences, recorded.penultimate)
    start, discs = places[0, 0], []
    if verdict and not config.is_damage and math.isfinite(chart.model.predictor.lipschitz):
        reach = config.ball.l2_reach(config.eps, trace.first_images[0].numel())
        discs += chart.disc(start, reach, "leash", "leash:")
        discs += chart.certified_disc(start, verdict)
        if chart.model.predictor.lipschitz < USEFUL_LEASH or reach <= verdict.proof.island_radius:
            discs += chart.lipschitz_ring(verdict, reach)
    return _recording(chart, trace, places, numbers(places[:, 0]), discs, _image_detail(chart, trace, config, truth))


class Run(NamedTuple):
    """One model's attack, and how to show as much of it as there is."""

    recorder: Recorder
    pack: Callable[[Recorded], tuple[Map, Recording]]


def single(
    model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig, view: str, *, ringed: bool = True
) -> Run:
    """Unless `ringed`, the map shows nothing of the budget or the proof."""
    whole = map_panel.whole_map(model, view)

    def pack(recorded: Recorded) -> tuple[Map, Recording]:
        trace, complete, _ = recorded
        around = trace.features[:, 0] if complete else verdict.features  # or each step would need a new map
        chart = whole or map_data.exact_map(model, trace.pair(), around)
        return chart, _single(chart, recorded, config, verdict if ringed else None, chosen.label_in(model))

    return Run(attack_traces.of_one(model, chosen, verdict, config), pack)


def crowd(model: Model, config: AttackConfig, size: int, view: str, leader: Model) -> Run:
    """In a race, the `leader` settles which two islands both maps show."""
    pair = crowd_pair(leader.familiar.most_confused(), config.target)
    test, chart = familiar_images(model.network).images, map_panel.choose_map(model, view, pair)
    in_turn = rank_in_class(test.labels).argsort(stable=True)  # so that some set out from every island
    indices = in_turn[crowd_indices(test.labels[in_turn], size, config.target)]
    recorder = attack_traces.of_crowd(model, repr(indices.tolist()), config, *test.take(indices))
    return Run(recorder, lambda recorded: (chart, _crowd(chart, recorded)))


def play(
    runs: list[Run], identity: str, config: AttackConfig, footnote: Callable[[Map, Recording], str] | None = None
) -> None:
    """Show the player, and give it the steps as they come. Without a `footnote` it is the tour's, and plays itself."""
    show_player, below, spinners = frontend.player(identity), st.empty(), st.empty()
    for recorded in attack_traces.watch([run.recorder for run in runs]):
        with spinners:
            charts, recordings = zip(*(run.pack(each) for run, each in zip(runs, recorded, strict=True)), strict=True)
        data: PlayerData = {
            "id": identity,
            "step_name": _step_name(config),
            "expected_steps": None if all(each.complete for each in recorded) else config.expected_steps,
            "follow": not runs[0].recorder.model.effort.brisk,
            "autoplay": footnote is None,
            "done": min(run.recorder.progress.done for run in runs),
            "recordings": list(recordings),
            "colours": html.OUTCOME_COLOURS,
        }
        show_player(data)
        if footnote:
            with below:
                html.note(f"{charts[0].explanation()} {footnote(charts[0], recordings[0])}")
