"""The images that tables of file and label list, as Kaggle gives them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from gaussviz.data.sources.files import TABLE_SUFFIXES, is_hidden, readable_name
from gaussviz.data.sources.folders import FolderScan, Item
from gaussviz.data.sources.layout import Role, role_of, splits_among, subfolders, unwrapped
from gaussviz.data.sources.table_rows import FileIndex, read_rows
from gaussviz.errors import InputError
from gaussviz.formats import listed
from gaussviz.listener import Listener

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)
_LABEL_FILE = re.compile(
    r"(?i)(.*(label|annotation|metadata|ground.?truth).*|train|val|test)\.(jsonl?|xlsx?|ods|parquet|txt|mat|csv)"
)


class Listed(NamedTuple):
    path: Path
    label: str
    role: Role
    declared: bool = False  # by a label column of a metadata file, which Hugging Face's loader puts before the folders
    group: str = ""


def _near_the_top(root: Path) -> set[Path]:
    """The folders that hold the image folders, and the splits' folders."""
    inner = unwrapped(root)
    between = [folder for folder in (inner, *inner.parents) if folder.is_relative_to(root)]
    children = subfolders(root)
    return {*between, *splits_among(subfolders(inner)), *(children if len(children) == 1 else ())}


def tables_in(root: Path, listener: Listener) -> list[Path]:
    """A sample submission holds no true labels. Other files that seem to hold some are named."""
    folders = _near_the_top(root)
    files = sorted(file for folder in folders for file in folder.iterdir() if not is_hidden(Path(file.name)))
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES[:-1] and file.is_file()]
    deeper = (
        folder / f"metadata{suffix}" for folder in files if folder not in folders for suffix in TABLE_SUFFIXES[:-1]
    )
    unread = [file for file in (*files, *deeper) if _LABEL_FILE.fullmatch(file.name) and file not in tables]
    if names := [readable_name(file.relative_to(root)) for file in unread if os.path.isfile(file)]:  # noqa: PTH113
        listener.note(
            f"Labels were not read from {listed(names, 3)}: to use them, give one CSV or JSON Lines table as the data."
        )
    return [table for table in tables if "submission" not in table.name.lower()]


def table_role(table: Path, root: Path) -> Role:
    """By its name, or by that of its folder."""
    roles = (role_of(part) for part in reversed(table.relative_to(root).with_suffix("").parts))
    return next((role for role in roles if role is not None), Role.TRAINING)


def listed_in(
    table: Path, role: Role, index: FileIndex, listener: Listener, labelled: bool = True, group: str | None = None
) -> list[Listed]:
    """`role` is that of rows which name no split. Rows without a file or a label are counted and left out."""
    name, (rows, headed) = readable_name(table.name), read_rows(table, index, listener, labelled, group)
    declared = headed and table.stem.lower() == "metadata"
    found: dict[Path, Listed] = {}
    missing, unlabelled = [], [row for row in rows if labelled and not row.label]
    for row in (row for row in rows if row.label or not labelled):
        own_role = role if row.role is None else row.role
        files = index.matches(row.file, own_role, row.label)
        if len(files) > 1:
            first, second = (readable_name(file.relative_to(index.folder)) for file in files[:2])
            raise InputError(f"Line {row.line} of {name} could mean {first} or {second}: give each file's folder too.")
        if not files:
            missing.append(row)
        elif (
            earlier := found.setdefault(files[0], Listed(files[0], row.label, own_role, declared, row.group))
        ).label != row.label:
            raise InputError(
                f"Line {row.line} of {name} labels {row.file} as {row.label}, and an earlier one as {earlier.label}: "
                "an image needs one class."
            )
    if not found:
        lack = "row whose image is there" if missing else "column of labels, or only stand-ins such as -1 and n/a"
        raise InputError(f"{name} has no {lack}.")
    for left_out, why in ((missing, "whose image is not there"), (unlabelled, "without a label")):
        if left_out:
            listener.note(f"Rows of {name} {why} were left out: {len(left_out):,}, from line {left_out[0].line} on.")
    return list(found.values())


def _in_order(labels: Iterable[str]) -> list[str]:
    """Numbers are sorted by value."""
    names = sorted(set(labels))
    return sorted(names, key=float) if all(_NUMBER.fullmatch(name) for name in names) else names


def scan_of(entries: list[Listed], root: Path, listener: Listener, table: Path | None = None) -> FolderScan:
    """With no training rows, the split that comes first serves for training."""
    labels = {name: label for label, name in enumerate(_in_order(entry.label for entry in entries))}
    first = min(entry.role for entry in entries)
    alike: dict[str, str] = {}
    for name in labels:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(" .,*_'\"")
        if (other := alike.setdefault(plain, name)) != name:
            listener.note(f"The labels {other} and {name} are spelled almost alike, and are taken as two classes.")
    items = [
        Item(path, labels[label], Role.TRAINING if role == first else role, group)
        for path, label, role, _, group in entries
    ]
    return FolderScan(root, tuple(labels), items, table)
