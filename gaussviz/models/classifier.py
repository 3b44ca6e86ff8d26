"""The one classifier: normalise → backbone → head."""

import copy
import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.models.backbones import BACKBONES, INPUT_MEAN, Normalise
from gaussviz.models.card import Card
from gaussviz.models.heads import HEADS, Head

BATCH = 500


class Classifier(nn.Module):
    """Images (N, C, H, W) in [0, 1] → log-confidences (N, c)."""

    def __init__(self, card: Card) -> None:
        super().__init__()
        architecture = card.architecture
        self.card = card
        self.normalise = Normalise(card.shape[0], INPUT_MEAN[architecture.backbone])
        self.backbone = BACKBONES[architecture.backbone](card.shape, architecture)
        self.head: Head = HEADS[architecture.head](architecture.dim, len(card.classes))

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    def embed(self, images: Tensor) -> Tensor:
        """φ, (N, d), on the model's device."""
        inputs = self.normalise(images.to(self.normalise.mean))
        # Pooling and narrow convolutions run several times faster with the channels innermost.
        return self.backbone(inputs.to(memory_format=torch.channels_last))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images))

    @torch.no_grad()
    def embed_all(self, images: Tensor) -> Tensor:
        """`embed` for any number of images, a batch at a time and without gradients."""
        return torch.cat([self.embed(batch) for batch in images.split(BATCH)])

    def is_outlier(self, log_confidences: Tensor) -> Tensor:
        """(N,): whether the top confidence is below τ = 1/c. Softmax's never is."""
        return (log_confidences.amax(dim=-1) < self.head.log_tau) & self.head.has_sea

    def exact(self) -> "Classifier":
        """A float64 copy, which TF32, autocast and the size of a batch leave alone. MPS has no float64."""
        device = "cpu" if self.device.type == "mps" else self.device
        return copy.deepcopy(self).to(device).double().eval().requires_grad_(False)

    def check(self, images: Tensor) -> None:
        """Refuse anything but a batch of this model's images."""
        if images.ndim != 4 or images.shape[1:] != self.card.shape or not images.is_floating_point():
            sides = ", ".join(map(str, self.card.shape))
            raise InputError(f"Images must be floats of shape (N, {sides}), not {images.dtype} {tuple(images.shape)}.")
        if not ((images >= 0) & (images <= 1)).all():
            raise InputError("Pixel values must lie between 0 and 1.")

    def weights_hash(self) -> str:
        return tensors_hash(self.state_dict())


def tensors_hash(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 over the names, shapes and every byte of the tensors."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def outlier_score(model: Classifier, images: Tensor) -> Tensor:
    """(N,), higher is stranger: −log top confidence (Gauss, DUQ), entropy (softmax) or −log density (DDU)."""
    model.check(images)
    with torch.no_grad():
        return model.head.outlier_score(model.embed_all(images)).to(images.device)
