"""Whether "I don't know" works on fine-tuned networks, with the frozen reference and with their own features alone.

It needs `flowers`, `imagenette` and `tiles` in GAUSSVIZ_TEST_SETS. Each network learns from half of the training
images, and is adopted with the others.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import timm
import torch
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor, nn

import gaussviz
from benchmarks.figures import record
from benchmarks.groups import tile_photos
from benchmarks.networks import MEAN, STD, fine_tuned, photos
from gaussviz.adoption.preprocessing import own_resize
from gaussviz.attacks.corruptions import blur, overexposure
from gaussviz.data.images import Labelled, shuffled
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.prepare.pipeline import photo_pixels
from gaussviz.detectors import build_detector
from gaussviz.detectors.metrics import detection
from gaussviz.exploration.drift import compare_features
from gaussviz.exploration.familiar import familiar_to
from gaussviz.exploration.pool import LEVEL, comparable
from gaussviz.inference.features import ScoredFeatures, logits_of, score_features, score_images
from gaussviz.inference.promises import for_mistakes
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier

NETWORKS = {"ResNet-18": "resnet18.a1_in1k", "MobileNetV3": "mobilenetv3_large_100.ra_in1k"}
SIDE, _BATCHES = 128, 40


class Sets(NamedTuple):
    lessons: Labelled
    fitting: Labelled
    familiar: Labelled
    unseen: Tensor | None  # of another flower
    far: Tensor


def _flowers(unseen: int) -> Sets:
    given, test = (
        Labelled(images, (labels - unseen - 1) % 5)
        for images, labels in (photos("flowers", each, SIDE) for each in ("train", "test"))
    )
    given, known = given.take(given.labels < 4), test.labels < 4
    halves = given.take(slice(0, None, 2)), given.take(slice(1, None, 2))
    return Sets(*halves, test.take(known), test.images[~known], photos("imagenette", "test", SIDE).images)


def _tiles() -> Sets:
    """A third of the physical tiles each."""
    paths, names, parts = zip(*tile_photos(), strict=True)
    pixels = [photo_pixels(decode_image(path.read_bytes()), (3, SIDE, SIDE), own_resize("squash")) for path in paths]
    whole = Labelled(torch.stack(pixels) / 255, torch.tensor([sorted(set(names)).index(name) for name in names]))
    thirds = [torch.tensor(rows) for _, rows in StratifiedGroupKFold(3).split(names, names, parts)]
    lessons, fitting, familiar = (whole.take(rows[shuffled(len(rows))]) for rows in thirds)
    return Sets(lessons, fitting, familiar, None, photos("imagenette", "test", SIDE).images)


def _share(flags: Tensor) -> float:
    return round(float(flags.double().mean()), 4)


def _exploring(model: Classifier, familiar: ScoredFeatures, unseen: ScoredFeatures) -> dict[str, float]:
    """The unseen flower is a seventh of one batch. Other batches are 40 photos of one familiar class."""
    known, rng = familiar_to(model, "", SILENT), torch.Generator().manual_seed(0)

    def compared(new: Tensor) -> tuple[float, Tensor]:
        return compare_features(
            comparable(model.embedding(known.features)), known.labels, known.fair, comparable(model.embedding(new))
        )

    kinds = compared(torch.cat([familiar.penultimate, unseen.penultimate[: len(familiar) // 6]]))[1]
    theirs = kinds[len(familiar) :]
    held = max((_share(theirs == kind) for kind in theirs.unique() if kind >= 0), default=0)
    batches = (familiar.penultimate[familiar.labels == draw % 4] for draw in range(_BATCHES))
    alarms = sum(compared(each[torch.randperm(len(each), generator=rng)[:40]])[0] <= LEVEL for each in batches)
    return {"grouped": held, "alarms": alarms}


def _mistakes(model: Classifier, familiar: ScoredFeatures) -> Iterator[tuple[str, float]]:
    """How well mistakes are ranked: by the score that an error promise uses, and by the network's own softmax."""
    wrong = familiar.predicted != familiar.labels
    ours = score_features(for_mistakes(model), familiar.penultimate).score
    for name, scores in {"promise": ours, "softmax": -logits_of(model, familiar).softmax(dim=1).amax(dim=1)}.items():
        yield f"mistakes_{name}", round(detection(scores[~wrong], scores[wrong]).auroc, 4)


def figures_of(model: Classifier, sets: Sets) -> dict[str, float]:
    (images, labels), rng = sets.familiar, torch.Generator()
    familiar, far = score_images(model, images, labels), score_images(model, sets.far)
    damaged = score_images(
        model, torch.cat([blur(images[::2], 0.02, rng), overexposure(images[1::2], 2.2, rng).clamp(0, 1)])
    )
    found = {
        "images": len(familiar),
        "accuracy": _share(familiar.predicted == labels),
        "rejected": _share(familiar.outlier),
        "far": _share(far.outlier),
        "wrong": _share(~familiar.outlier & (familiar.predicted != labels)),
        "damaged_rejected": _share(damaged.outlier),
        "damaged_wrong": _share(~damaged.outlier & (damaged.predicted != torch.cat([labels[::2], labels[1::2]]))),
    } | dict(_mistakes(model, familiar))
    if sets.unseen is None:
        return found
    unseen, knn = score_images(model, sets.unseen), build_detector(model, "knn")
    found["auroc"] = round(detection(familiar.score, unseen.score).auroc, 4)
    found["knn"] = round(detection(*(knn.score_all(each.penultimate) for each in (familiar, unseen))).auroc, 4)
    return found | _exploring(model, familiar, unseen)


def network_for(name: str, lessons: Labelled) -> nn.Module:
    torch.manual_seed(0)
    return fine_tuned(timm.create_model(name, pretrained=True, num_classes=int(lessons.labels.max()) + 1), lessons)


def main(_runs: int) -> None:
    for data, sets in {
        "flowers but tulips": _flowers(4),
        "flowers but sunflowers": _flowers(3),
        "tiles": _tiles(),
    }.items():
        for title, name in NETWORKS.items():
            network = network_for(name, sets.lessons)
            for reference in (True, False):
                options: dict[str, Any] = {
                    "mean": MEAN,
                    "std": STD,
                    "size": SIDE,
                    "reference": reference,
                    "listener": SILENT,
                }
                model = gaussviz.adopt(network, sets.fitting, **options)
                record(
                    "reference", f"{title}, {data}" + ", `--no-reference`" * (not reference), figures_of(model, sets)
                )
