"""A plain nn.Module that returns logits, seen as a softmax classifier. Nothing in it is changed."""

import copy

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError, first_line
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier, check_images, evaluating
from gaussviz.models.foreign.last_layer import output_tensor, two_sided


class _Logits(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        logits = output_tensor(self.network(images))
        return two_sided(logits if logits.ndim == 2 else logits.reshape(images.shape[0], -1))


@torch.inference_mode(False)
def as_classifier(model: nn.Module, images: Tensor) -> Classifier:
    """`model` itself if it is a gaussviz model. Either way, `images` are checked to be a batch for it."""
    if isinstance(model, Classifier):
        model.check(images)
        return model
    if not isinstance(model, nn.Module):
        raise InputError(f"The model must be an nn.Module, such as gaussviz.load gives, not {type(model).__name__}.")
    check_images(images)
    if any(tensor.is_inference() for tensor in (*model.parameters(), *model.buffers())):
        model = copy.deepcopy(model)  # no gradient passes weights that were made in inference mode
    _, channels, height, width = images.shape
    like, backbone = next(model.parameters(), images), nn.Sequential(_Logits(model))
    try:
        with torch.no_grad(), evaluating(backbone):
            count = backbone(like.new_zeros(2, channels, height, width)).shape[1]
    except InputError:
        raise
    except (RuntimeError, AssertionError, ValueError, TypeError) as error:
        cause = first_line(error)
        raise InputError(f"The network does not take images of {channels} × {height} × {width}: {cause}.") from error
    card = Card(
        data="",
        method="softmax",
        classes=tuple(map(str, range(count))),
        shape=(channels, height, width),
        preparation="photo",
        architecture=Architecture(backbone="custom", head="softmax", dim=count, widths=(count,)),
    )
    with torch.random.fork_rng(devices=[]):
        wrapped = Classifier(card, nn.Identity()).to(like).requires_grad_(False)
    wrapped.normalise.set((0,), (1,))
    wrapped.head.load_state_dict({"linear.weight": torch.eye(count), "linear.bias": torch.zeros(count)})
    return wrapped.eval().with_parts(backbone=backbone)
