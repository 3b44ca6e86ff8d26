"""The pretrained backbones that stay frozen under a user's classes. A new one is a row in `PRETRAINED`."""

from typing import NamedTuple

from gaussviz.models.card import Architecture, Patches
from gaussviz.models.foreign import identify


class Pretrained(NamedTuple):
    title: str
    network: str  # its name, as `gaussviz adopt` would take it
    width: int  # of its features
    megabytes: int  # of its download
    side: int  # of its input
    small_side: int  # for many small images. Even tiny ones are told apart better when enlarged, at twice the time
    adapter: bool = False  # the shipped low-rank adapter was trained on it
    patch: int = 0  # the side of a timm transformer's patches; at 0 no patches are kept
    patch_block: int = 0  # whose output describes a patch
    large_side: int = 0  # that is tried where small details may matter

    def architecture(self, size: int | tuple[int, int], *, patches: bool = False) -> Architecture:
        """For images of this side, or of this height and width."""
        library, name = identify(self.network)
        sides, fields = (size, size) if isinstance(size, int) else size, {"dim": self.width, "widths": (self.width,)}
        if not (patches and self.patch):
            return library.sized(name, sides).model_copy(update=fields)
        height, width = (max(2, round(side / self.patch)) * self.patch for side in sides)
        kept = Patches(sides=(height, width), block=self.patch_block)
        return library.sized(name, kept.sides).model_copy(update=fields | {"patches": kept})


# By the name that `--backbone` takes. Photos get the first unless they ask for another.
PRETRAINED = {
    "frozen": Pretrained(
        "DINOv2-S",
        "vit_small_patch14_dinov2.lvd142m",
        384,
        88,
        168,
        112,
        adapter=True,
        patch=14,
        patch_block=8,
        large_side=280,
    ),  # Apache-2.0
}
USUAL = next(iter(PRETRAINED))


def pretrained_of(architecture: Architecture) -> Pretrained | None:
    return next((row for row in PRETRAINED.values() if row.network == architecture.name), None)
