"""What is in a class-per-folder tree, with or without folders for its splits."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gaussviz.data.prepare.file_formats import SUFFIXES
from gaussviz.data.sources.annotations import without_annotations
from gaussviz.data.sources.files import existing_folder, files_under, is_image_name, packed_sentence, readable_name
from gaussviz.data.sources.layout import ClassFolder, Role, class_folders, splits_among, subfolders
from gaussviz.errors import InputError
from gaussviz.listener import Listener


class Item(NamedTuple):
    path: Path
    label: int
    role: Role
    group: str = ""  # the id that a table gives it


@dataclass(frozen=True)
class FolderScan:
    """Image files and their labels, from a tree or from a table."""

    root: Path
    classes: tuple[str, ...]  # a tree's are sorted as torchvision's ImageFolder sorts them; none if images lie loose
    items: list[Item]
    table: Path | None = None  # if the user named one
    empty: frozenset[str] = frozenset()  # the classes whose folders hold no image
    group_setting: str | None = None  # the column that the user named, or UNGROUPED

    numbered = ordered = False

    def name_of(self, path: Path) -> str:
        return readable_name((path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix())


def _class_names(folders: list[ClassFolder]) -> dict[str, str]:
    """The class of each training folder's name, in ImageFolder's order, which is by the spelling on disk.

    Folders side by side stay two classes even if their names read alike.
    """
    paths = sorted((path for path, role in folders if role == Role.TRAINING), key=lambda path: path.name)
    alike = Counter((path.parent, readable_name(path.name)) for path in paths)
    return {
        path.name: readable_name(path.name)
        if alike[path.parent, readable_name(path.name)] == 1
        else os.fsencode(path.name).decode(errors="backslashreplace")
        for path in paths
    }


def _items(folder: ClassFolder, label: int, files: list[Path]) -> list[Item]:
    """A class may hold its own splits, as in cats/train and cats/test."""
    inner = splits_among(subfolders(folder.path)) if folder.role == Role.TRAINING else {}
    roles = {path.name: role for path, role in inner.items() if role} if len(inner) > 1 else {}
    return [
        Item(file, label, roles.get(file.relative_to(folder.path).parts[0], folder.role) if roles else folder.role)
        for file in files
        if is_image_name(Path(file.name))
    ]


def _point_out_repeats(folders: list[ClassFolder], listener: Listener) -> None:
    """Classes that all hold the same folders may be splits under names that are not known, such as fold1 and fold2."""
    inner = subfolders(folders[0].path) if len(folders) > 1 else []
    names = [folder.name for folder in inner]
    if (
        len(names) > 1
        and not splits_among(inner)
        and all((path / name).is_dir() for path, _ in folders for name in names)
    ):
        outer = " and ".join(readable_name(path.name) for path, _ in folders[:2])
        listener.note(
            f"The classes, such as {outer}, all hold the same folders, such as {readable_name(names[0])}. "
            "If those are the real classes, rename the outer folders to train and test."
        )


def _photos_under(root: Path, listener: Listener, most: int | None = None) -> tuple[list[Path], set[Path]]:
    """The image files, and apart from them the annotations. The search ends after the `most`."""
    images, others = list[Path](), list[Path]()
    for file in files_under(root):
        (images if file.suffix.lower() in SUFFIXES else others).append(file)
        if len(images) == most:
            return images, set()
    packed = packed_sentence(others)
    if not images:
        raise InputError(packed or f"There are no image files in {readable_name(root)}.")
    if packed:
        listener.note(packed)
    photos = without_annotations(images := sorted(images), root, listener)
    return photos, set(images).difference(photos)


def scan_folder(folder: str | Path, listener: Listener) -> FolderScan:
    root = existing_folder(folder)
    annotations = _photos_under(root, listener)[1]
    folders, items, stray = class_folders(root, listener), [], 0
    names = _class_names(folders)
    if len(set(names.values())) == 1:  # the other kinds in its test split are its faults
        names = {path.name: readable_name(path.name) for path, _ in sorted(folders)} | names
    labels = {name: label for label, name in enumerate(dict.fromkeys(names.values()))}
    for found in folders:
        path = found.path
        if (label := labels.get(names.get(path.name, readable_name(path.name)))) is None:
            listener.note(f"{readable_name(path.relative_to(root))} was left out: the training images lack its class.")
            continue
        files = sorted(file for file in files_under(path) if file not in annotations)
        images = _items(found, label, files)
        items += images
        stray += len(files) - len(images)
    loose = [
        file
        for parent in sorted({root, *(path.parent for path, _ in folders)})
        for file in sorted(parent.iterdir())
        if is_image_name(Path(file.name)) and file.is_file() and file not in annotations
    ]
    _point_out_repeats(folders, listener)
    if stray:
        listener.note(f"Files that are not named as images were left out: {stray:,}.")
    if items and loose:
        listener.note(f"Images outside any class folder were left out: {len(loose):,}.")
    if not (items or loose):
        raise InputError(f"There are no image files in {readable_name(root)}.")
    if not items:
        return FolderScan(root, (), [Item(file, 0, Role.TRAINING) for file in loose])
    filled = {item.label for item in items}
    return FolderScan(
        root, tuple(labels), items, empty=frozenset(name for name in labels if labels[name] not in filled)
    )


def loose_images(folder: Path, listener: Listener, most: int | None = None) -> FolderScan:
    """Every photo under a folder, whatever its layout, and without a label. The search ends after the `most`."""
    return FolderScan(folder, (), [Item(path, 0, Role.TRAINING) for path in _photos_under(folder, listener, most)[0]])
