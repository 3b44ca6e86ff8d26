"""What a running job writes about itself, with a picture of some validation images after each epoch."""

import copy
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from torch import Tensor

from gaussviz.errors import InputError
from gaussviz.listener import Epoch, Listener
from gaussviz.maps.layout import Layout, lay_out
from gaussviz.maps.scenery import Chart
from gaussviz.models.card import Record
from gaussviz.models.heads import Head, by_rows
from gaussviz.store import runs
from gaussviz.store.runs import EpochMetrics, Job, Kind

POINTS = 800
Place = tuple[float, float]


class Snapshot(Record):
    """The plane at d = 2, and otherwise the archipelago."""

    names: list[str]
    places: list[Place]
    labels: list[int]
    predicted: list[int]
    confidence: list[float]
    outlier: list[bool]
    chart: Chart | None = None
    centroids: list[Place] = []  # on the plane, where islands are discs
    radii: list[float] = []


def snapshot(job: Job, number: int) -> Snapshot | None:
    try:
        return Snapshot.model_validate_json(job.attachment(f"{number}.json"))
    except (OSError, ValidationError):
        return None


def _layout(head: Head, features: Tensor, scores: Tensor, labels: Tensor, before: Snapshot | None) -> Layout:
    """Islands stay where the epoch `before` had them."""
    if before and before.chart and len(before.names) == head.classes:
        return Layout(
            head, np.array(before.chart.centres), np.array(before.chart.radii), features, scores, features[:0]
        )
    return lay_out(head, features, scores, labels, features[:0], sized=False)


def write_snapshot(job: Job, epoch: Epoch) -> None:
    head = copy.deepcopy(epoch.head).cpu().double().requires_grad_(False)
    rows = slice(None, None, max(1, len(epoch.labels) // POINTS))
    places, labels = epoch.features[rows].detach().cpu().double(), epoch.labels[rows].cpu()
    scores, land = by_rows(head, head, places), dict[str, Any]()
    if places.shape[1] != 2:
        layout = _layout(head, places, scores, labels, snapshot(job, epoch.number - 1))
        places, land = layout.place(places, scores), {"chart": layout.chart(scores)}
    elif (shores := head.shore_radii()) is not None:
        land = {"centroids": head.centres().tolist(), "radii": shores.tolist()}
    top, predicted = scores.max(dim=1)
    taken = Snapshot(
        names=list(epoch.classes),
        places=places.round(decimals=4).tolist(),
        labels=labels.tolist(),
        predicted=predicted.tolist(),
        confidence=top.exp().round(decimals=3).tolist(),
        outlier=((top < head.log_tau) & head.has_sea).tolist(),
        **land,
    )
    job.attach(f"{epoch.number}.json", taken.model_dump_json().encode())


_PAUSE = 0.7  # seconds between writes of mere progress
_NOTES = 200


class JobTracker(Listener):
    """Also passes everything on to another listener. Work goes on even if the record cannot be written."""

    def __init__(self, job: Job, echo: Listener) -> None:
        self.job, self._echo, self._written, self._stage_began = job, echo, 0.0, (time.monotonic(), 0.0)

    def update(self, **changes: Any) -> None:
        self.job = self.job.model_copy(update=changes)
        with suppress(OSError):
            self.job.write()

    def stage(self, title: str, done: float) -> None:
        self._echo.stage(title, done)
        now, (then, done_then) = time.monotonic(), self._stage_began
        if title != self.job.stage:
            self._stage_began, self._written = (now, done), now
            self.update(stage=title, done=done, left=None)
        elif now - self._written > _PAUSE:
            self._written = now
            self.update(done=done, left=(now - then) * (1 - done) / (done - done_then) if done > done_then else None)

    def note(self, text: str) -> None:
        self._echo.note(text)
        if len(self.job.notes) < _NOTES:
            self.update(notes=(*self.job.notes, text))

    def epoch(self, ended: Epoch) -> None:
        self._echo.epoch(ended)
        with suppress(OSError):
            write_snapshot(self.job, ended)
        metrics = EpochMetrics(
            number=ended.number, loss=ended.loss, validation_accuracy=ended.validation_accuracy, warm=ended.warm
        )
        self.update(history=(*(earlier for earlier in self.job.history if earlier.number < metrics.number), metrics))


@contextmanager
def track_job(kind: Kind, target: Path, echo: Listener) -> Iterator[JobTracker]:
    """A tracker for this process, which records how the work ends."""
    runs.check_can_start(kind, target)
    tracker = JobTracker(runs.enter(kind, target, sys.argv[1:], os.getpid(), Path.cwd()), echo)
    tracker.update()
    try:
        yield tracker
    except KeyboardInterrupt:
        tracker.update(state="stopped")
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        tracker.update(state="failed", message=cause, error=type(error).__name__)
        raise
    tracker.update(state="done")
