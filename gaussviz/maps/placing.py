"""Where things go on a map of either kind, exact or approximate."""

import math

from torch import Tensor

from gaussviz.maps.overview import Overview
from gaussviz.maps.projections import ExactView
from gaussviz.models.classifier import Classifier

View = ExactView | Overview


def place(model: Classifier, view: View, features: Tensor, log_confidences: Tensor) -> Tensor:
    """(..., 2) for features (..., d) and their log-confidences (..., c)."""
    flat, scores = features.flatten(0, -2), log_confidences.flatten(0, -2)
    places = view.place(flat, scores, model.is_outlier(scores)) if isinstance(view, Overview) else view.place(flat)
    return places.view(*features.shape[:-1], 2)


def disc_radius(view: View, lipschitz: float, l2_size: float) -> float | None:
    """The farthest that a change of this size can move a point on the map. None on the overview, or without L."""
    if isinstance(view, Overview) or math.isinf(lipschitz):
        return None
    return l2_size * lipschitz * view.stretch


def class_middle(places: Tensor, labels: Tensor, index: int) -> Tensor | None:
    """(2,): the median of one class's places (N, 2). None if it has none."""
    own = places[labels == index]
    return own.median(dim=0).values if len(own) else None
