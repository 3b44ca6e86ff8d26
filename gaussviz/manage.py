"""Listing, renaming and removing the user's models, with all that belongs to them."""

from pathlib import Path
from typing import get_args

from gaussviz.errors import InputError
from gaussviz.jobs import registry
from gaussviz.models.catalogue import Entry, catalogue, destination, user_path
from gaussviz.models.checkpoint import SUFFIX
from gaussviz.models.user_files import discard_unused, entry_at
from gaussviz.storage import models_folder
from gaussviz.training.resume import progress_file


def user_models() -> dict[str, Entry]:
    return {name: entry for name, entry in catalogue()[0].items() if entry.path.parent == models_folder()}


def _own_path(name: str) -> Path:
    """Of a model that no job is at work on."""
    path = user_path(name.removesuffix(SUFFIX))
    if not path.is_file():
        if name in catalogue()[0]:
            raise InputError(f"{name} comes with gaussviz, and only your own models can be renamed or removed.")
        raise InputError(f"You have no model called '{name}'; yours are {', '.join(user_models()) or 'none'}.")
    for kind in get_args(registry.Kind):
        registry.check_idle(kind, path)
    return path


def _jobs(path: Path) -> list[registry.Job]:
    return [job for kind in get_args(registry.Kind) if (job := registry.find(kind, path))]


def rename(old: str, new: str) -> Path:
    """Sample images and results go by the model's content, so only its file and its run records move."""
    source, name = _own_path(old), new.removesuffix(SUFFIX)
    target = user_path(name)
    if not (target.exists() and target.samefile(source)):  # as it is where only the case changes, on a Mac
        destination(name, force=False)
    for kind in get_args(registry.Kind):
        registry.check_idle(kind, target)
    jobs = _jobs(source)
    source.rename(target)
    for job in jobs:
        if job.state == "done":  # an unfinished run would be resumed under its own name
            registry.move(job, target)
    return target


def remove(name: str) -> None:
    path = _own_path(name)
    entry = entry_at(path)
    for job in _jobs(path):
        registry.forget(job)
    path.unlink()
    progress_file(path).unlink(missing_ok=True)
    if entry:
        discard_unused(entry)
