"""Models that are too large to ship. Each is fetched on first use, and kept as a checkpoint in the models folder.

What we fitted to one ships in checkpoints/fitted, as a checkpoint without the published weights.
`make imagenet-gauss`, `tools.ship_hardened` and `tools.train_pretrained` write those.
"""

from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data.sources.classes import imagenet_classes
from gaussviz.errors import InputError
from gaussviz.models.backbones import is_smoothed
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign import identify, library_of
from gaussviz.models.foreign.last_layer import find_last_layer
from gaussviz.models.foreign.library import InputSpec
from gaussviz.models.hashing import tensors_hash
from gaussviz.store import SHIPPED, checkpoint
from gaussviz.store.adapter import adapted
from gaussviz.store.denoiser import shipped_denoiser

HARDENED = "five-flowers-hardened"
SOURCES = dict.fromkeys(("imagenet-gauss", "imagenet-softmax"), "timm/resnet50.a1_in1k")
PRETRAINED = ("cifar10-gauss-pretrained", "cifar100-gauss-pretrained")
SOURCES |= dict.fromkeys((HARDENED, *PRETRAINED), "timm/vit_small_patch14_dinov2.lvd142m")
DATA = {"data": "imagenet", "title": "ImageNet"}
_PUBLISHED = ("backbone.network.", "backbone.islands.linear.")


def fitted_path(name: str) -> Path:
    return SHIPPED / "fitted" / f"{name}{checkpoint.SUFFIX}"


def _published(source: str) -> Classifier:
    library, name = identify(source)
    opened = library.open(name, None, trained=True)
    network, named, input_spec = opened.network, opened.architecture, opened.input_spec or InputSpec()
    last = find_last_layer(network, torch.zeros(1, *input_spec.shape))
    card = Card(
        data=DATA["data"],
        title=DATA["title"],
        method="softmax",
        classes=imagenet_classes()[0],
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


def published_part(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in weights.items() if key.startswith(_PUBLISHED)}


def _with_last_layer(source: str) -> dict[str, Tensor]:
    weights = _published(source).state_dict()
    return published_part({key.replace("head.", "backbone.islands."): value for key, value in weights.items()})


def _frozen_part(card: Card) -> dict[str, Tensor]:
    """Of a frozen backbone: the network but for its resized table of positions.

    A hardened one's has the adapter in it, and the denoiser before it.
    """
    weights = library_of(card.architecture).download(card.architecture).half().float().state_dict()
    del weights["pos_embed"]
    if not is_smoothed(card):
        return {f"backbone.network.{key}": value for key, value in weights.items()}
    voter = {f"voter.network.{key}": value for key, value in (weights | adapted(weights)).items()}
    return voter | shipped_denoiser(torch.device("cpu")).state_dict(prefix="noise.denoiser.")


def write_fitted(name: str, model: Classifier) -> None:
    """For a model with a frozen backbone."""
    weights, published = model.state_dict(), _frozen_part(model.card)
    recipe = {"source": SOURCES[name], "published_sha256": tensors_hash({key: weights[key] for key in published})}
    card = model.card.model_copy(update={"recipe": model.card.recipe | recipe})
    own = {key: value for key, value in weights.items() if key not in published}
    checkpoint.write(card, own, model.reference, fitted_path(name), model.seen)


def fetch(name: str, path: Path) -> None:
    if not fitted_path(name).is_file():
        checkpoint.save(_published(SOURCES[name]), path)
        return
    card, fitted, reference = checkpoint.read_tensors(fitted_path(name))
    published = _frozen_part(card) if card.architecture.headless else _with_last_layer(SOURCES[name])
    if tensors_hash(published) != card.provenance.published_sha256:
        raise InputError(f"The weights of {SOURCES[name]} are no longer those that {name} was fitted to.")
    weights = {"head.centroids": torch.eye(len(card.classes), card.architecture.dim)} | published | fitted
    checkpoint.write(card, weights, reference, path, checkpoint.read_seen(fitted_path(name)))
