"""A linear classifier on features that stay as they are."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.last_layer import linear_layer

_PENALTY = 0.005  # on the squared weights, beside the summed loss, with features of length 1 on average
_ITERATIONS = 100
_TUNING_BATCH, _TUNING_RATE = 32, 0.002


@torch.enable_grad()
def fit_linear(features: Tensor, labels: Tensor, classes: int) -> nn.Linear:
    """Logistic regression. An image of a class that is n times rarer than the commonest counts √n times."""
    scale = features.norm(dim=1).mean().clamp(min=1e-12)
    counts = labels.bincount(minlength=classes).clamp(min=1)
    points, rarity = features / scale, (counts.max() / counts).sqrt()
    weight, bias = (features.new_zeros(shape).requires_grad_() for shape in ((classes, features.shape[1]), (classes,)))
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        summed = F.cross_entropy(F.linear(points, weight, bias), labels, rarity, reduction="sum")
        value = (summed + _PENALTY * (weight.square().sum() + bias.square().sum())) / len(labels)
        value.backward()
        return value

    optimiser.step(loss)
    return linear_layer(weight.detach() / scale, bias.detach())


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
