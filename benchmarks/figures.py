"""The figures that a benchmark has measured, kept in docs/figures. `make results` makes the manual's tables of them."""

import json
from collections.abc import Mapping

from gaussviz.filesystem import ROOT, write_atomically

FOLDER = ROOT / "docs" / "figures"
Figures = Mapping[str, object]


def read(table: str) -> dict[str, dict]:
    """Each row's figures, by its title."""
    path = FOLDER / f"{table}.json"
    return json.loads(path.read_bytes()) if path.is_file() else {}


def record(table: str, row: str, figures: Figures) -> None:
    """Prints them too. The table's other rows stay."""
    print(f"{row}: {json.dumps(figures, ensure_ascii=False)}", flush=True)
    rows = (f" {json.dumps(title)}: {json.dumps(each)}" for title, each in (read(table) | {row: figures}).items())
    write_atomically(FOLDER / f"{table}.json", ("{\n" + ",\n".join(rows) + "\n}\n").encode())
