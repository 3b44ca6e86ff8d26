"""The user's own models: saving, listing, renaming and removing them, with all that belongs to them."""

from contextlib import suppress
from pathlib import Path
from typing import get_args

from gaussviz.data import sets
from gaussviz.data.images import TrainingData
from gaussviz.errors import InputError
from gaussviz.filesystem import write_atomically
from gaussviz.models.classifier import Classifier
from gaussviz.store import checkpoint, derived, models_folder, runs
from gaussviz.store.catalogue import Entry, catalogue, destination, user_path
from gaussviz.store.checkpoint import SUFFIX
from gaussviz.store.runs import progress_file
from gaussviz.store.samples import samples_path, save_samples, validation_key


def entry_at(path: Path) -> Entry | None:
    """None if no checkpoint can be read there."""
    with suppress(InputError):
        return Entry(path.stem, path, *checkpoint.read_card(path))
    return None


def _elsewhere(key: str) -> Path:
    """Lists the checkpoints outside the models folder that use these sample images."""
    return samples_path(key).with_suffix(".users")


def _users_elsewhere(key: str) -> set[bytes]:
    return set(_elsewhere(key).read_bytes().splitlines()) if _elsewhere(key).is_file() else set()


def save_model(model: Classifier, path: Path, force: bool, data: TrainingData | None = None) -> None:
    """The place is checked again, since training may have taken days."""
    replaced, key = entry_at(destination(path, force)), model.card.data
    if data and key not in sets.DATA_SETS:
        save_samples(data)
    if samples_path(key).is_file() and path.resolve().parent != models_folder().resolve():
        write_atomically(_elsewhere(key), b"\n".join(_users_elsewhere(key) | {bytes(path.resolve())}))
    checkpoint.save(model, path)
    if replaced:
        discard_unused(replaced)


def discard_unused(gone: Entry) -> None:
    """Delete the sample images and results of a checkpoint that was removed or replaced, unless another has them."""
    (entries, unreadable), key = catalogue(), gone.card.data
    if unreadable:  # one from a later release, say, may need them
        return
    left, files = [*entries.values(), *filter(None, [entry_at(gone.path)])], []
    if all(entry.weights_hash != gone.weights_hash for entry in left):
        files += derived.own_files(gone.weights_hash)
    if all(entry.card.data != key for entry in left) and _users_elsewhere(key) <= {bytes(gone.path.resolve())}:
        files += [samples_path(key), samples_path(validation_key(key)), _elsewhere(key)]
    for file in files:
        with suppress(OSError):  # Windows keeps a file that is still mapped
            file.unlink()


def listed() -> dict[str, Entry]:
    return {name: entry for name, entry in catalogue()[0].items() if entry.path.parent == models_folder()}


def damaged() -> dict[str, str]:
    """The files in the models folder that cannot be opened, each with the reason."""
    return {name: why for name, why in catalogue()[1].items() if (models_folder() / f"{name}{SUFFIX}").is_file()}


def _own_path(name: str) -> Path:
    """Of a model that no job is at work on."""
    path = user_path(name.removesuffix(SUFFIX))
    if not path.is_file():
        if name in catalogue()[0]:
            raise InputError(f"{name} comes with gaussviz, and only your own models can be renamed or removed.")
        raise InputError(f"You have no model called '{name}'; yours are {', '.join(listed()) or 'none'}.")
    for kind in get_args(runs.Kind):
        runs.check_idle(kind, path)
    return path


def _jobs(path: Path) -> list[runs.Job]:
    return [job for kind in get_args(runs.Kind) if (job := runs.find(kind, path))]


def rename(old: str, new: str) -> Path:
    """Sample images and results go by the model's content, so only its file and its run records move."""
    source, name = _own_path(old), new.removesuffix(SUFFIX)
    target = user_path(name)
    if not (target.exists() and target.samefile(source)):  # as it is where only the case changes, on a Mac
        destination(name, force=False)
    for kind in get_args(runs.Kind):
        runs.check_idle(kind, target)
    jobs = _jobs(source)
    source.rename(target)
    for job in jobs:
        if job.state == "done":  # an unfinished run would be resumed under its own name
            runs.move(job, target)
    return target


def remove(name: str) -> None:
    path = _own_path(name)
    entry = entry_at(path)
    for job in _jobs(path):
        runs.forget(job)
    path.unlink()
    progress_file(path).unlink(missing_ok=True)
    if entry:
        discard_unused(entry)
