"""A table with pictures, whose rows can be sorted and picked. Only one page of it goes to the browser."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import streamlit as st
from natsort import natsorted

from app import frontend
from app.frontend import html
from app.frontend.payloads import Cell, Sort, TableData, TableEvent

Row = TypeVar("Row")
PAGE_ROWS = 50


@dataclass(frozen=True)
class Column(Generic[Row]):
    title: str
    cell: Callable[[Row], Cell]
    sort_key: Callable[[Row], Any] | None = None  # rows for which it gives None come last
    filled_in: bool = False  # by slow work, after the table is shown


@dataclass
class _Position:
    sort: Sort | None = None
    page: int = 0


class Table(Generic[Row]):
    def __init__(self, key: str, columns: Sequence[Column[Row]], rows: Sequence[Row]) -> None:
        self._key, self._columns, self._rows = key, columns, rows
        self._position: _Position = st.session_state.setdefault(f"{key}_position", _Position())
        self._order = self._sorted_indices()

    def _sort_values(self) -> list[Any]:
        """For each row; none at all if the table is not sorted."""
        sort = self._position.sort
        sort_key = self._columns[sort["column"]].sort_key if sort and sort["column"] < len(self._columns) else None
        return list(map(sort_key, self._rows)) if sort_key else []

    def _sorted_indices(self) -> list[int]:
        sort, indices, values = self._position.sort, range(len(self._rows)), self._sort_values()
        if sort is None or not values:
            return list(indices)
        known = [index for index in indices if values[index] is not None]
        unknown = [index for index in indices if values[index] is None]
        return natsorted(known, key=values.__getitem__, reverse=sort["descending"]) + unknown

    @property
    def _page(self) -> int:
        return self._position.page if self._position.page * PAGE_ROWS < len(self._rows) else 0

    def _on_screen(self) -> list[int]:
        return self._order[self._page * PAGE_ROWS :][:PAGE_ROWS]

    def fill_in(self, work: Callable[[Row], bool]) -> None:
        """Do slow `work` on the rows that are on the screen, and show each as it ends. It says if it changed one.

        If the table is sorted by what it fills in, all the rows need it, and the page is then drawn again.
        """
        feed, texts = frontend.table_texts(self._key), dict[str, list[str]]()
        for position, index in enumerate(self._on_screen()):
            if work(self._rows[index]):
                texts[str(position)] = [column.cell(self._rows[index]).get("text", "") for column in self._columns]
                feed(texts)
        if self._sort_values() and self._position.sort and self._columns[self._position.sort["column"]].filled_in:
            with html.progress_bar() as listener:
                for number, row in enumerate(self._rows):
                    listener.stage("Working out every row, to sort them", number / len(self._rows))
                    work(row)
            if self._sorted_indices() != self._order:
                st.rerun()

    def sorted_rows(self) -> list[Row]:
        """All the rows, in the order on the screen."""
        return [self._rows[index] for index in self._order]

    def show(
        self,
        label: str,
        on_pick: Callable[[Row], None],
        can_pick: Callable[[Row], bool] = lambda _: True,
        picked: int | None = None,
    ) -> None:
        """`picked` is the index of a row to mark."""
        position, pages = self._position, math.ceil(len(self._rows) / PAGE_ROWS)

        def happened(event: TableEvent) -> None:
            if event["kind"] == "pick":
                on_pick(self._rows[event["value"]])
            elif event["kind"] == "page":
                position.page = event["value"]
            else:
                again = position.sort == {"column": event["value"], "descending": False}
                position.sort, position.page = {"column": event["value"], "descending": again}, 0

        payload: TableData = {
            "label": label,
            "columns": [{"title": column.title, "sortable": column.sort_key is not None} for column in self._columns],
            "rows": [
                {
                    "id": index if can_pick(self._rows[index]) else None,
                    "cells": [column.cell(self._rows[index]) for column in self._columns],
                }
                for index in self._on_screen()
            ],
            "sort": position.sort,
            "picked": picked,
            "page": self._page,
            "pages": pages,
        }
        frontend.table(self._key, payload, happened)


def csv_button(content: Callable[[], bytes], file_name: str, key: str) -> None:
    st.download_button(
        "Download CSV", content, file_name, "text/csv", key=key, icon=":material/download:", on_click="ignore"
    )
