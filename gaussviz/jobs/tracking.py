"""What a running job writes about itself, with a picture of some validation images after each epoch."""

import copy
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from gaussviz.errors import InputError
from gaussviz.listener import Epoch, Listener
from gaussviz.maps.projections import exact_view
from gaussviz.models.card import Record
from gaussviz.store import runs
from gaussviz.store.runs import EpochMetrics, Job, Kind

POINTS = 800
Place = tuple[float, float]


class Snapshot(Record):
    shown: list[int]  # all classes at d = 2, and otherwise a pair
    names: list[str]  # of those
    axes: tuple[str, str]
    places: list[Place]
    labels: list[int]
    centroids: list[Place]  # of the shown classes, where they have islands that are discs
    radii: list[float]
    floored: bool  # the vertical axis is a distance


def snapshot(job: Job, number: int) -> Snapshot | None:
    try:
        return Snapshot.model_validate_json(job.attachment(f"{number}.json"))
    except (OSError, ValidationError):
        return None


def _pair(epoch: Epoch) -> tuple[int, int]:
    """The two commonest classes, which do not change from epoch to epoch."""
    first, second = (
        epoch.labels.bincount(minlength=epoch.head.classes).argsort(descending=True, stable=True)[:2].tolist()
    )
    return first, second


def write_snapshot(job: Job, epoch: Epoch) -> None:
    head, classes = copy.deepcopy(epoch.head).cpu().double().requires_grad_(False), epoch.classes
    view, labels = exact_view(head, epoch.features.shape[1], _pair(epoch)), epoch.labels.cpu()
    own = torch.isin(labels, torch.tensor(view.classes))
    rows = (~own).argsort(stable=True)[:POINTS]  # those of the shown classes first
    shores, centroids, radii = head.shore_radii(), [], []
    if shores is not None and view.centroids is not None:
        centroids, radii = view.centroids.tolist(), shores[view.classes].tolist()
    taken = Snapshot(
        shown=view.classes,
        names=[classes[k] for k in view.classes],
        axes=view.axes(classes),
        places=view.place(epoch.features.cpu()[rows]).round(decimals=3).tolist(),
        labels=labels[rows].tolist(),
        centroids=centroids,
        radii=radii,
        floored=view.floor[1] == 0,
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
        with suppress(OSError, InputError):  # the latter where two classes are, for now, the same
            write_snapshot(self.job, ended)
        metrics = EpochMetrics(
            number=ended.number, loss=ended.loss, validation_accuracy=ended.validation_accuracy, warm=ended.warm
        )
        self.update(history=(*(earlier for earlier in self.job.history if earlier.number < metrics.number), metrics))


@contextmanager
def track_job(kind: Kind, target: Path, echo: Listener) -> Iterator[JobTracker]:
    """A tracker for this process, which records how the work ends."""
    runs.check_idle(kind, target)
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
