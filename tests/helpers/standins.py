"""Tiny models whose answers can be worked out by hand."""

import torch
from torch import nn

from gaussviz.data.images import Description, Split, TrainingData
from gaussviz.listener import Listener
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead


def untrained(head="gauss", classes=3, dim=4, shape=(1, 12, 12), seed=0, **architecture):
    card = Card(
        data="mnist",
        method=head,
        classes=tuple(map(str, range(classes))),
        shape=shape,
        preparation="strokes",
        architecture=Architecture(**{"backbone": "lenet", "head": head, "dim": dim} | architecture),
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return Classifier(card).eval().requires_grad_(False)


def gauss_head(centroids, gamma):
    centroids = torch.as_tensor(centroids, dtype=torch.float64)
    head = GaussHead(centroids.shape[1], len(centroids)).double().requires_grad_(False)
    head.centroids.copy_(centroids)
    head.gamma.copy_(torch.as_tensor(gamma, dtype=torch.float64))
    return head


def two_pixels(centroids, gamma, scale=10.0):
    """A Gauss network on images of two pixels, whose features are those pixels times `scale`."""
    model = untrained(classes=len(centroids), dim=2, shape=(1, 1, 2), backbone="lipschitz")
    model.backbone = nn.Sequential(nn.Flatten(), nn.Linear(2, 2, bias=False)).requires_grad_(False)
    model.backbone[1].weight.copy_(scale * torch.eye(2))
    model.head = gauss_head(centroids, gamma).float()
    return model


def pixels(*pairs):
    return torch.tensor(pairs, dtype=torch.float32).view(-1, 1, 1, 2)


def randn(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def data_of(training, validation, classes=10):
    """Training data from two Labelled sets; the second also plays the test set."""
    description = Description("mnist", tuple(map(str, range(classes))), tuple(training.images.shape[1:]), "strokes")
    return TrainingData(description, Split.of(*training), Split.of(*validation), Split.of(*validation))


class OnEpoch(Listener):
    def __init__(self, hear):
        self.epoch = hear


def small_network():
    """The custom module of tests/fixtures/format2-adopted.safetensors."""
    return nn.Sequential(nn.Flatten(), nn.Linear(144, 5), nn.Tanh(), nn.Linear(5, 3))


class Heard(Listener):
    def __init__(self):
        self.stages, self.notes = [], []

    def stage(self, title, done):
        self.stages.append(title)

    def note(self, text):
        self.notes.append(text)
