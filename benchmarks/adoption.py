"""Whether fitted islands say "I don't know" as well as max-logit and kNN do, on images that nothing was fitted to.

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
from benchmarks.networks import CASES, photos, trials
from gaussviz.data.sets import evaluation_split
from gaussviz.detectors import build_detector
from gaussviz.detectors.metrics import detection
from gaussviz.device import choose_device
from gaussviz.inference.features import score_images
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save

SYNTHETIC = 60  # images of noise, and of flat colours
HEADINGS = ("Network", "Accuracy", "Unseen classes", "Far outliers", "Familiar", "Unseen", "Far", "Noise", "Flat")


def _row(title: str, model: Classifier, familiar: Tensor, labels: Tensor, unseen: Tensor | None, far: Tensor) -> None:
    """The AUROCs are its own, max-logit's and kNN's. The last five columns are the shares that it rejects."""
    rng, shape = torch.Generator().manual_seed(1), (SYNTHETIC, *model.card.shape)
    made = torch.rand(shape, generator=rng), torch.rand(*shape[:2], 1, 1, generator=rng).expand(shape)
    known, *strange = (
        None if images is None else score_images(model, images) for images in (familiar, unseen, far, *made)
    )
    assert known is not None
    detectors = [build_detector(model, name) for name in ("own", "max-logit", "knn")]
    aurocs = [
        " / ".join(
            f"{detection(*(each.score_all(part.penultimate) for part in (known, found))).auroc:.3f}"
            for each in detectors
        )
        if found
        else "–"
        for found in strange[:2]
    ]
    rejected = [f"{found.outlier.float().mean():.0%}" if found else "–" for found in (known, *strange)]
    print(
        "|",
        " | ".join([title, f"{(known.predicted == labels).float().mean():.1%}", *aurocs, *rejected]),
        "|",
        flush=True,
    )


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
    _row("`imagenet-gauss`, 1,000 classes", model, images, labels, None, digits)


def main(_runs: int) -> None:
    print("|", " | ".join(HEADINGS), "|")
    for title, build in CASES.items():
        torch.manual_seed(0)
        case = build()
        model = gaussviz.adopt(
            case.network, (case.fitting.images, case.fitting.labels), listener=SILENT, **case.options
        )
        _row(title, model, *case.familiar, case.unseen, case.far)
    _trained("`train --data`, 4 flowers", "flowers", 4, None)
    _trained("The same, `--backbone compact`", "flowers", 4, "compact")
    _trained("`train --data`, 7 of Imagenette", "imagenette", 7, None)
    if folder := os.environ.get("GAUSSVIZ_TEST_PHOTOS"):
        _imagenet(Path(folder))
