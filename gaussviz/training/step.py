"""One batch's gradient: in as many pieces as memory requires, and averaged over all processes."""

from contextlib import nullcontext

import torch
from torch import Generator, Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from gaussviz.data.images import Labelled
from gaussviz.device import is_out_of_memory
from gaussviz.errors import InputError, Setting
from gaussviz.training import distributed
from gaussviz.training.methods.base import Method

SMALLEST_PIECE = 2  # batch normalisation needs more than one image


class _Loss(nn.Module):
    """A method's loss as a module, which is what DDP wraps."""

    def __init__(self, method: Method) -> None:
        super().__init__()
        self.method, self.model = method, method.model

    def forward(self, piece: Labelled | None = None, progress: float = 0, rng: Generator | None = None) -> Tensor:
        """Without images: a zero that reaches every parameter, whose backward pass only makes DDP average."""
        if piece is None or rng is None:
            return 0 * torch.stack([part.sum() for part in self.parameters() if part.requires_grad]).sum()
        return self.method.loss(piece, progress, rng)


class Gradient:
    """Pieces are summed before any process waits for another, so that one can run out of memory and start again."""

    def __init__(self, method: Method) -> None:
        self._method, self.pieces = method, 1
        loss = _Loss(method)
        self._shared = DistributedDataParallel(loss, broadcast_buffers=False) if distributed.size() > 1 else None
        self._loss: nn.Module = self._shared or loss

    def __call__(self, batch: Labelled, whole: int, progress: float, rng: Generator) -> Tensor:
        """Leave the gradient on the parameters. `batch` is this process's share of `whole` images."""
        while True:
            try:
                with self._shared.no_sync() if self._shared else nullcontext():
                    loss = self._accumulate(batch, whole, progress, rng)
                break
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self.pieces *= 2
            if len(batch.labels) // self.pieces < SMALLEST_PIECE:
                raise InputError(
                    "The device has too little memory for this network; try a smaller one, or ", Setting("size"), "."
                )
        if self._shared:
            self._shared().backward()
        return loss

    def _accumulate(self, batch: Labelled, whole: int, progress: float, rng: Generator) -> Tensor:
        self._method.before_step()
        count, losses = max(1, min(self.pieces, len(batch.labels) // SMALLEST_PIECE)), []
        for images, labels in zip(batch.images.tensor_split(count), batch.labels.tensor_split(count), strict=True):
            loss = self._loss(Labelled(images, labels), progress, rng) * (len(labels) * distributed.size() / whole)
            loss.backward()
            losses.append(loss.detach())
        return torch.stack(losses).sum()
