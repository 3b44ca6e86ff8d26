"""Finding faults in a factory's parts, beside PatchCore (Roth et al. 2022), in five folds of physical parts.

It needs `tiles` and `tiles-parts.csv` in GAUSSVIZ_TEST_SETS, and `pip install elpv-dataset`. The PatchCore is a plain
one with anomalib's defaults: WideResNet-50 at side 256, layers 2 and 3, and a random tenth of the patches.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast
from unittest.mock import patch

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torchvision.transforms.functional import gaussian_blur, normalize

import gaussviz
from benchmarks.figures import record
from benchmarks.groups import Photo, cell_photos, linked_tree, tile_photos
from benchmarks.networks import MEAN, STD
from benchmarks.timing import timed
from gaussviz.device import choose_device, has_bfloat16
from gaussviz.inference.features import score_features, score_images
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.inference.promises import for_mistakes, scores_as
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save

ALARMS = 0.15
_SIDE, _CELLS = 256, 20  # a peak counts as near a defect within one of so many cells a side


class PatchCore:
    def __init__(self, rough: bool) -> None:
        """`rough` runs it in bfloat16, and keeps each photo's patches for the next fold. It is not timed so."""
        self.dtype, self.kept = torch.bfloat16 if rough else torch.float32, dict[Path, Tensor]()
        network = timm.create_model("wide_resnet50_2.racm_in1k", True, features_only=True, out_indices=(2, 3))
        self.network, self.rough = network.eval().to(self.dtype).to(memory_format=torch.channels_last), rough

    def patches(self, path: Path) -> Tensor:
        if path in self.kept:
            return self.kept[path]
        pixels = np.array(Image.open(path).convert("RGB").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        image = normalize(torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, MEAN, STD).to(self.dtype)
        near, far = (F.avg_pool2d(layer, 3, 1, 1) for layer in self.network(image))
        found = torch.cat([near, F.interpolate(far, near.shape[2:], mode="bilinear")], dim=1)[0].flatten(1).T
        self.kept |= {path: found} if self.rough else {}
        return found

    def fit(self, photos: list[Photo]) -> None:
        rng = torch.Generator().manual_seed(0)
        drawn = (
            each[torch.randperm(len(each), generator=rng)[: len(each) // 10]]
            for each in map(self.patches, _paths(photos))
        )
        bank = torch.cat(list(drawn))
        self.middle = bank.float().mean(dim=0).to(self.dtype)
        self.bank = bank - self.middle
        self.halves = self.bank.float().square().sum(dim=1).to(self.dtype) / 2

    def distances(self, path: Path) -> Tensor:
        """(32, 32)."""
        points = self.patches(path) - self.middle
        nearest = self.bank[torch.addmm(-self.halves, points, self.bank.T).argmax(dim=1)]
        return (points.float() - nearest.float()).norm(dim=1).view(_SIDE // 8, -1)


def _paths(photos: list[Photo]) -> list[Path]:
    return [photo.path for photo in photos]


def _trained(photos: list[Photo]) -> Classifier:
    with TemporaryDirectory() as folder, patch.dict(os.environ, GAUSSVIZ_MODELS=folder, GAUSSVIZ_CACHE=folder):
        request = TrainingRequest(None, linked_tree(photos, Path(folder, "parts")), TrainOptions())
        model = train_and_save(request, Path(folder, "model.safetensors"), choose_device(), SILENT)
    assert model
    return model


def _inputs(model: Classifier, photos: list[Photo]) -> Tensor:
    return torch.stack([prepare_for(model.card, path.read_bytes()).image for path in _paths(photos)])


def _folds(photos: list[Photo]) -> Iterator[list[list[Photo]]]:
    _, labels, parts = zip(*photos, strict=True)
    for rows in StratifiedGroupKFold(5, shuffle=True, random_state=1).split(labels, labels, parts):
        yield [[photos[row] for row in each] for each in rows]


def _peak(values: Tensor, photo: Photo) -> list[bool]:
    """Whether a map's peak lies on the defect's mask, and whether within a cell of it. Nothing for an empty mask."""
    mask = (
        np.array(
            Image.open(photo.path.with_suffix(".png"))
            .convert("L")
            .resize((values.shape[1], values.shape[0]), Image.Resampling.BOX)
        )
        > 64
    )
    (row, column), reach = divmod(int(values.argmax()), values.shape[1]), len(values) // _CELLS // 2
    around = mask[max(0, row - reach) : row + reach + 1, max(0, column - reach) : column + reach + 1]
    return [bool(mask[row, column]), bool(around.any())] if mask.any() else []


def _row(title: str, aurocs: list[float], peaks: list[list[bool]], images: int) -> None:
    on, near = np.mean(list(filter(None, peaks)), axis=0).tolist() if peaks else (None, None)
    record("parts", title, {"images": images, "auroc": float(np.mean(aurocs)), "on": on, "near": near})


def one_class(title: str, folds: list[list[list[Photo]]], good: str, *, peer: bool) -> None:
    aurocs, peaks, core = [], list[list[bool]](), PatchCore(has_bfloat16(torch.device("cpu"))) if peer else None
    for given, others in folds:
        given, faulty = [photo for photo in given if photo.label == good], [photo.label != good for photo in others]
        masked = [photo.label != good and photo.path.suffix != ".png" for photo in others]
        if core:
            core.fit(given)
            grids = [core.distances(path) for path in _paths(others)]
            scores = [float(grid.max()) for grid in grids]
            maps = (
                gaussian_blur(F.interpolate(grid[None, None], _SIDE), 33, 4)[0, 0]
                for grid, wanted in zip(grids, masked, strict=True)
                if wanted
            )
        else:
            images = _inputs(model := _trained(given), others)
            scores = score_images(model, images).score.tolist()
            maps = (cast(Tensor, model.strangeness_maps(image[None]))[0] for image in images[torch.tensor(masked)])
        aurocs.append(roc_auc_score(faulty, scores))
        peaks += map(_peak, maps, (photo for photo, wanted in zip(others, masked, strict=True) if wanted))
    _row(title + ", by PatchCore" * peer, aurocs, peaks, sum(len(others) for _, others in folds))


def every_class(title: str, folds: list[list[list[Photo]]], good: str) -> None:
    """As trained; and at one point of the curve along which `calibrate --miss` moves the threshold."""
    passed, right, faulty, scores = [], [], [], []
    for given, others in folds:
        scored = score_images(model := _trained(given), _inputs(model, others))
        scores.append(scores_as(score_features(for_mistakes(model), scored.penultimate), model.classes.index(good)))
        answers = [model.classes[label] for label in scored.predicted]
        passed += [answer == good and not outlier for answer, outlier in zip(answers, scored.outlier, strict=True)]
        right += [answer == photo.label for answer, photo in zip(answers, others, strict=True)]
        faulty += [photo.label != good for photo in others]
    accepted, bad, score = np.array(passed), np.array(faulty), torch.cat(scores).numpy()
    found = {"accuracy": np.mean(right), "missed": accepted[bad].mean(), "false_alarms": 1 - accepted[~bad].mean()}
    limit = np.sort(score[~bad])[int((1 - ALARMS) * (~bad).sum())]
    found["missed_on_curve"] = (score[bad] <= limit).mean() if np.isfinite(limit) else None
    record("faults", title, {"images": len(bad)} | found)


def speed(photos: list[Photo]) -> None:
    """Fitting to 300 good parts, and judging 20 others from their files."""
    good, core = [photo for photo in photos if photo.label == "MT_Free"], PatchCore(rough=False)
    (ours, model), theirs = timed(lambda: _trained(good[:300])), timed(lambda: core.fit(good[:300])).seconds
    each = timed(lambda: gaussviz.predict(model, _inputs(model, good[-20:]))).seconds / 20
    peers = timed(lambda: [core.distances(path) for path in _paths(good[-20:])]).seconds / 20
    record(
        "speed",
        "Fitting to 300 good tiles",
        {"ours": ours, "peer": theirs, "name": "PatchCore, without its coreset search"},
    )
    record("speed", "Judging one tile of 20", {"ours": each, "peer": peers, "name": "PatchCore"})


def cell_folds() -> list[list[list[Photo]]]:
    """One split of some of the cells: 600 to learn from, and 400 to test on."""
    photos = cell_photos()
    cells = [
        photos[row] for row in torch.randperm(len(photos), generator=torch.Generator().manual_seed(0))[:1000].tolist()
    ]
    return [[cells[:600], cells[600:]]]


@torch.no_grad()
def main(_runs: int) -> None:
    tiles = list(_folds(tile_photos()))
    for title, folds, good in (("Magnetic tiles", tiles, "MT_Free"), ("Solar cells", cell_folds(), "defect 0%")):
        one_class(title, folds, good, peer=False)
        one_class(title, folds, good, peer=True)
        every_class(title, folds, good)
    speed(tile_photos())
