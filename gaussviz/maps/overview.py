"""The approximate overview of d > 2: a UMAP layout of the test images, computed once and stored."""

import io
import math
import warnings

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.maps.layout import Layout
from gaussviz.maps.projections import ExactView
from gaussviz.models.classifier import Classifier
from gaussviz.store import derived

KIND = "overview.npy"
RING = 1.25  # the layout fits the unit disc, and outliers are drawn outside this circle
NEIGHBOURS, ANCHORS = 8, 2500
FEWEST, MOST = 30, 10_000  # images that UMAP lays out; any more are placed among them


def has_use(features: Tensor) -> bool:
    """At d = 2 the plane itself is shown."""
    return features.shape[1] > 2 and len(features) >= FEWEST


def build_layout(features: Tensor, weights_hash: str) -> None:
    from umap import UMAP  # can take a minute to import

    threads = torch.get_num_threads()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a seed rules out threads, and that islands are not connected
        layout = UMAP(n_neighbors=20, min_dist=0.6, random_state=0).fit_transform(features[:MOST].cpu().numpy())
    torch.set_num_threads(threads)  # numba, which shares OpenMP with torch, resets it
    layout -= (layout.max(axis=0) + layout.min(axis=0)) / 2
    file = io.BytesIO()
    np.save(file, (layout / np.linalg.norm(layout, axis=1).max()).astype(np.float16))
    derived.write(weights_hash, KIND, file.getvalue())


def stored_layout(weights_hash: str) -> Tensor | None:
    content = derived.read(weights_hash, KIND)
    return None if content is None else torch.from_numpy(np.load(io.BytesIO(content))).float()


class Overview:
    """Places new points among their nearest test images: UMAP's own transform jumps about as a point moves."""

    def __init__(self, layout: Tensor, features: Tensor, log_confidences: Tensor, outlier: Tensor) -> None:
        laid, rest = slice(len(layout)), slice(len(layout), None)
        ashore = (~outlier[laid]).nonzero()[:, 0]
        kept = (ashore if len(ashore) >= NEIGHBOURS else torch.arange(len(layout)))[:ANCHORS]
        self._features, self._layout, self._classes = (
            features[kept].float(),
            layout[kept],
            log_confidences[kept].argmax(1),
        )
        self.places = torch.cat(
            [
                self._push_outliers_out(layout, log_confidences[laid], outlier[laid]),
                self.place(features[rest], log_confidences[rest], outlier[rest]),
            ]
        )

    def place(self, features: Tensor, log_confidences: Tensor, outlier: Tensor) -> Tensor:
        """(N, 2). Only neighbours of a point's own nearest class count, so it is never drawn on another's cluster."""
        places = []
        for batch, classes in zip(features.float().split(1000), log_confidences.argmax(dim=1).split(1000), strict=True):
            distances = torch.cdist(batch, self._features) + 1e6 * (classes[:, None] != self._classes)
            nearest, index = distances.topk(NEIGHBOURS, largest=False)
            weights = F.normalize((nearest[:, -1:] - nearest + 1e-6) / (nearest + 1e-6), p=1, dim=1)
            places.append((weights[..., None] * self._layout[index]).sum(dim=1))
        return self._push_outliers_out(torch.cat(places), log_confidences, outlier)

    @staticmethod
    def _push_outliers_out(places: Tensor, log_confidences: Tensor, outlier: Tensor) -> Tensor:
        """Outliers go outside the ring, the stranger the farther, so that they never seem to be on an island."""
        depth = (-log_confidences.amax(dim=1).float()).clamp(min=0).log1p()
        return torch.where(outlier[:, None], F.normalize(places, dim=1) * (RING + 0.05 * depth[:, None]), places)


View = ExactView | Overview | Layout


def place(model: Classifier, view: View, features: Tensor, log_confidences: Tensor, penultimate: Tensor) -> Tensor:
    """(..., 2) for features (..., d), their log-confidences (..., c), and the penultimate features they came from."""
    flat, scores = features.flatten(0, -2), log_confidences.flatten(0, -2)
    if isinstance(view, Layout):
        places = view.place(penultimate.flatten(0, -2), scores)
    else:
        places = view.place(flat, scores, model.is_outlier(scores)) if isinstance(view, Overview) else view.place(flat)
    return places.view(*features.shape[:-1], 2)


def disc_radius(view: View, lipschitz: float, l2_size: float) -> float | None:
    """The farthest that a change of this size can move a point on the map. None without true distances, or L."""
    if not isinstance(view, ExactView) or math.isinf(lipschitz):
        return None
    return l2_size * lipschitz * view.stretch


def class_middle(places: Tensor, labels: Tensor, index: int) -> Tensor | None:
    """(2,): the median of one class's places (N, 2). None if it has none."""
    own = places[labels == index]
    return own.median(dim=0).values if len(own) else None
