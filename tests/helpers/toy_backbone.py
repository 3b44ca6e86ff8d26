"""A small random transformer in the place of DINOv2-S, and parts with and without a spot for it to look at."""

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter

from gaussviz.adoption import frozen
from gaussviz.models.foreign.library import Library
from gaussviz.models.pretrained import PRETRAINED, USUAL, Pretrained

TOY = Pretrained("Toy", "test_vit.r160_in1k", 64, 1, 64, 64, patch=16, patch_block=0, large_side=96)
SIDE = 96


def use_toy(patch):
    def download(library, named):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return library.build(named)

    patch.setitem(PRETRAINED, USUAL, TOY)
    patch.setattr(Library, "download", download)
    patch.setattr(frozen, "_downloaded", frozen._downloaded.__wrapped__)


def part(seed, spot=None, size=(SIDE, SIDE)):
    """A fine grey texture, with a red square whose top left corner is at `spot` (row, column)."""
    grain = gaussian_filter(np.random.default_rng(seed).normal(size=size), 0.8)
    pixels = np.repeat((128 + 10 * grain)[..., None], 3, axis=2)
    if spot:
        pixels[spot[0] : spot[0] + 12, spot[1] : spot[1] + 12] = (250, 10, 10)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_parts(folder, seeds, *, faulty=False, size=(SIDE, SIDE), columns=None):
    """A faulty one has its spot anywhere, or within these `columns`."""
    folder.mkdir(parents=True)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        spot = rng.integers(size[0] - 12), rng.integers(*columns or (0, size[1] - 12))
        part(seed, spot if faulty else None, size).save(folder / f"{seed}.png")
    return folder
