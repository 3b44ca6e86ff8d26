"""A small sample of a model's training features, from which detectors learn what is familiar."""

from typing import NamedTuple

import torch
from torch import Tensor

MOST_IMAGES, _MOST_VALUES = 2000, 2**21
_PREFIX = "reference/"  # of its tensors in a file; no weight's name has a slash


class Reference(NamedTuple):
    """Of the first training images of each class, in their order: so a row can be matched with its thumbnail."""

    features: Tensor  # (N, d), penultimate, in bfloat16 on the CPU
    labels: Tensor  # (N,)
    groups: Tensor  # (N,): a number that images share if they are not independent

    @staticmethod
    def capacity(dim: int) -> int:
        """How many images are kept, for features of this length: at most 4 MB."""
        return max(1, min(MOST_IMAGES, _MOST_VALUES // dim))

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, groups: Tensor | None = None) -> "Reference":
        kept = slice(cls.capacity(features.shape[1]))
        numbers = torch.arange(len(labels)) if groups is None else groups.cpu().unique(return_inverse=True)[1]
        return cls(
            features[kept].detach().cpu().bfloat16().contiguous(), labels[kept].cpu().long().clone(), numbers[kept]
        )

    def fits(self, dim: int) -> bool:
        shaped = self.labels.ndim == 1 and len(self.labels) > 0 and self.features.shape == (len(self.labels), dim)
        return shaped and self.groups.shape == self.labels.shape and bool(self.features.isfinite().all())

    def tensors(self) -> dict[str, Tensor]:
        tensors = {f"{_PREFIX}features": self.features, f"{_PREFIX}labels": self.labels.to(torch.int32)}
        shared = len(self.groups.unique()) < len(self.groups)
        return tensors | ({f"{_PREFIX}groups": self.groups.to(torch.int32)} if shared else {})

    @classmethod
    def pop_from(cls, tensors: dict[str, Tensor]) -> "Reference | None":
        features, labels, groups = (tensors.pop(f"{_PREFIX}{name}", None) for name in cls._fields)
        if features is None or labels is None:
            return None
        return cls(features, labels.long(), torch.arange(labels.numel()) if groups is None else groups.long())
