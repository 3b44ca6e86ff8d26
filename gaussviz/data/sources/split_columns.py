"""Which of a table's columns say that a row is for training, validation or test, and what they say."""

import re
from typing import NamedTuple

from gaussviz.data.sources.layout import Role, SplitName, split_name
from gaussviz.formats import listed
from gaussviz.listener import Listener

_HEAD = re.compile(r".*(split|partition|fold)(s|id|name|type)?|(data|sub|image)?set(name|type)?|usage|phase")
_FLAG_WORDS = {"is", "in", "for", "use", "used"}
_YES, _NO = {"1", "true", "yes", "y", "t", "x"}, {"0", "false", "no", "n", "f", ""}
_NAMED = 4  # values that a note lists


class Column(NamedTuple):
    heading: str
    cells: list[str]

    @property
    def key(self) -> str:
        """The heading without its case and punctuation. pandas' name for a missing one is none."""
        return re.sub(r"[\W_]+|^unnamed: \d+$", "", self.heading.lower())

    @property
    def is_binary(self) -> bool:
        return {cell.lower() for cell in self.cells} <= _YES | _NO


class Splits(NamedTuple):
    columns: list[Column]  # those that are about the split, used or not
    roles: list[Role | None]  # for each row; None where the table does not say
    left_out: frozenset[int] = frozenset()  # rows that belong to a split of another kind


def _split_name(text: str) -> SplitName | None:
    """A benchmark is a test in a table. As a folder's name it could be a whole data set's."""
    return split_name(re.sub("(?i)benchmark", "test", text))


def _named_roles(column: Column) -> dict[str, Role]:
    """Under any other heading than a split's, test_tube is a name."""
    names = {cell: _split_name(cell) for cell in set(column.cells)}
    headed = _HEAD.fullmatch(column.key)
    return {
        cell: name.role for cell, name in names.items() if name and name.role is not None and (headed or not name.rest)
    }


def _names_splits(column: Column) -> bool:
    """A class may be called train, so two splits must be named unless the heading speaks of them."""
    return len(set(_named_roles(column).values())) >= (1 if _HEAD.fullmatch(column.key) else 2)


def _flagged_role(column: Column) -> Role | None:
    """Of a column of yes and no such as is_test, or fastai's is_valid."""
    name = _split_name(re.sub("(?i)^is(?=[tv])", "is ", column.heading))
    return name.role if name and set(name.rest) <= _FLAG_WORDS and column.is_binary else None


def _by_names(table: str, column: Column, listener: Listener) -> tuple[list[Role | None], frozenset[int]]:
    roles = _named_roles(column)
    unknown = sorted(set(column.cells) - roles.keys() - {""})
    if not _HEAD.fullmatch(column.key):
        listener.note(f"The splits come from the column {column.heading} of {table}.")
    if len(unknown) == 1 and not _split_name(unknown[0]) and len(known := set(roles.values())) == 1:
        roles[unknown[0]] = Role.TEST if Role.TRAINING in known else Role.TRAINING
        purpose = roles[unknown[0]].name.lower()
        listener.note(f"The rows of {table} whose {column.heading} is {unknown.pop()} are taken as {purpose} images.")
    left_out = frozenset(row for row, cell in enumerate(column.cells) if cell and cell not in roles)
    if left_out:
        listener.note(
            f"Rows of {table} whose {column.heading} is {listed(unknown, _NAMED)} were left out: {len(left_out):,}. "
            "To use them, write train, val or test there."
        )
    return [roles.get(cell) for cell in column.cells], left_out


def _by_flags(table: str, flags: list[Column], listener: Listener) -> list[Role | None]:
    listener.note(f"The splits come from the column {' and '.join(flag.heading for flag in flags)} of {table}.")
    roles = [_flagged_role(flag) or Role.TRAINING for flag in flags]
    unmarked = Role.TEST if Role.TRAINING in roles else Role.TRAINING
    return [
        max((role for role, cell in zip(roles, cells, strict=True) if cell.lower() in _YES), default=unmarked)
        for cells in zip(*(flag.cells for flag in flags), strict=True)
    ]


def splits_in(table: str, columns: list[Column], rows: int, has_labels: bool, listener: Listener) -> Splits:
    """From the first column that is clear. Any other that seems to be about the split is named in a note.

    columns: all but the files' and, where the table `has_labels` under a known heading, that one.
    """
    named = sorted(
        filter(_names_splits, columns), key=lambda column: (column.key != "split", not _HEAD.fullmatch(column.key))
    )
    flags = [column for column in columns if _flagged_role(column) is not None]
    unclear = [column for column in columns if _HEAD.fullmatch(column.key) and column not in named]
    if not has_labels and all(column.is_binary for column in columns if column not in (*named, *unclear)):
        flags = [flag for flag in flags if flag.key.startswith("is")]  # the rest may be classes, such as train and car
    if not has_labels and len(columns) == 1 and "split" not in columns[0].key:
        unclear = []  # a phase or a set may be what is classified
    unclear += [flag for flag in flags if flag.key == "valid"]  # as likely a row that is not broken
    flags = [flag for flag in flags if flag not in unclear]
    about = [*named, *flags, *unclear]
    if named:
        found, used = Splits(about, *_by_names(table, named[0], listener)), named[:1]
    else:
        found, used = Splits(about, _by_flags(table, flags, listener) if flags else [None] * rows), flags
    for column in (column for column in about if column not in used and len(set(column.cells)) > 1):
        values = listed(sorted(set(column.cells) - {""}), _NAMED)
        listener.note(
            f"The column {column.heading} of {table} ({values}) was not used"
            + (
                "."
                if used
                else ", so any of its rows may be fitted to: if it is a split, write train, val or test in it."
            )
        )
    return found
