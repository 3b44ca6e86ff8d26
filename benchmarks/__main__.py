"""`python -m benchmarks [NAME...] [--runs N]`."""

from importlib import import_module
from typing import Annotated

import torch
import typer

from gaussviz.device import choose_device
from gaussviz.errors import check_choice

NAMES = [
    "pgd",
    "worst_case",
    "evaluation",
    "commands",
    "training",
    "app",
    "tenfold",
    "workflow",
    "adoption",
    "release",
    "groups",
    "parts",
    "reference",
    "photos",
    "archipelago",
    "harden",
    "explore",
    "resnet",
]


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(NAMES))] = None,
    runs: Annotated[int, typer.Option(min=1, help="Each figure is the median of so many.")] = 3,
) -> None:
    device = choose_device()
    print(f"torch {torch.__version__} on {device}, {torch.get_num_threads()} threads; medians of {runs}")
    for name in names or [name for name in NAMES if name != "resnet" or device.type == "cuda"]:
        import_module(f"benchmarks.{check_choice('benchmark', name, NAMES)}").main(runs)


typer.run(main)
