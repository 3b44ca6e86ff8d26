"""Fitting a last linear layer to features."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.foreign.last_layer import linear_layer

_MOST_PROBED = 100  # classes
_PENALTY = 0.005  # on the squared weights, beside the summed loss, with features of length 1 on average
_NEW_PENALTY = 0.05  # the same for an output that is added
_ITERATIONS = 100
_TUNING_BATCH, _TUNING_RATE = 32, 0.002


def _minimise(loss: Callable[[], Tensor], parameters: list[Tensor]) -> None:
    optimiser = torch.optim.LBFGS(parameters, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        (value := loss()).backward()
        return value

    optimiser.step(step)


@torch.enable_grad()
def fit_linear(features: Tensor, labels: Tensor, classes: int, penalty: float = _PENALTY) -> nn.Linear:
    """Logistic regression. An image of a class that is n times rarer than the commonest counts √n times."""
    scale = features.norm(dim=1).mean().clamp(min=1e-12)
    counts = labels.bincount(minlength=classes).clamp(min=1)
    points, rarity = features / scale, (counts.max() / counts).sqrt()
    weight, bias = (features.new_zeros(shape).requires_grad_() for shape in ((classes, features.shape[1]), (classes,)))

    def loss() -> Tensor:
        summed = F.cross_entropy(F.linear(points, weight, bias), labels, rarity, reduction="sum")
        return (summed + penalty * (weight.square().sum() + bias.square().sum())) / len(labels)

    _minimise(loss, [weight, bias])
    return linear_layer(weight.detach() / scale, bias.detach())


@torch.enable_grad()
def with_new_output(linear: nn.Linear, features: Tensor, labels: Tensor) -> nn.Linear:
    """One more output, for the highest label. The others stay, so no image moves from one old class to another.

    It starts as the output of the old classes that its images pass for, and learns what sets them apart.
    """
    logits, is_new = linear(features), labels == linear.out_features
    shares = logits[is_new].softmax(dim=1).mean(dim=0)
    middle = features.mean(dim=0)
    scale = (features - middle).norm(dim=1).mean().clamp(min=1e-12)
    points, gaps = (features - middle) / scale, logits @ shares - logits.amax(dim=1)
    counts = labels.bincount()
    rarity = torch.where(is_new, counts.max() / counts[-1], 1)
    weight, bias = (features.new_zeros(shape).requires_grad_() for shape in (features.shape[1:], (1,)))

    def loss() -> Tensor:
        summed = F.binary_cross_entropy_with_logits(
            gaps + points @ weight + bias, 1.0 * is_new, rarity, reduction="sum"
        )
        return (summed + _NEW_PENALTY * weight.square().sum()) / len(labels)

    _minimise(loss, [weight, bias])
    row = weight.detach() / scale
    offset = shares @ linear.bias + bias.detach() - row @ middle
    return linear_layer(
        torch.cat([linear.weight, (shares @ linear.weight + row)[None]]), torch.cat([linear.bias, offset])
    )


@torch.enable_grad()
def tune_linear(linear: nn.Linear, features: Tensor, labels: Tensor, epochs: int) -> nn.Linear:
    """A copy after some epochs of cross-entropy, in steps that are small beside its weights."""
    tuned = linear_layer(linear.weight.clone(), linear.bias.clone()).requires_grad_()
    optimiser = torch.optim.Adam(tuned.parameters(), _TUNING_RATE * float(linear.weight.square().mean().sqrt()))
    rng = torch.Generator().manual_seed(0)
    for _ in range(epochs):
        for rows in torch.randperm(len(labels), generator=rng).to(labels.device).split(_TUNING_BATCH):
            optimiser.zero_grad()
            F.cross_entropy(tuned(features[rows]), labels[rows]).backward()
            optimiser.step()
    return tuned.requires_grad_(False)


def second_opinion(embeddings: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """A probe on a frozen backbone. Of very many classes too few images are kept for one, and it has no opinion."""
    if classes > _MOST_PROBED:
        return linear_layer(embeddings.new_zeros(classes, embeddings.shape[1]), embeddings.new_zeros(classes))
    return fit_linear(embeddings, labels, classes)
