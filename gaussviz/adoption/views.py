"""How a frozen backbone should look at a user's photos: at the centre or the whole, how large, and whether at patches.

Each way is scored by cross-validation over groups of the training images. The cheapest is taken, unless another is
clearly better.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.adoption.islands import Features, folds_of
from gaussviz.adoption.linear import fit_linear
from gaussviz.adoption.patch_bank import Bank, tokens_of
from gaussviz.adoption.preprocessing import RESIZE_WORDS, resize_of
from gaussviz.data.images import Split, TrainingData, first_of_each, rank_in_class
from gaussviz.device import full_precision
from gaussviz.formats import counted
from gaussviz.inference.features import extract_features
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier

_TRIED = 600  # training images, whose patches are all in memory at once
_FEWEST_GROUPS = 15
_GOOD_ENOUGH, _WORST_RECALL = 0.92, 0.7  # mean recall; and that of any class of five groups or more
_CLEARLY = 1.5  # standard errors, over groups
_NORMAL_NAME = re.compile(r"(?<![a-z])(good|ok|normal|free|healthy|pass|clean|intact|none)(?![a-z])", re.IGNORECASE)


class Score(NamedTuple):
    """Of cross-validation."""

    losses: Tensor  # (G,): each group's Brier score, which counts for more in a rare class
    recalls: Tensor  # of the classes that have images
    worst: float  # among those with enough groups

    @property
    def leaves_room(self) -> bool:
        few = len(self.losses) < _FEWEST_GROUPS
        return not few and (float(self.recalls.mean()) < _GOOD_ENOUGH or self.worst < _WORST_RECALL)

    def is_clearly_worse_than(self, other: "Score") -> bool:
        excess = self.losses - other.losses
        return bool(excess.mean() > _CLEARLY * excess.std() / math.sqrt(len(excess)) + 1e-3)


def _cross_validated(training: Features, classes: int) -> Score:
    features, labels, groups = training
    chances = features.new_full((len(labels), classes), 1 / classes)
    for kept, _ in folds_of(training):
        left = ~torch.isin(groups, groups[kept])
        chances[left] = fit_linear(features[kept], labels[kept], classes)(features[left]).softmax(dim=1)
    sizes, members = labels[first_of_each(groups)].bincount(minlength=classes), groups.unique(return_inverse=True)[1]
    losses = (chances - F.one_hot(labels, classes)).square().sum(dim=1) * (sizes.max() / sizes.clamp(min=1)).sqrt()[
        labels
    ]
    counts = labels.bincount(minlength=classes)
    recalls = labels.bincount((chances.argmax(dim=1) == labels).float(), classes) / counts
    worst = float(recalls.masked_fill(sizes < 5, 1).min())
    return Score(members.bincount(losses) / members.bincount(), recalls[counts > 0], worst)


@dataclass(frozen=True)
class View:
    model: Classifier  # without islands
    data: TrainingData  # framed for it
    bank: Bank | None
    tried: Tensor  # (N,): which training images have `features` already
    features: Tensor

    @cached_property
    def score(self) -> Score:
        with full_precision():
            training = Features.of(self.features, self.data.training.part(self.tried))
            return _cross_validated(training, len(self.model.classes))

    def read(self, images: Split, title: str, listener: Listener, alter: Callable[[Tensor], Tensor]) -> Tensor:
        """The features (N, d) of training images, each changed by `alter`."""
        if self.bank:
            return self.bank.features(tokens_of(self.model, images, title, listener, alter), images)
        batches = images.batches(self.model.batch, self.model.device)
        return torch.cat([self.model.embed_all(alter(batch.images)) for batch in batches])

    def training(self, listener: Listener) -> Features:
        images = self.data.training
        features = self.features.new_empty(len(images), self.features.shape[1])
        features[self.tried] = self.features
        if others := images.part(~self.tried):
            features[~self.tried] = self.read(others, "Embedding the other training images", listener, lambda it: it)
        return Features.of(features, images)

    @property
    def in_words(self) -> str:
        card = self.model.card
        normal = card.architecture.normal_class
        patches = "" if normal is None else f", with each patch compared to those of {card.classes[normal]}"
        return f"{RESIZE_WORDS[resize_of(card.crop)]} at {card.shape[1]} × {card.shape[2]}{patches}"


def _normal_classes(classes: tuple[str, ...], images: Split) -> list[int]:
    """Those that may be the faultless one: by their name, or else the two commonest."""
    sizes = images.labels[first_of_each(images.groups)].bincount(minlength=len(classes))
    order = [label for label in sizes.argsort(descending=True, stable=True).tolist() if sizes[label] > 1]
    return [label for label in order if _NORMAL_NAME.search(classes[label])][:1] or order[:2]


def _tried(training: Split) -> Tensor:
    """(N,): from each class in turn, and from as many groups as possible."""
    order = rank_in_class(training.groups).argsort(stable=True)
    order = order[rank_in_class(training.labels[order]).argsort(stable=True)]
    return torch.zeros(len(training), dtype=torch.bool).index_fill(0, order[:_TRIED], True)


def views_of(bare: Classifier, data: TrainingData, title: str, listener: Listener) -> Iterator[View]:
    """By the class token, and then by patches as well. One class has nothing but its patches to go by."""
    images = data.training.part(tried := _tried(data.training))
    if (empty := bare.patch_reader) is None:
        yield View(bare, data, None, tried, extract_features(bare, images, title, listener).to(bare.device))
        return
    tokens = list(tokens_of(bare, images, title, listener))
    for normal in [0] if len(bare.classes) == 1 else [None, *_normal_classes(bare.classes, images)]:
        if normal is not None:
            listener.stage("Comparing their patches", 0)
        with full_precision():
            bank = Bank.of(empty, tokens, images, normal)
            features = bank.features(tokens, images)
        yield View(bank.put_into(bare), data, bank, tried, features)


def best_view(views: Iterator[View], listener: Listener) -> View:
    """`views` come from the cheapest, and are made only for as long as the best so far leaves room to do better."""
    found = [best := next(views)]
    if len(best.model.classes) == 1 or best.bank is None:
        return best
    while best.score.leaves_room and (view := next(views, None)):
        found.append(view)
        best = min(found, key=lambda each: float(each.score.losses.mean()))
    chosen = next(view for view in found if not view.score.is_clearly_worse_than(best.score))
    recall, groups = f"{float(chosen.score.recalls.mean()):.0%}", len(chosen.score.losses)
    why = f"against {float(found[0].score.recalls.mean()):.0%} when {found[0].in_words}"
    if chosen is found[0]:
        why = "and no other way of looking at them is clearly better" if found[1:] else "so no other way was tried"
    evidence = (
        f" In cross-validation over {counted(groups, 'independent image')}, the mean recall is then {recall}, {why}."
    )
    listener.note(f"The images are {chosen.in_words}.{evidence * (groups >= _FEWEST_GROUPS)}")
    return chosen
