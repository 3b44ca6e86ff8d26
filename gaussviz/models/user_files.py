"""Saving a user's model with its sample images, and discarding what no model needs any more."""

from contextlib import suppress
from pathlib import Path

from gaussviz.data import sets
from gaussviz.data.image_sets import samples_path, save_samples, validation_key
from gaussviz.data.split import TrainingData
from gaussviz.errors import InputError
from gaussviz.models import checkpoint
from gaussviz.models.catalogue import Entry, catalogue, destination
from gaussviz.models.classifier import Classifier
from gaussviz.models.derived import derived_path
from gaussviz.storage import models_folder, write_atomically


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
        start = derived_path(gone.weights_hash, "")
        files += [file for file in start.parent.glob("*") if file.name.startswith(start.name)]
    if all(entry.card.data != key for entry in left) and _users_elsewhere(key) <= {bytes(gone.path.resolve())}:
        files += [samples_path(key), samples_path(validation_key(key)), _elsewhere(key)]
    for file in files:
        with suppress(OSError):  # Windows keeps a file that is still mapped
            file.unlink()
