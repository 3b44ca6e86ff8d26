"""What a release rests on, beside its peers: the promised error rate, and the search for wrong labels.

It needs the trees flowers and imagenette in GAUSSVIZ_TEST_SETS, and `pip install mapie cleanlab`.
"""

import time

import numpy as np
import torch
import torch.nn.functional as F
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from mapie.risk_control import BinaryClassificationController
from numpy.typing import NDArray
from scipy.stats import binom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, roc_auc_score
from sklearn.model_selection import cross_val_predict
from torch import Tensor

import gaussviz
from benchmarks import figures
from benchmarks.networks import MEAN, STD, photos
from gaussviz.adoption.frozen import download_backbone
from gaussviz.data.images import rank_in_class
from gaussviz.detectors.risk_control import promising_threshold
from gaussviz.inference.features import score_set
from gaussviz.inference.label_errors import LIKELY_WRONG, doubts, to_change
from gaussviz.models.pretrained import PRETRAINED, USUAL

ERROR, DRAWS, MAPIE_DRAWS = 0.02, 1000, 100
_SIDE = 168
CONFIDENCES = np.linspace(0, 0.99, 100)  # MAPIE's own grid


def _bonferroni(scores: NDArray, wrong: NDArray) -> float | None:
    accepted = np.exp(-scores)[:, None] >= CONFIDENCES
    passing = binom.cdf(accepted[wrong].sum(axis=0), accepted.sum(axis=0), ERROR) <= 0.05 / len(CONFIDENCES)
    return -np.log(CONFIDENCES[passing][0] + 1e-300) if passing.any() else None


def _mapie(scores: NDArray, wrong: NDArray) -> float | None:
    """Accepting is a binary classifier of being right, whose precision is to be 98%."""
    controller = BinaryClassificationController(
        lambda each: np.column_stack([1 - np.exp(-each), np.exp(-each)]), "precision", 1 - ERROR, 0.95
    )
    controller.calibrate(scores, (~wrong).astype(int))
    return -np.log(min(valid) + 1e-300) if len(valid := controller.valid_predict_params) else None


def _promises(name: str, count: int) -> None:
    """The model's test images stand for all images, so that each threshold's true error rate is known."""
    model, rng = gaussviz.load(name), np.random.default_rng(0)
    test = score_set(model, model.weights_hash(), model.card.data)
    scores, wrong = test.score.double().numpy(), (test.predicted != test.labels).numpy()
    draws, cells = rng.integers(len(scores), size=(DRAWS, count)), []
    ours = [promising_threshold(scores[rows], wrong[rows], ERROR, rng.choice(scores, 300)) for rows in draws]
    plain = [_bonferroni(scores[rows], wrong[rows]) for rows in draws]
    for found in (ours, [_mapie(scores[rows], wrong[rows]) for rows in draws[:MAPIE_DRAWS]], plain):
        accepted = [scores <= (-1 if threshold is None else threshold) for threshold in found]
        broken = np.mean([each.any() and wrong[each].mean() > ERROR for each in accepted])
        cells.append(f"{np.mean(accepted):.1%}, {broken:.1%}")
    figures.record(
        "promises", f"`{name}`, {count:,} images", dict(zip(("gaussviz", "MAPIE", "Bonferroni"), cells, strict=True))
    )


def _labels(title: str, features: Tensor, truth: Tensor, rate: float) -> None:
    """Means of five draws of the swapped labels."""
    classes, rows = int(truth.max()) + 1, []
    for seed in range(5):
        rng = torch.Generator().manual_seed(seed)
        swapped = torch.rand(len(truth), generator=rng) < rate
        labels = (truth + swapped * torch.randint(1, classes, truth.shape, generator=rng)) % classes
        began = time.process_time()
        ours = doubts(features, labels, torch.zeros(len(labels), classes), torch.ones_like(swapped)).suspicion
        middle = time.process_time()
        points, given = F.normalize(features).numpy(), labels.numpy()
        folds = cross_val_predict(LogisticRegression(C=3, max_iter=200), points, given, method="predict_proba")
        theirs, flagged = -get_label_quality_scores(given, folds), find_label_issues(given, folds, n_jobs=1)
        ranked = [average_precision_score(swapped, each) for each in (ours, theirs)]
        marked = [f1_score(swapped, each) for each in (ours >= LIKELY_WRONG, flagged)]
        rows.append([*ranked, *marked, middle - began, time.process_time() - middle])
    pairs = (f"{own:.3f}, {other:.3f}" for own, other in np.mean(rows, axis=0).reshape(3, 2))
    headings = ("Average precision", "F1 of those that are flagged", "CPU seconds")
    figures.record("wrong_labels", f"{title}, {rate:.0%} swapped", dict(zip(headings, pairs, strict=True)))


def _false_changes(title: str, features: Tensor, truth: Tensor, few: int) -> None:
    """Every label is right, and each class in turn keeps only a `few` images. Counts those that would be relabelled."""
    classes, counts = int(truth.max()) + 1, np.zeros((3, 2))
    for rare in range(classes):
        kept = (truth != rare) | (rank_in_class(truth) < few)
        points, labels, is_rare = features[kept], truth[kept], (truth[kept] == rare).numpy()
        found = doubts(points, labels, torch.zeros(len(labels), classes), torch.ones(len(labels), dtype=torch.bool))
        ours = to_change(found.suspicion, labels).numpy()
        fit = LogisticRegression(C=3, max_iter=200)
        folds = cross_val_predict(fit, F.normalize(points).numpy(), labels.numpy(), method="predict_proba")
        for row, marked in enumerate((np.ones_like(ours), ours, find_label_issues(labels.numpy(), folds, n_jobs=1))):
            counts[row] += marked[is_rare].sum(), marked[~is_rare].sum()
    cells = (f"{counts[1, k]:.0f}, {counts[2, k]:.0f} of {counts[0, k]:,.0f}" for k in range(2))
    figures.record("false_changes", title, dict(zip(("In the rare class", "In the others"), cells, strict=True)))


def _ranking(name: str) -> None:
    model = gaussviz.load(name)
    test = score_set(model, model.weights_hash(), model.card.data)
    doubt, wrong = -test.log_confidences.double().log_softmax(dim=1).amax(dim=1), test.predicted != test.labels
    own, softmax = (roc_auc_score(wrong, score) for score in (test.score, doubt))
    print(f"{name} ranks mistakes at AUROC {own:.3f}; softmax, {softmax:.3f}")


def main(_runs: int) -> None:
    for name in ("mnist-gauss", "cifar10-gauss", "fashion-gauss"):
        _ranking(name)
    for name, count in (("mnist-gauss", 300), ("cifar10-gauss", 750), ("cifar10-gauss", 5000), ("fashion-gauss", 2000)):
        _promises(name, count)
    network = download_backbone(PRETRAINED[USUAL].architecture(_SIDE))
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    for name in ("flowers", "imagenette"):
        images, labels = photos(name, "test", _SIDE)
        with torch.no_grad():
            features = torch.cat([network((batch - mean) / std) for batch in images.split(16)])
        for rate in (0.04, 0.15):
            _labels(name.title(), features, labels, rate)
        _false_changes(name.title(), features, labels, 8)
