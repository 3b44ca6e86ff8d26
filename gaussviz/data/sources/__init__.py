"""Whatever a user gives as data, opened: a folder, a table, a Dataset or tensors."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from gaussviz.data.images import UNGROUPED
from gaussviz.data.sources.datasets import Examples, from_dataset
from gaussviz.data.sources.files import existing_source, readable_name
from gaussviz.data.sources.folders import FolderScan, loose_images, scan_folder
from gaussviz.data.sources.in_memory import Tensors, as_list, from_tensors
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.table_rows import FileIndex
from gaussviz.data.sources.tables import Listed, listed_in, scan_of, table_role, tables_in
from gaussviz.errors import DATA, InputError, Setting
from gaussviz.formats import counted
from gaussviz.listener import KeptNotes, Listener

Groups = str | Sequence[Any] | Tensor | None  # a table's column, UNGROUPED, or an id for each image


@dataclass(frozen=True)
class _Grouped:
    data: Any
    groups: Groups


DataSource = str | Path | Dataset | tuple[Tensor, Tensor] | FolderScan | _Grouped
InMemory = Tensors | Examples
Source = FolderScan | InMemory


def with_groups(data: Any, groups: Groups) -> Any:
    """The same data, with what the user says about which of its images are not independent."""
    if groups is not None and data is None:
        raise InputError(Setting("group"), " is about the images that are given with ", DATA, ".")
    return data if groups is None else _Grouped(data, groups)


def _open_grouped(given: _Grouped, listener: Listener, labelled: bool) -> Source:
    setting = given.groups if isinstance(given.groups, str) else None
    source = open_source(given.data, listener, labelled=labelled, group=setting)
    if isinstance(source, FolderScan) and setting is not None:
        if setting != UNGROUPED and labelled and not any(item.group for item in source.items):
            raise InputError(f"These images come with no table whose column '{setting}' could give their groups.")
        return replace(source, group_setting=setting)
    if isinstance(source, FolderScan):
        raise InputError("The groups of files come from a column of their table: give its name.")
    if setting == UNGROUPED:
        return replace(source, group_setting=setting)
    if len(ids := [] if setting else as_list(given.groups)) != len(source):
        raise InputError(f"The groups must be an id for each of the {counted(len(source))}, or '{UNGROUPED}'.")
    return replace(source, ids=tuple("" if each is None else str(each) for each in ids))


def open_source(
    data: DataSource | Tensor, listener: Listener, *, labelled: bool = True, group: str | None = None
) -> Source:
    """A tensor on its own has no labels. Nor has any source that need not be `labelled`, whatever its folders say."""
    if isinstance(data, _Grouped):
        return _open_grouped(data, listener, labelled)
    if isinstance(data, Tensor):
        return from_tensors(data, None)
    source = _opened(data, listener, labelled, group)
    return source if labelled else replace(source, classes=())


def _opened(given: Any, listener: Listener, labelled: bool, group: str | None) -> Source:
    if isinstance(given, FolderScan):
        return given
    if isinstance(given, str | os.PathLike):
        path = existing_source(given if isinstance(given, str) else Path(given))
        if path.is_dir():
            return _open_folder(path, listener, group) if labelled else loose_images(path, listener)
        listed = listed_in(path, table_role(path, path.parent), FileIndex(path.parent), listener, labelled, group)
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


def _open_folder(root: Path, listener: Listener, group: str | None) -> FolderScan:
    """By its class folders, unless they only store the images that a table in it labels."""
    if not (tables := tables_in(root, listener)):
        return scan_folder(root, listener)
    of_tree, of_tables = KeptNotes(), KeptNotes()
    tree: FolderScan | None = None
    with suppress(InputError):  # images that a table labels need no class folders
        tree = scan_folder(root, of_tree)
    try:
        listed = _listed_in_all(tables, root, of_tables, group)
    except InputError as error:
        if tree is None or len(tree.classes) < 2:
            raise
        listed = []
        of_tree.note(f"The classes are the folders, since no table could be used. {error}")
    if tree is not None and (not listed or _are_classes(tree, listed, of_tree)):
        ids = {entry.path: entry.group for entry in listed}
        found = replace(tree, items=[item._replace(group=ids.get(item.path, "")) for item in tree.items])
        notes = of_tree.notes
    else:
        found, notes = scan_of(listed, root, of_tables), of_tables.notes
    for note in notes:
        listener.note(note)
    return found


def _listed_in_all(tables: list[Path], root: Path, listener: Listener, group: str | None) -> list[Listed]:
    """One table for each split. Those that cannot be used are named, unless the training table is among them."""
    indexes = {table.parent: FileIndex(table.parent) for table in tables}
    used: dict[Role, tuple[str, list[Listed]]] = {}
    errors: dict[Role, InputError] = {}
    for table in tables:
        name, role = readable_name(table.relative_to(root)), table_role(table, root)
        try:
            listed = listed_in(table, role, indexes[table.parent], listener, group=group)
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
