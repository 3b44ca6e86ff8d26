"""What a running job writes about itself."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gaussviz.errors import InputError
from gaussviz.jobs import registry
from gaussviz.jobs.registry import EpochMetrics, Job, Kind
from gaussviz.jobs.snapshots import write_snapshot
from gaussviz.listener import Epoch, Listener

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
    registry.check_idle(kind, target)
    tracker = JobTracker(registry.enter(kind, target, sys.argv[1:], os.getpid(), Path.cwd()), echo)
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
