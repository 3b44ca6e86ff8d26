"""An archipelago as one SVG picture, for a notebook or a report. It follows the reader's light or dark theme."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussviz.maps.scenery import INKS, PALETTE, Chart

_WIDTH, _MOST_DOTS = 1000, 10_000


def draw(
    chart: Chart,
    names: Sequence[str],
    points: np.ndarray,
    labels: np.ndarray,
    paths: np.ndarray | None = None,
    outliers: np.ndarray | None = None,
) -> str:
    """With dots for `points` (N, 2), lines for `paths` (steps, M, 2) and crosses for `outliers` (K, 2)."""
    scale = _WIDTH / (2 * chart.corner[0])

    def pixels(places: np.ndarray) -> list[list[float]]:
        return ((places * [1, -1] + chart.corner) * scale).round(2).tolist()

    def lines(each: Iterable[np.ndarray], end: str = "") -> str:
        return "".join("M" + "L".join(f"{x:g} {y:g}" for x, y in pixels(line)) + end for line in each)

    def marks(places: np.ndarray, shape: str) -> str:
        return "".join(f"M{x:g} {y:g}{shape}" for x, y in pixels(places))

    every = slice(None, None, math.ceil(max(len(points), 1) / _MOST_DOTS))
    points, colours = points[every], labels[every] % len(PALETTE)
    environment = Environment(loader=PackageLoader("gaussviz.maps", "."), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("archipelago.svg.jinja").render(
        chart=chart,
        names=names,
        size=(_WIDTH, round(2 * chart.corner[1] * scale)),
        scale=scale,
        centres=pixels(np.array(chart.centres)),
        inks=INKS,
        palette=PALETTE,
        shallows=[lines(level, "Z") for level in chart.shallows()],
        cells=[lines([cell], "Z") for cell in chart.cells()],
        dots=[marks(points[colours == k], "h.01") for k in range(len(PALETTE))],
        dot=round(float(np.clip(0.9 * scale * math.sqrt(len(names) / max(len(points), 1)), 2, 7)), 1),
        crosses="" if outliers is None else marks(outliers, "m-2-2l4 4m0-4l-4 4"),
        routes="" if paths is None else lines(paths.swapaxes(0, 1)),
        stops="" if paths is None else marks(paths.reshape(-1, 2), "h.01"),
    )
