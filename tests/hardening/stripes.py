"""Pictures and a network that are small enough to harden in seconds."""

import torch
from torch import nn


def striped(count, seed=0, channels=3, side=16):
    """Two classes, each with its own direction of stripes."""
    rng, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 2
    stripes = (torch.arange(side) // 4 % 2).float().expand(side, side)
    images = 0.2 + 0.6 * torch.stack([stripes, stripes.T])[labels, None].expand(-1, channels, -1, -1)
    return (images + 0.1 * torch.rand(images.shape, generator=rng)), labels


def network(channels=3):
    """Its features are the means of sixteen squares, and its last layer tells the stripes apart."""
    layers = nn.Sequential(nn.AvgPool2d(4), nn.Flatten(), nn.Linear(16 * channels, 2))
    stripes = (torch.arange(4) % 2 - 0.5).expand(4, 4)
    layers[-1].weight.data = torch.stack([stripes, stripes.T]).flatten(1).repeat(1, channels)
    layers[-1].bias.data.zero_()
    return layers
