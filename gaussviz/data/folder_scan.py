"""What is in a class-per-folder tree, with or without folders for its splits."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from gaussviz.data.files import existing_folder, files_under, is_hidden, is_image_name, readable_name
from gaussviz.errors import InputError
from gaussviz.listener import Listener


class Role(IntEnum):
    TRAINING = 0
    VALIDATION = 1
    TEST = 2


_ROLES = {
    **dict.fromkeys(("train", "training"), Role.TRAINING),
    **dict.fromkeys(("val", "valid", "validation", "dev"), Role.VALIDATION),
    **dict.fromkeys(("test", "testing"), Role.TEST),
}


class Item(NamedTuple):
    path: Path
    label: int
    role: Role


@dataclass(frozen=True)
class FolderScan:
    root: Path
    classes: tuple[str, ...]  # sorted as torchvision's ImageFolder sorts them; none where the images lie loose
    items: list[Item]

    def name_of(self, path: Path) -> str:
        return readable_name(path.relative_to(self.root))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(child for child in folder.iterdir() if child.is_dir() and not is_hidden(Path(child.name)))


def _role(folder: Path) -> Role | None:
    return _ROLES.get(folder.name.lower())


def _class_folders(root: Path, listener: Listener) -> list[tuple[Path, Role]]:
    """A folder called train is a split only if it holds folders: it may also be the class of trains."""
    children = _subfolders(root)
    if not any(_role(child) == Role.TRAINING and len(_subfolders(child)) > 1 for child in children):
        if len(children) == 1 and len(_subfolders(children[0])) > 1:  # as an archive unpacks
            return _class_folders(children[0], listener)
        if any(_role(child) == Role.TRAINING for child in children) and all(_role(c) is not None for c in children):
            raise InputError(f"The training folder in {readable_name(root)} needs a folder of images for each class.")
        return [(child, Role.TRAINING) for child in children]
    found = []
    for child in children:
        role, folders = _role(child), _subfolders(child)
        if role is None or not folders:
            why = "is not called train, val or test" if role is None else "has no class folders"
            listener.note(f"The folder {readable_name(child.name)} was left out: it {why}.")
        else:
            found += [(folder, role) for folder in folders]
    return found


def scan_folder(folder: str | Path, listener: Listener) -> FolderScan:
    root = existing_folder(folder)
    folders, items, stray = _class_folders(root, listener), [], 0
    classes = sorted({readable_name(path.name) for path, role in folders if role == Role.TRAINING})
    labels = {name: label for label, name in enumerate(classes)}
    for path, role in folders:
        if (label := labels.get(readable_name(path.name))) is None:
            listener.note(f"{readable_name(path.relative_to(root))} was left out: the training images lack its class.")
            continue
        files = sorted(files_under(path))
        images = [Item(file, label, role) for file in files if is_image_name(Path(file.name))]
        items += images
        stray += len(files) - len(images)
    loose = [
        file
        for parent in sorted({root, *(path.parent for path, _ in folders)})
        for file in sorted(parent.iterdir())
        if is_image_name(Path(file.name)) and file.is_file()
    ]
    if stray:
        listener.note(f"Files that are not named as images were left out: {stray:,}.")
    if items and loose:
        listener.note(f"Images outside any class folder were left out: {len(loose):,}.")
    if not (items or loose):
        raise InputError(f"There are no image files in {readable_name(root)}.")
    return (
        FolderScan(root, tuple(classes), items)
        if items
        else FolderScan(root, (), [Item(f, 0, Role.TRAINING) for f in loose])
    )
