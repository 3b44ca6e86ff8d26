"""A visitor's own files. They wait on disk rather than in memory, and go when the visit ends."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import streamlit as st
import torch
from cachetools import LRUCache
from natsort import natsorted
from torch import Tensor

from app.frontend import html
from app.frontend.streamlit_internals import UploadedFile, release_upload
from app.state import visits
from app.state.model_cache import Model, cached_for_images
from gaussviz import InputError
from gaussviz.data.images import ImageSet, LeftOut, Split, shuffled
from gaussviz.data.prepare import Prepared, saved_model
from gaussviz.data.sources.annotations import without_annotations
from gaussviz.data.sources.classes import distinct
from gaussviz.data.sources.files import existing_folder, is_image_name, packed_sentence, read_file
from gaussviz.data.sources.folders import loose_images
from gaussviz.formats import counted
from gaussviz.inference import file_verdicts
from gaussviz.listener import Listener

MAX_FILES = 10_000
_KEPT_READINGS = 3  # of one file, by different models


class _Reading(NamedTuple):
    record: dict[str, Any]
    pixels: Tensor | None
    thumbnails: tuple[str, str] | tuple[None, None]
    saved_for: str | None = None


@dataclass(frozen=True)
class File:
    """Two are equal if they have the same name and `source`: an upload's hash, or a path on this computer."""

    name: str
    source: str
    path: Path = field(compare=False)
    spool: TemporaryDirectory[str] | None = field(default=None, compare=False)  # deleted with the last of its files
    readings: LRUCache[tuple[str, bool], _Reading] = field(
        default_factory=lambda: LRUCache(_KEPT_READINGS), compare=False
    )


class Row(NamedTuple):
    file: File
    record: dict[str, Any]  # the verdict, or the error; a slow proof's radii are added later
    pixels: Tensor | None  # the network's input, as bytes
    thumbnails: tuple[str, str] | tuple[None, None]  # of the original, and of that input
    saved_for: str | None  # the model whose attack it was saved from


@dataclass(frozen=True)
class Batch:
    files: list[File]

    def rows(self, model: Model, clean: bool) -> list[Row]:
        """A row for each file, with a progress bar. Interrupted by a click, it goes on where it was."""
        key, rows = (model.key, clean), []
        with html.progress_bar() as listener:
            for number, file in enumerate(self.files, 1):
                if (reading := file.readings.get(key)) is None:
                    reading = file.readings[key] = _read(model, clean, file)
                    listener.stage(f"Classifying {counted(len(self.files), 'file')}", number / len(self.files))
                rows.append(Row(file, *reading))
        return rows

    def problems(self, model: Model, clean: bool) -> list[str | None]:
        """Why each file cannot be read, or None. A lone file gets no row, as a row waits for its certified radius."""
        if len(self.files) > 1:
            return [row.record.get("error") for row in self.rows(model, clean)]
        try:
            prepared_for(model, clean, read_file(self.files[0].path))
        except InputError as error:
            return [str(error)]
        return [None]

    def as_images(self, model: Model, clean: bool, listener: Listener) -> tuple[ImageSet, dict[str, File]]:
        """Shuffled, in a file without a name; and each one's own file, by a name that no other has."""
        card, unreadable, read = model.network.card, [], {}
        names = distinct([file.name for file in self.files])
        with TemporaryFile() as pixels:
            for number, position in enumerate(shuffled(len(names)).tolist()):
                listener.stage("Reading the images", number / len(names))
                try:
                    image = file_verdicts.prepare_for(card, read_file(self.files[position].path), clean).image
                except InputError as error:
                    unreadable.append((names[position], str(error)))
                else:
                    pixels.write((255 * image).round().byte().numpy().tobytes())
                    read[names[position]] = self.files[position]
            if not read:
                raise InputError("None of these files can be read. {}: {}".format(*unreadable[0]))
            pixels.flush()
            mapped = torch.from_numpy(np.memmap(pixels, np.uint8, "r+")).view(-1, *card.shape)
        images = Split.of(mapped, torch.zeros(len(read), dtype=torch.long))
        return ImageSet("", "your files", (), images, tuple(read), LeftOut(unreadable=tuple(unreadable))), read

    def saved_model(self) -> str | None:
        """The model that the first file, which is the one shown, was saved for."""
        with suppress(InputError):  # reading its row will say what is wrong
            return saved_model(read_file(self.files[0].path))
        return None


def prepared_for(model: Model, clean: bool, content: bytes) -> Prepared:
    return _prepared(model, clean, hashlib.sha256(content).hexdigest(), content)


@cached_for_images(32)
def _prepared(model: Model, clean: bool, digest: str, _content: bytes) -> Prepared:
    return file_verdicts.prepare_for(model.network.card, _content, clean)


def _read(model: Model, clean: bool, file: File) -> _Reading:
    try:
        prepared = prepared_for(model, clean, content := read_file(file.path))
    except InputError as error:
        return _Reading({"file": file.name, "error": str(error)}, None, (None, None))
    small, images = prepared.preview.copy(), prepared.image[None]
    small.thumbnail((64, 64))
    verdict = model.predictor(images)
    record = verdict.record(verdict.proof) if model.has_quick_proof or verdict.voted else verdict.answer()
    thumbnails = html.data_url(html.encoded(small, "jpeg"), "jpeg"), html.pixels_url(prepared.image, side=64)
    return _Reading({"file": file.name} | record, (255 * images[0]).round().byte(), thumbnails, saved_model(content))


def current() -> Batch | None:
    return st.session_state.get("uploads")


def with_current(batch: Batch) -> Batch:
    """The visitor's files so far, then these. A file that comes again keeps its place, and is read again."""
    earlier = current() or Batch([])
    files = list({file: file for file in [*earlier.files, *batch.files]}.values())
    _check_count(len(files))
    return Batch(files)


def keep(batch: Batch | None) -> None:
    st.session_state["uploads"] = batch


def spooled(contents: Iterable[tuple[str, bytes]]) -> Batch:
    visits.note_images()
    spool, files = TemporaryDirectory(prefix="gaussviz-"), []
    for name, content in contents:
        digest = hashlib.sha256(content).hexdigest()
        path = Path(spool.name, digest)  # never the visitor's own file name
        path.write_bytes(content)
        files.append(File(name, digest, path, spool))
    return Batch(files)


def _check_count(count: int) -> None:
    if count > MAX_FILES:
        raise InputError(f"The app takes {counted(MAX_FILES, 'file')} at a time; `gaussviz inspect` has no such limit.")


def from_folder(text: str, listener: Listener) -> Batch:
    """The images under a folder on this computer, read where they lie."""
    scan = loose_images(existing_folder(text), listener, MAX_FILES + 1)
    _check_count(len(scan.items))
    visits.note_images()
    return Batch([File(scan.name_of(path), str(path), path) for path in natsorted(item.path for item in scan.items)])


def release(files: list[UploadedFile]) -> None:
    for file in files:
        release_upload(file)


def _photos_among(files: list[UploadedFile], listener: Listener) -> list[UploadedFile]:
    """Of an uploaded folder, as of one on this computer."""
    named = {Path("/", file.name): file for file in files}
    packed, images = packed_sentence(named), [path for path, file in named.items() if is_image_name(Path(file.name))]
    if not images:
        raise InputError(packed or "There are no image files in that folder.")
    if packed:
        listener.note(packed)
    return [named[path] for path in without_annotations(images, Path("/"), listener, lambda at: named[at].getvalue())]


def from_uploads(files: list[UploadedFile], listener: Listener, *, whole_folder: bool) -> Batch:
    wanted = _photos_among(files, listener) if whole_folder else files
    _check_count(len(wanted))
    return spooled((file.name, file.getvalue()) for file in natsorted(wanted, key=lambda file: file.name))
