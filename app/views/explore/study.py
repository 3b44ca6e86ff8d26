"""One visitor's explored files, and which of them they have selected."""

from dataclasses import dataclass, field

from torch import Tensor

from app.frontend import html
from app.state.model_cache import Model
from app.state.uploads import File
from gaussviz.exploration.findings import Exploration


@dataclass(eq=False)
class Study:
    key: object  # all that the findings depend on
    model: Model
    found: Exploration
    files: dict[str, File]
    selected: list[int] = field(default_factory=list)  # rows of the explored images
    unticked: set[int] = field(default_factory=set)
    group: int | None = None  # None for a lasso's selection
    saved_as: str | None = None  # the model that has the selection as a class
    chart: tuple[Tensor, bytes] | None = None  # their places and their map, once those are laid out

    @property
    def ticked(self) -> list[int]:
        return [row for row in self.selected if row not in self.unticked]

    def select(self, rows: list[int], group: int | None = None) -> None:
        self.selected, self.unticked, self.group, self.saved_as = rows, set(), group, None

    def choose_group(self, number: int) -> None:
        self.select(self.found.groups[number].rows.tolist(), number)

    def toggle(self, row: int) -> None:
        self.unticked ^= {row}

    def picture(self, row: int, *, faded: bool = False) -> str:
        image = self.found.images.images.take(slice(row, row + 1)).images[0]
        return html.pixels_url(0.45 + 0.2 * image.mean(dim=0, keepdim=True) if faded else image, 112)
