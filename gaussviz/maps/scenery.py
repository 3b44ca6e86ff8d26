"""What a chart shows besides its images: the shallows round islands, the borders of territories, and the colours."""

import numpy as np
import scipy  # this and scikit-image load each part when it is first used, which keeps the app quick to start
from skimage import measure

from gaussviz.maps.packing import swell
from gaussviz.models.card import Record

# Mid-tones that show on both themes. Any two are at least 12 CIEDE2000 units apart under simulated protanopia,
# deuteranopia and tritanopia.
PALETTE = ("#258ef0", "#eab655", "#b9155a", "#52d3b4", "#6856ab", "#e57c7b", "#067266", "#ceaddf", "#84560b", "#749305")
_INKS = {
    "deep": ("#f0f7f8", "#08141f"),
    "shallow": ("#3aa5c6", "#1f7894"),
    "line": ("#2c6f8c", "#6db8d1"),
    "land": ("#fdf6e0", "#262b2c"),
    "sand": ("#e3c078", "#96824e"),
    "ink": ("#22333d", "#ebe4d0"),
}
INKS = {theme: {name: pair[side] for name, pair in _INKS.items()} for side, theme in enumerate(("light", "dark"))}
DEPTHS = (2.3, 1.45, 0.9, 0.52, 0.27)  # distances from land, the farthest first
_BEYOND = 12  # times the chart's size, to which territories are drawn, so that they fill any view
_BLEND, _REACH = 0.3, 5.0  # how softly two islands' shallows join, and how far one's are felt


class Chart(Record):
    """All that is needed to draw an archipelago's land and sea."""

    has_sea: bool
    corner: tuple[float, float]  # the chart runs from minus this to this
    centres: list[tuple[float, float]]
    radii: list[float]
    counts: list[int]  # of the test images on each island
    levels: list[float]  # confidences, each with
    rings: list[list[float]]  # its contour's radius on each island

    def shallows(self) -> list[list[np.ndarray]]:
        return _shallows(np.array(self.centres), np.array(self.radii)) if self.has_sea else []

    def cells(self) -> list[np.ndarray]:
        return [] if self.has_sea else territories(np.array(self.centres), _BEYOND * np.array(self.corner))

    def explanation(self) -> str:
        if not self.has_sea:
            return (
                "Exact: an image lies in the territory of its answer. Softmax has no sea: every place is some class's."
            )
        return (
            "Exact: an image is on an island when that class accepts it (the surer class, if two do), and at sea when "
            "none does. Rings are true confidences; distances at sea are not to scale."
        )


def _shallows(centres: np.ndarray, radii: np.ndarray) -> list[list[np.ndarray]]:
    """For each of the DEPTHS, closed lines (points, 2). They follow the distance from land, loosely."""
    corner = centres.min(axis=0) - _REACH - 2
    size = np.ptp(centres, axis=0) + 2 * (_REACH + 2)
    cell = max(0.07, float(size.max()) / 520)
    grid = corner + cell * np.indices(np.ceil(size / cell).astype(int)).transpose(1, 2, 0)
    nearness = np.full(grid.shape[:2], np.exp(-_REACH / _BLEND))
    for centre, radius in zip(centres, radii, strict=True):
        low, high = (((centre + side * (_REACH + radius) - corner) / cell).astype(int) for side in (-1, 1))
        window = slice(low[0], high[0]), slice(low[1], high[1])
        nearness[window] += np.exp((radius - np.linalg.norm(grid[window] - centre, axis=2)) / _BLEND)
    distance = -_BLEND * np.log(nearness)
    distance *= np.exp(
        np.clip(0.2 * swell(grid, 4.6) + 0.07 * swell(grid, 1.5) / (1 + distance.clip(0) / 2), -0.5, 0.5)
    )
    return [
        [
            corner + cell * np.vstack([line[:-1:3], line[-1]])
            for line in measure.find_contours(distance, depth)
            if len(line) > 12
        ]
        for depth in DEPTHS
    ]


def territories(centres: np.ndarray, corner: np.ndarray) -> list[np.ndarray]:
    """Each centre's Voronoi cell (corners, 2), anticlockwise, within the box from −`corner` to `corner`."""
    mirrored = [centres + 2 * axis * (side * corner - centres) for axis in np.eye(2) for side in (-1, 1)]
    diagram = scipy.spatial.Voronoi(np.concatenate([centres, *mirrored]))
    cells = [diagram.vertices[diagram.regions[region]] for region in diagram.point_region[: len(centres)]]
    return [cell[np.arctan2(*(cell - centre).T[::-1]).argsort()] for cell, centre in zip(cells, centres, strict=True)]
