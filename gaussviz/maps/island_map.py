"""An exact map as arrays: what the app draws, and what a notebook can."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gaussviz.attacks.run import Step
from gaussviz.attacks.settings import check_classes
from gaussviz.errors import InputError
from gaussviz.inference.features import ScoredFeatures, score_set
from gaussviz.maps.field import Extent, Field, bulk, confidence_field, frame
from gaussviz.maps.projections import ExactView, exact_view
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import Head

_ENOUGH = 20


@dataclass(frozen=True)
class IslandMap:
    view: ExactView
    field: Field
    home: Extent  # a box round the shown classes' points, shores and centroids
    axes: tuple[str, str]
    points: np.ndarray  # (N, 2): the test images
    labels: np.ndarray  # (N,)

    @property
    def x(self) -> np.ndarray:
        return np.linspace(*self.field.extent[:2], self.field.confidence.shape[1])

    @property
    def y(self) -> np.ndarray:
        return np.linspace(*self.field.extent[2:], self.field.confidence.shape[0])

    @property
    def confidence(self) -> np.ndarray:
        """(len(y), len(x)): the top confidence among the shown classes."""
        return self.field.confidence.numpy()

    @property
    def shores(self) -> list[np.ndarray]:
        """Lines (points, 2) on which a class's confidence is τ."""
        return [line.places for line in self.field.lines if line.kind == "shore"]

    def place(self, features: Tensor) -> np.ndarray:
        """(N, 2) for features (N, d)."""
        return self.view.place(features.detach()).numpy()

    def path(self, steps: Iterable[Step]) -> np.ndarray:
        """(steps, N, 2): where an attack takes each of its images."""
        return np.stack([self.place(step.features) for step in steps])


def is_framed(familiar: ScoredFeatures, classes: Iterable[int]) -> bool:
    """Whether these classes have enough test images to frame a map by."""
    return int(torch.isin(familiar.labels, torch.tensor(list(classes))).sum()) >= _ENOUGH


def build_island_map(
    head: Head, names: tuple[str, ...], familiar: ScoredFeatures, pair: tuple[int, int], around: Tensor
) -> IslandMap:
    """`head` is in float64. Where the shown classes have no test images, the features `around` set the frame."""
    view = exact_view(head, familiar.features.shape[1], pair)
    places = view.place(familiar.features)
    own = places[torch.isin(familiar.labels, torch.tensor(view.classes))]
    centroids = [] if view.centroids is None else [view.centroids]
    if not is_framed(familiar, view.classes):
        own = torch.cat([own, view.place(around), *centroids])
    field = confidence_field(view, head, frame(own))
    shores = [torch.from_numpy(line.places) for line in field.lines if line.kind == "shore" and centroids]
    home = frame(torch.cat([bulk(own), *shores, *centroids]))
    return IslandMap(view, field, home, view.axes(names), places.numpy(), familiar.labels.numpy())


def island_map(model: Classifier, pair: tuple[int, int] | None = None, around: Tensor | None = None) -> IslandMap:
    """The whole plane at d = 2, and otherwise the two-island view of `pair`, by default the two classes confused most.

    around: images to frame, for a model that has no test images here.
    """
    if not isinstance(model, Classifier):
        raise InputError("A map needs a gaussviz model: `gaussviz.adopt` makes one of your network.")
    familiar = score_set(model, model.weights_hash(), model.card.data)
    first, second = (
        familiar.most_confused() if pair is None else check_classes(model, torch.tensor(pair), 2, "pair", 0).tolist()
    )
    if first == second:
        raise InputError("The pair must be two different classes.")
    features = model.embed_all(torch.full((1, *model.card.shape), 0.5) if around is None else around)
    return build_island_map(model.exact_head(), model.classes, familiar, (first, second), features)
