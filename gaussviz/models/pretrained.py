"""The pretrained backbones that stay frozen under a user's classes. A new one is a row in `PRETRAINED`."""

from typing import NamedTuple

from gaussviz.models.card import Architecture
from gaussviz.models.foreign import identify


class Pretrained(NamedTuple):
    title: str
    network: str  # its name, as `gaussviz adopt` would take it
    width: int  # of its features
    megabytes: int  # of its download
    side: int  # of its input
    small_side: int  # for many small images. Even tiny ones are told apart better when enlarged, at twice the time
    adapter: bool = False  # the shipped low-rank adapter was trained on it

    def architecture(self, side: int) -> Architecture:
        library, name = identify(self.network)
        named = library.architecture(name, side, headless=True)
        return named.model_copy(update={"dim": self.width, "widths": (self.width,)})


# By the name that `--backbone` takes. Photos get the first unless they ask for another.
PRETRAINED = {
    "frozen": Pretrained("DINOv2-S", "vit_small_patch14_dinov2.lvd142m", 384, 88, 168, 112, adapter=True),  # Apache-2.0
}
USUAL = next(iter(PRETRAINED))


def pretrained_of(architecture: Architecture) -> Pretrained | None:
    return next((row for row in PRETRAINED.values() if row.network == architecture.name), None)
