"""Models that are too large to ship. Each is fetched on first use, and kept as a checkpoint in the models folder.

Where islands were fitted to one, they ship in checkpoints/fitted, as a checkpoint without the published weights.
`make imagenet-gauss` writes that from an adopted model.
"""

from pathlib import Path

import torch
from torch import Tensor

from gaussviz.errors import InputError
from gaussviz.models import checkpoint, pretrained
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash
from gaussviz.models.last_layer import find_last_layer
from gaussviz.storage import SHIPPED

SOURCES = dict.fromkeys(("imagenet-gauss", "imagenet-softmax"), "timm/resnet50.a1_in1k")
_DATA = {"data": "imagenet", "title": "ImageNet"}
_PUBLISHED = ("backbone.network.", "backbone.islands.linear.")


def _fitted_path(name: str) -> Path:
    return SHIPPED / "fitted" / f"{name}{checkpoint.SUFFIX}"


def _published(source: str) -> Classifier:
    library, name = pretrained.identify(source)
    named, input_spec = pretrained.named_architecture(library, name), pretrained.input_spec(library, name)
    network = pretrained.download_network(named)
    last = find_last_layer(network, torch.zeros(1, *input_spec.shape))
    card = Card(
        data=_DATA["data"],
        title=_DATA["title"],
        method="softmax",
        classes=pretrained.imagenet_classes()[0],
        shape=input_spec.shape,
        preparation="photo",
        crop=input_spec.crop,
        architecture=Architecture.model_validate(named.model_dump() | last.fields() | {"dim": last.linear.in_features}),
        recipe={"source": source},
    )
    with torch.random.fork_rng(devices=[]):
        model = Classifier(card, network)
    model.normalise.set(input_spec.mean, input_spec.std)
    model.head.linear = last.linear
    return model


def _published_part(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in weights.items() if key.startswith(_PUBLISHED)}


def fetch(name: str, path: Path) -> None:
    model = _published(SOURCES[name])
    if not _fitted_path(name).is_file():
        checkpoint.save(model, path)
        return
    card, fitted, reference = checkpoint.read_tensors(_fitted_path(name))
    published = _published_part({key.replace("head.", "backbone.islands."): v for key, v in model.state_dict().items()})
    if tensors_hash(published) != card.recipe["published_sha256"]:
        raise InputError(f"The weights of {SOURCES[name]} are no longer those that {name} was fitted to.")
    centroids = torch.eye(len(card.classes), card.architecture.dim)
    checkpoint.write(card, published | fitted | {"head.centroids": centroids}, reference, path)


def ship_fitted_part(name: str, adopted: Path) -> None:
    card, weights, reference = checkpoint.read_tensors(adopted)
    published = _published_part(weights)
    recipe = card.recipe | {"source": SOURCES[name], "published_sha256": tensors_hash(published)}
    fitted = {key: value for key, value in weights.items() if key not in (*published, "head.centroids")}
    checkpoint.write(card.model_copy(update=_DATA | {"recipe": recipe}), fitted, reference, _fitted_path(name))
