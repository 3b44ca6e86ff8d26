"""Giving an adopted network a frozen backbone beside it, which says how strange an image is."""

import math
import time

import torch
from torch import nn

from gaussviz.adoption.frozen import download_backbone, input_spec_for
from gaussviz.adoption.patch_bank import Bank, tokens_of
from gaussviz.data.images import Split, first_of_each
from gaussviz.errors import InputError, Message, Setting
from gaussviz.listener import Listener
from gaussviz.models.backbones import build_backbone
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign.last_layer import linear_layer
from gaussviz.models.heads import SoftmaxHead
from gaussviz.models.paired import Paired, logit_columns
from gaussviz.models.pretrained import PRETRAINED, USUAL

NO_REFERENCE = Setting("no-reference")
_PHOTO_SIDE = 64  # of the input of a network for photos
_BANKED = 80  # images whose patches are kept


def suits(shape: tuple[int, int, int]) -> bool:
    return math.sqrt(shape[1] * shape[2]) >= _PHOTO_SIDE


def with_reference(bare: Classifier, listener: Listener) -> Classifier:
    """A copy of a softmax classifier with the same logits, whose features are those of a `Paired` network."""
    backbone, (_, height, width), head = PRETRAINED[USUAL], bare.card.shape, bare.head
    assert isinstance(head, SoftmaxHead)
    scale = backbone.side / math.sqrt(height * width)
    frozen = backbone.architecture((min(round(scale * height), 1000), min(round(scale * width), 1000)), patches=True)
    listener.stage(f"Opening {backbone.title}, which is downloaded once ({backbone.megabytes} MB)", 0)
    with torch.random.fork_rng(devices=[]):
        try:
            reference = build_backbone(bare.card.shape, frozen, download_backbone(frozen))[0]
        except InputError as error:
            raise InputError(f"{str(error).rstrip('.')}; ", NO_REFERENCE, " adopts without them.") from error
        pair = Paired(bare.backbone[0], head.linear.in_features, head.classes, reference)
        columns = logit_columns(head.classes, backbone.width)
        passing = SoftmaxHead(columns.shape[1], head.classes)
    pair.linear = head.linear
    passing.linear = linear_layer(columns, torch.zeros(head.classes))
    wanted, (mean, std) = (
        input_spec_for(frozen),
        (part.flatten().cpu() for part in (bare.normalise.mean, bare.normalise.std)),
    )
    pair.renormalise.set((torch.tensor(wanted.mean) - mean) / std, torch.tensor(wanted.std) / std)
    pair.to_pixels.set(-mean / std, 1 / std)
    paired = bare.with_parts(backbone=nn.Sequential(), head=passing)
    paired.backbone.network = pair
    fields = {"reference": frozen, "logits": head.classes, "dim": passing.linear.in_features}
    paired.card = bare.card.model_copy(update={"architecture": bare.card.architecture.model_copy(update=fields)})
    return paired.to(bare.device).eval().requires_grad_(False)


def fill_bank(model: Classifier, training: Split, listener: Listener) -> None:
    """In place: the patches from which the map of strangeness is drawn."""
    pair, architecture = model.backbone[0], model.card.architecture
    if (empty := model.patch_reader) is None or architecture.reference is None:
        return
    images = training.part(first_of_each(training.groups)).at_most(_BANKED)
    pair.reference = reader = Bank.of(
        empty, list(tokens_of(model, images, "Keeping familiar patches", listener)), images, None
    ).reader
    frozen = architecture.reference.model_copy(update={"patches": reader.patches})
    model.card = model.card.model_copy(update={"architecture": architecture.model_copy(update={"reference": frozen})})


def cost_sentence(paired: Classifier, bare: Classifier, images: Split) -> Message:
    """Timed on this device, one image at a time as an inspection has them."""
    image, seconds = images.take(slice(1)).images, []
    for model in (bare.trunk, paired.trunk):
        model.embed_all(image)
        began = time.perf_counter()
        model.embed_all(image).cpu()
        seconds.append(time.perf_counter() - began)
    own, both = (
        sum(each.nbytes for each in model.trunk.backbone.state_dict().values()) / 1e6 for model in (bare, paired)
    )
    return Message(
        f"A frozen {PRETRAINED[USUAL].title} says how strange an image is, and the network gives its class. That takes "
        f"an image from {1000 * seconds[0]:.0f} to {1000 * seconds[1]:.0f} ms here, and adds {both - own:.0f} MB to "
        "the export; ",
        NO_REFERENCE,
        " uses the network's own features, and rejects far fewer strange images.",
    )
