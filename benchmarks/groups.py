"""Whether the figures that `train` prints hold on other parts, with groups and without; and what finding them costs.

It needs `tiles` and `tiles-parts.csv` in GAUSSVIZ_TEST_SETS, and `pip install elpv-dataset`.
"""

import csv
import io
import os
import time
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import psutil
import torch
from PIL import Image
from sklearn.model_selection import StratifiedGroupKFold

from benchmarks.figures import record
from gaussviz.data.groups import grouped
from gaussviz.data.images import UNGROUPED, Split
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.prepare.pipeline import photo_pixels
from gaussviz.data.sources import with_groups
from gaussviz.device import choose_device
from gaussviz.formats import interval
from gaussviz.inference.features import score_images
from gaussviz.inference.user_images import images_for
from gaussviz.listener import SILENT
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save

_FOLDS, _MANY = 3, 100_000


class Photo(NamedTuple):
    path: Path
    label: str
    part: str


def tile_photos() -> list[Photo]:
    root = Path(os.environ["GAUSSVIZ_TEST_SETS"])
    with (root / "tiles-parts.csv").open() as table:
        return [Photo(root / row["file"], row["label"], row["part_id"]) for row in csv.DictReader(table)]


def cell_photos() -> list[Photo]:
    root = Path(str(files("elpv_dataset") / "data"))
    rows = map(str.split, (root / "labels.csv").read_text().splitlines())
    return [Photo(root / file, f"defect {float(grade):.0%}", file) for file, grade, _ in rows]


def linked_tree(photos: list[Photo], folder: Path) -> Path:
    """As a tree, with each photo's mask beside it."""
    for path, label, _ in photos:
        (folder / label).mkdir(parents=True, exist_ok=True)
        for file in filter(Path.is_file, {path, path.with_suffix(".png")}):
            (folder / label / file.name).symlink_to(file)
    return folder


def _trial(given: Path, others: Path, groups: str | None) -> list[float]:
    request = TrainingRequest(None, with_groups(given, groups), TrainOptions())
    model = train_and_save(request, given.with_suffix(".safetensors"), choose_device(), SILENT, force=True)
    assert model
    results, images = model.card.results, images_for(model, others, SILENT).images
    scored, count = score_images(model, images), int(results["test_images"])
    accuracy = float((scored.predicted == images.labels).double().mean())
    low, high = interval(round(results["test_accuracy"] * count), count)
    return [count, results["test_accuracy"], accuracy, low <= accuracy <= high, float(scored.outlier.double().mean())]


def _splits(title: str, photos: list[Photo], rounds: int) -> None:
    """Each split keeps a third of the parts from `train`."""
    trials: dict[str | None, list[list[float]]] = {None: [], UNGROUPED: []}
    _, labels, parts = zip(*photos, strict=True)
    for seed in range(rounds):
        for rows in StratifiedGroupKFold(_FOLDS, shuffle=True, random_state=seed).split(labels, labels, parts):
            with TemporaryDirectory() as folder, patch.dict(os.environ, GAUSSVIZ_MODELS=folder):
                trees = [
                    linked_tree([photos[row] for row in each], Path(folder, str(k))) for k, each in enumerate(rows)
                ]
                for groups, found in trials.items():
                    found.append(_trial(trees[0], trees[1], groups))
                    print(title, groups, np.round(found[-1], 3), flush=True)
    for groups, found in trials.items():
        tested, printed, accuracy, held, rejected = np.transpose(found)
        figures = {"splits": len(found), "held": int(held.sum()), "tested": round(tested.mean())}
        figures |= {"printed": printed.mean(), "accuracy": accuracy.mean(), "rejected": rejected.mean()}
        record("groups", f"{title}, `--group none`" if groups else title, figures | {"parts": len(set(parts))})


def _finding(photos: list[Photo]) -> None:
    """Among so many random crops of the photos, beside decoding as many JPEG files of that size."""
    rng, shape = torch.Generator().manual_seed(0), (1, 64, 64)
    wholes = [photo_pixels(decode_image(photo.path.read_bytes()), (1, 256, 256), 1) for photo in photos[::8]]
    corners = torch.randint(192, (_MANY, 2), generator=rng).tolist()
    crops = torch.stack([wholes[k % len(wholes)][:, y : y + 64, x : x + 64] for k, (y, x) in enumerate(corners)])
    saved = [io.BytesIO() for _ in range(2000)]
    for file, crop in zip(saved, crops, strict=False):
        Image.fromarray(crop[0].numpy()).save(file, "JPEG")
    began = time.perf_counter()
    for file in saved:
        photo_pixels(decode_image(file.getvalue()), shape, 1)
    decoding, memory = (time.perf_counter() - began) * _MANY / len(saved), psutil.Process().memory_info().rss
    began = time.perf_counter()
    grouped(Split.of(crops, torch.zeros(_MANY, dtype=torch.long)))
    seconds, grown = time.perf_counter() - began, (psutil.Process().memory_info().rss - memory) / 2**20
    record(
        "speed", f"Finding groups among {_MANY:,} images", {"ours": seconds, "peer": decoding, "name": "decoding them"}
    )
    print(f"That took {grown:.0f} MB more.")


def main(runs: int) -> None:
    _splits("Magnetic tiles", tile_photos(), runs)
    _splits("Solar cells", cell_photos(), 1)
    _finding(cell_photos())
