"""What Python sends to the browser, and what comes back.

js/payloads.d.ts declares the same for the scripts, and `python tests/app/test_payloads.py` rewrites it.
"""

from typing import Literal, NotRequired, TypedDict

Point = list[float]  # x and y, in the map's units


class ClassStyle(TypedDict):
    name: str
    colour: str


class PackedPoints(TypedDict):
    """A set of images on a map. The columns after `class_names` are little-endian arrays in base64.

    `places` has two float32 for each image, `confidence` one, `labels` and `predicted` an int32, and `outlier` a byte.
    From `training_from` on they are training images, which cannot be opened.
    """

    key: str
    title: str
    class_names: list[str]
    training_from: int | None
    labels: str
    places: str
    predicted: str
    confidence: str
    outlier: str


class FieldImage(TypedDict):
    """The model's confidence as a picture. `extent` is left, right, bottom and top."""

    url: str
    extent: list[float]
    opacity: float
    has_sea: bool


class Contour(TypedDict):
    kind: Literal["shore", "half", "border"]
    class_index: int
    places: list[Point]


class ClassLabel(TypedDict):
    class_index: int
    at: Point
    centroid: Point | None


class Inks(TypedDict):
    deep: str
    shallow: str
    line: str
    land: str
    sand: str
    ink: str


class SeaChart(TypedDict):
    """An archipelago, as gaussviz.maps.scenery.Chart has it. A model without a sea has `cells`, and no `shallows`."""

    centres: list[Point]
    radii: list[float]
    counts: list[int]
    levels: list[float]
    rings: list[list[float]]
    shallows: list[list[list[Point]]]
    cells: list[list[Point]]
    light: Inks
    dark: Inks


class Geometry(TypedDict):
    """`home` is the box to show at first. No point lies below `floor`. The overview's outliers lie beyond `ring`."""

    coloured_classes: list[int]
    axes: list[str] | None
    home: list[float]
    floor: float | None
    ring: float | None
    field: FieldImage | None
    contours: list[Contour]
    class_labels: list[ClassLabel]
    chart: SeaChart | None


class PackedMap(Geometry):
    """The part of a map that never moves. It is large, so the browser fetches it once, by address."""

    classes: list[ClassStyle]
    test_set: PackedPoints
    outlier_set: PackedPoints


class SpriteSheet(TypedDict):
    """The first `count` images of a set."""

    url: str
    columns: int
    count: int


class Mark(TypedDict):
    """A pin for one image. `shape` is the index of a class whose marker it takes."""

    at: Point
    label: str
    colour: str | None
    shape: int


class Disc(TypedDict):
    at: Point
    radius: float
    kind: Literal["certified", "leash", "ring", "proof"]
    label: str


Segment = TypedDict("Segment", {"from": Point, "to": Point, "label": str})


class Highlight(TypedDict):
    """Points to emphasise. With a `name` they enter the legend."""

    places: list[Point]
    shape: int | Literal["cross"]
    colour: NotRequired[str]
    name: NotRequired[str]


class Cloud(TypedDict):
    """Extra points, such as an image's noisy copies. `colours` has one for each, or None for an outlier."""

    places: list[Point]
    colours: list[str | None]
    name: str


class Overlay(TypedDict, total=False):
    """What a page adds to a base map. `focus` is kept in view, and `only` lists the test images to draw.

    With `close_up`, an archipelago of very many islands opens on those near the focus.
    """

    marks: list[Mark]
    discs: list[Disc]
    segments: list[Segment]
    highlights: list[Highlight]
    clouds: list[Cloud]
    focus: list[Point]
    only: list[int] | None
    close_up: bool
    faint: bool
    show_outliers: bool


class MapData(TypedDict):
    base_url: str
    test_sprites: SpriteSheet | None
    outlier_sprites: SpriteSheet | None
    overlay: Overlay


class MapPanelData(TypedDict):
    map: MapData
    height: str
    selectable: bool


class OpenEvent(TypedDict):
    """The user sends one image of a map to another page."""

    kind: Literal["open"]
    page: Literal["inspect", "attack"]
    set_key: str
    index: int


class SelectEvent(TypedDict):
    """The user has dragged round these images of a map."""

    kind: Literal["select"]
    test: list[int]
    outliers: list[int]


class Frame(TypedDict):
    """One step of one image's attack. `image` and `change` are data URLs."""

    image: str
    change: str
    size: str
    predicted: int
    confidence: str
    verdict: str


class ConfidenceCurve(TypedDict):
    class_index: int
    values: list[float]


class Milestone(TypedDict):
    kind: Literal["rejected", "fooled"]
    step: int
    label: str


class ImageDetail(TypedDict):
    kind: Literal["image"]
    classes: list[ClassStyle]
    frames: list[Frame]
    curves: list[ConfidenceCurve]
    milestones: list[Milestone]
    tau: float | None
    magnification: int


class CrowdDetail(TypedDict):
    """`counts` has each step's number of each outcome. The map has no island for the classes of `faint` images."""

    kind: Literal["crowd"]
    counts: list[list[int]]
    faint: list[bool]


class Recording(TypedDict):
    """One model's attack. `places` and `outcomes` are indexed by step, then by image."""

    title: str
    map: MapData
    places: list[list[Point]]
    outcomes: list[list[int]]
    detail: ImageDetail | CrowdDetail


class OutcomeColours(TypedDict):
    held: str
    rejected: str
    fooled: str
    wrong: str


class PlayerData(TypedDict):
    """The player rewinds when `id` changes. `expected_steps` is None once the recordings are complete.

    With `follow`, a player that opens on an unfinished attack shows each new step, and does not stay at the start.
    With `autoplay`, it plays each new attack through.
    `done` is the progress of an attack that shows only its result.
    """

    id: str
    step_name: str
    expected_steps: int | None
    follow: bool
    autoplay: bool
    done: float
    recordings: list[Recording]
    colours: OutcomeColours


class Picture(TypedDict):
    url: str
    title: str
    caption: NotRequired[str]


class TilesData(TypedDict):
    pictures: list[Picture]


class Cell(TypedDict, total=False):
    """`meter` is a share from 0 to 1, drawn as a bar beside the text."""

    text: str
    pictures: list[Picture]
    meter: float


class Column(TypedDict):
    title: str
    sortable: bool


class Sort(TypedDict):
    column: int
    descending: bool


class TableRow(TypedDict):
    """A row without an `id` cannot be picked."""

    id: int | None
    cells: list[Cell]


class TableData(TypedDict):
    """One page of a table that the server sorts."""

    label: str
    columns: list[Column]
    rows: list[TableRow]
    sort: Sort | None
    picked: int | None
    page: int
    pages: int


class TableEvent(TypedDict):
    """`value` is a column, a page or a row's id."""

    kind: Literal["sort", "page", "pick"]
    value: int


class MatrixCell(TypedDict):
    label: int
    predicted: int


class MatrixData(TypedDict):
    """A confusion matrix of the classes `class_indices`: rows are labels, and columns predictions."""

    class_indices: list[int]
    names: list[str]
    counts: list[list[int]]
    picked: MatrixCell | None


class HistogramSeries(TypedDict):
    name: str
    colour: str
    counts: list[int]


class BinRange(TypedDict):
    """Both ends are included."""

    first: int
    last: int


class HistogramData(TypedDict):
    """`edges` are evenly spaced, and one more than the bins."""

    edges: list[float]
    series: list[HistogramSeries]
    axis: str
    threshold: float
    selected: BinRange | None


class HistogramEvent(TypedDict):
    selected: BinRange | None


class AddressData(TypedDict):
    path: str
    query: str
    paths: list[str]
