"""The layer that gives an adopted network islands."""

from torch import nn


class IslandFeatures(nn.Module):
    linear: nn.Linear
