"""Which folders of a tree are classes, which only wrap the others, and which are splits, such as seg_train."""

import re
from collections.abc import Collection, Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from gaussviz.data.sources.annotations import without_annotation_folders
from gaussviz.data.sources.files import images_under, is_hidden, leads_back, readable_name
from gaussviz.errors import InputError
from gaussviz.listener import Listener


class Role(IntEnum):
    TRAINING = 0
    VALIDATION = 1
    TEST = 2


_WORDS: dict[str, Role | None] = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), Role.TRAINING),
    **dict.fromkeys(("val", "valid", "validate", "validating", "validation", "dev"), Role.VALIDATION),
    **dict.fromkeys(("eval", "evaluation"), Role.VALIDATION),
    **dict.fromkeys(("test", "tests", "testing", "tst", "holdout", "heldout"), Role.TEST),
    **dict.fromkeys(("pred", "predict", "prediction", "predictions", "inference", "unlabeled", "unlabelled"), None),
}
_FILLER = r"(?:data|set|split|image|img|pic|picture|photo|file|folder|dir|sample|example|label|v)s?"
_WORD = re.compile(rf"(?:{_FILLER})*({'|'.join(_WORDS)})(?:{_FILLER})*")


class SplitName(NamedTuple):
    role: Role | None  # None for images that are only to be predicted
    rest: tuple[str, ...]  # the words that say something else: seg in seg_train, and tube in test_tube


def split_name(name: str) -> SplitName | None:
    """None unless the name has one word for a split."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    matches = [_WORD.fullmatch(word) for word in words]
    roles = {_WORDS[match[1]] for match in matches if match}
    if len(roles) != 1:
        return None
    others = (word for word, match in zip(words, matches, strict=True) if not match)
    return SplitName(roles.pop(), tuple(word for word in others if not re.fullmatch(f"(?:{_FILLER})+", word)))


def glued_split_name(name: str) -> SplitName | None:
    """As in mytrain. So many words hold one of these by chance that it counts only beside a partner, such as mytest."""
    found = re.fullmatch(r"(.*?)(training|train|testing|test|validation|valid|val)(.*)", name.lower())
    return SplitName(_WORDS[found[2]], (found[1], found[3])) if found else None


def role_of(name: str) -> Role | None:
    found = split_name(name)
    return found.role if found else None


_ALSO_CLASSES = ("train", "valid", "dev")  # as in train and car, or valid and invalid
_DEEPEST = 12  # wrapping folders, where links may lead round in a circle


class ClassFolder(NamedTuple):
    path: Path
    role: Role


def subfolders(folder: Path) -> list[Path]:
    try:
        children = [child for child in folder.iterdir() if not is_hidden(Path(child.name)) and child.is_dir()]
    except OSError as error:
        raise InputError(f"The folder {readable_name(folder)} cannot be opened: {error.strerror}.") from error
    return without_annotation_folders(sorted(child for child in children if not leads_back(child)))


def _filled(folders: Iterable[Path]) -> list[Path]:
    return [folder for folder in folders if next(images_under(folder), None)]


def unwrapped(folder: Path, classes: Collection[str] = ()) -> Path:
    """The first folder down that branches or holds one of `classes`, as when an archive unpacks. Otherwise itself."""
    inner = folder
    for _ in range(_DEEPEST):
        children = _filled(subfolders(inner))
        if len(children) > 1 or any(readable_name(child.name) in classes for child in children):
            return inner
        if not children:
            break
        inner = children[0]
    return folder


def _inner_names(folder: Path) -> set[str]:
    return {child.name for child in subfolders(unwrapped(folder))}


def splits_among(folders: list[Path]) -> dict[Path, Role | None]:
    """A name with other words in it is a split's only if another split has the same words, or the same classes."""
    names = {folder: name for folder in folders if (name := split_name(folder.name) or glued_split_name(folder.name))}

    def has_partner(folder: Path) -> bool:
        others = [other for other, name in names.items() if name.role != names[folder].role]
        return any(
            names[other].rest == names[folder].rest or len(_inner_names(other) & _inner_names(folder)) > 1
            for other in others
        )

    def is_split(folder: Path) -> bool:
        if has_partner(folder) or (len(names) == len(folders) > 1 and len(_inner_names(folder)) > 1):
            return True
        if folder.name.lower() in _ALSO_CLASSES and len(folders) > 1:
            return len(_inner_names(folder)) > 1 or any(not names[other].rest for other in names if other != folder)
        return not names[folder].rest

    return {folder: name.role for folder, name in names.items() if is_split(folder)}


def _holds_splits(folder: Path) -> bool:
    splits = splits_among(subfolders(unwrapped(folder)))
    return len(splits) > 1 and any(len(_inner_names(split)) > 1 for split in splits)


def class_folders(root: Path, listener: Listener) -> list[ClassFolder]:
    children = subfolders(unwrapped(root))
    splits = splits_among(children)
    others = [child for child in children if child not in splits]
    if not splits and (sets := [child for child in others if _holds_splits(child)]):
        if len(sets) > 1:
            names = " and ".join(readable_name(folder.name) for folder in sets[:2])
            raise InputError(f"{readable_name(root)} holds several data sets, such as {names}: name one of them.")
        _leave_out((other for other in others if other != sets[0]), "is not in the data set beside it", listener)
        return class_folders(sets[0], listener)
    if Role.TRAINING in splits.values() or (_any_classes(splits) and len(_filled(others)) < 2):
        _leave_out(others, "is not called train, val or test", listener)
        others = []
    return _of_splits(root, splits, others, listener)


def _any_classes(splits: Iterable[Path]) -> bool:
    return any(len(_inner_names(split)) > 1 for split in splits)


def _leave_out(folders: Iterable[Path], why: str, listener: Listener) -> None:
    for folder in folders:
        listener.note(f"The folder {readable_name(folder.name)} was left out: it {why}.")


def _of_splits(
    root: Path, splits: dict[Path, Role | None], beside: list[Path], listener: Listener
) -> list[ClassFolder]:
    """`beside` are class folders outside any split, which are for training."""
    if splits and not beside and Role.TRAINING not in splits.values():
        first = min(splits, key=lambda split: (not _any_classes([split]), splits[split] is None, splits[split] or 0))
        if len(splits) > 1 and _any_classes([first]):
            listener.note(f"There is no training folder, so {readable_name(first.name)} serves as one.")
        splits = splits | {first: Role.TRAINING}
    training = (split for split, role in splits.items() if role == Role.TRAINING)
    classes = {readable_name(f.name) for f in (*beside, *(f for split in training for f in _classes_in(split, ())))}
    if splits and not classes:
        raise InputError(
            f"The training folder in {readable_name(root)} needs a folder of images for each class, "
            "or a table of files and labels beside it."
        )
    found = [ClassFolder(folder, Role.TRAINING) for folder in beside]
    for split, role in splits.items():
        if role is not None and (folders := _classes_in(split, () if role == Role.TRAINING else classes)):
            found += [ClassFolder(folder, role) for folder in folders]
        else:
            _leave_out([split], "is named as a split, and has no class folders to learn from or test on", listener)
    return found


def _classes_in(split: Path, classes: Collection[str]) -> list[Path]:
    folders = subfolders(unwrapped(split, classes))
    inner = folders if folders == [split / split.name] else splits_among(folders)
    return [folder for folder in folders if folder not in inner or readable_name(folder.name) in classes]
