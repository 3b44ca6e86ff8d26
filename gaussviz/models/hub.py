"""Models that are too large to ship. Each is fetched on first use, and kept as a checkpoint in the models folder."""

from pathlib import Path

import torch
from torch import nn

from gaussviz.models import checkpoint, external, pretrained
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier

SOURCES = {"imagenet-softmax": "timm/resnet50.a1_in1k"}


def fetch(name: str, path: Path) -> None:
    library, model_name = pretrained.identify(SOURCES[name])
    network, input_spec = pretrained.download_network(library, model_name), pretrained.input_spec(library, model_name)
    last = external.last_linear(network, torch.zeros(1, *input_spec.shape))
    linear = network.get_submodule(last)
    assert isinstance(linear, nn.Linear)
    width = linear.in_features
    card = Card(
        data="imagenet",
        title="ImageNet",
        method="softmax",
        classes=pretrained.imagenet_classes()[0],
        shape=input_spec.shape,
        preparation="photo",
        crop=input_spec.crop,
        architecture=Architecture.model_validate(
            {"backbone": library, "name": model_name, "last": last, "widths": (width,), "head": "softmax", "dim": width}
        ),
        recipe={"source": SOURCES[name]},
    )
    with torch.random.fork_rng(devices=[]):
        model = Classifier(card, network)
    model.normalise.set(input_spec.mean, input_spec.std)
    model.head.linear = linear
    checkpoint.save(model, path)
