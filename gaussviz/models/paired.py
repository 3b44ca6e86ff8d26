"""A user's network beside a frozen backbone, as one differentiable module.

Fine-tuning teaches a network to ignore whatever does not separate its classes, so its own features cannot say what is
strange. The network gives the class, and the backbone the distance to familiar images.
"""

import torch
from torch import Tensor, nn

from gaussviz.models.image_quality import DAMAGES, damage_scores
from gaussviz.models.layers import Normalise


def logit_columns(logits: int, embedding: int) -> Tensor:
    """The weights of a linear layer that passes a `Paired` network's logits on, exactly as they are."""
    return torch.cat([torch.zeros(logits, embedding + len(DAMAGES)), torch.eye(logits)], dim=1)


class Paired(nn.Module):
    """The network's normalised images → the backbone's embedding, the damage scores, and the network's logits."""

    def __init__(self, network: nn.Module, width: int, logits: int, reference: nn.Module) -> None:
        """`network` gives so many penultimate features."""
        super().__init__()
        self.network, self.linear = network, nn.Linear(width, logits)
        self.renormalise, self.reference = Normalise(3, 0), reference
        self.to_pixels = Normalise(3, 0)

    def forward(self, images: Tensor) -> Tensor:
        embedding, damage = self.reference(self.renormalise(images)), damage_scores(self.to_pixels(images))
        # The network comes last, as it may change its input in place.
        return torch.cat([embedding, damage, self.linear(self.network(images))], dim=1)
