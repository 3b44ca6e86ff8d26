"""Which images a model has seen, as a short hash of each. A checkpoint holds them, so they travel with it."""

import hashlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussviz.data.images import Split

_PREFIX = "seen/"  # of its tensors in a file; no weight's name has a slash


def image_hashes(images: Split) -> Tensor:
    """(N,) int64, from the 8-bit pixels at the network's size: a copy has the same, whatever its name and format."""
    rows, order = images.rows.cpu().sort()  # a mapped file is read quickest from its start
    digests = bytearray()
    for some in rows.split(256):
        pixels = images.pixels[some].cpu()
        levels = (255 * pixels).round().byte() if pixels.is_floating_point() else pixels
        digests += b"".join(hashlib.sha256(image.data).digest()[:8] for image in levels.contiguous().numpy())
    return torch.from_numpy(np.frombuffer(digests, "<i8").copy())[order.argsort()]


class Seen(NamedTuple):
    """Each is (N,), on the CPU."""

    fitted: Tensor  # the images that weights or islands were fitted to
    shore: Tensor  # those that were held out from that, and have set a shore

    def with_shore(self, hashes: Tensor) -> "Seen":
        return self._replace(shore=torch.cat([self.shore, hashes]).unique())

    def tensors(self) -> dict[str, Tensor]:
        return {f"{_PREFIX}{name}": hashes.clone() for name, hashes in self._asdict().items()}

    @classmethod
    def pop_from(cls, tensors: dict[str, Tensor]) -> "Seen | None":
        fitted, shore = (tensors.pop(f"{_PREFIX}{name}", None) for name in cls._fields)
        return None if fitted is None or shore is None else cls(fitted.long().flatten(), shore.long().flatten())
