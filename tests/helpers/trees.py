"""Folders of images to train on: one colour a class, under noise."""

import numpy as np
import torch
from PIL import Image
from torch import nn

COLOURS = {"red": (200, 50, 50), "green": (50, 180, 60), "blue": (60, 70, 210)}


def picture(colour, size=(20, 20), seed=0):
    noise = np.random.default_rng(seed).integers(-45, 45, (*size[::-1], 3))
    return Image.fromarray((np.array(colour) + noise).clip(0, 255).astype(np.uint8))


def plant(root, counts=None, seed=0, colours=COLOURS):
    seed += {"valid": 100_000, "test": 200_000}.get(root.name, 0)  # so that a split is no copy of another
    for name, count in (counts or dict.fromkeys(colours, 24)).items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            seed += 1
            picture(colours[name], seed=seed).save(root / name / f"{number}.png")
    return root


def colour_means():
    """Its outputs are blue, green and red."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 3))
    network[2].load_state_dict({"weight": 3 * torch.eye(3).flip(0).repeat_interleave(4, dim=1), "bias": torch.zeros(3)})
    return network
