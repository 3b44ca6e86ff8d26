"""The user's own models: saving, listing, renaming and removing them, with all that belongs to them."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import get_args

from gaussviz.data import sets
from gaussviz.data.images import TrainingData
from gaussviz.errors import AlreadyExistsError, InputError
from gaussviz.filesystem import changing
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.store import SHIPPED, checkpoint, derived, models_folder, origins, runs, samples, uploads
from gaussviz.store.catalogue import Entry, catalogue, destination, user_path
from gaussviz.store.checkpoint import SUFFIX
from gaussviz.store.origins import Origin


def entry_at(path: Path) -> Entry | None:
    """None if no checkpoint can be read there."""
    with suppress(InputError):
        return Entry(path.stem, path, *checkpoint.read_card(path))
    return None


@contextmanager
def _whole_store() -> Iterator[None]:
    """So that nobody deletes sample images between another's finding them there and saving the model that needs them.

    A model can still be saved elsewhere if the models folder is read-only.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(changing(models_folder() / "store"))
        yield


def place_for(name: str | Path | None, force: bool) -> Path | None:
    """The `destination` of a model that is about to be made, unless a running job has reserved it."""
    path = None if name is None else destination(name, force)
    if path:
        runs.check_unreserved(path)
    return path


def _origins(data: TrainingData, given: Sequence[Origin]) -> list[Origin]:
    return [*given, *([Origin(data.origin, group_setting=data.training.grouping.setting)] if data.origin else [])]


def save_model(
    model: Classifier,
    path: Path | None,
    force: bool,
    data: TrainingData | None = None,
    listener: Listener = QUIET,
    other_origins: Sequence[Origin] = (),
) -> None:
    """Save it, with some of its `data` and their origins. Without a `path`, those are only held in this process.

    It waits for whoever is changing that file. The place is checked again, since training may have taken days.
    """
    key = model.card.data
    data = None if key in sets.DATA_SETS else data
    if path is None:
        _hold(data, other_origins)
        return
    with changing(path), _whole_store():
        replaced, elsewhere = entry_at(place_for(path, force) or path), not _is_in_folder(path)
        try:
            if data:
                samples.save_samples(data)
                origins.save(key, _origins(data, other_origins))
            if elsewhere:
                samples.note(key, "users", bytes(path.resolve()))
        except OSError as error:
            if not elsewhere:
                raise
            listener.note(f"Its test images are not kept, as the models folder cannot be written: {error.strerror}.")
            _hold(data, other_origins)
        checkpoint.save(model, path)
        if replaced:
            _discard_unused(replaced)
        if replaced and _first_hash(replaced.card, replaced.weights_hash) != _first_hash(
            model.card, model.weights_hash()
        ):
            for job in (job for job in _jobs(path) if job.state == "done"):  # their figures are of another model
                runs.forget(job)


def _hold(data: TrainingData | None, other_origins: Sequence[Origin]) -> None:
    if data:
        samples.hold_samples(data)
        origins.hold(data.description.data, _origins(data, other_origins))


def _is_in_folder(path: Path) -> bool:
    return path.resolve().parent == models_folder().resolve()


def _first_hash(card: Card, weights_hash: str) -> str:
    """Of its weights before any move of the shore."""
    return [weights_hash, *card.earlier_hashes(weights_hash)][-1]


def _discard_unused(gone: Entry) -> None:
    """Delete the sample images and results of a checkpoint that was removed or replaced, unless another names them.

    Cards are searched as text, so one from a later release keeps what it needs too.
    """
    key, folders = gone.card.data, (SHIPPED, models_folder())
    elsewhere = (Path(os.fsdecode(line)) for line in samples.noted(key, "users"))
    paths = {gone.path, *elsewhere, *(path for folder in folders for path in folder.glob(f"*{SUFFIX}"))}
    cards = "".join(map(checkpoint.stated, paths))
    for weights_hash in (gone.weights_hash, *gone.card.earlier_hashes(gone.weights_hash)):
        if weights_hash not in cards:
            derived.discard(weights_hash)
    # A checkpoint that was saved elsewhere may have been moved since, and still needs its samples.
    if json.dumps(key) not in cards and samples.noted(key, "users") <= {bytes(gone.path.resolve())}:
        if not any(
            job.state == "running" and job.target != str(gone.path.resolve()) for job in runs.jobs(*runs.MAKING)
        ):
            uploads.discard(origins.only_of(key))
        samples.discard_samples(key)


def listed() -> dict[str, Entry]:
    return {name: entry for name, entry in catalogue()[0].items() if entry.path.parent == models_folder()}


def damaged() -> dict[str, str]:
    """The files in the models folder that cannot be opened, each with the reason."""
    return {name: why for name, why in catalogue()[1].items() if (models_folder() / f"{name}{SUFFIX}").is_file()}


@contextmanager
def _idle(path: Path) -> Iterator[None]:
    """Holds a model that nothing else is at work on."""
    with changing(path, wait=False):
        for kind in get_args(runs.Kind):
            runs.check_idle(kind, path)
        yield


@contextmanager
def _own(name: str) -> Iterator[Path]:
    with _idle(path := user_path(name.removesuffix(SUFFIX))):
        if not path.is_file():
            if name in catalogue()[0]:
                raise InputError(f"{name} comes with gaussviz, and only your own models can be renamed or removed.")
            raise InputError(f"You have no model called '{name}'; yours are {', '.join(listed()) or 'none'}.")
        yield path


def _jobs(path: Path) -> list[runs.Job]:
    return [job for kind in get_args(runs.Kind) if (job := runs.find(kind, path))]


def rename(old: str, new: str) -> Path:
    """Sample images and results go by the model's content, so only its file and its run records move."""
    target = user_path(name := new.removesuffix(SUFFIX))
    with _own(old) as source, _idle(target), _whole_store():
        same = target.exists() and target.samefile(source)  # as it is where only the case changes, on a Mac
        try:
            destination(name, force=same)
        except AlreadyExistsError:
            raise AlreadyExistsError(f"A model called {name}", can_force=False) from None
        jobs = _jobs(source)
        source.rename(target)
        for job in jobs:
            if job.state == "done":  # an unfinished run would be resumed under its own name
                runs.move(job, target)
    return target


def remove(name: str) -> None:
    with _own(name) as path, _whole_store():
        entry = entry_at(path)
        for job in _jobs(path):
            runs.forget(job)
        path.unlink()
        runs.discard_progress(runs.progress_file(path))
        if entry:
            _discard_unused(entry)
