"""The record of each job, kept as files in the models folder: starting, listing and stopping."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import psutil
from pydantic import AliasChoices, Field, ValidationError

import gaussviz
from gaussviz.errors import InputError
from gaussviz.models.card import Record
from gaussviz.storage import models_folder, write_atomically

Kind = Literal["train", "adopt", "evaluate"]


class EpochMetrics(Record):
    number: int
    loss: float
    validation_accuracy: float
    warm: bool  # part of the softmax warm start


class Job(Record):
    kind: Kind
    target: str  # the checkpoint that it makes or measures
    arguments: tuple[str, ...]  # of the `gaussviz` command
    directory: str  # in which that ran
    pid: int
    born: float  # when the process began, which tells it from a later one with the same number
    began: float
    state: Literal["running", "done", "failed", "stopped"] = "running"
    stage: str = "Starting"
    done: float = 0  # share of the stage
    left: float | None = None  # seconds of the stage, by its pace so far
    history: tuple[EpochMetrics, ...] = Field((), validation_alias=AliasChoices("history", "laps"))  # 0.2.0 wrote laps
    notes: tuple[str, ...] = ()
    message: str = ""  # the result, or the cause of failure
    error: str = ""  # the name of the exception that it failed with

    @property
    def name(self) -> str:
        return Path(self.target).stem

    @property
    def folder(self) -> Path:
        return _folder(self.kind, Path(self.target))

    def process(self) -> psutil.Process | None:
        """None once it has ended."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.born) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def write(self) -> None:
        write_atomically(self.folder / "job.json", self.model_dump_json().encode())


def _folder(kind: Kind, target: Path) -> Path:
    return models_folder() / "jobs" / f"{kind}-{hashlib.sha256(os.fsencode(target.resolve())).hexdigest()[:16]}"


def _read(folder: Path) -> Job | None:
    try:
        job = Job.model_validate_json((folder / "job.json").read_bytes())
        if job.state != "running" or job.process():
            return job
        job = Job.model_validate_json((folder / "job.json").read_bytes())  # it may have ended since the first reading
    except (OSError, ValidationError):
        return None
    return job.model_copy(update={"state": "stopped"}) if job.state == "running" else job


def find(kind: Kind, target: Path) -> Job | None:
    return _read(_folder(kind, target))


def jobs(kind: Kind) -> list[Job]:
    """The newest first."""
    found = (_read(folder) for folder in (models_folder() / "jobs").glob(f"{kind}-*"))
    return sorted(filter(None, found), key=lambda job: -job.began)


def check_idle(kind: Kind, target: Path) -> None:
    """On Windows a launcher stands between the process that was started and the one that works."""
    job = find(kind, target)
    if job and job.state == "running" and job.pid not in (os.getpid(), os.getppid()):
        raise InputError(f"Another process is at work on {job.name} already.")


def enter(kind: Kind, target: Path, arguments: list[str], pid: int, directory: Path) -> Job:
    """A new record. It keeps the epochs of the same command's unfinished run."""
    earlier = find(kind, target)
    resumed = earlier and earlier.state != "done" and list(earlier.arguments) == arguments
    return Job(
        kind=kind,
        target=str(target.resolve()),
        arguments=tuple(arguments),
        directory=str(directory),
        pid=pid,
        born=psutil.Process(pid).create_time(),
        began=time.time(),
        history=earlier.history if earlier and resumed else (),
    )


def launch(kind: Kind, target: Path, arguments: list[str], directory: Path | None = None) -> None:
    """Run the `gaussviz` command in a process that outlives this one."""
    check_idle(kind, target)
    folder, directory = _folder(kind, target), directory or Path.cwd()
    if not directory.is_dir():
        raise InputError(f"The folder {directory}, in which this was started, is gone.")
    folder.mkdir(parents=True, exist_ok=True)
    search = [str(Path(gaussviz.__file__).parents[1]), os.environ.get("PYTHONPATH")]  # a clone need not be installed
    settings = {"PYTHONPATH": os.pathsep.join(filter(None, search)), "GAUSSVIZ_MODELS": str(models_folder().resolve())}
    with (folder / "log.txt").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gaussviz", *arguments],
            cwd=directory,
            env=os.environ | settings,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    enter(kind, target, arguments, process.pid, directory).write()


def resume(job: Job) -> None:
    launch(job.kind, Path(job.target), list(job.arguments), Path(job.directory))


def stop(job: Job) -> None:
    """Whatever the job had saved stays, so that it can be resumed."""
    if process := job.process():
        with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
            process.terminate()
            process.wait(10)


def forget(job: Job) -> None:
    """Drop the record of a job that has ended. Its model, or its saved progress, stays."""
    check_idle(job.kind, Path(job.target))
    shutil.rmtree(job.folder, ignore_errors=True)
