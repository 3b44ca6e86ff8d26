"""The default photo model: each command at a usual size and at ten times that, and verdicts and training beside a plain
timm script.

It needs `flowers` and `tiles` in GAUSSVIZ_TEST_SETS, and `pip install elpv-dataset`.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torchvision import transforms

import gaussviz
from benchmarks.figures import record
from benchmarks.groups import Photo, cell_photos, linked_tree, tile_photos
from benchmarks.networks import MEAN, STD
from benchmarks.timing import race, timed
from gaussviz.device import has_bfloat16
from gaussviz.inference.features import familiar_images, score_features
from gaussviz.inference.rough import rough_trunk
from gaussviz.models.classifier import Classifier
from gaussviz.models.pretrained import PRETRAINED, USUAL

_BACKBONE = PRETRAINED[USUAL]
_READERS = {
    "`inspect`": "inspect {} --model own --json",
    "`explore`": "explore own --data {}",
    "`mistakes`": "mistakes own --data {}",
    "`evaluate --only accuracy`": "evaluate own --data {} --only accuracy",
}


def _command(text: str, *paths: Path) -> float:
    words = [sys.executable, "-m", "gaussviz", *(str(paths[0]) if each == "{}" else each for each in text.split())]
    seconds, done = timed(partial(subprocess.run, words, capture_output=True, text=True, check=False))
    assert done.returncode == 0, done.stderr
    return round(seconds, 1)


def _plain_network() -> nn.Module:
    return timm.create_model(_BACKBONE.network, pretrained=True, num_classes=0, img_size=_BACKBONE.side).eval()


@torch.no_grad()
def _plain_features(network: nn.Module, batches: Iterable[Tensor]) -> Tensor:
    return torch.cat([network(transforms.functional.normalize(batch, MEAN, STD)) for batch in batches])


def plain_training(folder: Path) -> float:
    """What one would write with timm and scikit-learn. It gives the test accuracy, and has no outlier score."""
    side, network, parts = _BACKBONE.side, _plain_network(), []
    read = transforms.Compose([transforms.Resize(side), transforms.CenterCrop(side), transforms.ToTensor()])
    for split in ("train", "test"):
        files = sorted((folder / split).glob("*/*.jpg"))
        images = torch.stack([read(Image.open(file).convert("RGB")) for file in files])
        parts.append((_plain_features(network, images.split(32)), [file.parent.name for file in files]))
    return float(LogisticRegression(max_iter=500).fit(*parts[0]).score(*parts[1]))


def _training(flowers: Path) -> None:
    script = f"from benchmarks.photos import *; plain_training(Path({str(flowers)!r}))"
    peer = timed(partial(subprocess.run, [sys.executable, "-c", script], check=True)).seconds
    ours = _command("train --data {} --name own", flowers)
    record("speed", "`train --data`, 900 flowers", {"ours": ours, "peer": peer, "name": "timm and scikit-learn"})


@torch.no_grad()
def rounding(model: Classifier, images: Tensor) -> dict[str, float]:
    """The largest differences between bfloat16 and float32, on which the margins of `inference.rough` rest."""
    exact, rough = (score_features(model, each.embed_all(images)) for each in (model.trunk, rough_trunk(model, 100)))
    gaps = [model.logits(each.penultimate).topk(2).values.diff() for each in (exact, rough)]
    near = (exact.score / -model.head.log_tau).log().abs() < 1
    return {
        "confidence": float((exact.confidence - rough.confidence).abs().max()),
        "logits": float((gaps[0] - gaps[1]).abs().max()),
        "log_score": float(((exact.score / rough.score).log().abs() * near).max()),
    }


def _verdicts(runs: int) -> None:
    model, network = gaussviz.load("own", "cpu"), _plain_network()
    images = familiar_images(model).images.take().images
    contestants = {
        "ours": lambda: gaussviz.predict(model, images),
        "peer": lambda: _plain_features(network, images.split(32)),
    }
    times, exact = race(contestants, runs), score_features(model, model.trunk.embed_all(images))
    assert torch.equal(times["ours"].result.label, exact.predicted)
    assert torch.equal(times["ours"].result.outlier, exact.outlier)
    seconds = {name: each.seconds for name, each in times.items()}
    record("speed", f"Verdicts on {len(images)} flowers", seconds | {"name": "a float32 timm loop"})
    if has_bfloat16(model.device):
        record("rounding", "flowers", {"images": len(images)} | rounding(model, images))


def _whole_jobs(flowers: Path) -> None:
    record("speed", "`evaluate`, with no options", {"ours": _command("evaluate own")})
    record("speed", "`harden`, 600 flowers", {"ours": _command("harden own --name hard")})
    few, many = (sorted((flowers / "test" / "daisy").iterdir())[:count] for count in (1, 11))
    one, eleven = (_command(f"inspect --model hard --json {' '.join(map(str, files))}") for files in (few, many))
    record("speed", "`inspect` with a hardened model, for each further photo", {"ours": (eleven - one) / 10})


def _growth(title: str, photos: list[Photo], folder: Path) -> None:
    """Each command gets a folder that no other has read, and then `explore` goes over one again."""
    drawn = [photos[row] for row in torch.randperm(len(photos), generator=torch.Generator().manual_seed(0))]
    fitting, others = drawn[: len(drawn) // 4], drawn[len(drawn) // 4 :][:1000]
    _command(
        "train --data {} --name own --force --size 168 --resize squash --group none",
        linked_tree(fitting, folder / "fit"),
    )
    for number, (name, text) in enumerate(_READERS.items()):
        trees = [linked_tree(part, folder / f"{number}-{len(part)}") for part in (others[: len(others) // 10], others)]
        seconds = {"images": len(others), "usual": _command(text, trees[0]), "tenfold": _command(text, trees[1])}
        record("growth", f"{name}, {title}", seconds | {"again": _command(text, trees[1]) if number == 1 else None})


def main(runs: int) -> None:
    flowers = Path(os.environ["GAUSSVIZ_TEST_SETS"], "flowers")
    with TemporaryDirectory() as folder, patch.dict(os.environ, GAUSSVIZ_MODELS=folder, GAUSSVIZ_CACHE=folder):
        _training(flowers)
        _verdicts(runs)
        _whole_jobs(flowers)
        for title, photos in {"tiles": tile_photos(), "solar cells": cell_photos()}.items():
            _growth(title, photos, Path(folder, title.replace(" ", "-")))
