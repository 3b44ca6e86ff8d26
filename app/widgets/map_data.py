"""A map, packed for the browser: the field, the shores and the test points."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, cast

import numpy as np
import torch
from PIL import Image, ImageColor
from torch import Tensor

from app import frontend
from app.frontend import html
from app.frontend.payloads import (
    ClassLabel,
    ClassStyle,
    Cloud,
    Disc,
    Geometry,
    Highlight,
    Inks,
    MapData,
    Overlay,
    PackedMap,
    PackedPoints,
    Point,
)
from app.state.model_cache import Model, cached
from app.widgets import sprites
from gaussviz.data.images import ImageSet
from gaussviz.exploration.training_images import PicturedFeatures, beside
from gaussviz.formats import ceiled, floored, threshold_text
from gaussviz.inference.features import ScoredFeatures
from gaussviz.inference.prediction import Verdicts
from gaussviz.jobs.tracking import Snapshot
from gaussviz.maps import overview
from gaussviz.maps.archipelago import OUTLIERS, build_archipelago
from gaussviz.maps.island_map import Field, build_island_map, bulk, is_framed
from gaussviz.maps.layout import Layout, proven_confidence
from gaussviz.maps.overview import RING, Overview, View, stored_layout
from gaussviz.maps.projections import ExactView
from gaussviz.maps.scenery import INKS, Chart
from gaussviz.models.hashing import tensors_hash


@dataclass(frozen=True)
class Map:
    model: Model
    view: View
    places: Tensor  # (N, 2), of the test images
    base: bytes  # a PackedMap, as JSON
    chart: Chart | None = None  # of an archipelago
    pictured: ImageSet | None = None  # its dots, where those are more than the test images

    def colour(self, index: int) -> str:
        return _colour(self.view, index)

    def class_styles(self) -> list[ClassStyle]:
        return _class_styles(self.model, self.view)

    def has_island(self, index: int) -> bool:
        return not isinstance(self.view, ExactView) or index in self.view.classes

    def place(self, features: Tensor, log_confidences: Tensor, penultimate: Tensor) -> Tensor:
        """(..., 2) for features (..., d)."""
        return overview.place(self.model.network, self.view, features, log_confidences, penultimate)

    def place_scored(self, scored: ScoredFeatures) -> Tensor:
        return self.place(scored.features, scored.log_confidences, scored.penultimate)

    def cloud(self, scored: ScoredFeatures, name: str) -> Cloud:
        """Extra images, each in the colour of the class that accepts it: `show_map(..., clouds=[this])`."""
        answers = zip(scored.predicted.tolist(), scored.outlier.tolist(), strict=True)
        colours = [None if outlier else self.colour(k) for k, outlier in answers]
        return {"places": numbers(self.place_scored(scored)), "colours": colours, "name": name}

    def highlights(self, indices: Sequence[int]) -> list[Highlight]:
        """Some of the test images, each in its label's colour and shape."""
        labels, places = self.model.familiar.labels[list(indices)], self.places[list(indices)]
        return [
            {"places": numbers(places[labels == k]), "shape": k, "colour": self.colour(k)}
            for k in labels.unique().tolist()
        ]

    def payload(self, overlay: Overlay) -> MapData:
        """The large parts go by address, so the browser fetches each once."""
        outliers = self.model.images(self.model.outlier_sets["other"]) if overlay.get("show_outliers") else None
        return {
            "base_url": frontend.serve(self.base, "application/json"),
            "test_sprites": sprites.served(self.pictured or self.model.images(self.model.data), None),
            "outlier_sprites": sprites.served(outliers, OUTLIERS),
            "overlay": overlay,
        }

    def disc(self, place: Tensor, pixels: float, kind: Literal["certified", "leash"], label: str) -> list[Disc]:
        """The disc that no change of this L2 size can take the point out of, if the map has true distances."""
        radius = overview.disc_radius(self.view, self.model.predictor.lipschitz, pixels)
        if radius is None:
            return []
        size = floored(pixels) if kind == "certified" else budget_text(pixels)
        return [{"at": place.tolist(), "radius": radius, "kind": kind, "label": f"{label} L2 {size}"}]

    def certified_disc(self, place: Tensor, verdict: Verdicts) -> list[Disc]:
        """Only a Lipschitz proof says how far a point can move, so there is none where another proves more."""
        radius = verdict.headline_radius() if self.model.has_quick_proof else None
        return self.disc(place, radius, "certified", "certified:") if radius else []

    def ring(self, index: int, log_confidence: float, label: str) -> list[Disc]:
        """On an archipelago, the ring round the images that class `index` accepts with at least a proven confidence."""
        if (
            not (isinstance(self.view, Layout) and self.view.has_sea)
            or log_confidence < self.model.network.head.log_tau
        ):
            return []
        at, radius = self.view.centres[index].tolist(), self.view.ring(index, log_confidence)
        return [{"at": at, "radius": radius, "kind": "proof", "label": label}]

    def lipschitz_ring(self, verdict: Verdicts, l2_size: float = math.inf) -> list[Disc]:
        """The ring that no change of this size can take the image across; at most, of the size that is proven."""
        if not isinstance(self.view, Layout) or not math.isfinite(self.model.predictor.lipschitz):
            return []
        if math.isinf(l2_size) and not self.model.has_quick_proof:
            return []
        size, bound = proven_confidence(verdict, self.model.network.head.log_tau, l2_size)
        return self.ring(int(verdict.label), bound, f"not crossed within L2 {floored(size)}") if size > 0 else []

    def centroid(self, index: int) -> Point | None:
        if not isinstance(self.view, ExactView) or self.view.centroids is None:
            return None
        return self.view.centroids[self.view.classes.index(index)].tolist()

    def explanation(self) -> str:
        model = self.model
        if self.chart:
            return self.chart.explanation()
        if isinstance(self.view, Overview):
            sea = " Images that the model rejects are set outside the dashed ring." if model.has_sea else ""
            return f"Approximate: UMAP keeps neighbours together, but not distances, so there is no field to draw.{sea}"
        if model.flat:
            what = "Exact: the model's two features, over its true confidence."
        elif model.has_sea:
            what = "Exact for these two classes: each point's place gives its true distance from both centroids."
        else:
            what = "Exact for the choice between these two classes; the shading is softmax over the two alone."
        if not model.has_sea:
            return f"{what} Softmax has no sea: every place belongs to some class."
        dotted = ", and the dotted line 0.5" if model.tau < 0.5 else ""
        return f"{what} The solid shore is confidence {threshold_text(model.tau)}{dotted}."


def budget_text(l2_size: float) -> str:
    """Rounded up, but not for the last bit of a product such as 0.2 × 28."""
    return ceiled(float(f"{l2_size:.12g}"))


def _colour(view: View, index: int) -> str:
    """Colours repeat after ten classes, but the two of a two-island view never share one."""
    pair = view.classes if isinstance(view, ExactView) else ()
    clash = len(pair) == 2 and index == pair[1] and html.colour(pair[0]) == html.colour(index)
    return html.colour(index + 1 if clash else index)


def _class_styles(model: Model, view: View) -> list[ClassStyle]:
    return [{"name": name, "colour": _colour(view, k)} for k, name in enumerate(model.classes)]


def numbers(values: Tensor | np.ndarray, decimals: int = 4) -> list[Any]:
    """Nested lists of the same shape, short enough to send."""
    return np.asarray(values, dtype=np.float64).round(decimals).tolist()


def bulk_corners(places: Tensor) -> list[Point]:
    """What to keep in view of these places (N, 2): all but the farthest stragglers."""
    return numbers(bulk(places)) if len(places) else []


def overlaid(model: Model) -> ScoredFeatures:
    return model.scored_set(model.outlier_sets["other"]).take(slice(OUTLIERS))


def _packed(key: str, title: str, names: Sequence[str], *columns: Any) -> PackedPoints:
    """`columns` are the places, labels, predictions, confidences and whether each is an outlier."""
    places, labels, predicted, confidence, outlier = (
        base64.b64encode(np.asarray(column).astype(kind).tobytes()).decode()
        for column, kind in zip(columns, ("<f4", "<i4", "<i4", "<f4", "u1"), strict=True)
    )
    return {
        "key": key,
        "title": title,
        "class_names": list(names),
        "training_from": None,
        "labels": labels,
        "places": places,
        "predicted": predicted,
        "confidence": confidence,
        "outlier": outlier,
    }


def _point_set(model: Model, key: str, scored: ScoredFeatures, places: Tensor) -> PackedPoints:
    found = model.images(key)
    names = model.classes if key == model.data else found.classes if found else ()
    columns = places, scored.labels, scored.predicted, scored.confidence, scored.outlier
    return _packed(key, model.title(key), names, *columns)


def _as_json(geometry: Geometry, classes: list[ClassStyle], test: PackedPoints, outliers: PackedPoints) -> bytes:
    base: PackedMap = {**geometry, "classes": classes, "test_set": test, "outlier_set": outliers}
    return json.dumps(base, separators=(",", ":")).encode()


def _pack(model: Model, view: View, places: Tensor, geometry: Geometry, chart: Chart | None = None) -> Map:
    outliers = overlaid(model)
    at_sea = overview.place(model.network, view, outliers.features, outliers.log_confidences, outliers.penultimate)
    test = _point_set(model, model.data, model.familiar, places)
    other = _point_set(model, model.outlier_sets["other"], outliers, at_sea)
    return Map(model, view, places, _as_json(geometry, _class_styles(model, view), test, other), chart)


def _sea_chart(chart: Chart) -> Geometry:
    x, y = chart.corner
    return {
        "coloured_classes": list(range(len(chart.radii))),
        "axes": None,
        "home": [-x, x, -y, y],
        "floor": None,
        "ring": None,
        "field": None,
        "contours": [],
        "class_labels": [],
        "chart": {
            "centres": [list(centre) for centre in chart.centres],
            "radii": chart.radii,
            "counts": chart.counts,
            "levels": chart.levels,
            "rings": chart.rings,
            "shallows": [[numbers(line, 3) for line in level] for level in chart.shallows()],
            "cells": [numbers(cell, 5) for cell in chart.cells()],
            "light": cast(Inks, INKS["light"]),
            "dark": cast(Inks, INKS["dark"]),
        },
    }


def archipelago_map(model: Model, outliers: ScoredFeatures | None = None) -> Map:
    """Its sea is laid out for these `outliers`, by default those of the overlay. The islands are always the same."""
    strange = overlaid(model) if outliers is None else outliers.take(slice(OUTLIERS))
    return _archipelago_map(model, tensors_hash({"": strange.penultimate}), strange)


@cached(16, "Drawing the map")
def _archipelago_map(model: Model, key: str, _outliers: ScoredFeatures) -> Map:
    built = build_archipelago(model.network, model.familiar, _outliers)
    return _pack(model, built.layout, torch.from_numpy(built.points), _sea_chart(built.chart), built.chart)


@cached(8, "Drawing the map")
def _with_training(model: Model, base: bytes, _chart: Map, _test: ImageSet, _training: PicturedFeatures) -> Map:
    places, packed = torch.cat([_chart.places, _chart.place_scored(_training.scored)]), json.loads(base)
    both = model.familiar.joined(_training.scored)
    packed["test_set"] = _point_set(model, model.data, both, places) | {"training_from": len(model.familiar)}
    if packed["chart"]:
        packed["chart"]["counts"] = both.predicted[~both.outlier].bincount(minlength=len(model.classes)).tolist()
    return replace(_chart, base=json.dumps(packed).encode(), pictured=beside(_test, _training.thumbnails))


def with_training(chart: Map) -> Map:
    """With the training images whose thumbnails are kept, after the test images."""
    model = chart.model
    if (training := model.training) is None or (test := model.images(model.data)) is None:
        return chart
    return _with_training(model, chart.base, chart, test, training)


def snapshot_payload(taken: Snapshot, chart: Chart) -> MapData:
    """The archipelago of a model that is still being trained."""
    columns = taken.places, taken.labels, taken.predicted, taken.confidence, taken.outlier
    held_out, none = _packed("", "Held-out", taken.names, *columns), _packed("", "", (), *[()] * len(columns))
    classes: list[ClassStyle] = [{"name": name, "colour": html.colour(k)} for k, name in enumerate(taken.names)]
    url = frontend.serve(_as_json(_sea_chart(chart), classes, held_out, none), "application/json")
    return {"base_url": url, "test_sprites": None, "outlier_sprites": None, "overlay": {}}


def _field_url(field: Field, view: ExactView) -> str:
    """Each class's colour, as opaque as the model is confident. The theme's own sea shows through the rest."""
    palette = np.array([ImageColor.getrgb(_colour(view, k)) for k in range(max(view.classes) + 1)])
    pixels = np.dstack([palette[field.class_index.numpy()], 255 * field.confidence.numpy()])
    return html.data_url(html.encoded(Image.fromarray(pixels[::-1].round().astype(np.uint8))))


def _class_labels(classes: list[int], centroids: Tensor | None, places: Tensor, labels: Tensor) -> list[ClassLabel]:
    """A class is named in the middle of its points or, where it has none, at its centroid."""
    named: list[ClassLabel] = []
    for position, k in enumerate(classes):
        centroid = None if centroids is None else centroids[position].tolist()
        middle = overview.class_middle(places, labels, k)
        if at := centroid if middle is None else middle.tolist():
            named.append({"class_index": k, "at": at, "centroid": centroid})
    return named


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
    geometry: Geometry = {
        "coloured_classes": view.classes,
        "axes": list(chart.axes),
        "home": list(chart.home),
        "floor": view.floor[1] if math.isfinite(view.floor[1]) else None,
        "ring": None,
        "field": {
            "url": _field_url(field, view),
            "extent": list(field.extent),
            "opacity": 0.5 if model.has_sea else 0.22,
            "has_sea": model.has_sea,
        },
        "contours": [
            {"kind": line.kind, "class_index": line.class_index, "places": numbers(line.places)} for line in field.lines
        ],
        "class_labels": _class_labels(view.classes, view.centroids, places, model.familiar.labels),
        "chart": None,
    }
    return _pack(model, view, places, geometry)


@cached(16, "Drawing the map")
def _overview_map(model: Model, _layout: Tensor) -> Map:
    familiar = model.familiar
    view = Overview(_layout, familiar.features, familiar.log_confidences, familiar.outlier)
    classes, reach = list(range(len(model.classes))), RING + 0.3 if model.has_sea else 1.05
    geometry: Geometry = {
        "coloured_classes": classes,
        "axes": None,
        "home": [-reach, reach, -reach, reach],
        "floor": None,
        "ring": RING if model.has_sea else None,
        "field": None,
        "contours": [],
        "class_labels": _class_labels(classes, None, view.places, familiar.labels),
        "chart": None,
    }
    return _pack(model, view, view.places, geometry)


def overview_map(model: Model) -> Map | None:
    """None until the model's layout has been computed."""
    hashes = model.weights_hash, *model.network.card.earlier_hashes(model.weights_hash)  # a shore moves no feature
    layout = next((found for each in hashes if (found := stored_layout(each)) is not None), None)
    return None if layout is None or len(layout) > len(model.familiar) else _overview_map(model, layout)
