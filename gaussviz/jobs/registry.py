"""The record of each job, kept as files in the models folder: starting, listing and stopping."""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil
from pydantic import AliasChoices, Field, ValidationError

import gaussviz
from gaussviz.errors import InputError
from gaussviz.models.card import Record
from gaussviz.storage import models_folder, write_atomically

Kind = Literal["train", "adopt", "evaluate"]
RESTART = "--restart"  # discards a run's saved progress, so it is never kept for the next attempt
_LOG_TAIL = 1500  # characters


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
    starting: bool = False  # it has been launched, but has not yet written this record itself

    @property
    def name(self) -> str:
        return Path(self.target).stem

    @property
    def folder(self) -> Path:
        return _folder(self.kind, Path(self.target))

    def has_saved_model(self) -> bool:
        """Whether its checkpoint has been written since it began. A job can be stopped just after that."""
        with suppress(OSError):
            return self.kind != "evaluate" and Path(self.target).stat().st_mtime > self.began
        return False

    def process(self) -> psutil.Process | None:
        """None once it has ended."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(process.create_time() - self.born) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    def log_tail(self) -> str:
        """The last that it printed, if it was launched from here."""
        with suppress(OSError):
            return (self.folder / "log.txt").read_text(encoding="utf-8", errors="replace")[-_LOG_TAIL:].strip()
        return ""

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
    if job.state != "running":
        return job
    if job.starting:  # the command refused its arguments, or crashed, before it began to keep its record
        return job.model_copy(update={"state": "failed", "message": job.log_tail() or "It ended before it began."})
    return job.model_copy(update={"state": "stopped"})


def find(kind: Kind, target: Path) -> Job | None:
    return _read(_folder(kind, target))


def jobs(*kinds: Kind) -> list[Job]:
    """The newest first."""
    found = (_read(folder) for kind in kinds for folder in (models_folder() / "jobs").glob(f"{kind}-*"))
    return sorted(filter(None, found), key=lambda job: -job.began)


def check_idle(kind: Kind, target: Path) -> None:
    """On Windows a launcher stands between the process that was started and the one that works."""
    job = find(kind, target)
    if job and job.state == "running" and job.pid not in (os.getpid(), os.getppid()):
        raise InputError(f"Another process is at work on {job.name} already.")


def enter(kind: Kind, target: Path, arguments: list[str], pid: int, directory: Path) -> Job:
    """A new record. It keeps the epochs of the same command's unfinished run."""
    earlier = find(kind, target)
    resumed = earlier and earlier.state != "done" and list(earlier.arguments) == arguments  # never with RESTART
    return Job(
        kind=kind,
        target=str(target.resolve()),
        arguments=tuple(argument for argument in arguments if argument != RESTART),
        directory=str(directory),
        pid=pid,
        born=psutil.Process(pid).create_time(),
        began=time.time(),
        history=earlier.history if earlier and resumed else (),
    )


def _detached() -> dict[str, Any]:
    """Arguments of `Popen` for a process that neither Ctrl+C nor the closing of this one's terminal will end."""
    if sys.platform == "win32":  # a hidden console of its own: without any, the launcher's child would open a window
        return {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def _environment() -> dict[str, str]:
    search = [str(Path(gaussviz.__file__).parents[1]), os.environ.get("PYTHONPATH")]  # a clone need not be installed
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, search)),
        "PYTHONIOENCODING": "utf-8",
        "GAUSSVIZ_MODELS": str(models_folder().resolve()),
    }


def launch(kind: Kind, target: Path, arguments: list[str], directory: Path | None = None) -> Job:
    """Run the `gaussviz` command in a process that outlives this one."""
    check_idle(kind, target)
    folder, directory = _folder(kind, target), directory or Path.cwd()
    if not directory.is_dir():
        raise InputError(f"The folder {directory}, in which this was started, is gone.")
    command = [sys.executable, "-P", "-m", "gaussviz", *arguments]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "log.txt").open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=directory,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **_detached(),
            )
    except OSError as error:
        raise InputError(f"It could not be started: {error.filename}: {error.strerror}.") from error
    job = enter(kind, target, arguments, process.pid, directory).model_copy(update={"starting": True})
    job.write()
    return job


def resume(job: Job, *, restart: bool = False) -> None:
    """Run the same command again. With `restart`, it may discard progress that no longer fits its images."""
    arguments = [*job.arguments, RESTART] if restart else list(job.arguments)
    launch(job.kind, Path(job.target), arguments, Path(job.directory))


def stop(job: Job) -> None:
    """Whatever the job had saved stays, so that it can be resumed."""
    if job.state != "running" or (process := job.process()) is None:
        return
    if (latest := find(job.kind, Path(job.target))) and latest.starting:  # so that its silence is not read as failure
        latest.model_copy(update={"starting": False}).write()
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        process.terminate()
        process.wait(10)


def move(job: Job, target: Path) -> None:
    """Hand the record of a job that has ended, with its pictures, to its model's new file."""
    moved = job.model_copy(update={"target": str(target.resolve())})
    if moved.folder != job.folder:
        shutil.rmtree(moved.folder, ignore_errors=True)
        job.folder.rename(moved.folder)
    moved.write()


def forget(job: Job) -> None:
    """Drop the record of a job that has ended. Its model, or its saved progress, stays."""
    check_idle(job.kind, Path(job.target))
    shutil.rmtree(job.folder, ignore_errors=True)
