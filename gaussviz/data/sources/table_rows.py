"""Reading a CSV or TSV table: its separator, its header, and which columns hold the file, the label and the split."""

import csv
import io
import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import islice, takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gaussviz.data.sources.files import images_under, is_image_name, readable_name
from gaussviz.data.sources.layout import Role, role_of
from gaussviz.errors import InputError

MAX_TABLE_BYTES = 2**29
_GLANCE = 200  # rows that are looked at to choose the separator and the columns
_LABEL_HEADS = (
    *("label", "labels", "labelname", "class", "classname", "classes", "classlabel", "category", "target", "y"),
    *("labelid", "classid", "categoryid", "species", "breed", "diagnosis", "dx"),
)
_SPLIT_HEADS = ("split", "set", "subset", "dataset", "partition", "usage", "phase", "isvalid")
_MISSING = ("NA", "N/A", "#N/A", "NaN", "NULL")  # as R, spreadsheets and databases write an empty cell
_FILE_HEAD = re.compile("file|path|image|img|photo|picture|name")

Cells = list[str]


class Row(NamedTuple):
    line: int
    file: str
    label: str  # empty where the table has none
    role: Role | None  # None where the table does not say


class FileIndex:
    """The images under a table's folder. A cell may lack their folders and suffix, or be another machine's path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in sorted(images_under(self.folder)):
            for name in (file.name, file.stem):
                found[_folded(name)].append(file)
        return found

    def matches(self, cell: str, role: Role = Role.TRAINING, label: str = "") -> list[Path]:
        """The files that fit best: by the cell's folders, then by lying in the row's split, then in its class."""
        named = PurePosixPath(cell.replace("\\", "/"))
        if is_image_name(Path(named.name)) and os.path.isfile(self.folder / named):  # noqa: PTH113 (overlong names)
            return [self.folder / named]
        wanted = [_folded(part) for part in reversed(named.parent.parts)]

        def fit(file: Path) -> tuple[int, bool, bool, bool, bool] | None:
            folders = file.relative_to(self.folder).parent.parts[::-1]
            shared = len(list(takewhile(bool, map(eq, wanted, map(_folded, folders)))))
            roles = {role_of(part) for part in folders} - {None}
            if wanted and folders and not shared and not named.is_absolute() and len(files) > 1:
                return None  # cats/1.png is missing, and dogs/1.png is another image
            if role == Role.TRAINING and not shared and roles == {Role.TEST} and label not in folders:
                return None
            return shared, role in roles, Role.TEST not in roles, label in folders, named.name in (file.name, file.stem)

        files = self._by_name.get(_folded(named.name), [])
        fits = {file: found for file in files if (found := fit(file))}
        best = max(fits.values(), default=None)
        return [file for file, found in fits.items() if found == best]


def _folded(name: str) -> str:
    return readable_name(name).casefold()


def read_rows(table: Path, index: FileIndex) -> list[Row]:
    name, lines = readable_name(table.name), _lines(table, index)
    head, body = _header_and_body(lines, index)
    width = max(len(cells) for cells in (head, *body.values()))
    if head and (long := next((line for line, cells in body.items() if any(cells[len(head) :])), None)):
        raise InputError(f"Line {long} of {name} has more cells than its header: put a label with a comma in quotes.")
    head, rows = _padded(head, width), [_padded(cells, width) for cells in body.values()]
    keys, columns = [_key(cell) for cell in head], [list(column) for column in zip(*rows, strict=True)]
    file = _file_column(keys, columns, index)
    splits = (k for k, key in enumerate(keys) if key in _SPLIT_HEADS and set(_roles(key, columns[k])) - {None})
    split = next(splits, None)
    others = [k for k in range(width) if k not in (file, split) and any(columns[k]) and (keys[k] or not any(keys))]
    labels = ["" if label in _MISSING else label for label in _labels(name, {k: head[k] for k in others}, columns)]
    if broken := next(
        (line - label.count("\n") for line, label in zip(body, labels, strict=True) if "\n" in label), None
    ):
        raise InputError(f"A label near line {broken} of {name} runs over several lines: a quote may not be closed.")
    roles = [None] * len(rows) if split is None else _roles(keys[split], columns[split])
    return [Row(*fields) for fields in zip(body, columns[file], labels, roles, strict=True)]


def _lines(table: Path, index: FileIndex) -> dict[int, Cells]:
    """The rows that are not empty, by line number. The separator is the one that sets most file names apart."""
    name = readable_name(table.name)
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{name} is too large: the limit for a table is {MAX_TABLE_BYTES // 2**20} MB.")
        text = table.read_text(encoding="utf-8-sig")
        found = {separator: _files_named(text, separator, index) for separator in ",\t;| "}
        if not any(found.values()):
            raise InputError(f"{name} has no column that names image files in its folder, or in the folders under it.")
        reader = csv.reader(io.StringIO(text), delimiter=max(found, key=found.__getitem__), skipinitialspace=True)
        rows = ((reader.line_num, [_tidy(cell) for cell in cells]) for cells in reader)
        return {line: cells for line, cells in rows if any(cells)}
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text: save it as CSV UTF-8.") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"{name} cannot be read as a table: {getattr(error, 'strerror', error)}.") from error


def _files_named(text: str, separator: str, index: FileIndex) -> int:
    rows = islice(csv.reader(io.StringIO(text[: 2**17]), delimiter=separator, skipinitialspace=True), _GLANCE)
    return sum(_names_a_file([_tidy(cell) for cell in cells], index) for cells in rows)


def _names_a_file(cells: Cells, index: FileIndex) -> bool:
    return any(index.matches(cell, Role.TEST) for cell in cells[:_GLANCE] if cell)


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b\0"))


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+|^unnamed: \d+$", "", heading.lower())


def _padded(cells: Cells, width: int) -> Cells:
    return cells + [""] * (width - len(cells))


def _header_and_body(lines: dict[int, Cells], index: FileIndex) -> tuple[Cells, dict[int, Cells]]:
    """A title may stand above the header, and there may be no header."""
    first = next(line for line, cells in lines.items() if _names_a_file(cells, index))
    above = [
        line
        for line, cells in lines.items()
        if line < first and not any(is_image_name(Path(cell)) for cell in cells)
        if sum(map(bool, cells)) >= min(2, sum(map(bool, lines[first])))
    ]
    known = [line for line in above if any(_key(cell) in _LABEL_HEADS for cell in lines[line])]
    start = known[-1] if known else above[0] if above else 0
    head = lines.get(start, [])
    return head, {line: cells for line, cells in lines.items() if line > start and cells != head}


def _file_column(keys: list[str], columns: list[Cells], index: FileIndex) -> int:
    """Row numbers and labels can pass for the names of 0.png and 1.png, so suffixes and headings count first."""

    def fit(k: int) -> tuple[bool, bool, bool, bool, int]:
        found = [cell for cell in set(columns[k][:_GLANCE]) if cell and index.matches(cell, Role.TEST)]
        spelled_out = any(is_image_name(Path(cell)) for cell in found)
        return bool(found), spelled_out, bool(_FILE_HEAD.search(keys[k])), bool(keys[k]), len(found)

    return max(range(len(keys)), key=lambda k: (keys[k] not in _LABEL_HEADS, fit(k)))


def _roles(key: str, cells: Cells) -> list[Role | None]:
    if key == "isvalid":  # as fastai writes it
        return [Role.VALIDATION if cell.lower() in ("true", "1") else Role.TRAINING for cell in cells]
    roles = {cell: role_of(cell) for cell in set(cells)}
    return [roles[cell] for cell in cells]


def _labels(name: str, headings: dict[int, str], columns: list[Cells]) -> Cells:
    """From the column that is headed as labels are, or the only other one, or a column of 0 and 1 for each class."""
    by_key = {_key(heading): k for k, heading in headings.items()}
    if key := next((key for key in _LABEL_HEADS if key in by_key), None):
        return columns[by_key[key]]
    if len(headings) < 2:
        return next((columns[k] for k in headings), [""] * len(columns[0]))
    if all(headings.values()) and all(set(columns[k]) <= {"0", "1", "0.0", "1.0"} for k in headings):
        marked = [[headings[k] for k in headings if float(columns[k][row])] for row in range(len(columns[0]))]
        if max(map(len, marked)) > 1:
            raise InputError(f"{name} gives some images several classes, and a classifier needs one for each.")
        return ["".join(classes) for classes in marked]
    raise InputError(f"It is not clear which column of {name} holds the classes: give it the heading 'label'.")
