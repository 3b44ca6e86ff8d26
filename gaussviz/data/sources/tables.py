"""The images that tables of file and label list, as Kaggle gives them."""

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
from gaussviz.listener import Listener

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?", re.ASCII)


class Listed(NamedTuple):
    path: Path
    label: str
    role: Role


def tables_in(root: Path) -> list[Path]:
    """Beside the image folders, or inside the splits' folders. A sample submission holds no true labels."""
    inner = unwrapped(root)
    between = [folder for folder in (inner, *inner.parents) if folder.is_relative_to(root)]
    folders = {*between, *splits_among(subfolders(inner))}
    if len(children := subfolders(root)) == 1:
        folders.add(children[0])
    return sorted(
        file
        for folder in folders
        for file in folder.iterdir()
        if file.suffix.lower() in TABLE_SUFFIXES[:2] and "submission" not in file.name.lower()
        if not is_hidden(Path(file.name)) and file.is_file()
    )


def table_role(table: Path, root: Path) -> Role:
    """By its name, or by that of its folder."""
    roles = (role_of(part) for part in reversed(table.relative_to(root).with_suffix("").parts))
    return next((role for role in roles if role is not None), Role.TRAINING)


def listed_in(table: Path, role: Role, index: FileIndex, listener: Listener) -> list[Listed]:
    """`role` is that of rows which name no split. Rows without a file or a label are counted and left out."""
    name, rows = readable_name(table.name), read_rows(table, index)
    found: dict[Path, Listed] = {}
    missing, unlabelled = [], [row for row in rows if not row.label]
    for row in (row for row in rows if row.label):
        own_role = role if row.role is None else row.role
        files = index.matches(row.file, own_role, row.label)
        if len(files) > 1:
            first, second = (readable_name(file.relative_to(index.folder)) for file in files[:2])
            raise InputError(f"Line {row.line} of {name} could mean {first} or {second}: give each file's folder too.")
        if not files:
            missing.append(row)
        elif (earlier := found.setdefault(files[0], Listed(files[0], row.label, own_role))).label != row.label:
            raise InputError(
                f"Line {row.line} of {name} labels {row.file} as {row.label}, and an earlier one as {earlier.label}: "
                "an image needs one class."
            )
    if not found:
        raise InputError(f"{name} has no {'row whose image is there' if missing else 'column of labels'}.")
    for left_out, why in ((missing, "whose image is not there"), (unlabelled, "without a label")):
        if left_out:
            listener.note(f"Rows of {name} {why} were left out: {len(left_out):,}, from line {left_out[0].line} on.")
    return list(found.values())


def _class_names(labels: Iterable[str]) -> dict[str, str]:
    """Each label's class, in order. Numbers are sorted by value, and 1 and 1.0 are one class."""
    spellings = sorted(set(labels))
    if not all(_NUMBER.fullmatch(label) for label in spellings):
        return {label: label for label in spellings}
    return {label: re.sub(r"\.0+$", "", label) for label in sorted(spellings, key=float)}


def scan_of(listed: list[Listed], root: Path, listener: Listener, table: Path | None = None) -> FolderScan:
    """With no training rows, the split that comes first serves for training."""
    names, first = _class_names(entry.label for entry in listed), min(entry.role for entry in listed)
    labels = {name: label for label, name in enumerate(dict.fromkeys(names.values()))}
    alike: dict[str, str] = {}
    for name in labels:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(" .,*_'\"")
        if (other := alike.setdefault(plain, name)) != name:
            listener.note(f"The labels {other} and {name} are spelled almost alike, and are taken as two classes.")
    items = [Item(path, labels[names[label]], Role.TRAINING if role == first else role) for path, label, role in listed]
    return FolderScan(root, tuple(labels), items, table)
