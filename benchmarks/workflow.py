"""Each command on a user's own small network, with folders of 1,000 digits and of ten times that.

The network is cheap, so this shows our own work, and whether it grows faster than the images do.
"""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import gaussviz
from benchmarks.plain import LeNet
from benchmarks.timing import report, timed
from gaussviz.data.images import Labelled
from gaussviz.data.prepare import to_picture
from gaussviz.data.sets import training_data

NETWORK = "benchmarks.plain:LeNet"
COMMANDS = (
    f"adopt {NETWORK} --weights lenet.pth --data known --size 28 --name mine",
    "inspect fresh --model mine --proof lipschitz --json",
    "evaluate mine --data fresh --only accuracy,outliers,damage --report report.html",
    "mistakes mine --data known --corrected labels.csv",
    "explore mine --data fresh --report fresh.html",
    "explain one.png --model mine",
    "add-class mine --data garments --label garment --name more",
    "export mine --out mine.onnx",
    "train --data known --backbone lenet --epochs 2 --name trained",
    "compare mine trained --data fresh",
    "calibrate mine --error 2% --data fresh",
)


def _write(folder: Path, images: Labelled) -> None:
    for number, (image, label) in enumerate(zip(*images, strict=True)):
        (place := folder / str(int(label))).mkdir(parents=True, exist_ok=True)
        to_picture(image).save(place / f"{number}.png")


def _seconds(folder: Path, count: int) -> list[float]:
    digits, (garments, _) = training_data("mnist").training, training_data("fashion").training.take(slice(count // 10))
    _write(folder / "known", digits.take(slice(count)))
    _write(folder / "fresh", fresh := digits.take(slice(count, 2 * count)))
    _write(folder / "garments", Labelled(garments, torch.zeros(len(garments))))
    to_picture(fresh.images[0]).save(folder / "one.png")
    torch.save(LeNet.like(gaussviz.load("mnist-softmax", "cpu")).state_dict(), folder / "lenet.pth")
    places = {"GAUSSVIZ_MODELS": str(folder / "models"), "GAUSSVIZ_CACHE": str(folder / "cache")}
    settings = os.environ | places | {"GAUSSVIZ_TRUST": NETWORK, "PYTHONPATH": str(Path(__file__).parents[1])}

    def run(command: str) -> None:
        words = [sys.executable, "-m", "gaussviz", *command.split()]
        done = subprocess.run(words, cwd=folder, env=settings, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr

    return [timed(partial(run, command)).seconds for command in COMMANDS]


def main(_runs: int) -> None:
    with TemporaryDirectory() as folder:
        usual, tenfold = (_seconds(Path(folder) / str(count), count) for count in (1000, 10_000))
    for command, first, second in zip(COMMANDS, usual, tenfold, strict=True):
        report(f"`{command.split()[0]}` with 1,000 and 10,000 images", f"{first:.1f} s and {second:.1f} s")
