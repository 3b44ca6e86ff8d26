"""Filling a frozen backbone's bank with patches of the training images."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.data.images import Split, first_of_each
from gaussviz.inference.rough import rough_trunk
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.paired import Paired
from gaussviz.models.patches import PatchReader, Tokens, strangest

ROWS = 12_500  # patches, which take 10 MB in a checkpoint, and 19 MB in memory or in an export
_WEIGHT = 0.2  # of one standard deviation of the patches' distance, beside the length of the class token
_ALARMED = 100  # images that set the scale of a map
_TINY = 1e-6


@torch.no_grad()
def tokens_of(
    model: Classifier, images: Split, title: str, listener: Listener, alter: Callable[[Tensor], Tensor] = lambda it: it
) -> Iterator[Tokens]:
    """A batch at a time."""
    layer = rough_trunk(model, len(images)).backbone[0]
    for number, batch in enumerate(images.batches(model.batch, model.device)):
        listener.stage(title, number * model.batch / max(len(images), 1))
        inputs = model.normalise(alter(batch.images))
        with evaluating(model):
            reader, inputs = (
                (layer.reference, layer.renormalise(inputs)) if isinstance(layer, Paired) else (layer, inputs)
            )
            assert isinstance(reader, PatchReader)
            found = reader.tokens(inputs)
        yield Tokens(found.whole.float(), found.middle.bfloat16(), found.last.bfloat16())


@dataclass(frozen=True)
class Bank:
    """A reader, and the group that each of its patches came from: an image is never compared with its own group."""

    reader: PatchReader
    groups: Tensor  # (rows,)

    @classmethod
    @torch.no_grad()
    def of(cls, empty: PatchReader, tokens: list[Tokens], images: Split, normal: int | None) -> "Bank":
        """From the `tokens` of the `images`: those of the `normal` class, or all."""
        each = [patches for batch in tokens for patches in batch.middle]
        members = (images.labels == (images.labels if normal is None else normal)).nonzero()[:, 0]
        count = len(each[0])
        drawn = torch.randperm(len(members) * count, generator=torch.Generator().manual_seed(0))[:ROWS].sort().values
        owners, sizes = members[drawn // count].unique_consecutive(return_counts=True)
        places = (drawn % count).split(sizes.tolist())
        rows = torch.cat([each[owner][chosen] for owner, chosen in zip(owners.tolist(), places, strict=True)])
        reader = copy.copy(empty)
        reader._buffers = {name: value.clone() for name, value in empty.named_buffers(recurse=False)}
        reader.patches = empty.patches.model_copy(update={"rows": len(rows), "normal": normal})
        reader.bank = F.normalize(rows.float(), dim=1).half().float()
        bank = cls(reader, images.groups[owners].repeat_interleave(sizes).to(rows.device))
        probes = members[first_of_each(images.groups[members])][:_ALARMED].tolist()
        distances = torch.cat([bank._distances(each[row][None], images.groups[row]) for row in probes])
        spread, reader.usual = torch.std_mean(strangest(distances), correction=0)
        reader.gain = (
            _WEIGHT * tokens[0].whole.norm(dim=1).mean() / spread.clamp(min=0.02 * float(reader.usual) + _TINY)
        )
        reader.alarm = reader.smoothed(distances).amax(dim=(1, 2, 3)).quantile(0.95).clamp(min=_TINY)
        return bank

    def _distances(self, middle: Tensor, group: Tensor) -> Tensor:
        others = self.groups != int(group)
        return self.reader.distances(middle, others if others.any() and not others.all() else None)

    @torch.no_grad()
    def features(self, tokens: Iterator[Tokens] | list[Tokens], images: Split) -> Tensor:
        """(N, d) for training images: what the reader would give had their groups been left out."""
        parts, groups = [], iter(images.groups)
        for batch in tokens:
            if self.reader.patches.normal is None:
                parts.append(batch.whole)
            else:
                distances = torch.cat([self._distances(patches[None], next(groups)) for patches in batch.middle])
                parts.append(self.reader.features(batch, distances))
        return torch.cat(parts)

    def put_into(self, bare: Classifier) -> Classifier:
        """A copy of a frozen backbone without islands, which has this bank."""
        model = bare.with_parts(backbone=nn.Sequential())
        model.backbone.network = self.reader
        architecture = bare.card.architecture.model_copy(update={"patches": self.reader.patches})
        architecture = architecture.model_copy(update={"dim": architecture.penultimate_width})
        model.card = bare.card.model_copy(update={"architecture": architecture})
        return model
