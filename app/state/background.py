"""Slow work that yields its results one by one, done in a thread so that a page can show them as they come."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

Item = TypeVar("Item")

_THREADS = ThreadPoolExecutor(32, "gaussviz-background")
_LINGER = 1.0  # seconds for which work goes on after the last wait for it, while a page draws what it has


class Collector(Generic[Item]):
    """Any number of visitors may share one. It pauses when nobody waits for it, and later goes on where it was."""

    def __init__(self, start: Callable[[], Iterator[Item]]) -> None:
        self._start, self._source = start, start()
        self._items: list[Item] = []
        self._complete, self._wanted_until = False, 0.0
        self._work: Future[None] | None = None
        self._lock = threading.Lock()

    def so_far(self) -> tuple[list[Item], bool]:
        """The items, and whether they are all."""
        complete = self._complete  # read first, as an item may come between the two lines
        return list(self._items), complete

    def wait(self, seconds: float) -> None:
        """Until all the items are there, or for `seconds`. If the work fails, that is raised and it starts afresh."""
        with self._lock:
            self._wanted_until = max(self._wanted_until, time.monotonic() + seconds + _LINGER)
            if self._work and self._work.done() and (error := self._work.exception()):
                self._source, self._items, self._work = self._start(), [], None
                raise error
            if not self._complete and (self._work is None or self._work.done()):
                self._work = _THREADS.submit(self._collect)
            work = self._work
        if work:
            wait([work], seconds)

    def _collect(self) -> None:
        for item in self._source:
            self._items.append(item)
            if time.monotonic() > self._wanted_until:
                return
        self._complete = True
