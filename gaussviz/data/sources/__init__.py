"""Whatever a user gives as data, opened: a folder, a table, a Dataset or tensors."""

import os
import re
from collections import defaultdict
from collections.abc import Sized
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from gaussviz.data.sources.datasets import Examples, from_dataset
from gaussviz.data.sources.files import existing_source, readable_name
from gaussviz.data.sources.folders import FolderScan, loose_images, scan_folder
from gaussviz.data.sources.in_memory import Tensors, from_tensors
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.table_rows import FileIndex
from gaussviz.data.sources.tables import Listed, listed_in, scan_of, table_role, tables_in
from gaussviz.errors import InputError
from gaussviz.listener import Listener

DataSource = str | Path | Dataset | tuple[Tensor, Tensor] | FolderScan
InMemory = Tensors | Examples
Source = FolderScan | InMemory


class _Kept(Listener):
    """Notes that are passed on only if their reading of a folder is chosen."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


def open_source(data: DataSource | Tensor, listener: Listener, *, labelled: bool = True) -> Source:
    """A tensor on its own has no labels. Nor has any source that need not be `labelled`, whatever its folders say."""
    if isinstance(data, Tensor):
        return from_tensors(data, None)
    source = _opened(data, listener, labelled)
    return source if labelled else replace(source, classes=())


def _opened(given: Any, listener: Listener, labelled: bool) -> Source:
    if isinstance(given, FolderScan):
        return given
    if isinstance(given, str | os.PathLike):
        path = existing_source(given if isinstance(given, str) else Path(given))
        if path.is_dir():
            return _open_folder(path, listener) if labelled else loose_images(path)
        listed = listed_in(path, table_role(path, path.parent), FileIndex(path.parent), listener, labelled)
        return scan_of(listed, path.parent, listener, path)
    if isinstance(given, tuple | list) and len(given) == 2 and hasattr(given[0], "shape"):
        return from_tensors(given[0], given[1] if labelled else None)
    is_dataset = isinstance(given, Sized) and hasattr(given, "__getitem__") and not isinstance(given, IterableDataset)
    if is_dataset and not (hasattr(given, "keys") or hasattr(given, "dtype")):  # as a dict, a DataFrame or an array has
        return from_dataset(given, listener, labelled)
    raise InputError(
        "The data must be a folder, a table, a Dataset that has a length, "
        f"or a pair of images and labels, not {type(given).__name__}."
    )


def _open_folder(root: Path, listener: Listener) -> FolderScan:
    """By its class folders, unless they only store the images that a table in it labels."""
    if not (tables := tables_in(root, listener)):
        return scan_folder(root, listener)
    of_tree, of_tables = _Kept(), _Kept()
    tree: FolderScan | None = None
    with suppress(InputError):  # images that a table labels need no class folders
        tree = scan_folder(root, of_tree)
    try:
        listed = _listed_in_all(tables, root, of_tables)
    except InputError as error:
        if tree is None or len(tree.classes) < 2:
            raise
        listed = []
        of_tree.note(f"The classes are the folders, since no table could be used. {error}")
    if tree is not None and (not listed or _are_classes(tree, listed, of_tree)):
        found, notes = tree, of_tree.notes
    else:
        found, notes = scan_of(listed, root, of_tables), of_tables.notes
    for note in notes:
        listener.note(note)
    return found


def _listed_in_all(tables: list[Path], root: Path, listener: Listener) -> list[Listed]:
    """One table for each split. Those that cannot be used are named, unless the training table is among them."""
    indexes = {table.parent: FileIndex(table.parent) for table in tables}
    used: dict[Role, tuple[str, list[Listed]]] = {}
    errors: dict[Role, InputError] = {}
    for table in tables:
        name, role = readable_name(table.relative_to(root)), table_role(table, root)
        try:
            listed = listed_in(table, role, indexes[table.parent], listener)
        except InputError as error:
            errors.setdefault(role, error)
            listener.note(f"A table was left out. {error}")
            continue
        if role in used:
            raise InputError(f"Both {used[role][0]} and {name} list images and labels: name the table that you mean.")
        used[role] = name, listed
    if errors and (not used or min(errors) < min(used)):
        raise errors[min(errors)]
    listener.note(f"The labels come from {' and '.join(used[role][0] for role in sorted(used))}.")
    return [entry for role in sorted(used) for entry in used[role][1]]


def _are_classes(tree: FolderScan, listed: list[Listed], listener: Listener) -> bool:
    """Not if the table's images all lie in one of the folders, or in numbered parts such as images_1 and images_2."""
    if len(tree.classes) < 2:
        return False
    folder_of, labels_in = {item.path: tree.classes[item.label] for item in tree.items}, defaultdict(set)
    for entry in listed:
        if entry.path in folder_of:
            labels_in[folder_of[entry.path]].add(entry.label)
    if len(labels_in) < 2:
        return any(labels == {folder} for folder, labels in labels_in.items())
    if all(labels == {folder} for folder, labels in labels_in.items()):
        return True
    labels = set.union(*labels_in.values())
    one_each = len(labels) == len(labels_in) == sum(map(len, labels_in.values()))
    numbered = len(stems := {re.sub("[0-9]+", "", folder) for folder in labels_in}) == 1 and all(stems)
    declared = any(entry.declared for entry in listed) and not (one_each and all(map(str.isdecimal, labels)))
    if declared or (numbered and not one_each and len(labels) > 1):
        return False
    listener.note("The classes are the folders. A table beside them has other labels: to use those, name the table.")
    return True
