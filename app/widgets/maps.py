"""The still part of a map, packed for the browser: the field, the shores and the test points."""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor

from app import frontend
from app.state.model_cache import Model, cached
from app.widgets import html, sprites
from gaussviz.inference.features import ScoredFeatures
from gaussviz.maps.field import Field
from gaussviz.maps.island_map import build_island_map, is_framed
from gaussviz.maps.overview import RING, Overview, stored_layout
from gaussviz.maps.projections import ExactView
from gaussviz.models.hashing import tensors_hash
from gaussviz.reporting.formats import ceiled, floored

OVERLAID = 1500  # strange images on the map


@dataclass(frozen=True)
class Map:
    model: Model
    view: ExactView | Overview
    places: Tensor  # (N, 2), of the test images
    still: bytes  # JSON

    def colour(self, index: int) -> str:
        return _colour(self.view, index)

    def place(self, features: Tensor, log_confidences: Tensor) -> Tensor:
        """(..., 2) for features (..., d)."""
        flat, scores = features.flatten(0, -2), log_confidences.flatten(0, -2)
        return _place(self.model, self.view, flat, scores).view(*features.shape[:-1], 2)

    def payload(self, *, strangers: bool = False, **overlay: Any) -> dict[str, Any]:
        """What the map component needs. The heavy parts go by address, so the browser fetches each once."""
        shown = ((self.model.data, None), (self.model.outlier_sets["other"], OVERLAID))[: 1 + strangers]
        return {
            "still": frontend.serve(self.still, "application/json"),
            "sheets": [sprites.served(self.model.images(key), count) for key, count in shown],
            "strangers": strangers,
            **overlay,
        }

    def disc(self, place: Tensor, pixels: float, kind: str, label: str) -> list[dict[str, Any]]:
        """The disc that no change of this L2 size can take the point out of; none on the overview, or without L."""
        if isinstance(self.view, Overview) or math.isinf(self.model.predictor.lipschitz):
            return []
        size = floored(pixels) if kind == "certified" else ceiled(pixels)
        radius = pixels * self.model.predictor.lipschitz * self.view.stretch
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
        dotted = ", and the dotted line 0.5" * (self.model.tau < 0.5)
        return f"{what} The solid shore is confidence {self.model.tau:.2g}{dotted}."


def _colour(view: ExactView | Overview, index: int) -> str:
    """Colours repeat after ten classes, but the two of a two-island view never share one."""
    pair = () if isinstance(view, Overview) else view.classes
    clash = len(pair) == 2 and index == pair[1] and html.colour(pair[0]) == html.colour(index)
    return html.colour(index + clash)


def _place(model: Model, view: ExactView | Overview, features: Tensor, log_confidences: Tensor) -> Tensor:
    if isinstance(view, Overview):
        return view.place(features, log_confidences, model.network.is_outlier(log_confidences))
    return view.place(features)


def numbers(values: Tensor | np.ndarray, decimals: int = 4) -> list[Any]:
    return np.asarray(values, dtype=np.float64).round(decimals).tolist()


def overlaid(model: Model) -> ScoredFeatures:
    return model.scored_set(model.outlier_sets["other"]).take(slice(OVERLAID))


def _layer(model: Model, key: str, scored: ScoredFeatures, places: Tensor) -> dict[str, Any]:
    found = model.images(key)
    return {
        "set": key,
        "title": model.title(key),
        "names": model.classes if key == model.data else found.classes if found else (),
        "truth": scored.labels.tolist(),
        "places": numbers(places),
        "predicted": scored.predicted.tolist(),
        "confidence": numbers(scored.confidence, 3),
        "outlier": scored.outlier.int().tolist(),
    }


def _pack(model: Model, view: ExactView | Overview, places: Tensor, **drawn: Any) -> Map:
    strange = overlaid(model)
    still = {
        "classes": [{"name": name, "colour": _colour(view, k)} for k, name in enumerate(model.classes)],
        "layers": [
            _layer(model, model.data, model.familiar, places),
            _layer(
                model,
                model.outlier_sets["other"],
                strange,
                _place(model, view, strange.features, strange.log_confidences),
            ),
        ],
    }
    return Map(model, view, places, json.dumps(still | drawn, separators=(",", ":")).encode())


def _painted(field: Field, view: ExactView) -> str:
    """Each class's colour, as opaque as the model is confident. The theme's own sea shows through the rest."""
    palette = np.array([ImageColor.getrgb(_colour(view, k)) for k in range(max(view.classes) + 1)])
    pixels = np.dstack([palette[field.owner.numpy()], 255 * field.confidence.numpy()])
    return html.data_url(html.encoded(Image.fromarray(pixels[::-1].round().astype(np.uint8))))


def _labels(classes: list[int], centroids: Tensor | None, places: Tensor, truth: Tensor) -> list[dict[str, Any]]:
    """A class is named at its centroid or, where it has none, in the middle of its points."""
    labels = []
    for n, k in enumerate(classes):
        centroid, own = None if centroids is None else centroids[n].tolist(), places[truth == k]
        if at := own.median(dim=0).values.tolist() if len(own) else centroid:
            labels.append({"owner": k, "at": at, "centroid": centroid})
    return labels


def exact_map(model: Model, pair: tuple[int, int], around: Tensor | None = None) -> Map:
    """The plane at d = 2, and otherwise the two-island view of `pair`.

    around: features (N, d) to frame, should the classes have too few test images.
    """
    pair = (0, 1) if model.flat else (min(pair), max(pair))
    around = overlaid(model).features if around is None else around
    needed = not is_framed(model.familiar, range(len(model.classes)) if model.flat else pair)
    return _exact_map(model, pair, tensors_hash({"": around}) if needed else "", around)


@cached(32, "Drawing the map")
def _exact_map(model: Model, pair: tuple[int, int], key: str, _around: Tensor) -> Map:
    chart = build_island_map(model.network.exact_head(), model.classes, model.familiar, pair, _around)
    view, field, places = chart.view, chart.field, torch.from_numpy(chart.points)
    return _pack(
        model,
        view,
        places,
        shown=view.classes,
        axes=chart.axes,
        floor=view.floor[1] if math.isfinite(view.floor[1]) else None,
        home=chart.home,
        field={
            "extent": field.extent,
            "url": _painted(field, view),
            "opacity": 0.5 if model.has_sea else 0.22,
            "islands": model.has_sea,
        },
        lines=[{"kind": line.kind, "owner": line.owner, "places": numbers(line.places)} for line in field.lines],
        labels=_labels(view.classes, view.centroids, places, model.familiar.labels),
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
    return None if layout is None or len(layout) > len(model.familiar) else _overview_map(model, layout)
