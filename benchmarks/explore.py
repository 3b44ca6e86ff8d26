"""Whether `explore` finds a class that was left out, and how its test stands beside alibi-detect's MMD and KS tests.

Also whether the evidence maps pass a deletion test. It needs flowers/{train,test} under GAUSSVIZ_TEST_SETS, MNIST and,
for the other library's columns, `pip install alibi-detect`. Nothing here was tuned on a test split.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.transforms.functional import normalize

import gaussviz
from benchmarks.figures import record
from gaussviz.adoption.linear import fit_linear
from gaussviz.data.images import rank_in_class
from gaussviz.data.sets import evaluation_split, official_test
from gaussviz.exploration.drift import compare_features
from gaussviz.exploration.evidence import evidence_maps, evidence_scores
from gaussviz.exploration.pool import LEVEL, comparable
from gaussviz.inference.features import score_images
from gaussviz.inference.user_images import images_for
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save

DELETED = (0.1, 0.25, 0.4)  # shares of the pixels
MAPPED = 30  # images
DRAWS = 40  # batches behind each share of alarms


class Features(NamedTuple):
    points: Tensor
    labels: Tensor

    def where(self, chosen: Tensor) -> "Features":
        return Features(self.points[chosen], self.labels[chosen])

    def some(self, count: int) -> "Features":
        return self.where(torch.randperm(len(self.labels))[:count])


def features_of(model: Classifier, folder: Path) -> Features:
    images = images_for(model, folder, SILENT).images
    return Features(model.embedding(score_images(model, images).penultimate), images.labels)


def photo_models(flowers: Path, folder: Path) -> Iterator[tuple[str, Classifier, float]]:
    """Each with the share of its familiar images that is held out, and so may judge drift."""
    request = TrainingRequest(None, flowers / "train", TrainOptions())
    frozen = train_and_save(request, folder / "frozen.safetensors", torch.device("cpu"), SILENT)
    assert frozen
    yield "DINOv2-S", frozen, 1
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    mean, std = timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
    images, labels = images_for(frozen, flowers / "train", SILENT).images.take()
    network.fc = fit_linear(torch.cat([network(normalize(part, mean, std)) for part in images.split(20)]), labels, 5)
    adopted = gaussviz.adopt(network, flowers / "train", size=168, mean=mean, std=std, reference=False, listener=SILENT)
    yield "ResNet-18, `--no-reference`", adopted, 2 / 9


def _compare(known: Features, fair: float, new: Tensor) -> tuple[float, Tensor]:
    return compare_features(comparable(known.points), known.labels, round(fair * len(known.labels)), comparable(new))


def _best_group(kinds: Tensor, wanted: Tensor) -> tuple[float, float]:
    """The share of the `wanted` images that one group holds, and their share of that group."""
    if not len(found := kinds[wanted & (kinds >= 0)]):
        return 0, torch.nan
    group = kinds == found.mode().values
    return float((group & wanted).sum() / wanted.sum()), float((group & wanted).sum() / group.sum())


def groups(title: str, cases: list[tuple[Features, Tensor, Tensor]], fair: float) -> None:
    """Each case has the model's familiar images, fresh ones of the same classes, and some of another."""
    rows = []
    for known, familiar, strange in cases:
        new = torch.cat([familiar, strange[: len(familiar) // 6]])
        rows.append(_best_group(_compare(known, fair, new)[1], torch.arange(len(new)) >= len(familiar)))
    held, purity = torch.tensor(rows).nanmean(dim=0)
    each = ", ".join(f"{share:.0%}" for share, _ in rows)
    purities = ", ".join("–" if math.isnan(share) else f"{share:.0%}" for _, share in rows)
    figures = {"Images": f"{len(new):,}", "One group holds": f"{held:.0%} ({each})"}
    record("new_groups", title, figures | {"At a purity of": f"{purity:.0%} ({purities})"})


def _tests(known: Features, fair: float) -> dict[str, Callable[[Tensor], bool]]:
    """The other library's tests get the same familiar features, at their usual level of 5%."""
    tests: dict[str, Callable[[Tensor], bool]] = {"explore": lambda new: _compare(known, fair, new)[0] <= LEVEL}
    if find_spec("alibi_detect"):
        from alibi_detect.cd import KSDrift, MMDDrift

        usual = known.points[: round(fair * len(known.labels))].numpy()
        for name, test in (("MMD", MMDDrift(usual, backend="pytorch", device="cpu")), ("KS", KSDrift(usual))):
            tests[name] = lambda new, test=test: bool(test.predict(new.numpy())["data"]["is_drift"])  # type: ignore[misc]
    return tests


def alarms(title: str, photos: Features, fair: float) -> None:
    """Each draw deals the photos afresh into 400 that the model knows and those that the batch comes from."""
    counts: dict[str, dict[str, int]] = {}
    for draw in range(DRAWS):
        others, strange = (photos.where((photos.labels == draw % 5) == left).some(1000) for left in (False, True))
        known, fresh = others.where(torch.arange(400)), others.where(torch.arange(400, len(others.labels)))
        batches = {f"{size} familiar": fresh.points[:size] for size in (5, 300)}
        batches["one familiar class alone"] = fresh.points[fresh.labels == fresh.labels[0]]
        for size in (15, 43):
            batches[f"{size} of 300 new"] = torch.cat([fresh.points[size:300], strange.points[:size]])
        for name, test in _tests(known, fair).items():
            for kind, batch in batches.items():
                row = counts.setdefault(kind, {})
                row[name] = row.get(name, 0) + test(batch)
    record("alarms", title, {kind.capitalize(): ", ".join(map(str, row.values())) for kind, row in counts.items()})


def deletion(model: Classifier, images: Tensor) -> dict[str, float]:
    """The mean score for the class, once each map's top pixels have the median colour."""
    size, rng = images.shape[2:], torch.Generator().manual_seed(0)
    centre = -(torch.linspace(-1, 1, size[0])[:, None] ** 2 + torch.linspace(-1, 1, size[1]) ** 2)
    left = dict.fromkeys(("evidence", "centre", "random"), 0.0)
    for image, label in zip(images, gaussviz.predict(model, images).label.tolist(), strict=True):
        blobs = F.interpolate(torch.rand(1, 1, 7, 7, generator=rng), size, mode="bilinear")[0, 0]
        for name, values in zip(left, (evidence_maps(model, image, label)[0], centre, blobs), strict=True):
            ranks = values.flatten().argsort(descending=True).argsort().view(size) / values.numel()
            plain = image.flatten(1).median(dim=1).values[:, None, None]
            covered = torch.stack([torch.where(ranks < share, plain, image) for share in DELETED])
            left[name] += float(evidence_scores(model, model.trunk.embed_all(covered), label)[:, 0].mean())
    return {name: total / len(images) for name, total in left.items()}


def maps(title: str, model: Classifier, images: Tensor) -> None:
    left = deletion(model, images)
    record("evidence", title, {f"With the {name} map": f"{value:.2f}" for name, value in left.items()})


def photos(title: str, model: Classifier, fair: float, flowers: Path) -> None:
    training, test = (features_of(model, flowers / split) for split in ("train", "test"))
    known = training.where(rank_in_class(training.labels) < (112 if fair == 1 else 90))  # as a model keeps
    cases = [
        (known.where(known.labels != left), test.points[test.labels != left], test.points[test.labels == left])
        for left in range(5)
    ]
    groups(f"{title}, each flower left out", cases, fair)
    alarms(title, Features(*map(torch.cat, zip(training, test, strict=True))), fair)
    maps(title, model, images_for(model, flowers / "test", SILENT).images.take(slice(MAPPED)).images)


def digits() -> None:
    """A network that was trained on 0 to 4, and an adopted one whose batch is ten times its familiar images."""
    images = official_test("mnist")[1]
    model = gaussviz.load("mnist5-gauss-2d")
    every = Features(model.trunk.embed_all(images), images.labels)
    low = every.where(every.labels < 5).some(5000)
    for size, batch in ((1000, 600), (200, 2100)):
        known, fresh = low.where(torch.arange(size)), low.points[size : size + batch]
        cases = [(known, fresh, every.points[every.labels == digit]) for digit in range(5, 10)]
        groups(f"mnist5-gauss-2d with {size:,} familiar images, each of 5 to 9", cases, 1)
    maps("mnist-gauss", gaussviz.load("mnist-gauss"), evaluation_split("mnist").images[:MAPPED])


@torch.no_grad()
def main(_runs: int) -> None:
    torch.manual_seed(0)
    flowers = Path(os.environ["GAUSSVIZ_TEST_SETS"], "flowers")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GAUSSVIZ_MODELS"] = folder
        for title, model, fair in photo_models(flowers, Path(folder)):
            photos(title, model, fair, flowers)
        digits()
