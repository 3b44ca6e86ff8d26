"""The layer that gives a network islands without changing its answers. docs/models.md has the reasons."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.card import Architecture, IslandSizes
from gaussviz.models.image_quality import DAMAGES

NEIGHBOURS = 3
LOGIT, NEAR, SYNTHETIC, FURTHER, DAMAGE = range(5)  # the columns of the signs of strangeness
_RISE = 0.17  # makes h² a half at an excess of 1, where neighbouring islands would just touch
_LEAST_AGREEMENT = 0.01  # so that the order of the classes always shows
_RARE = 2.5  # standard deviations
_BLANK, _STEEP = 1.5, 10  # times nearer to a synthetic outlier than to any training image; and how fast that tells
_ALLOWED, _ALARM = 0.7, 8  # how far a damage score may pass the familiar ones; and how fast more than that tells
_TINY = 1e-12  # keeps the gradient of a distance finite at 0


def _distances(points: Tensor, among: Tensor, count: int = 1) -> Tensor:
    """(N, count), to the nearest rows of `among`. A product finds them, and would be too coarse to measure them."""
    closeness = 2 * points.detach() @ among.T - among.square().sum(dim=1)
    nearest = among[closeness.topk(min(count, among.shape[0]), dim=1).indices]
    return ((points[:, None] - nearest).square().sum(dim=2) + _TINY).sqrt()


class IslandFeatures(nn.Module):
    """Penultimate features (N, d) → (a, h), of shape (N, c + 1), for a Gauss head whose centroids are (e_k, 0).

    a has length 1, and is largest where the network's own logit is, so the nearest centroid is the network's answer.
    h grows with how strange the features are, and carries the point away from all centroids alike.
    """

    sign_count = 3
    leak = 0.04  # of a typical image's a into the other classes
    logit_weight = 0.7
    unit: Tensor  # the length of a typical training image's embedding
    bank: Tensor  # (n, e): training images' embeddings, in that unit
    outliers: Tensor  # (m, e): those of synthetic noise and flat colours
    coverage: Tensor  # up to 1: how well the bank covers its classes, and so how much its distances count
    centre: Tensor  # (signs,) and
    spread: Tensor  # (signs,): of familiar images that nothing was fitted to
    held_out: Tensor  # those images' squared distances to their nearest centroids, from which any shore can be set
    temperature: Tensor  # the gap to the top logit at which a class's part of a is halved
    usual: Tensor  # the strangeness below which h is nearly 0
    strange: Tensor  # the strangeness at which h alone takes an image to the shore

    def __init__(self, width: int, classes: int, sizes: IslandSizes, embedding: int | None = None) -> None:
        """Distances are measured in the first `embedding` features, by default in all."""
        super().__init__()
        self.linear, self.embedding = nn.Linear(width, classes), embedding or width
        for name in ("bank", "outliers"):
            self.register_buffer(name, torch.zeros(getattr(sizes, name), self.embedding))
        self.register_buffer("held_out", torch.zeros(sizes.held_out))
        self.register_buffer("centre", torch.zeros(self.sign_count))
        self.register_buffer("spread", torch.ones(self.sign_count))
        for name in ("unit", "coverage", "temperature", "usual", "strange"):
            self.register_buffer(name, torch.tensor(1.0))

    def signs(self, features: Tensor, logits: Tensor) -> Tensor:
        """(N, signs), each higher for a stranger image.

        They are −max-logit, the distance to the nearest training images with all features at length 1, and how many
        times nearer a synthetic outlier is than any training image.
        """
        features = features[:, : self.embedding]
        near = _distances(F.normalize(features, dim=1), F.normalize(self.bank, dim=1), NEIGHBOURS).mean(dim=1)
        familiar, synthetic = (_distances(features / self.unit, among)[:, 0] for among in (self.bank, self.outliers))
        return torch.stack([-logits.amax(dim=1), near, familiar / (synthetic + 1e-3)], dim=1)

    def strangeness(self, signs: Tensor) -> Tensor:
        """(N,). Each term is nearly 0 for a familiar image, so that no sign can outvote another's alarm."""
        logit, near, synthetic = ((signs - self.centre) / self.spread)[:, :FURTHER].unbind(dim=1)
        return (
            self.logit_weight * F.softplus(logit - 1)
            + self.coverage * F.softplus(near)
            + F.softplus(2 * (synthetic - 2))
        )

    def gaps(self, logits: Tensor, signs: Tensor) -> Tensor:
        """(N, c): how far each class is behind the first."""
        return logits.amax(dim=1, keepdim=True) - logits

    def votes(self, gaps: Tensor) -> Tensor:
        """a (N, c). A softmax in its place would saturate, and hide from an attack which class is next."""
        return F.normalize(1 / (1 + gaps / self.temperature), dim=1)

    def place(self, logits: Tensor, signs: Tensor) -> Tensor:
        """Far out, h grows only as a logarithm, so that float32 still tells the classes apart there."""
        excess = (self.strangeness(signs) - self.usual) / (self.strange - self.usual)
        h = 2 * (_RISE * F.softplus(2 * excess)).asinh()
        return torch.cat([self.votes(self.gaps(logits, signs)), h[:, None]], dim=1)

    def forward(self, features: Tensor) -> Tensor:
        logits = self.linear(features)
        return self.place(logits, self.signs(features, logits))


class PatchIslands(IslandFeatures):
    """The last feature is how strange an image's strangest patches are. It counts against the `normal` class alone.

    Another class is expected to have such patches: they are the defects that it is named after.
    """

    sign_count, normal = 4, 0

    def signs(self, features: Tensor, logits: Tensor) -> Tensor:
        patches = features[:, -1] * logits.softmax(dim=1)[:, self.normal]
        return torch.cat([super().signs(features, logits), patches[:, None]], dim=1)

    def strangeness(self, signs: Tensor) -> Tensor:
        """A small fault hardly moves the embedding. With one class, that counts only where it is nearly a blank's."""
        patches = F.softplus(((signs - self.centre) / self.spread)[:, FURTHER])
        if self.linear.out_features == 1:
            return patches + F.softplus(_STEEP * (signs[:, SYNTHETIC] - _BLANK))
        return patches + super().strangeness(signs)


class PairedIslands(IslandFeatures):
    """The embedding is a frozen backbone's, and a linear `probe` on it gives a second opinion of the class.

    The further sign is the chance that the two agree. Where that is small, every class draws near to the first, and
    the image is strange too if they seldom disagree. The network's own doubt says little else, so it hardly counts.
    The signs from `DAMAGE` on say how much more blurred, overexposed and faint the image is than familiar ones.
    """

    sign_count, leak, logit_weight = DAMAGE + len(DAMAGES), 0.0005, 0.0
    usual_damage: Tensor  # (3,): the damage scores that few images of any class exceed

    def __init__(self, width: int, classes: int, sizes: IslandSizes, embedding: int) -> None:
        super().__init__(width, classes, sizes, embedding)
        self.probe = nn.Linear(embedding, classes)
        self.register_buffer("usual_damage", torch.zeros(len(DAMAGES)))

    def damage(self, features: Tensor) -> Tensor:
        return features[:, self.embedding : self.embedding + len(DAMAGES)]

    def signs(self, features: Tensor, logits: Tensor) -> Tensor:
        opinion = self.probe(features[:, : self.embedding])
        agreement = (opinion.softmax(dim=1) * logits.softmax(dim=1)).sum(dim=1, keepdim=True)
        return torch.cat(
            [super().signs(features, opinion), agreement, self.damage(features) - self.usual_damage], dim=1
        )

    def strangeness(self, signs: Tensor) -> Tensor:
        disagreement = ((self.centre - signs) / self.spread)[:, FURTHER]
        damage = F.softplus(_ALARM * (signs[:, DAMAGE:] - _ALLOWED)).sum(dim=1)
        return super().strangeness(signs) + F.softplus(disagreement - _RARE, beta=2) + damage

    def gaps(self, logits: Tensor, signs: Tensor) -> Tensor:
        """An attack that followed the agreement here would chase disagreement, and never change the class."""
        return super().gaps(logits, signs) * (signs[:, FURTHER:DAMAGE].detach() + _LEAST_AGREEMENT)


def island_layer(architecture: Architecture, width: int, classes: int, sizes: IslandSizes) -> IslandFeatures:
    """Of the kind that suits the architecture's penultimate features, of which there are `width`."""
    if architecture.reference:
        return PairedIslands(width, classes, sizes, architecture.embedding_width)
    if architecture.normal_class is None:
        return IslandFeatures(width, classes, sizes)
    layer = PatchIslands(width, classes, sizes, architecture.embedding_width)
    layer.normal = architecture.normal_class
    return layer
