"""Whether fitted islands say "I don't know" as well as the usual detectors do, on images that nothing was fitted to.

It needs the trees flowers and imagenette in GAUSSVIZ_TEST_SETS, and for the last row ImageNet photos in
GAUSSVIZ_TEST_PHOTOS.
"""

import os
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

import gaussviz
from benchmarks import figures
from benchmarks.networks import CASES, photos, trials
from gaussviz.data.sets import evaluation_split
from gaussviz.detectors import build_detector, detectors_for
from gaussviz.detectors.metrics import detection
from gaussviz.device import choose_device
from gaussviz.inference.features import score_images, scores_by
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save

SYNTHETIC = 60  # images of noise, and of flat colours


def _row(title: str, model: Classifier, familiar: Tensor, labels: Tensor, unseen: Tensor | None, far: Tensor) -> None:
    rng, shape = torch.Generator().manual_seed(1), (SYNTHETIC, *model.card.shape)
    made = {
        "noise": torch.rand(shape, generator=rng),
        "flat": torch.rand(*shape[:2], 1, 1, generator=rng).expand(shape),
    }
    sets = {"familiar": familiar, "unseen": unseen, "far": far} | made
    scored = {name: score_images(model, images) for name, images in sets.items() if images is not None}
    detectors = {name: build_detector(model, name) for name in detectors_for(model)}
    aurocs = {
        part: {
            name: round(detection(scores_by(each, scored["familiar"]), scores_by(each, scored[part])).auroc, 4)
            for name, each in detectors.items()
        }
        for part in scored.keys() & {"unseen", "far"}
    }
    found = {
        "right": int((scored["familiar"].predicted == labels).sum()),
        "images": {name: len(each) for name, each in scored.items()},
        "rejected": {name: int(each.outlier.sum()) for name, each in scored.items()},
    }
    figures.record("adoption", title, found | {"auroc": dict(sorted(aurocs.items()))})


def _trained(title: str, name: str, known: int, backbone: str | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        data = photos(name, "train", 64 if backbone else 168, range(known))
        request = TrainingRequest(None, (data.images, data.labels), TrainOptions(backbone=backbone))
        model = train_and_save(request, Path(folder, "model.safetensors"), choose_device(), SILENT)
    assert model is not None
    familiar, unseen, far = trials(name, known, model.card.shape[1])
    _row(title, model, *familiar, unseen, far)


def _imagenet(folder: Path) -> None:
    model, files = gaussviz.load("imagenet-gauss"), sorted(folder.glob("*.jpg"))
    images = torch.stack([prepare_for(model.card, file.read_bytes()).image for file in files])
    labels = torch.tensor([int(file.name.partition("_")[0]) for file in files])
    digits = F.interpolate(evaluation_split("mnist").images[:60], 224, mode="bilinear").expand(-1, 3, -1, -1)
    _row("`imagenet-gauss`", model, images, labels, None, digits)


def main(_runs: int) -> None:
    for title, build in CASES.items():
        torch.manual_seed(0)
        case = build()
        model = gaussviz.adopt(
            case.network, (case.fitting.images, case.fitting.labels), listener=SILENT, **case.options
        )
        _row(title, model, *case.familiar, case.unseen, case.far)
    _trained("`train --data`, 4 flowers", "flowers", 4, None)
    _trained("`train --data --backbone compact`, 4 flowers", "flowers", 4, "compact")
    _trained("`train --data`, 7 of Imagenette", "imagenette", 7, None)
    if folder := os.environ.get("GAUSSVIZ_TEST_PHOTOS"):
        _imagenet(Path(folder))
