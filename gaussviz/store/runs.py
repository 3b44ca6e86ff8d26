"""What a run leaves in the models folder: the record of each job, and a training run's saved progress."""

import hashlib
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Annotated, Any, Literal

import psutil
import safetensors.torch
from filelock import FileLock, Timeout
from pydantic import AliasChoices, ConfigDict, Field, PlainSerializer, PlainValidator, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gaussviz.errors import InputError, Message, Part, Setting
from gaussviz.filesystem import write_atomically
from gaussviz.models.card import Record
from gaussviz.store import models_folder
from gaussviz.store.checkpoint import read_card

Kind = Literal["train", "adopt", "evaluate", "harden"]
MAKING: tuple[Kind, ...] = ("train", "adopt", "harden")  # the kinds that end by saving their target
RESTART = "--restart"  # discards a run's saved progress, so it is never kept for the next attempt
_LOG_TAIL = 1500  # characters
_HELD: dict[Path, FileLock] = {}  # the locks of this process's own jobs, by their folders


def _to_parts(text: str) -> str | list[Part]:
    return list(text.parts) if isinstance(text, Message) else text


def _from_parts(stored: str | list[str | list[str]]) -> str:
    if isinstance(stored, str):
        return stored
    return Message(*(part if isinstance(part, str) else Setting(*part) for part in stored))


# A message keeps the settings that it names, so that the app can word them as its own fields.
Text = Annotated[str, PlainValidator(_from_parts), PlainSerializer(_to_parts, Any)]


class EpochMetrics(Record):
    number: int
    loss: float
    validation_accuracy: float
    warm: bool  # part of the softmax warm start


class Job(Record):
    model_config = ConfigDict(extra="ignore")  # earlier releases also wrote when the process began

    kind: Kind
    target: str  # the checkpoint that it makes or measures
    arguments: tuple[str, ...]  # of the `gaussviz` command
    directory: str  # in which that ran
    pid: int
    locked: bool = False  # its process holds the job's lock for as long as this record says that it is running
    replacing: str | None = None  # the hash of the weights that its target had when it began; empty if it had none
    began: float
    state: Literal["running", "done", "failed", "stopped"] = "running"
    stage: str = "Starting"
    done: float = 0  # share of the stage
    left: float | None = None  # seconds of the stage, by its pace so far
    history: tuple[EpochMetrics, ...] = Field((), validation_alias=AliasChoices("history", "laps"))  # 0.2.0 wrote laps
    notes: tuple[Text, ...] = ()
    original: tuple[str, str] | None = None  # the argument that names the model it starts from, and that one's hash
    message: Text = ""  # the result, or the cause of failure
    error: str = ""  # the name of the exception that it failed with
    starting: bool = False  # it has been launched, but has not yet written this record itself

    @property
    def name(self) -> str:
        return Path(self.target).stem

    @property
    def folder(self) -> Path:
        return _folder(self.kind, Path(self.target))

    def has_saved_model(self) -> bool:
        """Whether its checkpoint has been replaced since it began. A job can be stopped just after that."""
        hashes = _hashes(Path(self.target))
        return self.kind != "evaluate" and self.replacing is not None and bool(hashes) and self.replacing not in hashes

    def process(self) -> psutil.Process | None:
        """None once it has ended. Until it has taken its lock, its command tells it from a later one of its number."""
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                alive = _is_locked(self.folder) if self.locked else {*self.arguments} <= {*process.cmdline()}
                return process if alive else None
        return None

    def log_tail(self) -> str:
        """The last that it printed, if it was launched from here."""
        with suppress(OSError):
            return (self.folder / "log.txt").read_text(encoding="utf-8", errors="replace")[-_LOG_TAIL:].strip()
        return ""

    def write(self) -> None:
        try:
            self.attach("job.json", self.model_dump_json().encode())
        finally:
            if self.state != "running" and (lock := _HELD.pop(self.folder, None)):
                lock.release()

    def attach(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, content)

    def attachment(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()


def _folder(kind: Kind, target: Path) -> Path:
    return models_folder() / "jobs" / f"{kind}-{hashlib.sha256(os.fsencode(target.resolve())).hexdigest()[:16]}"


def _hashes(target: Path) -> list[str]:
    """Of a checkpoint's weights, and of those that it had with its earlier shores."""
    with suppress(InputError):
        card, weights_hash = read_card(target)
        return [weights_hash, *card.earlier_hashes(weights_hash)]
    return []


def _is_locked(folder: Path) -> bool:
    with suppress(Timeout, OSError), FileLock(folder / "lock", blocking=False):
        return False
    return True


def _take_lock(folder: Path, name: str) -> bool:
    """False where the models folder cannot be written. Work then goes on without a record."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if folder not in _HELD:
            (lock := FileLock(folder / "lock", thread_local=False)).acquire(timeout=2)  # a watcher has it for a moment
            _HELD[folder] = lock
    except Timeout:
        raise InputError(f"Another process is at work on {name} already.") from None
    except OSError:
        return False
    return True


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
        raise InputError(f"Another process is at work on {job.name} already: `gaussviz {job.kind}`, number {job.pid}.")


def check_unreserved(target: Path) -> None:
    """A job that is making a model holds its name until it ends."""
    for kind in MAKING:
        check_idle(kind, target)


def check_can_start(kind: Kind, target: Path) -> None:
    if kind in MAKING:
        check_unreserved(target)
    check_idle(kind, target)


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
        locked=pid == os.getpid() and _take_lock(_folder(kind, target), target.stem),
        replacing=next(iter(_hashes(target)), ""),
        began=time.time(),
        history=earlier.history if earlier and resumed else (),
    )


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


def progress_file(checkpoint: Path) -> Path:
    """Until a run's model is saved, its progress is kept beside where that will be."""
    return checkpoint.with_name(f"{checkpoint.name}.progress")


def progress_metadata(path: Path | None) -> dict[str, str]:
    if path and path.is_file():
        with suppress(SafetensorError), safe_open(path, "pt") as file:
            return file.metadata() or {}
    return {}


def new_log(kind: Kind, target: Path) -> IO[bytes]:
    """The file to which a job prints."""
    (folder := _folder(kind, target)).mkdir(parents=True, exist_ok=True)
    return (folder / "log.txt").open("wb")


def read_progress(path: Path) -> bytes:
    return path.read_bytes()


def write_progress(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    write_atomically(path, safetensors.torch.save(tensors, metadata))


def discard_progress(path: Path) -> None:
    path.unlink(missing_ok=True)
