"""Reading a table: its separator, its header, and which columns hold the file and the label."""

import csv
import io
import json
import os
import re
import unicodedata
from collections import defaultdict
from functools import cached_property
from itertools import islice, takewhile
from operator import eq
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

from gaussviz.data.images import UNGROUPED
from gaussviz.data.sources.annotations import without_annotations
from gaussviz.data.sources.classes import is_no_label
from gaussviz.data.sources.files import images_under, is_image_name, readable_name
from gaussviz.data.sources.group_columns import ids_in, named_column, usual_column
from gaussviz.data.sources.layout import Role, role_of
from gaussviz.data.sources.split_columns import Column, splits_in
from gaussviz.errors import InputError
from gaussviz.listener import SILENT, Listener

MAX_TABLE_BYTES = 2**29
_GLANCE = 200  # rows that are looked at to choose the separator and the columns
_LABEL_HEADS = (
    *("label", "labels", "labelname", "class", "classname", "classes", "classlabel", "category", "target", "y"),
    *("labelid", "classid", "categoryid", "species", "breed", "diagnosis", "dx", "choice"),
)
_LABEL_STUDIO = {"annotationid", "annotator", "createdat", "updatedat", "leadtime", "id", "agreement"}  # its records
_FILE_HEAD = re.compile("file|path|image|img|photo|picture|name")

Cells = list[str]


class Row(NamedTuple):
    line: int
    file: str
    label: str  # empty where the table has none
    role: Role | None  # None where the table does not say
    group: str = ""


class Rows(NamedTuple):
    rows: list[Row]
    headed: bool  # the labels' heading says that they are labels


class FileIndex:
    """The images under a table's folder. A cell may lack their folders and suffix, or be another machine's path."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in without_annotations(sorted(images_under(self.folder)), self.folder, SILENT):
            for name in (file.name, file.stem):
                found[_folded(name)].append(file)
        return found

    def matches(self, cell: str, role: Role = Role.TRAINING, label: str = "") -> list[Path]:
        """The files that fit best: by the cell's folders, then by lying in the row's split, then in its class."""
        return next(filter(None, (self._matches(spelling, role, label) for spelling in _spellings(cell))), [])

    def _matches(self, cell: str, role: Role, label: str) -> list[Path]:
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


def _whole(cell: str) -> str:
    """1001 for 1001.0, which is how a column of numbers is saved once it has a gap."""
    return re.sub(r"^(-?\d+)[.,]0{1,2}$|^(-?\d+)\.0+$", r"\1\2", cell)


def _spellings(cell: str) -> list[str]:
    """Of a file's name. Label Studio writes an address, and puts eight digits in front of an upload's name."""
    path = unquote(re.sub(r"^.*\?d=|\?.*$", "", cell))
    return list(dict.fromkeys((cell, _whole(cell), path, re.sub(r"(?<=/)[0-9a-f]{8}-(?=[^/]+$)", "", path))))


def read_rows(
    table: Path, index: FileIndex, listener: Listener, labelled: bool = True, group: str | None = None
) -> Rows:
    """Unless they must be `labelled`, only the files are read. `group` is the user's setting."""
    name, (head, body) = readable_name(table.name), _cells(table, index)
    width = max(len(cells) for cells in (head, *body.values()))
    if head and (long := next((line for line, cells in body.items() if any(cells[len(head) :])), None)):
        raise InputError(f"Line {long} of {name} has more cells than its header: put a label with a comma in quotes.")
    padded = (_padded(cells, width) for cells in (head, *body.values()))
    columns = [Column(heading, cells) for heading, *cells in zip(*padded, strict=True)]
    keys = {column.key for column in columns}
    files = columns.pop(_file_column(columns, index)).cells
    if not labelled:
        return Rows([Row(line, file, "", None) for line, file in zip(body, files, strict=True)], False)
    ignored = _LABEL_STUDIO if {"annotationid", "annotator"} <= keys else {""} if any(keys) else set()
    ignored = ignored | ({"oldlabel"} if "label" in keys else set())  # as `gaussviz mistakes` marks a changed row
    by = named_column(name, columns, group)
    columns = [column for column in columns if any(column.cells) and column.key not in ignored and column is not by]
    headed = next((column for key in _LABEL_HEADS for column in columns if column.key == key), None)
    others = [Column(column.heading, [*map(_whole, column.cells)]) for column in columns if column is not headed]
    splits = splits_in(name, others, len(body), headed is not None, listener)
    others = [column for column in others if column not in splits.columns]
    if not by and (headed or len(others) > 1):
        by = usual_column(name, others, SILENT if group else listener)
    cells = headed.cells if headed else _unheaded(name, [column for column in others if column is not by])
    ids = map(_whole, ids_in(None if group == UNGROUPED else by, len(body)))
    labels = _labels(name, dict(zip(body, cells or [""] * len(body), strict=True)), listener)
    rows = enumerate(zip(body, files, labels, splits.roles, ids, strict=True))
    return Rows([Row(*fields) for row, fields in rows if row not in splits.left_out], headed is not None)


def _cells(table: Path, index: FileIndex) -> tuple[Cells, dict[int, Cells]]:
    """The header, if there is one, and the rows that are not empty by their line numbers."""
    name, is_json = readable_name(table.name), table.suffix.lower() == ".jsonl"
    try:
        if table.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{name} is too large: the limit for a table is {MAX_TABLE_BYTES // 2**20} MB.")
        text = table.read_text(encoding="utf-8-sig")
        head, lines = _records(name, text) if is_json else ([], _separated(text, index))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text: save it as {'' if is_json else 'CSV '}UTF-8.") from error
    except (OSError, csv.Error) as error:
        raise InputError(f"{name} cannot be read as a table: {getattr(error, 'strerror', error)}.") from error
    if not any(_names_a_file(cells, index) for cells in islice(lines.values(), _GLANCE)):
        raise InputError(f"{name} has no column that names image files in its folder, or in the folders under it.")
    return (head, lines) if is_json else _header_and_body(lines, index)


def _separated(text: str, index: FileIndex) -> dict[int, Cells]:
    """The separator is the one that sets most file names apart."""
    found = {separator: _files_named(text, separator, index) for separator in ",\t;| "}
    if not any(found.values()):
        return {}
    reader = csv.reader(io.StringIO(text), delimiter=max(found, key=found.__getitem__), skipinitialspace=True)
    rows = ((reader.line_num, [_tidy(cell) for cell in cells]) for cells in reader)
    return {line: cells for line, cells in rows if any(cells)}


def _records(name: str, text: str) -> tuple[Cells, dict[int, Cells]]:
    """From JSON Lines: an object on each line, whose keys are the headings."""
    records = {}
    for line, content in enumerate(map(_tidy, text.split("\n")), 1):
        try:
            if content:
                records[line] = dict(json.loads(content).items())
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"Line {line} of {name} is not one whole JSON object, as each line must be.") from error
    head = list(dict.fromkeys(key for record in records.values() for key in record))
    return head, {line: [_as_cell(record.get(key)) for key in head] for line, record in records.items() if record}


def _as_cell(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = next(iter(value), None)
    return "" if value is None else _tidy(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _files_named(text: str, separator: str, index: FileIndex) -> int:
    rows = islice(csv.reader(io.StringIO(text[: 2**17]), delimiter=separator, skipinitialspace=True), _GLANCE)
    return sum(_names_a_file([_tidy(cell) for cell in cells], index) for cells in rows)


def _names_a_file(cells: Cells, index: FileIndex) -> bool:
    return any(index.matches(cell, Role.TEST) for cell in cells[:_GLANCE] if cell)


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b\0"))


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
    known = [line for line in above if any(Column(cell, []).key in _LABEL_HEADS for cell in lines[line])]
    start = known[-1] if known else above[0] if above else 0
    head = lines.get(start, [])
    return head, {line: cells for line, cells in lines.items() if line > start and cells != head}


def _file_column(columns: list[Column], index: FileIndex) -> int:
    """Row numbers and labels can pass for the names of 0.png and 1.png, so suffixes and headings count first."""

    def fit(column: Column) -> tuple[bool, bool, bool, bool, bool, int]:
        found = [cell for cell in set(column.cells[:_GLANCE]) if cell and index.matches(cell, Role.TEST)]
        spelled_out, key = any(is_image_name(Path(_spellings(cell)[-1])) for cell in found), column.key
        return key not in _LABEL_HEADS, bool(found), spelled_out, bool(_FILE_HEAD.search(key)), bool(key), len(found)

    return max(range(len(columns)), key=lambda k: fit(columns[k]))


def _unheaded(name: str, columns: list[Column]) -> Cells:
    """The labels where no heading is known: the only column, or a column of 0 and 1 for each class."""
    if len(columns) < 2:
        return columns[0].cells if columns else []
    if not all(column.heading and set(column.cells) <= {"0", "1"} for column in columns):
        raise InputError(f"It is not clear which column of {name} holds the classes: give it the heading 'label'.")
    marked = [[c.heading for c in columns if c.cells[row] == "1"] for row in range(len(columns[0].cells))]
    if max(map(len, marked)) > 1:
        raise InputError(f"{name} gives some images several classes, and a classifier needs one for each.")
    return ["".join(classes) for classes in marked]


def _labels(name: str, cells: dict[int, str], listener: Listener) -> Cells:
    """Empty where a cell stands for no label. `cells` are by line."""
    for line, cell in cells.items():
        if "\n" in cell:
            start = line - cell.count("\n")
            raise InputError(f"A label near line {start} of {name} runs over several lines: a quote may not be closed.")
        if re.fullmatch(r'\{"\w+": .*\}|\[.+, .+\]', cell):
            raise InputError(f"Line {line} of {name} gives an image several classes, and a classifier needs one.")
    labels = [_whole(cell) for cell in cells.values()]
    real = {label for label in set(labels) if not is_no_label(label)}
    if "-1" in labels and (real == {"1"} or "-2" in real):
        listener.note(
            f"In {name}, -1 is taken for a class, since it stands beside {'1 alone' if '-2' not in real else -2}."
        )
        real.add("-1")
    return [label if label in real else "" for label in labels]
