"""Starting, resuming and stopping a job."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

import gaussviz
from gaussviz.errors import InputError
from gaussviz.store import models_folder
from gaussviz.store.catalogue import catalogue
from gaussviz.store.runs import RESTART, Job, Kind, check_can_start, enter, find, new_log

_WITH_VALUES = ("", "--data", "--name", "--out")  # what follows these is no model; the first word is the command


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
    check_can_start(kind, target)
    directory = directory or Path.cwd()
    if not directory.is_dir():
        raise InputError(f"The folder {directory}, in which this was started, is gone.")
    command = [sys.executable, "-P", "-m", "gaussviz", *arguments]
    try:
        with new_log(kind, target) as log:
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
    launch(job.kind, Path(job.target), [*_arguments_now(job), *[RESTART] * restart], Path(job.directory))


def _arguments_now(job: Job) -> list[str]:
    """The model that it starts from may have been renamed since."""
    arguments, (named, weights_hash) = list(job.arguments), job.original or ("", "")
    names = [name for name, entry in catalogue()[0].items() if entry.weights_hash == weights_hash]
    if not names or named in names:
        return arguments
    after = zip(["", *arguments], arguments, strict=False)
    return [names[0] if word == named and before not in _WITH_VALUES else word for before, word in after]


def stop(job: Job) -> None:
    """Whatever the job had saved stays, so that it can be resumed."""
    if job.state != "running" or (process := job.process()) is None:
        return
    if (latest := find(job.kind, Path(job.target))) and latest.starting:  # so that its silence is not read as failure
        latest.model_copy(update={"starting": False}).write()
    with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
        process.terminate()
        process.wait(10)
