"""One map of all a model's islands, on which an image is on an island exactly when the model accepts it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gaussviz.attacks.registry import Step
from gaussviz.errors import InputError
from gaussviz.filesystem import write_atomically
from gaussviz.inference.features import ScoredFeatures, outlier_sets, score_features, score_images, score_set
from gaussviz.maps import svg
from gaussviz.maps.layout import Layout, lay_out
from gaussviz.maps.scenery import Chart
from gaussviz.models.classifier import Classifier

OUTLIERS = 1500  # that shape the sea


@dataclass(frozen=True)
class Archipelago:
    model: Classifier
    layout: Layout
    chart: Chart
    points: np.ndarray  # (N, 2): the test images
    labels: np.ndarray  # (N,)

    @property
    def centres(self) -> np.ndarray:
        """(c, 2). A model without a sea has territories: a class has all that is nearest to its centre."""
        return self.layout.centres.numpy()

    @property
    def radii(self) -> np.ndarray:
        """(c,), of the shores."""
        return self.layout.radii.numpy()

    def place(self, images: Tensor) -> np.ndarray:
        """(N, 2) for images (N, C, H, W)."""
        self.model.check(images)
        scored = score_images(self.model, images)
        return self.layout.place(scored.penultimate, scored.log_confidences).numpy()

    def path(self, steps: Iterable[Step]) -> np.ndarray:
        """(steps, N, 2): where an attack takes each of its images."""
        return np.stack([self.place(step.images) for step in steps])

    def svg(self, paths: np.ndarray | None = None, outliers: np.ndarray | None = None) -> str:
        """The picture, with the result of `path`, and with crosses at places (N, 2) from `place`."""
        return svg.draw(self.chart, self.model.classes, self.points, self.labels, paths, outliers)

    def save(self, file: str | Path, paths: np.ndarray | None = None, outliers: np.ndarray | None = None) -> None:
        if Path(file).suffix.lower() != ".svg":
            raise InputError("The map is saved as SVG, so the file's name must end in .svg.")
        write_atomically(Path(file), self.svg(paths, outliers).encode())

    def _repr_svg_(self) -> str:
        return self.svg()


def build_archipelago(model: Classifier, familiar: ScoredFeatures, outliers: ScoredFeatures) -> Archipelago:
    """A model without test images is laid out from the training features that it keeps."""
    shaping = familiar
    if not familiar and model.reference:
        shaping = score_features(model, model.reference.features.float(), model.reference.labels)
    layout = lay_out(
        model.head,
        shaping.penultimate,
        shaping.log_confidences,
        shaping.labels,
        outliers.penultimate[:OUTLIERS],
        None if model.islands is None else model.islands.linear.weight,
        sized=bool(familiar),
    )
    points = layout.place(familiar.penultimate, familiar.log_confidences).numpy()
    return Archipelago(model, layout, layout.chart(familiar.log_confidences), points, familiar.labels.numpy())


@torch.no_grad()
def archipelago(model: Classifier, outliers: Tensor | None = None) -> Archipelago:
    """The map of a model and its test images.

    outliers: images (N, C, H, W) whose kinds should lie apart at sea; by default, the model's usual outlier set.
    """
    if not isinstance(model, Classifier):
        raise InputError("A map needs a gaussviz model: `gaussviz.adopt` makes one of your network.")
    weights_hash = model.weights_hash()
    if outliers is None:
        strange = score_set(model, weights_hash, outlier_sets(model, weights_hash)["other"])
    else:
        model.check(outliers)
        strange = score_images(model, outliers[:OUTLIERS])
    return build_archipelago(model, score_set(model, weights_hash, model.card.data), strange)
