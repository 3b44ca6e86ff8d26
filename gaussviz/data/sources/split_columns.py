"""Which of a table's columns say that a row is for training, validation or test, and what they say."""

import re
from itertools import compress
from typing import NamedTuple

from gaussviz.data.sources.layout import Role, SplitName, split_name
from gaussviz.formats import listed
from gaussviz.listener import Listener

_HEAD = re.compile(r".*(split|partition|fold)(s|id|name|type)?|(data|sub|image)?set(name|type)?|usage|phase")
_FLAG_WORDS = {"is", "in", "for", "use", "used"}
_YES, _NO = {"1", "true", "yes", "y", "t", "x"}, {"0", "false", "no", "n", "f", ""}
_MOST_VALUES = 100  # a column with more different ones holds ids or captions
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
        """But for a few cells, such as a total's or an error's."""
        return 4 * sum(cell.lower() not in _YES | _NO for cell in self.cells) < len(self.cells)


class Splits(NamedTuple):
    columns: list[Column]  # those that are about the split, used or not
    roles: list[Role | None]  # for each row; None where the table does not say
    left_out: frozenset[int] = frozenset()  # rows that belong to a split of another kind


def _split_name(text: str) -> SplitName | None:
    """A benchmark is a test in a table. As a folder's name it could be a whole data set's."""
    return split_name(re.sub("(?i)benchmark", "test", text))


def _named_roles(column: Column) -> dict[str, Role]:
    """Under any other heading than a split's, test_tube is a name."""
    values = set(column.cells)
    names = {cell: _split_name(cell) for cell in values} if len(values) <= _MOST_VALUES else {}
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
    return name.role if name and set(name.rest) <= _FLAG_WORDS else None


def _by_names(table: str, column: Column, listener: Listener) -> tuple[list[Role | None], frozenset[int]]:
    roles = _named_roles(column)
    unknown = sorted(set(column.cells) - roles.keys() - {""})
    if not _HEAD.fullmatch(column.key):
        listener.note(f"The splits come from the column {column.heading} of {table}.")
    others, known = [cell for cell in unknown if not _split_name(cell)], set(roles.values())
    if others and (Role.TRAINING not in known or len(others) == len(known) == 1):
        role = Role.TEST if Role.TRAINING in known else Role.TRAINING
        roles, unknown = roles | dict.fromkeys(others, role), [cell for cell in unknown if cell not in others]
        listener.note(
            f"The rows of {table} whose {column.heading} is {listed(others, _NAMED)} "
            f"are taken as {role.name.lower()} images."
        )
    left_out = frozenset(row for row, cell in enumerate(column.cells) if cell and cell not in roles)
    if left_out:
        listener.note(
            f"Rows of {table} whose {column.heading} is {listed(unknown, _NAMED)} were left out: {len(left_out):,}. "
            "To use them, write train, val or test there."
        )
    return [roles.get(cell) for cell in column.cells], left_out


def _by_flags(table: str, flags: list[Column], listener: Listener) -> tuple[list[Role | None], frozenset[int]]:
    headings = " and ".join(flag.heading for flag in flags)
    listener.note(f"The splits come from the column {headings} of {table}.")
    roles = [_flagged_role(flag) or Role.TRAINING for flag in flags]
    unmarked = Role.TEST if Role.TRAINING in roles else Role.TRAINING
    rows = [[cell.lower() for cell in cells] for cells in zip(*(flag.cells for flag in flags), strict=True)]
    if left_out := frozenset(row for row, cells in enumerate(rows) if set(cells) - _YES - _NO):
        listener.note(f"Rows of {table} whose {headings} is neither yes nor no were left out: {len(left_out):,}.")
    return [max(compress(roles, (cell in _YES for cell in cells)), default=unmarked) for cells in rows], left_out


def _may_be_split(column: Column, has_labels: bool) -> bool:
    if _HEAD.fullmatch(column.key):
        return True
    return has_labels and (_flagged_role(column) is not None or bool(_named_roles(column)))


def splits_in(table: str, columns: list[Column], rows: int, has_labels: bool, listener: Listener) -> Splits:
    """From the first column that is clear. Any other that seems to be about the split is named in a note.

    columns: all but the files' and, where the table `has_labels` under a known heading, that one.
    """
    named = sorted(
        filter(_names_splits, columns), key=lambda column: (column.key != "split", not _HEAD.fullmatch(column.key))
    )
    # A row that is "valid" may only be not broken.
    flags = [c for c in columns if _flagged_role(c) is not None and c.is_binary and c.key != "valid"]
    unclear = [column for column in columns if column not in (*named, *flags) and _may_be_split(column, has_labels)]
    if not has_labels and all(column.is_binary for column in columns if column not in (*named, *unclear)):
        flags = [flag for flag in flags if flag.key.startswith("is")]  # the rest may be classes, such as train and car
    if not has_labels and len(columns) == 1 and "split" not in columns[0].key:
        unclear = []  # a phase or a set may be what is classified
    about, used = [*named, *flags, *unclear], named[:1] or flags
    if named:
        found = Splits(about, *_by_names(table, named[0], listener))
    else:
        found = Splits(about, *_by_flags(table, flags, listener)) if flags else Splits(about, [None] * rows)
    risk = "" if used else ", so any row may be fitted to: if it is a split, write train, val or test in it"
    for column in (column for column in about if column not in used and len(set(column.cells)) > 1):
        values = listed(sorted(set(column.cells) - {""}), _NAMED)
        listener.note(f"The column {column.heading} of {table} ({values}) was not used{risk}.")
    return found
