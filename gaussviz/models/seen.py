"""Which images a model has seen, as a short hash of each. A checkpoint holds them, so they travel with it."""

from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.data.images import Split, TrainingData, image_hashes

PREFIX = "seen/"  # of its tensors in a file; no weight's name has a slash


class Seen(NamedTuple):
    """Each is (N,), on the CPU."""

    fitted: Tensor  # the images that weights or islands were fitted to; none where that is not known
    shore: Tensor  # those that were held out from that, and have set a shore

    @classmethod
    def of(cls, data: TrainingData) -> "Seen":
        """Of a user's data, every image that was not held out counts as fitted, though islands may take only some."""
        training, held_out = data.training, torch.cat([data.validation.rows, data.test.rows]).cpu()
        if training.pixels is data.test.pixels:
            whole = Split.of(training.pixels, torch.zeros(len(training.pixels)))
            training = whole.part(~torch.isin(whole.rows, held_out))
        return cls(image_hashes(training).unique(), image_hashes(data.validation).unique())

    def with_shore(self, hashes: Tensor) -> "Seen":
        return self._replace(shore=torch.cat([self.shore, hashes]).unique())

    def tensors(self) -> dict[str, Tensor]:
        return {f"{PREFIX}{name}": hashes.clone() for name, hashes in self._asdict().items()}

    @classmethod
    def pop_from(cls, tensors: dict[str, Tensor]) -> "Seen | None":
        fitted, shore = (tensors.pop(f"{PREFIX}{name}", None) for name in cls._fields)
        return None if fitted is None or shore is None else cls(fitted.long().flatten(), shore.long().flatten())
