"""What a run of hardening has worked out for each image so far, so that a stopped one goes on from there."""

import time
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gaussviz.data.images import Split
from gaussviz.listener import Listener
from gaussviz.models.hashing import tensors_hash
from gaussviz.store.runs import progress_metadata, read_progress, write_progress

_PAUSE = 5  # seconds between writes


class Progress:
    """Kept in `path`, or nowhere if that is None. A file from a run with another `key` counts as no progress."""

    def __init__(self, path: Path | None, key: str, listener: Listener) -> None:
        self._path, self._key, self._listener, self._written = path, key, listener, time.monotonic()
        self._done: dict[str, Tensor] = {}
        if path and progress_metadata(path).get("hardening") == key:
            self._done = safetensors.torch.load(read_progress(path))
            listener.note("It goes on from where it was stopped.")

    def each(self, title: str, images: Split, work: Callable[[Tensor, int], Tensor], *given: Tensor) -> Tensor:
        """(N, ...), on the CPU: `work` for each image (C, H, W) and its label. What else it depends on is `given`."""
        name = f"{title} {tensors_hash({str(number): each for number, each in enumerate(given)})}"
        rows = list(self._done.get(name, ()))
        try:
            while len(rows) < len(images):
                self._listener.stage(title, len(rows) / len(images))
                (image,), (label,) = images.take(slice(len(rows), len(rows) + 1))
                rows.append(work(image, int(label)).cpu())
                if time.monotonic() - self._written > _PAUSE:
                    self._keep(name, rows)
        finally:
            self._keep(name, rows)
        return self._done[name]

    def _keep(self, name: str, rows: list[Tensor]) -> None:
        if rows:
            self._done[name] = torch.stack(rows)
        if rows and self._path:
            write_progress(self._path, self._done, {"hardening": self._key})
        self._written = time.monotonic()
