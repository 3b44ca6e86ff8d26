"""Heads turn features φ (N, d) into log-confidences (N, c). Training descends each one's loss, and attacks climb it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import singledispatch

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.models.hashing import cached_by_content

_OFFSETS_AT_ONCE = 2**23  # values of (image, class, feature)
_FEW_CENTROID_VALUES = 4096


class Head(nn.Module, ABC):
    has_sea: bool  # whether every confidence can fall below τ at once
    shore_weight = ""  # the name of the tensor that `scale_islands` changes
    fitted = False  # its islands were fitted to a finished network, so it follows `IslandFeatures`

    def __init__(self, classes: int) -> None:
        super().__init__()
        rivals = max(classes, 2)  # a lone class has the sea for its rival
        self.classes, self.tau, self.log_tau = classes, 1 / rivals, -math.log(rivals)

    @abstractmethod
    def scores(self, features: Tensor) -> Tensor:
        """(N, c): the log-confidences up to a shift for each image. Their gaps never saturate."""

    @abstractmethod
    def centres(self) -> Tensor | None:
        """(c, d): each class's centroid in feature space, or None if the head has no such points."""

    def forward(self, features: Tensor) -> Tensor:
        return self.scores(features)

    def distances(self, features: Tensor) -> Tensor | None:
        """(N, c): how far each point is from each centroid."""
        centres = self.centres()
        return None if centres is None else squared_distances(features, centres).sqrt()

    def shore_radii(self) -> Tensor | None:
        """(c,): the value of `distances` at which confidence falls to τ, or None if it never does."""
        return None

    def scale_islands(self, factor: float) -> None:
        """Multiply every γ by `factor`. Above 1 the islands narrow. No image changes its nearest class."""
        raise InputError(
            "This model rejects nothing, so it has no threshold to set: `gaussviz adopt` gives a network one."
        )


def _random_parameter(*shape: int, divisor: int = 1) -> nn.Parameter:
    """On the meta device, where a checkpoint is opened, drawing numbers would spend half a second on imports."""
    empty = torch.empty(shape)
    return nn.Parameter(empty if empty.is_meta else torch.randn(shape) / divisor)


def row_groups(head: Head, features: Tensor) -> tuple[Tensor, ...]:
    """Features (N, d) in groups so small that each image's offset from each centroid fits in memory."""
    return features.split(max(1, _OFFSETS_AT_ONCE // (head.classes * features.shape[1])))


def by_rows(head: Head, work: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    """Results go straight to their place. Kept apart, each would pin a large freed block, and memory would grow."""
    first, *others = row_groups(head, features)
    part = work(first)
    whole = part.new_empty(len(features), *part.shape[1:])
    whole[: len(first)] = part
    for number, group in enumerate(others, 1):
        whole[number * len(first) :][: len(group)] = work(group)
    return whole


def squared_distances(features: Tensor, centroids: Tensor) -> Tensor:
    """(N, c). With many centroids the square is expanded, in float64 where there is one, as its terms cancel."""
    if centroids.numel() <= _FEW_CENTROID_VALUES or features.is_mps:
        return (features[:, None] - centroids).square().sum(dim=2)
    points, centres = features.double(), centroids.double()
    squares = points.square().sum(dim=1, keepdim=True) - 2 * points @ centres.T + centres.square().sum(dim=1)
    return squares.clamp(min=0).to(features.dtype)


class SoftmaxHead(Head):
    """A linear layer and softmax."""

    has_sea = False

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__(classes)
        self.linear = nn.Linear(dim, classes)

    def scores(self, features: Tensor) -> Tensor:
        return self.linear(features)

    def forward(self, features: Tensor) -> Tensor:
        return self.scores(features).log_softmax(dim=1)

    def centres(self) -> Tensor | None:
        return voronoi_centroids(self.linear.weight, self.linear.bias)


@cached_by_content(8)
def voronoi_centroids(weight: Tensor, bias: Tensor) -> Tensor | None:
    """Theorem 1: centroids (c, d) whose nearest-centroid rule decides exactly as the linear layer does.

    Z_k = W_k + v, where W v + t 1 = −b − ½‖W_k‖² for some scalar t (the paper has +b, a slip).
    None where [W 1] has rank below c, as it does for d = 2 and more than three classes.
    """
    rows, offsets = weight.detach().cpu().double(), bias.detach().cpu().double()
    system = torch.cat([rows, torch.ones_like(offsets)[:, None]], dim=1)
    if torch.linalg.matrix_rank(system, rtol=1e-6) < len(rows):
        return None
    solution = torch.linalg.pinv(system) @ (-offsets - rows.square().sum(dim=1) / 2)
    return (rows + solution[:-1]).to(weight)


class GaussHead(Head):
    """log-confidence_k = −γ_k ‖φ − Z_k‖². δ shapes the paper's loss and plays no part in a prediction."""

    has_sea, shore_weight = True, "gamma"

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__(classes)
        self.centroids = _random_parameter(classes, dim)
        self.gamma = nn.Parameter(torch.ones(classes))
        self.delta = nn.Parameter(torch.full((classes,), 0.9))

    def scores(self, features: Tensor) -> Tensor:
        return -self.gamma * squared_distances(features, self.centroids)

    def centres(self) -> Tensor:
        return self.centroids

    def shore_radii(self) -> Tensor:
        return (-self.log_tau / self.gamma).sqrt()

    def scale_islands(self, factor: float) -> None:
        self.gamma.data.mul_(factor)


class DuqHead(Head):
    """log-confidence_k = −‖W_k φ − e_k‖² / (2σ²d): a projection and a centroid for each class.

    The centroids e_k are moving averages, `sums / counts`. Distances are measured after the projection.
    """

    has_sea, shore_weight = True, "length_scale"
    sums: Tensor
    counts: Tensor
    length_scale: Tensor

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__(classes)
        self.projections = _random_parameter(classes, dim, dim, divisor=dim)
        self.register_buffer("sums", torch.zeros(classes, dim))
        self.register_buffer("counts", torch.ones(classes))
        self.register_buffer("length_scale", torch.tensor(1.0))

    @property
    def centroids(self) -> Tensor:
        return self.sums / self.counts[:, None]

    @property
    def gamma(self) -> Tensor:
        return 1 / (2 * self.length_scale**2 * self.sums.shape[1]).expand(len(self.sums))

    def project(self, features: Tensor) -> Tensor:
        """(N, c, d): the features as each class sees them."""
        return torch.einsum("nd,ced->nce", features, self.projections)

    def scores(self, features: Tensor) -> Tensor:
        return -self.gamma * (self.project(features) - self.centroids).square().sum(dim=2)

    def centres(self) -> Tensor:
        inverses = torch.linalg.pinv(self.projections.detach().cpu().double()).to(self.sums)
        return torch.einsum("cde,ce->cd", inverses, self.centroids)

    def distances(self, features: Tensor) -> Tensor:
        return (self.project(features) - self.centroids).norm(dim=2)

    def shore_radii(self) -> Tensor:
        return (-self.log_tau / self.gamma).sqrt()

    def scale_islands(self, factor: float) -> None:
        self.length_scale.div_(math.sqrt(factor))


class DduHead(SoftmaxHead):
    """Softmax decides the class. One full-covariance Gaussian a class says how familiar the features are."""

    means: Tensor
    whiteners: Tensor  # (c, d, d), each A with AᵀA = Σ⁻¹
    log_peaks: Tensor  # (c,), the log-density at each mean

    def __init__(self, dim: int, classes: int) -> None:
        super().__init__(dim, classes)
        self.register_buffer("means", torch.zeros(classes, dim))
        self.register_buffer("whiteners", torch.zeros(classes, dim, dim))
        self.register_buffer("log_peaks", torch.zeros(classes))

    @torch.no_grad()
    def fit(self, features: Tensor, labels: Tensor) -> None:
        """Fit the Gaussians. No variance may fall below a millionth of the features', so none is singular.

        A class with fewer than 2d images makes up the number with the covariance that all classes share.
        """
        features, labels = features.cpu().double(), labels.cpu()
        floor = max(1e-6 * float(features.var(dim=0).mean()), 1e-12)
        groups = [features[labels == k] for k in range(self.classes)]
        shared = torch.cat([members - members.mean(dim=0) for members in groups]).T.cov()
        for k, members in enumerate(groups):
            centred, lacking = members - members.mean(dim=0), max(0, 2 * features.shape[1] - len(members))
            scatter = centred.T @ centred + lacking * shared
            variances, axes = torch.linalg.eigh(scatter / (len(members) + lacking - 1))
            variances = variances.clamp(min=floor)
            self.means[k].copy_(members.mean(dim=0))
            self.whiteners[k].copy_((axes / variances.sqrt()).T)
            self.log_peaks[k].copy_(-(2 * math.pi * variances).log().sum() / 2)


HEADS: dict[str, type[SoftmaxHead | GaussHead | DuqHead]] = {
    "softmax": SoftmaxHead,
    "gauss": GaussHead,
    "duq": DuqHead,
    "ddu": DduHead,
}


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
