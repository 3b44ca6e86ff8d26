"""Which of a table's columns says that rows show the same patient, part or clip."""

import re

from gaussviz.data.images import UNGROUPED
from gaussviz.data.sources.classes import is_no_label
from gaussviz.data.sources.split_columns import Column
from gaussviz.errors import InputError, Message, Setting
from gaussviz.formats import listed
from gaussviz.listener import Listener

_HEAD = re.compile(
    r"(patient|subject|participant|part|lot|clip|video|specimen|lesion|group)(id|uid|no|nr|number|code)?"
)
_FEWEST = 10  # different values: a column such as `part` that has fewer may name kinds, as hand and foot are
_NAMED = 8


def named_column(table: str, columns: list[Column], setting: str | None) -> Column | None:
    if setting in (None, UNGROUPED):
        return None
    if found := next((column for column in columns if column.key == Column(setting or "", []).key), None):
        return found
    headings = listed([column.heading for column in columns if column.heading], _NAMED) or "none with a heading"
    raise InputError(f"{table} has no column called '{setting}' to group by; beside the files it has {headings}.")


def usual_column(table: str, columns: list[Column], listener: Listener) -> Column | None:
    """Of those whose heading plainly names a group, the one with the largest groups."""
    heads = ((column, _HEAD.fullmatch(column.key)) for column in columns)
    plain = [column for column, head in heads if head and (head[2] or len(set(column.cells)) >= _FEWEST)]
    if found := min(plain, key=lambda column: len(set(column.cells)), default=None):
        said = f"Rows of {table} with the same {found.heading} count as one group; "
        listener.note(Message(said, Setting("group", UNGROUPED), " turns that off."))
    return found


def ids_in(column: Column | None, rows: int) -> list[str]:
    return ["" if is_no_label(cell) else cell for cell in column.cells] if column else [""] * rows
