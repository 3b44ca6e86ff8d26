"""A frozen transformer that also says where an image is strange, as in PatchCore (Roth et al. 2022) and AnomalyDINO.

A patch's strangeness is its cosine distance to the nearest in a bank of familiar patches. An image's is the mean over
its strangest hundredth.
"""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.device import has_bfloat16
from gaussviz.models.card import Patches
from gaussviz.models.noise import resized

_STRANGEST = 0.01  # of an image's patches
_BLUR = 0.75  # patches: the standard deviation of a map's smoothing
_FOCUS = 0.02  # a patch that is so much less strange has e times less say in what the strangest ones show


class Tokens(NamedTuple):
    whole: Tensor  # (N, d): the class token
    middle: Tensor  # (N, P, d): the patches part-way through, where texture still shows
    last: Tensor  # (N, P, d): the patches at the end


def strangest(distances: Tensor) -> Tensor:
    """(N, P) → (N,)."""
    return distances.topk(math.ceil(_STRANGEST * distances.shape[1]), dim=1).values.mean(dim=1)


class PatchReader(nn.Module):
    """Normalised images → their class tokens (N, d).

    With a `normal` class there follow the strangest patches' features (N, d), and how strange those are (N, 1).
    """

    bank: Tensor  # (rows, d), each of length 1
    usual: Tensor  # how strange the normal class's strangest patches are on average
    gain: Tensor  # brings that to the scale of the other features
    alarm: Tensor  # the distance that few familiar images reach anywhere

    def __init__(self, network: nn.Module, patches: Patches, width: int) -> None:
        super().__init__()
        self.network: Any = network
        self.patches = patches
        self.register_buffer("bank", torch.zeros(patches.rows, width))
        for name in ("usual", "gain", "alarm"):
            self.register_buffer(name, torch.tensor(1.0))

    def _fitted(self, images: Tensor) -> Tensor:
        """At the transformer's size and in its precision."""
        if any(have < want for have, want in zip(images.shape[2:], self.patches.sides, strict=True)):
            images = F.interpolate(images, self.patches.sides, mode="bicubic")
        return resized(images, self.patches.sides).to(self.network.pos_embed.dtype)

    def tokens(self, images: Tensor) -> Tokens:
        last, (middle,) = self.network.forward_intermediates(
            self._fitted(images), [self.patches.block], norm=True, output_fmt="NLC"
        )
        return Tokens(self.network.forward_head(last), middle, last[:, self.network.num_prefix_tokens :])

    def distances(self, middle: Tensor, rows: Tensor | None = None) -> Tensor:
        """(N, P), to the whole bank or to its `rows`."""
        points, bank = F.normalize(middle.to(self.bank), dim=2), self.bank if rows is None else self.bank[rows]
        rough = middle.dtype == torch.bfloat16 and has_bfloat16(middle.device)
        if not (rough or points.requires_grad):
            return 1 - (points @ bank.T).amax(dim=2)
        among = bank.to(middle) if rough else bank  # to find the nearest; measuring only that makes a gradient cheap
        return 1 - (points * bank[(points.detach().to(among) @ among.T).max(dim=2).indices]).sum(dim=2)

    def features(self, tokens: Tokens, distances: Tensor) -> Tensor:
        shown = ((distances / _FOCUS).softmax(dim=1)[:, None] @ tokens.last.to(distances))[:, 0]
        excess = self.gain * (strangest(distances) - self.usual)
        return torch.cat([tokens.whole.to(distances), shown, excess[:, None]], dim=1)

    def smoothed(self, distances: Tensor) -> Tensor:
        """(N, P) → (N, 1, rows, columns). A fault lies between the patches that notice it, so the peak should too."""
        bell = (-0.5 * (torch.arange(-2, 3).to(distances) / _BLUR).square()).softmax(dim=0)
        grid = F.pad(distances.unflatten(1, self.network.patch_embed.grid_size)[:, None], (2,) * 4, mode="replicate")
        return F.conv2d(grid, (bell[:, None] * bell)[None, None])

    def strangeness_map(self, images: Tensor) -> Tensor:
        """(N, H, W): the patches' distances, in units of the `alarm`."""
        return F.interpolate(
            self.smoothed(self.distances(self.tokens(images).middle)) / self.alarm, images.shape[2:], mode="bicubic"
        )[:, 0]

    def forward(self, images: Tensor) -> Tensor:
        if self.patches.normal is None:
            return self.network(self._fitted(images)).to(self.bank)
        tokens = self.tokens(images)
        return self.features(tokens, self.distances(tokens.middle))
