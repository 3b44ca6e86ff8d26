"""Attacks, recorded in a thread so that a page can show their steps as they come."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import streamlit as st
import torch
from torch import Tensor

from app.state.model_cache import Model, cached_for_images
from app.state.selected_image import SelectedImage
from gaussviz.attacks.defaults import default_eps
from gaussviz.attacks.registry import DEFAULT_ATTACK, attack_named
from gaussviz.attacks.trace import AttackConfig, AttackTrace, JudgedFrame, judged_frames, trace_of
from gaussviz.certificates.registry import proven_against
from gaussviz.data.images import Split
from gaussviz.inference.prediction import Predictor, Verdicts
from gaussviz.listener import Listener
from gaussviz.store.catalogue import FIRST_ATTACKS

Item = TypeVar("Item")

_THREADS = ThreadPoolExecutor(32, "gaussviz-background")
_LINGER = 1.0  # seconds for which work goes on after the last wait for it, while a page draws what it has


class Collector(Generic[Item]):
    """Any number of visitors may share one. It pauses when nobody waits for it, and later goes on where it was."""

    def __init__(self, start: Callable[[], Iterator[Item]]) -> None:
        self._start, self._source = start, start()
        self._items: list[Item] = []
        self._complete, self._wanted_until = False, 0.0
        self._work: Future[None] | None = None
        self._lock = threading.Lock()

    def so_far(self) -> tuple[list[Item], bool]:
        """The items, and whether they are all."""
        complete = self._complete  # read first, as an item may come between the two lines
        return list(self._items), complete

    def wait(self, seconds: float) -> None:
        """Until all the items are there, or for `seconds`. If the work fails, that is raised and it starts afresh."""
        with self._lock:
            self._wanted_until = max(self._wanted_until, time.monotonic() + seconds + _LINGER)
            if self._work and self._work.done() and (error := self._work.exception()):
                self._source, self._items, self._work = self._start(), [], None
                raise error
            if not self._complete and (self._work is None or self._work.done()):
                self._work = _THREADS.submit(self._collect)
            work = self._work
        if work:
            wait([work], seconds)

    def _collect(self) -> None:
        for item in self._source:
            self._items.append(item)
            if time.monotonic() > self._wanted_until:
                return
        self._complete = True


_PATIENCE = 0.4  # seconds for which a small network's attack is waited for, so that a quick one is drawn only once
_GLANCE = 0.05  # seconds between two looks for new steps
_DRAWING_SHARE = 0.25  # of the time, at most: each drawing sends all the steps so far


class _Progress(Listener):
    done = 0.0

    def stage(self, title: str, done: float) -> None:
        self.done = round(done, 2)


class Recorder(NamedTuple):
    model: Model
    labels: Tensor
    frames: Collector[tuple[JudgedFrame, Tensor]]  # each with its penultimate features
    progress: _Progress  # between two frames


class Recorded(NamedTuple):
    trace: AttackTrace
    complete: bool
    penultimate: Tensor  # (F, N, d)


class _Witness(Predictor):
    """A referee for fitted islands that keeps the last penultimate features, by which the archipelago places images."""

    def embed(self, images: Tensor | Split) -> Tensor:
        self.last = self._seen(images) if len(images) == 1 else self.rough_penultimate(images)
        return self.end.map_features(self.last)


def _frames(
    model: Model, images: Tensor, labels: Tensor, config: AttackConfig, listener: Listener
) -> Iterator[tuple[JudgedFrame, Tensor]]:
    network, referee = model.network, model.predictor if len(images) == 1 else None
    witness = None if network.islands is None else _Witness(network)
    for frame in judged_frames(network, images, labels, config, witness or referee, listener):
        yield frame, witness.last.cpu() if witness else frame.features


@cached_for_images(24)
def of_crowd(model: Model, key: str, config: AttackConfig, _images: Tensor, _labels: Tensor) -> Recorder:
    progress = _Progress()
    return Recorder(model, _labels, Collector(partial(_frames, model, _images, _labels, config, progress)), progress)


def of_one(model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig) -> Recorder:
    labels = verdict.presumed_labels(chosen.label_in(model))
    return of_crowd(model, f"{chosen.key} {int(labels)}", config, chosen.image[None], labels)


def watch(recorders: Sequence[Recorder]) -> Iterator[list[Recorded]]:
    """The attacks so far, each time that they have grown, until all are complete."""
    shown: list[float] = []
    due = time.monotonic() + (_PATIENCE if recorders[0].model.effort.brisk else 0)
    while True:
        for recorder in recorders:
            recorder.frames.wait(_GLANCE / len(recorders))
        states = [recorder.frames.so_far() for recorder in recorders]
        lengths, over = [len(frames) for frames, _ in states], all(complete for _, complete in states)
        news = [length + recorder.progress.done for length, recorder in zip(lengths, recorders, strict=True)]
        if not over and (not all(lengths) or news == shown or time.monotonic() < due):
            st.session_state.get("any")  # Streamlit lets a click end a run only where that reads its state or draws
            continue
        began = time.monotonic()
        yield [
            Recorded(
                trace_of(model.network, labels, [frame for frame, _ in frames]),
                complete,
                torch.stack([penultimate for _, penultimate in frames]),
            )
            for (model, labels, *_), (frames, complete) in zip(recorders, states, strict=True)
        ]
        if over:
            return
        shown, due = news, began + (time.monotonic() - began) / _DRAWING_SHARE


@cached_for_images(256)
def proven_limit(model: Model, image_key: str, label: int, norm: str, eps: float, _image: Tensor) -> str | None:
    """What no attack within this budget can do to the image."""
    return proven_against(model.predictor, _image, label, norm, eps)


def default_config(model: Model, verdict: Verdicts | None = None) -> AttackConfig:
    """For one image with this `verdict`, a model under "Start here" has a budget and a target of its own."""
    eps, first = default_eps(model.network, attack_named(DEFAULT_ATTACK)), FIRST_ATTACKS.get(model.name)
    if verdict is None or first is None or not {*first["targets"]} <= {*model.classes}:
        return AttackConfig(DEFAULT_ATTACK, eps, model.effort.steps, "pull")
    target = next(k for k in map(model.classes.index, first["targets"]) if k != int(verdict.label))
    return AttackConfig(
        DEFAULT_ATTACK,
        first["eps"],
        first.get("steps", model.effort.steps),
        "pull",
        None if verdict.outlier else target,
    )
