"""A plain nn.Module that returns logits or probabilities, seen as a softmax classifier. Nothing in it is changed."""

import copy
from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError, first_line
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier, check_images, evaluating
from gaussviz.models.foreign.last_layer import find_last_layer, output_tensor, probes, two_sided
from gaussviz.models.foreign.trunk import trunk
from gaussviz.models.foreign.user_module import own_copy

_WILD = 1000  # times the probes' contrast, at which logits leave [0, 1] and probabilities do not
_ARCHITECTURE = Architecture(backbone="custom", head="softmax", dim=1)


def _scores(network: nn.Module, images: Tensor) -> Tensor:
    scores = output_tensor(network(images))
    return scores if scores.ndim == 2 else scores.reshape(images.shape[0], -1)


class _Logits(nn.Module):
    def __init__(self, network: nn.Module, reading: Callable[[Tensor], Tensor] | None = None) -> None:
        super().__init__()
        self.network, self.reading = network, reading

    def forward(self, images: Tensor) -> Tensor:
        scores = _scores(self.network, images)
        return two_sided(self.reading(scores) if self.reading else scores)


def _log(probabilities: Tensor) -> Tensor:
    return probabilities.clamp_min(torch.finfo(probabilities.dtype).tiny).log()


def _logit(probabilities: Tensor) -> Tensor:
    return _log(probabilities) - _log(1 - probabilities)


def _in_unit_range(scores: Tensor) -> bool:
    return bool(((scores >= 0) & (scores <= 1)).all())


def _sum_to_one(scores: Tensor) -> bool:
    return scores.shape[1] > 1 and bool(((scores.float().sum(dim=1) - 1).abs() < 1e-2).all())


def _giving_logits(model: nn.Module, inputs: Tensor, scores: Tensor) -> nn.Module:
    """Before a softmax or a sigmoid they are read from the last layer of a copy, since probabilities saturate.

    scores: what the model gives for the `inputs`.
    """
    if not (_in_unit_range(scores) or _sum_to_one(scores.exp())):
        return _Logits(model)
    with suppress(InputError):
        last = find_last_layer(network := own_copy(model), inputs.cpu().float())
        if not last.tapped:
            return _Logits(model)
        tapped = trunk(_ARCHITECTURE.model_copy(update=last.fields()), network)
        return nn.Sequential(tapped, last.linear).to(inputs).requires_grad_(False)
    if _in_unit_range(scores) and _sum_to_one(scores):  # as an ensemble's mean, or TorchScript, has no last layer
        return _Logits(model, _log)
    with suppress(RuntimeError, AssertionError, ValueError):
        if _in_unit_range(torch.cat([scores, _scores(model, _WILD * (inputs - 0.1))])):
            return _Logits(model, _logit)
    return _Logits(model)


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
    like = next(model.parameters(), images)
    try:
        with torch.no_grad(), evaluating(model):
            inputs = probes((channels, height, width)).to(like)
            scores = _scores(model, inputs.clone())
            backbone, count = nn.Sequential(_giving_logits(model, inputs, scores)), two_sided(scores).shape[1]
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
        architecture=_ARCHITECTURE.model_copy(update={"dim": count, "widths": (count,)}),
    )
    with torch.random.fork_rng(devices=[]):
        wrapped = Classifier(card, nn.Identity()).to(like).requires_grad_(False)
    wrapped.normalise.set((0,), (1,))
    wrapped.head.load_state_dict({"linear.weight": torch.eye(count), "linear.bias": torch.zeros(count)})
    return wrapped.eval().with_parts(backbone=backbone)
