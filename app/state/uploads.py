"""A visitor's own files. They wait on disk rather than in memory, and go when the visit ends."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import streamlit as st
from cachetools import LRUCache
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile
from torch import Tensor

from app.state.model_cache import Model, cached
from app.widgets import html, progress
from gaussviz import InputError
from gaussviz.data.files import existing_folder, images_under, is_image_name, read_file, readable_name
from gaussviz.data.prepare import Prepared
from gaussviz.inference import inspection

MAX_FILES = 10_000


class Row(NamedTuple):
    record: dict[str, Any]
    pixels: Tensor | None  # the network's input, as bytes
    thumbnails: tuple[str, str] | tuple[None, None]  # of the original, and of that input


@dataclass(eq=False)
class Batch:
    files: list[tuple[str, Path]]  # each one's name, and where its bytes are
    spool: TemporaryDirectory[str] | None = None  # deleted when the batch is
    _rows: LRUCache[tuple[str, bool], list[Row]] = field(default_factory=lambda: LRUCache(3))

    def rows(self, model: Model, clean: bool) -> list[Row]:
        """A row for each file, with a progress bar. Interrupted by a click, it goes on where it was."""
        rows = self._rows.setdefault((model.key, clean), [])
        sources = [(name, partial(read_file, path)) for name, path in self.files[len(rows) :]]
        with progress.bar() as listener:
            for position, result in enumerate(
                inspection.inspect(model.predictor, sources, partial(prepared_for, model, clean)), len(rows)
            ):
                rows[position : position + 1] = [_row(result)]  # an interrupted run may still be writing the same row
                listener.stage(f"Reading file {len(rows):,} of {len(self.files):,}", len(rows) / len(self.files))
        return rows


def prepared_for(model: Model, clean: bool, content: bytes) -> Prepared:
    return _prepared(model, clean, hashlib.sha256(content).hexdigest(), content)


@cached(32)
def _prepared(model: Model, clean: bool, digest: str, _content: bytes) -> Prepared:
    return inspection.prepare_for(model.network.card, _content, clean)


def _row(result: inspection.Inspected) -> Row:
    if result.prepared is None:
        return Row(result.record, None, (None, None))
    small = result.prepared.preview.copy()
    small.thumbnail((64, 64))
    image = result.prepared.image
    thumbnails = html.data_url(html.encoded(small, "jpeg"), "jpeg"), html.pixels_url(image, side=64)
    return Row(result.record, (255 * image).round().byte(), thumbnails)


def current() -> Batch | None:
    return st.session_state.get("batch")


def spooled(contents: Iterable[tuple[str, bytes]]) -> Batch:
    spool, files = TemporaryDirectory(prefix="gaussviz-"), []
    for number, (name, content) in enumerate(contents):
        path = Path(spool.name, str(number))  # never the visitor's own file name
        path.write_bytes(content)
        files.append((name, path))
    return Batch(files, spool)


def _check_count(count: int) -> None:
    if count > MAX_FILES:
        raise InputError(f"The app takes {MAX_FILES:,} files at a time; `gaussviz inspect` has no such limit.")


def from_folder(text: str) -> Batch:
    """The images under a folder on this computer, read where they lie."""
    folder = existing_folder(text)
    paths = sorted(islice(images_under(folder), MAX_FILES + 1))
    _check_count(len(paths))
    if not paths:
        raise InputError(f"There are no image files in {folder}.")
    return Batch([(readable_name(path.relative_to(folder)), path) for path in paths])


def release(files: list[UploadedFile]) -> None:
    """Drop the files from Streamlit's memory, where they would otherwise stay for the whole visit."""
    context: Any = get_script_run_ctx()
    for file in files:
        context.uploaded_file_mgr.remove_file(context.session_id, file.file_id)


def from_uploads(files: list[UploadedFile], *, whole_folder: bool) -> Batch:
    wanted = [file for file in files if not whole_folder or is_image_name(Path(file.name))]
    _check_count(len(wanted))
    if not wanted:
        raise InputError("There are no image files in that folder.")
    return spooled((file.name, file.getvalue()) for file in sorted(wanted, key=lambda file: file.name))
