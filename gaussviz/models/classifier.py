"""The classifier: normalise → backbone → head."""

import copy
import math
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from gaussviz.data.images import Split
from gaussviz.device import full_precision, has_bfloat16, is_out_of_memory
from gaussviz.errors import InputError
from gaussviz.models.backbones import build_backbone, traits_of
from gaussviz.models.card import Card
from gaussviz.models.hashing import tensors_hash
from gaussviz.models.heads import HEADS, Head, SoftmaxHead, by_rows
from gaussviz.models.island_features import IslandFeatures
from gaussviz.models.layers import Normalise
from gaussviz.models.noise import Noise
from gaussviz.models.paired import Paired, logit_columns
from gaussviz.models.patches import PatchReader
from gaussviz.models.reference import Reference
from gaussviz.models.seen import Seen

T = TypeVar("T")
M = TypeVar("M", bound=nn.Module)
_BATCH_VALUES = 392_000  # of pixels, on a CPU: 500 digits, or a few photos
_GPU_FACTOR = 16
_BFLOAT16_SIDE = 96  # below it there is little to gain, and torch's bfloat16 gradients on tiny maps can be wrong


class Classifier(nn.Module):
    """Images (N, C, H, W) in [0, 1] → log-confidences (N, c)."""

    def __init__(self, card: Card, network: nn.Module | None = None) -> None:
        """`network` stands in for a foreign one that would otherwise be built by its name."""
        super().__init__()
        architecture = card.architecture
        self.card, self.traits, self._halvings = card, traits_of(architecture), 0
        self.reference: Reference | None = None
        self.seen: Seen | None = None  # None where its checkpoint does not say
        # Digits sit on a black ground. Left at zero, it matches the zero padding, which would otherwise draw a frame.
        on_black = self.traits.keeps_lengths and card.shape[0] == 1
        self.normalise = Normalise(card.shape[0], 0.0 if on_black else 0.5)
        self.backbone = self._built(network)
        self.head: Head = HEADS[architecture.head](architecture.dim, len(card.classes))
        self.head.fitted = architecture.islands is not None

    def _built(self, network: nn.Module | None) -> nn.Sequential:
        return build_backbone(self.card.shape, self.card.architecture, network)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.card.classes

    @property
    def device(self) -> torch.device:
        return self.normalise.mean.device

    @property
    def islands(self) -> IslandFeatures | None:
        """The layer that was fitted to an adopted network, after its own penultimate features."""
        return next((layer for layer in self.backbone.children() if isinstance(layer, IslandFeatures)), None)

    @property
    def trunk(self) -> "Classifier":
        """A classifier whose `embed` gives the penultimate features. Unless this one was adopted, those are φ."""
        return self if self.islands is None else self.with_parts(backbone=self.backbone[:-1])

    @property
    def layers(self) -> nn.Module:
        """From normalised pixels to the penultimate features."""
        return self.trunk.backbone

    @property
    def penultimate_dim(self) -> int:
        return self.card.architecture.dim if (islands := self.islands) is None else islands.linear.in_features

    def embedding(self, penultimate: Tensor) -> Tensor:
        """Those of the penultimate features (..., d) in which like images lie near each other."""
        architecture = self.card.architecture
        whole = architecture.reference is None and architecture.normal_class is None
        return penultimate[..., : self.penultimate_dim if whole else architecture.embedding_width]

    @property
    def patch_reader(self) -> PatchReader | None:
        return next((layer for layer in self.backbone.modules() if isinstance(layer, PatchReader)), None)

    def strangeness_maps(self, images: Tensor) -> Tensor | None:
        """(N, H, W), where few familiar images reach 1 anywhere. None for a model that keeps no patches."""
        if (reader := self.patch_reader) is None:
            return None
        inputs, network = self.normalise(images.to(self.normalise.mean)), self.backbone[0]
        return reader.strangeness_map(network.renormalise(inputs) if isinstance(network, Paired) else inputs)

    @property
    def own_network(self) -> "Classifier | None":
        """Of an adopted model with a reference: its network alone, as a softmax classifier.

        None once an added class takes its logit from the reference.
        """
        pair, islands = self.backbone[0], self.islands
        if not isinstance(pair, Paired) or islands is None:
            return None
        if not torch.equal(
            islands.linear.weight, logit_columns(pair.linear.out_features, islands.embedding).to(self.device)
        ):
            return None
        with torch.device("meta"):
            head = SoftmaxHead(pair.linear.in_features, pair.linear.out_features)
        head.linear = pair.linear
        own = self.with_parts(backbone=nn.Sequential(OrderedDict(network=pair.network)), head=head)
        plain = {"head": "softmax", "dim": head.linear.in_features, "islands": None, "reference": None, "logits": 0}
        own.card = self.card.model_copy(update={"architecture": self.card.architecture.model_copy(update=plain)})
        own.reference = None
        return own

    def split_votes(self, found: Tensor) -> tuple[Tensor, Tensor]:
        """What the `trunk` gives, as the penultimate features (N, d) and whether each answer is undecided (N,)."""
        return found, found.new_zeros(len(found), dtype=torch.bool)

    def map_features(self, penultimate: Tensor) -> Tensor:
        """φ (N, d), in which the islands lie."""
        return penultimate if (islands := self.islands) is None else islands(penultimate)

    def logits(self, penultimate: Tensor) -> Tensor:
        """(N, c): an adopted network's own logits, and otherwise the head's scores."""
        return self.head.scores(penultimate) if (islands := self.islands) is None else islands.linear(penultimate)

    @property
    def batch(self) -> int:
        """How many images go through the network at once."""
        return self._batch(1)

    def _batch(self, times: int) -> int:
        values = _BATCH_VALUES * (_GPU_FACTOR if self.device.type == "cuda" else 1)
        return max(1, times * max(4, values // math.prod(self.card.shape)) >> self._halvings)

    def in_batches(self, count: int, work: Callable[[slice], T], times: int = 1) -> list[T]:
        """`work` for each batch of `count` images, which is so many `times` the usual size.

        When the device's memory runs out, batches are halved for good.
        """
        results: list[T] = []
        first = 0
        while first < count or not results:
            size = self._batch(times)
            try:
                results.append(work(slice(first, first + size)))
                first += size
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise InputError("The device has too little memory for even one image.") from None
                self._halvings += 1
        return results

    def embed(self, images: Tensor) -> Tensor:
        """φ, (N, d), on the model's device."""
        return self._through(self.backbone, images.to(self.normalise.mean))

    def _through(self, layers: nn.Module, images: Tensor) -> Tensor:
        inputs = self.normalise(images)
        if self.traits.own_code:
            return layers(inputs.contiguous())
        # Pooling and narrow convolutions run several times faster with the channels innermost.
        return layers(inputs.to(memory_format=torch.channels_last))

    def embed_copies(self, noise: Noise, images: Tensor, draws: Tensor) -> Tensor:
        """The penultimate features (N, d) of noisy copies of `images` (N or 1, C, H, W).

        A photo's go through the network in bfloat16 where the device has it. The noise is added before any rounding.
        """
        images = images.to(self.normalise.mean)
        fits = images.dtype == torch.float32 and min(noise.network_sides) >= _BFLOAT16_SIDE and not self.traits.own_code
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fits and has_bfloat16(self.device)):
            return self._through(self.layers, noise(images, draws)).to(images.dtype)

    def votes(self, log_confidences: Tensor) -> Tensor:
        """(N,): what each noisy copy votes for under smoothing."""
        return log_confidences.argmax(dim=1)

    def random_inputs(self, count: int) -> dict[str, Tensor]:
        """By name, what `one_pass` takes beside so many images. They are the same each time."""
        return {}

    def one_pass(self, images: Tensor, *random_inputs: Tensor) -> Tensor:
        """The penultimate features (N, d) from one plain pass of each image, which can be traced and exported."""
        return self.layers(self.normalise(images))

    def export_metadata(self) -> dict[str, Any]:
        """What a caller of `one_pass` must know to get this model's answers from it."""
        return {}

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.embed(images))

    @torch.no_grad()
    def embed_all(self, images: Tensor | Split) -> Tensor:
        """`embed` for any number of images, a batch at a time and without gradients."""
        take = images.__getitem__ if isinstance(images, Tensor) else lambda rows: images.take(rows, self.device).images
        if not len(images):  # some networks fail on an empty batch
            return self.embed_all(self.normalise.mean.new_zeros(1, *self.card.shape))[:0]
        with evaluating(self):
            return torch.cat(self.in_batches(len(images), lambda rows: self.embed(take(rows))))

    @torch.no_grad()
    def scores_all(self, features: Tensor) -> Tensor:
        """The log-confidences (N, c) for any number of features."""
        return by_rows(self.head, self.head, features)

    def with_parts(self, **parts: nn.Module) -> Self:
        """A classifier with another `backbone` or `head`, which shares everything else with this one."""
        other = copy.copy(self)
        other._modules = {**self._modules, **parts}
        return other

    def with_layers(self, layers: nn.Module) -> Self:
        """A classifier with other `layers`, and the same end."""
        return self.with_parts(backbone=nn.Sequential(layers, *filter(None, [self.islands])))

    def is_outlier(self, log_confidences: Tensor) -> Tensor:
        """(N,): whether the top confidence is below τ = 1/c. Softmax's never is, unless it is NaN."""
        top = log_confidences.amax(dim=-1)
        return ((top < self.head.log_tau) & self.head.has_sea) | top.isnan()

    def exact(self) -> "Classifier":
        """A float64 copy, which TF32, autocast and the size of a batch leave alone."""
        return _in_float64(self, self.device)

    def exact_head(self) -> Head:
        return _in_float64(self.head, self.device)

    def check(self, images: Tensor) -> None:
        """Refuse anything but a batch of this model's images."""
        check_images(images, self.card.shape)

    def weights_hash(self) -> str:
        return tensors_hash(self.state_dict())


def _in_float64(module: M, device: torch.device) -> M:
    """MPS has no float64."""
    return copy.deepcopy(module).to("cpu" if device.type == "mps" else device).double().eval().requires_grad_(False)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode and true float32, so that no statistic changes. Afterwards each layer is in the mode that it had."""
    training = [layer for layer in model.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        with full_precision():
            yield
    finally:
        for layer in training:
            layer.training = True


def check_images(images: Tensor, shape: tuple[int, ...] | None = None) -> None:
    """Refuse anything but a batch of images in [0, 1], of this `shape` (C, H, W) if there is one."""
    wanted = f"Images must be floats of shape (N, {', '.join(map(str, shape or 'CHW'))})"
    if not torch.is_tensor(images):
        raise InputError(f"{wanted} in a torch tensor, not {type(images).__name__}.")
    if images.ndim != 4 or images.shape[1:] != (shape or images.shape[1:]) or not images.is_floating_point():
        raise InputError(f"{wanted}, not {images.dtype} {tuple(images.shape)}.")
    if not ((images >= 0) & (images <= 1)).all():
        raise InputError("Pixel values must lie between 0 and 1.")
