"""`compare`: two models on the same images. Which did the new one fix, which did it break, and is it worse?"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import NormalDist
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussviz.data.images import NO_CLASS, ImageSet
from gaussviz.data.sources import DataSource, Groups, open_source, with_groups
from gaussviz.detectors.risk_control import DOUBT
from gaussviz.errors import DATA, InputError
from gaussviz.evaluation.gate import too_many_unreadable
from gaussviz.formats import counted, interval, listed, percent
from gaussviz.inference.features import ScoredFeatures, familiar_images, score_image_set
from gaussviz.inference.user_images import (
    group_sentences,
    held_out_part,
    images_to_test,
    independent,
    left_out_sentences,
    own_test_hashes,
    unseen,
    with_any_classes,
)
from gaussviz.listener import QUIET, SILENT, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.store.catalogue import load

_CONTINUITY = 0.5
_NAMED = 3  # classes


class Answer(NamedTuple):
    label: str  # the nearest class
    confidence: float
    outlier: bool
    right: bool  # it is the true class; or, if the model lacks that, the image is rejected

    @property
    def held(self) -> bool:
        return self.right and not self.outlier

    def __str__(self) -> str:
        return f"{self.label} ({'rejected' if self.outlier else f'{self.confidence:.2f}'})"


def answers(model: Classifier, scored: ScoredFeatures, labels: Tensor) -> list[Answer]:
    """`labels` (N,) number the model's outputs, or are NO_CLASS."""
    right = scored.outlier.where(labels == NO_CLASS, scored.predicted == labels)
    columns = (part.tolist() for part in (scored.predicted, scored.confidence, scored.outlier, right))
    return [Answer(model.classes[k], *rest) for k, *rest in zip(*columns, strict=True)]


class Pair(NamedTuple):
    file: str
    label: str
    old: Answer
    new: Answer
    position: int  # in the comparison's `images`

    def record(self) -> dict[str, Any]:
        sides = {"old": self.old, "new": self.new}
        fields = {f"{side}_{key}": value for side, answer in sides.items() for key, value in answer._asdict().items()}
        return {"file": self.file, "label": self.label} | fields

    def row(self) -> dict[str, str]:
        return {"File": self.file, "Label": self.label, "Old": str(self.old), "New": str(self.new)}


def least_gain(fixed: int, broken: int, total: int) -> float:
    """The one-sided 95% lower bound of the new accuracy minus the old, by Tango's score test for pairs (1998).

    Without its continuity correction of half an image, that would pass a model at the margin more often than 5%.
    """
    from scipy.optimize import brentq  # slow to import

    def excess(gain: float) -> float:
        middle = (2 * total - fixed + broken) * gain - fixed - broken
        breaks = (math.sqrt(max(0, middle**2 + 8 * total * broken * gain * (1 - gain))) - middle) / (4 * total)
        spread = math.sqrt(total * max(0, 2 * breaks + gain * (1 - gain)))
        return fixed - broken - _CONTINUITY - total * gain - NormalDist().inv_cdf(1 - DOUBT) * spread

    return -1.0 if excess(-1) <= 0 else brentq(excess, -1, (fixed - broken - _CONTINUITY) / total)


@dataclass(frozen=True)
class Comparison:
    images: ImageSet  # as the new model takes them
    pairs: list[Pair]
    notes: list[str]  # on the images that were left out

    @cached_property
    def fixed(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.new.right > pair.old.right]

    @cached_property
    def broken(self) -> list[Pair]:
        return [pair for pair in self.pairs if pair.new.right < pair.old.right]

    @property
    def p_value(self) -> float:
        """McNemar's exact test, two-sided, that both are right equally often."""
        from scipy.special import bdtr

        counts = len(self.fixed), len(self.broken)
        return min(1.0, 2 * float(bdtr(min(counts), sum(counts), 0.5)))

    @property
    def least_gain(self) -> float:
        return least_gain(len(self.fixed), len(self.broken), len(self.pairs))

    def classes(self) -> dict[str, dict[str, int]]:
        """Each true class's counts, from the one that has lost most."""
        groups = defaultdict(list)
        for pair in self.pairs:
            groups[pair.label].append(pair)
        counts = {name: _counts(pairs) for name, pairs in groups.items()}
        return dict(sorted(counts.items(), key=lambda item: (item[1]["fixed"] - item[1]["broken"], item[0])))

    def class_rows(self) -> list[dict[str, str]]:
        columns = {
            "Images": "images",
            "Old right": "old_right",
            "New right": "new_right",
            "Old recall": "old_held",
            "New recall": "new_held",
            "Fixed": "fixed",
            "Broken": "broken",
        }
        return [
            {"Class": name}
            | {
                heading: percent(counts[key], counts["images"]) if "recall" in heading else f"{counts[key]:,}"
                for heading, key in columns.items()
            }
            for name, counts in self.classes().items()
        ]

    def worse_classes(self, margin: float = 0) -> list[str]:
        """Those that lose more than the margin, beyond chance: by McNemar's one-sided test, with Bonferroni's rule."""
        from scipy.special import bdtr

        classes = self.classes()
        return [
            name
            for name, each in classes.items()
            if each["broken"] - each["fixed"] > margin * each["images"]
            and bdtr(each["fixed"], each["fixed"] + each["broken"], 0.5) < DOUBT / len(classes)
        ]

    def _loss_of(self, name: str) -> str:
        counts = self.classes()[name]
        taken = Counter(
            pair.new.label for pair in self.pairs if pair.label == name and not (pair.new.right or pair.new.outlier)
        )
        where = "".join(f", and accepts {count:,} as {other}" for other, count in taken.most_common(1))
        return (
            f"It is clearly worse on {name}: it gets {counts['new_right']:,} of {counts['images']:,} right where the "
            f"old one gets {counts['old_right']:,}{where}."
        )

    def sentences(self) -> list[str]:
        counts = _counts(self.pairs)
        verdict = "These images do not show that either is better"
        if self.p_value < DOUBT:
            verdict = f"The new one is {'better' if counts['fixed'] > counts['broken'] else 'worse'}"
        return [
            f"{verdict}: it fixes {counts['fixed']:,} and breaks {counts['broken']:,} (p = {self.p_value:.2g}).",
            f"Of {counted(counts['images'])} of {self.images.title}, the old one gets {counts['old_right']:,} right "
            f"and rejects {counts['old_rejected']:,}; the new one {counts['new_right']:,} "
            f"and {counts['new_rejected']:,}.",
            f"Accuracy goes from {self._accuracy(counts['old_right'])} to {self._accuracy(counts['new_right'])}. "
            f"With 95% confidence, the change is {100 * self.least_gain:+.1f} points or better.",
            *map(self._loss_of, self.worse_classes()[:_NAMED]),
            *self.notes,
        ]

    def _accuracy(self, right: int) -> str:
        low, high = interval(right, len(self.pairs))
        return f"{percent(right, len(self.pairs))} ({100 * low:.1f}–{100 * high:.1f})"

    def shortfall(self, margin: float) -> str:
        """Why the new model is not shown to be within this much of the old one's accuracy. Empty if it is."""
        left_out, count = self.images.left_out, len(self.pairs)
        if fault := too_many_unreadable(len(left_out.unreadable), count):
            return fault
        if len(self.broken) - len(self.fixed) > margin * count:
            return "the figure itself falls short"
        if worse := self.worse_classes(margin):
            return f"it is clearly worse on {listed(worse, _NAMED)}"
        return "" if self.least_gain >= -margin else "the evidence falls short, so give more images or a wider margin"

    def to_dict(self) -> dict[str, Any]:
        """What `gaussviz compare --json` prints."""
        files = {"fixed": [pair.file for pair in self.fixed], "broken": [pair.file for pair in self.broken]}
        tests = {"p_value": self.p_value, "least_gain": self.least_gain, "worse_classes": self.worse_classes()}
        return _counts(self.pairs) | files | tests | {"classes": self.classes(), "notes": self.notes}


def _counts(pairs: list[Pair]) -> dict[str, int]:
    return {
        "images": len(pairs),
        "old_right": sum(pair.old.right for pair in pairs),
        "new_right": sum(pair.new.right for pair in pairs),
        "old_held": sum(pair.old.held for pair in pairs),
        "new_held": sum(pair.new.held for pair in pairs),
        "old_rejected": sum(pair.old.outlier for pair in pairs),
        "new_rejected": sum(pair.new.outlier for pair in pairs),
        "fixed": sum(pair.new.right > pair.old.right for pair in pairs),
        "broken": sum(pair.new.right < pair.old.right for pair in pairs),
    }


def _paired(images: ImageSet, old: dict[str, Answer], new: dict[str, Answer]) -> Iterator[Pair]:
    for position, (file, label) in enumerate(zip(images.files, images.images.labels.tolist(), strict=True)):
        yield Pair(file, images.classes[label], old[file], new[file], position)


def compare(
    old: Classifier | str | Path,
    new: Classifier | str | Path,
    data: DataSource,
    *,
    groups: Groups = None,
    listener: Listener = QUIET,
) -> Comparison:
    """Both models on the labelled images of `data` that neither has seen. Their classes and input sizes may differ.

    An image is right if its nearest class is the true one. One of a class that a model lacks must be rejected.
    groups: a table's column, or an id for each image, that says which are not independent; "none" if all are.
    """
    source, title, split = held_out_part(open_source(with_groups(data, groups), listener))
    models, sets, outputs, notes = (
        [each if isinstance(each, Classifier) else load(each) for each in (old, new)],
        [],
        [],
        [],
    )
    for side, model in zip(("old", "new"), models, strict=True):
        given, numbers = with_any_classes(model, source, title, listener)
        sets.append(unseen(model, given, split=split))
        outputs.append(numbers)
        notes += [f"For the {side} model: {sentence}" for sentence in left_out_sentences(model, sets[-1])]
        if lacking := [name for name, k in zip(given.classes, numbers, strict=True) if k == NO_CLASS]:
            notes.append(
                f"The {side} model has no class {listed(lacking, _NAMED)}, so it is right on such an image only if it "
                "rejects it."
            )
    if not (both := _among(sets[1], sets[0])).images:
        raise InputError("One model or the other has seen each of these images: give others with ", DATA, ".")
    both, found = independent(both, own_test_hashes(models[1])), []
    for model, images, numbers in zip(models, (_among(sets[0], both), both), outputs, strict=True):
        scored = score_image_set(model, "", images.key, images, listener, renew=True, store=False)
        found.append(dict(zip(images.files, answers(model, scored, numbers[images.images.labels]), strict=True)))
    return Comparison(both, list(_paired(both, *found)), notes + group_sentences(both))


def _among(images: ImageSet, others: ImageSet) -> ImageSet:
    names = set(others.files)
    return images.part(torch.tensor([file in names for file in images.files]))


def verdict_records(model: Classifier, data: DataSource | Tensor | None) -> list[dict[str, Any]]:
    """For each image that an evaluation tests."""
    images = images_to_test(model, data, SILENT) or familiar_images(model)
    scored = score_image_set(model, model.weights_hash(), images.key, images, store=False)
    labelled = images.classes and (data is not None or not model.card.model_labelled)
    return [
        {
            "file": images.file(index),
            "label": model.classes[images.images.labels[index]] if labelled else None,
            "prediction": label,
        }
        | {"confidence": confidence, "outlier": outlier, "right": right if labelled else None}
        for index, (label, confidence, outlier, right) in enumerate(answers(model, scored, images.images.labels))
    ]
