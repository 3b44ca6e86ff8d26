"""Timing contestants in turn, so that a change in the machine's pace reaches them all."""

import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Any, NamedTuple

import torch


class Timed(NamedTuple):
    seconds: float
    result: Any


def timed(work: Callable[[], Any]) -> Timed:
    began, result = time.perf_counter(), work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return Timed(time.perf_counter() - began, result)


def race(contestants: Mapping[str, Callable[[], Any]], runs: int) -> dict[str, Timed]:
    """Each one's median time, and its last result."""
    rounds = [{name: timed(work) for name, work in contestants.items()} for _ in range(runs)]
    return {name: Timed(median(each[name].seconds for each in rounds), rounds[-1][name].result) for name in contestants}


def report(work: str, figure: str) -> None:
    print(f"{work}: {figure}", flush=True)
