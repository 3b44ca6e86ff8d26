"""The still part of a map, packed for the browser: the field, the shores and the test points."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageColor
from torch import Tensor

from app import components, look
from app.store import Model, cached
from gaussviz.analysis.field import Field, bulk, confidence_field, frame
from gaussviz.analysis.overview import RING, Overview, stored_layout
from gaussviz.analysis.strangers import strange_images
from gaussviz.analysis.survey import Survey, survey
from gaussviz.analysis.views import ExactView, exact_view
from gaussviz.analysis.wording import ceiled, floored
from gaussviz.data.sets import DATA_SETS, evaluation_split

OVERLAID = 1500  # strange images on the map
SHEET_COLUMNS = 100


@dataclass(frozen=True)
class Map:
    model: Model
    view: ExactView | Overview
    places: Tensor  # (N, 2), of the test images
    still: bytes  # JSON

    def place(self, features: Tensor, log_confidences: Tensor) -> Tensor:
        """(..., 2) for features (..., d)."""
        flat, scores = features.flatten(0, -2), log_confidences.flatten(0, -2)
        return _place(self.model, self.view, flat, scores).view(*features.shape[:-1], 2)

    def payload(self, *, strangers: bool = False, **overlay: Any) -> dict[str, Any]:
        """What the map component needs. The heavy parts go by address, so the browser fetches each once."""
        sets = (self.model.data, DATA_SETS[self.model.data].stranger)
        sheets = [
            components.serve(_sheet(sets[0], None), "image/png"),
            components.serve(_sheet(sets[1], OVERLAID), "image/png"),
        ]
        return {
            "still": components.serve(self.still, "application/json"),
            "sheets": sheets,
            "strangers": strangers,
            **overlay,
        }

    def disc(self, place: Tensor, pixels: float, kind: str, label: str) -> list[dict[str, Any]]:
        """The disc that no change of this L2 size can take the point out of; none on the overview, or without L."""
        if isinstance(self.view, Overview) or math.isinf(self.model.judge.lipschitz):
            return []
        size = floored(pixels) if kind == "certified" else ceiled(pixels)
        radius = pixels * self.model.judge.lipschitz * self.view.stretch
        return [{"at": place.tolist(), "radius": radius, "kind": kind, "label": f"{label} L2 {size}"}]

    def centroid(self, index: int) -> list[float] | None:
        if isinstance(self.view, Overview) or self.view.centroids is None:
            return None
        return self.view.centroids[self.view.classes.index(index)].tolist()

    def explanation(self) -> str:
        if isinstance(self.view, Overview):
            sea = " Images that the model rejects are set outside the dashed ring." * self.model.has_sea
            return f"Approximate: UMAP keeps neighbours together, but not distances, so there is no field to draw.{sea}"
        if self.model.flat:
            what = "Exact: the model's two features, over its true confidence."
        elif self.model.has_sea:
            what = "Exact for these two classes: each point's place gives its true distance from both centroids."
        else:
            what = "Exact for the choice between these two classes; the shading is softmax over the two alone."
        if not self.model.has_sea:
            return f"{what} Softmax has no sea: every place belongs to some class."
        return f"{what} The solid shore is confidence {self.model.tau:.2g}, and the dotted line 0.5."


def _place(model: Model, view: ExactView | Overview, features: Tensor, log_confidences: Tensor) -> Tensor:
    if isinstance(view, Overview):
        return view.place(features, log_confidences, model.network.is_outlier(log_confidences))
    return view.place(features)


def numbers(values: Tensor | np.ndarray, decimals: int = 4) -> list[Any]:
    return np.asarray(values, dtype=np.float64).round(decimals).tolist()


@cached(8)
def _sheet(data: str, count: int | None) -> bytes:
    """Test images as one picture, for the thumbnails."""
    images = evaluation_split(data).images[:count]
    images = F.pad(images, (0, 0, 0, 0, 0, 0, 0, -len(images) % SHEET_COLUMNS))
    grid = images.unflatten(0, (-1, SHEET_COLUMNS)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    return look.encoded(Image.fromarray((grid * 255).round().byte().squeeze(2).numpy()))


@cached(20)
def overlaid(model: Model) -> Survey:
    return survey(model.network, strange_images(model.data, "other").take(slice(OVERLAID)))


def _layer(data: str, surveyed: Survey, places: Tensor) -> dict[str, Any]:
    return {
        "set": data,
        "title": DATA_SETS[data].title,
        "names": DATA_SETS[data].classes,
        "truth": evaluation_split(data).labels[: len(places)].tolist(),
        "places": numbers(places),
        "predicted": surveyed.predicted.tolist(),
        "confidence": numbers(surveyed.confidence, 3),
        "outlier": surveyed.outlier.int().tolist(),
    }


def _pack(model: Model, view: ExactView | Overview, places: Tensor, **drawn: Any) -> Map:
    strange = overlaid(model)
    still = {
        "classes": [{"name": name, "colour": look.colour(k)} for k, name in enumerate(model.classes)],
        "tile": [*model.network.card.shape[:0:-1], SHEET_COLUMNS],
        "layers": [
            _layer(model.data, model.familiar, places),
            _layer(
                DATA_SETS[model.data].stranger, strange, _place(model, view, strange.features, strange.log_confidences)
            ),
        ],
    }
    return Map(model, view, places, json.dumps(still | drawn, separators=(",", ":")).encode())


def _painted(field: Field) -> str:
    """Each class's colour, as opaque as the model is confident. The theme's own sea shows through the rest."""
    palette = np.array([ImageColor.getrgb(colour) for colour in look.PALETTE])
    pixels = np.dstack([palette[field.owner.numpy() % len(palette)], 255 * field.confidence.numpy()])
    return look.data_url(look.encoded(Image.fromarray(pixels[::-1].round().astype(np.uint8))))


def _labels(classes: list[int], centroids: Tensor | None, places: Tensor, truth: Tensor) -> list[dict[str, Any]]:
    """A class is named at its centroid or, where it has none, in the middle of its points."""
    middles = [places[truth == k].median(dim=0).values for k in classes]
    return [
        {"owner": k, "at": middles[n].tolist(), "centroid": None if centroids is None else centroids[n].tolist()}
        for n, k in enumerate(classes)
    ]


def exact_map(model: Model, pair: tuple[int, int]) -> Map:
    """The plane at d = 2, and otherwise the two-island view of `pair`."""
    return _exact_map(model, (0, 1) if model.flat else (min(pair), max(pair)))


@cached(32, "Drawing the map")
def _exact_map(model: Model, pair: tuple[int, int]) -> Map:
    head, familiar = model.judge.model.head, model.familiar
    view = exact_view(head, model.network.card.architecture.dim, pair)
    places = view.place(familiar.features)
    own = places[torch.isin(familiar.labels, torch.tensor(view.classes))]
    field = confidence_field(view, head, frame(own))
    shores = [
        torch.from_numpy(line.places) for line in field.lines if line.kind == "shore" and view.centroids is not None
    ]
    return _pack(
        model,
        view,
        places,
        shown=view.classes,
        axes=view.axes(model.classes),
        floor=view.floor[1] if math.isfinite(view.floor[1]) else None,
        home=frame(torch.cat([bulk(own), *shores, *([] if view.centroids is None else [view.centroids])])),
        field={
            "extent": field.extent,
            "url": _painted(field),
            "opacity": 0.5 if model.has_sea else 0.22,
            "islands": model.has_sea,
        },
        lines=[{"kind": line.kind, "owner": line.owner, "places": numbers(line.places)} for line in field.lines],
        labels=_labels(view.classes, view.centroids, places, familiar.labels),
    )


@cached(16, "Drawing the map")
def _overview_map(model: Model, _layout: Tensor) -> Map:
    familiar = model.familiar
    view = Overview(_layout, familiar.features, familiar.log_confidences, familiar.outlier)
    classes, reach = list(range(len(model.classes))), RING + 0.3 if model.has_sea else 1.05
    return _pack(
        model,
        view,
        view.places,
        shown=classes,
        axes=None,
        home=(-reach, reach, -reach, reach),
        ring=RING if model.has_sea else None,
        lines=[],
        labels=_labels(classes, None, view.places, familiar.labels),
    )


def overview_map(model: Model) -> Map | None:
    """None until the model's layout has been computed."""
    layout = stored_layout(model.weights_hash)
    return None if layout is None else _overview_map(model, layout)
