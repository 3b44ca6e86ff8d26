"""Which images a model has seen, as short hashes of each. A checkpoint holds them, so they travel with it."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.data.images import UNGROUPED, Split, TrainingData, image_hashes
from gaussviz.data.near_copies import LENGTH, resemble, sketches_of

PREFIX = "seen/"  # of its tensors in a file; no weight's name has a slash
_NONE, _NO_SIGNS = torch.zeros(0, dtype=torch.long), torch.zeros(0, LENGTH // 8, dtype=torch.uint8)


class Traces(NamedTuple):
    """Of some images, on the CPU. Checkpoints before format 5 have only the first."""

    hashes: Tensor = _NONE  # (N,), of their pixels
    signs: Tensor = _NO_SIGNS  # their perceptual hashes, which near copies nearly share
    ids: Tensor = _NONE  # hashes of the groups that the user named

    @classmethod
    def of(cls, images: Split) -> "Traces":
        if images.grouping.setting == UNGROUPED:
            return cls(image_hashes(images).unique())
        return cls(image_hashes(images).unique(), sketches_of(images).signs(), images.ids[images.ids != 0].unique())

    def joined(self, other: "Traces") -> "Traces":
        parts = (torch.cat(pair) for pair in zip(self, other, strict=True))
        return Traces(*(part.unique(dim=0) if len(part) else part for part in parts))

    def are_like(self, images: Split) -> Tensor:
        """(N,): whether each is a near copy of one of these, or has the id of one. So is all its group then."""
        if images.grouping.setting == UNGROUPED or not (len(self.signs) or len(self.ids)):
            return torch.zeros(len(images), dtype=torch.bool)
        like = torch.isin(images.ids, self.ids) | resemble(sketches_of(images), self.signs)
        return torch.isin(images.groups, images.groups[like])


class Seen(NamedTuple):
    fitted: Traces  # the images that weights or islands were fitted to; none where that is not known
    shore: Traces  # those that were held out from that, and have set a shore

    @classmethod
    def of(cls, data: TrainingData) -> "Seen":
        """Of a user's data, every image that was not held out counts as fitted, though islands may take only some."""
        training, validation = data.training, data.validation
        if not data.description.title:  # a named set
            return cls(*(Traces(image_hashes(part).unique()) for part in (training, validation)))
        if training.pixels is data.test.pixels:
            rows = torch.arange(len(training.pixels))
            whole = replace(training, labels=torch.zeros_like(rows), rows=rows)
            if not data.faults:  # which share these pixels
                training = whole.part(~torch.isin(whole.groups, torch.cat([validation.groups, data.test.groups])))
            validation = whole.part(torch.isin(whole.groups, validation.groups))
        return cls(Traces.of(training), Traces.of(validation))

    @property
    def all(self) -> Traces:
        return self.fitted.joined(self.shore)

    def joined(self, other: "Seen") -> "Seen":
        return Seen(self.fitted.joined(other.fitted), self.shore.joined(other.shore))

    def with_shore(self, images: Split) -> "Seen":
        return self._replace(shore=self.shore.joined(Traces.of(images)))

    def tensors(self) -> dict[str, Tensor]:
        named = zip(_NAMES, (*self.fitted, *self.shore), strict=True)
        return {name: part.clone() for name, part in named if len(part) or name.count("/") == 1}

    @classmethod
    def pop_from(cls, tensors: dict[str, Tensor]) -> "Seen | None":
        known, parts = _NAMES[0] in tensors, []
        for name, empty in zip(_NAMES, 2 * Traces(), strict=True):
            part = tensors.pop(name, empty)
            parts.append(part.to(empty.dtype) if part.shape[1:] == empty.shape[1:] and part.ndim else empty)
        return cls(Traces(*parts[:3]), Traces(*parts[3:])) if known else None


_NAMES = [f"{PREFIX}{part}{kind}" for part in Seen._fields for kind in ("", "/signs", "/ids")]
