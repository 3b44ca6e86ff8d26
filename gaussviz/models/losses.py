"""Each head's own loss, for every image (N,). Training descends it and the paper's attacks climb it."""

from functools import singledispatch

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.models.heads import DuqHead, GaussHead, Head


def pick(values: Tensor, labels: Tensor) -> Tensor:
    """(N, c) → (N,): each row's value for its label."""
    return values.gather(1, labels[:, None].clone())[:, 0]  # a gradient cannot keep a tensor from inference mode


def own_class(values: Tensor, labels: Tensor) -> Tensor:
    """(N, c): true in each row's label's column."""
    return labels[:, None] == torch.arange(values.shape[1], device=values.device)


@singledispatch
def head_loss(head: Head, features: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy."""
    return F.cross_entropy(head.scores(features), labels, reduction="none")


@head_loss.register
def _gauss_loss(head: GaussHead, features: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over (ℓ_y, δ_k ℓ_k for k ≠ y), minus δ_y ℓ_y. The paper prints a plus, which repels."""
    scores = head.scores(features)
    widened = head.delta * scores
    logits = torch.where(own_class(scores, labels), scores, widened)
    return F.cross_entropy(logits, labels, reduction="none") - pick(widened, labels)


@head_loss.register
def _duq_loss(head: DuqHead, features: Tensor, labels: Tensor) -> Tensor:
    """Binary cross-entropy, averaged over the classes and taken from log-confidences so that it cannot underflow."""
    scores = head.scores(features)
    log_doubt = (-scores.clamp(max=-1e-7).expm1()).log()
    return -torch.where(own_class(scores, labels), scores, log_doubt).mean(dim=1)
