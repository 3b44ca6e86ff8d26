"""Ten times the usual work: 100,000 points on the map, and 10,000 files in `gaussviz inspect`."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

import gaussviz
from benchmarks.browser import DRAG, chromium, click_to_details, frame_rate, rest, serving, visit
from benchmarks.timing import race, report, timed
from gaussviz.data.augment import jitter
from gaussviz.data.images import Description, Split, TrainingData
from gaussviz.data.prepare import to_picture
from gaussviz.data.sets import evaluation_split
from gaussviz.store.checkpoint import save
from gaussviz.store.samples import save_samples


def _model_with(count: int, folder: Path) -> None:
    """mnist-gauss-2d, with so many varied digits for its test images."""
    model, (images, labels) = gaussviz.load("mnist-gauss-2d"), evaluation_split("mnist")
    varied = jitter(images.repeat(count // len(images), 1, 1, 1), 1, torch.Generator().manual_seed(0))
    split = Split.of((255 * varied).round().byte(), labels.repeat(count // len(images)))
    model.card = model.card.model_copy(update={"data": f"digits{count}"})
    with patch.dict(os.environ, GAUSSVIZ_MODELS=str(folder)):
        save_samples(
            TrainingData(Description(model.card.data, model.classes, model.card.shape, "strokes"), split, split, split)
        )
    save(model, folder / f"digits{count}.safetensors")


def _maps(folder: Path) -> None:
    counts = (10_000, 100_000)
    for count in counts:
        _model_with(count, folder)
    with chromium() as browser, serving(folder) as (address, _):
        for warm in (address, f"{address}/?model=cifar10-gauss-2d"):
            visit(browser, warm).context.close()
        for count in counts:
            seconds, page = timed(partial(visit, browser, f"{address}/?model=digits{count}"))
            rest(page)
            click, drag = click_to_details(page), frame_rate(page, DRAG)
            figures = f"a click takes {click:.3f} s, a drag runs at {drag:.0f} frames a second"
            report(f"A map of {count:,} points, opened for the first time", f"painted in {seconds:.1f} s; {figures}")
            page.context.close()


def _files(folder: Path, runs: int) -> None:
    commands, images = {}, evaluation_split("mnist").images
    for count in (1000, 10_000):
        (folder / str(count)).mkdir()
        for index in range(count):
            to_picture(images[index]).save(folder / str(count) / f"{index}.png")
        command = [sys.executable, "-m", "gaussviz", "inspect", str(folder / str(count)), "--json"]
        commands[f"{count:,}"] = partial(subprocess.run, command, check=True, stdout=subprocess.DEVNULL)
    for files, (seconds, _) in race(commands, runs).items():
        report(f"`gaussviz inspect` on {files} files", f"{seconds:.1f} s")


def main(runs: int) -> None:
    with TemporaryDirectory() as folder:
        _maps(Path(folder))
        _files(Path(folder), runs)
