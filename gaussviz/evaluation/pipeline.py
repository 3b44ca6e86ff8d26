"""`evaluate`: run the stages that are asked for, reusing and storing each piece."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from timeit import repeat

import torch
from torch import Tensor

from gaussviz.attacks import defaults
from gaussviz.attacks.base import check_eps
from gaussviz.attacks.geometry import BALLS, LINF
from gaussviz.attacks.worst_case import UntrustedSearchError, needs_thorough_search
from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.registry import certifier
from gaussviz.data.images import ImageSet
from gaussviz.data.sources import DataSource, Groups, with_groups
from gaussviz.errors import InputError, check_choice
from gaussviz.evaluation.cache import assemble, empty_evaluation, largest, stored_entries, valid_entries
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.gate import Requirement
from gaussviz.evaluation.stages import STAGES, default_stages
from gaussviz.evaluation.stages.base import Task
from gaussviz.formats import duration_text, left_out_as
from gaussviz.inference.features import STAND_IN, familiar_images, images_of, score_images, usual_outlier_sets
from gaussviz.inference.user_images import (
    apart_from_faults,
    group_sentences,
    images_for,
    images_to_test,
    independent,
    left_out_sentences,
    unseen,
)
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.paper.protocol import PAPER_BUDGETS
from gaussviz.results import Coverage, Evaluation, Unreadable
from gaussviz.store.catalogue import catalogue, load
from gaussviz.store.results import Basis, Entry, save_entry

_WORTH_SAYING = 20  # seconds
Budgets = float | Sequence[float] | Mapping[str, float | Sequence[float]]


@dataclass(frozen=True)
class EvaluateOptions:
    """None takes the default. `evaluate` says what each means."""

    data: DataSource | Tensor | None = None
    only: str | Sequence[str] | None = None
    outliers: DataSource | Tensor | None = None
    eps: Budgets | None = None
    images: int | None = None
    sigma: float | None = None
    full: bool = False
    recompute: bool = False
    require: Sequence[Requirement] = ()  # their stages and budgets are added to the rest

    def __post_init__(self) -> None:
        if self.images is not None and not (isinstance(self.images, Integral) and self.images >= 1):
            raise InputError(f"The number of images must be a whole number of 1 or more, not {self.images}.")
        if not self.stages():
            raise InputError(f"Name at least one stage, from {', '.join(STAGES)}.")
        certifier(Smoothing.name, sigma=self.sigma)

    def _named(self) -> set[str]:
        names = self.only.split(",") if isinstance(self.only, str) else self.only
        if names is None:
            names = list(STAGES) if self.full else default_stages()
        return {check_choice("stage", str(name).strip().replace("_", "-"), STAGES) for name in names}

    def stages(self) -> list[str]:
        """In the order in which they run."""
        wanted = self._named() | {name for requirement in self.require for name in (requirement.stage, "accuracy")}
        wanted |= {name for name, option in (("worst-case", self.eps), ("smoothing", self.sigma)) if option is not None}
        return [name for name in STAGES if name in wanted or (name == "worst-case" and "paper" in wanted)]

    def budgets(self, model: Classifier) -> dict[str, tuple[float, ...]]:
        """Of the worst case, by norm and from the smallest."""
        sizes, given = defaults.sizes(model), self.eps
        if given is None:
            asked = self.only is None or "worst-case" in self._named()
            given = (sizes.budgets if self.full else sizes.few_budgets) if asked else {}
        found: dict[str, set[float]] = {norm: set() for norm in BALLS}
        by_norm = given if isinstance(given, Mapping) else {LINF.name: given}
        further = [each.budget for each in self.require if each.budget]
        further += PAPER_BUDGETS.values() if "paper" in self.stages() else ()
        for norm, values in (*by_norm.items(), *further):
            ball = BALLS[check_choice("norm", norm, BALLS)]
            listed = values if isinstance(values, Sequence) and not isinstance(values, str) else [values]
            found[norm] |= {float(check_eps(eps, ball, model.card.shape)) for eps in listed}
        return {norm: tuple(sorted(values)) for norm, values in found.items()}

    @property
    def is_plain(self) -> bool:
        """Whether nothing narrows the evaluation, so that it also shows whatever else is stored."""
        return all(choice is None for choice in (self.data, self.only, self.outliers, self.eps, self.images))


def _unpromised(
    model: Classifier, sets: dict[str, ImageSet | None], listener: Listener
) -> Iterator[tuple[str, ImageSet | None]]:
    """Without the faulty images on which a promise about misses was made, as the threshold was set to catch those."""
    for key, found in sets.items():
        try:
            fresh = found and unseen(model, found, split=True, near=False)
        except InputError:
            listener.note(
                f"{found and found.title} set the threshold, so they cannot test it: give other faulty images."
            )
        else:
            if found and fresh and (used := len(found.images) - len(fresh.images)):
                listener.note(f"{found.title}: {left_out_as(used, 'set the threshold')}")
            yield fresh.key if fresh else key, fresh


def _context(model: Classifier, options: EvaluateOptions, listener: Listener, store: bool) -> Context:
    weights_hash, budgets, stages = model.weights_hash(), options.budgets(model), options.stages()
    familiar, faults = apart_from_faults(model, options.data, listener)
    test = images_to_test(model, familiar, listener)
    whole = options.data is None and not (test and test.left_out.seen)
    strange: dict[str, ImageSet | None] = {}
    if (given := faults if options.outliers is None else options.outliers) is not None:
        own = independent(images_for(model, given, listener, labelled=False))
        own = replace(own, title=f"Faulty images of {own.title}") if given is faults else own
        strange = {own.key: own, "noise": images_of(model, "noise")}
    elif {"outliers", "detectors"} & set(stages) or len(model.classes) == 1:
        strange = {key: images_of(model, key) for key in usual_outlier_sets(model.card).values() if key != STAND_IN}
    if any("miss" in move for move in model.card.provenance.moves):
        strange = dict(_unpromised(model, strange, listener))
    return Context(
        model,
        weights_hash,
        test.key if test and not whole else model.card.data,
        test,
        strange,
        options.images,
        budgets,
        options.sigma,
        options.full or "paper" in stages or needs_thorough_search(model),
        listener,
        stages,
        options.data is None,
        bool(options.require),
        options.recompute,
        store,
    )


def _stored(context: Context, stage: str, task: Task) -> Entry | None:
    """The largest entry that answers the task. Where the task cannot be done here, a smaller one serves too."""
    entries = [
        entry
        for entry in valid_entries(context.model.card, context.weights_hash, stage, context.data, [context.behaviour])
        if entry.part == task.part and task.settings.items() <= entry.settings.items()
    ]
    if task.possible and context.gated:
        entries = [entry for entry in entries if entry.result.keys() >= set(STAGES[stage].gate_needs)]
    if task.possible and not task.count and context.test:
        entries = [entry for entry in entries if entry.size >= len(context.test.images)]
    if task.possible and task.count:
        entries = [entry for entry in entries if entry.size >= task.count]
        entries = [entry for entry in entries if entry.size == task.count or not context.images]
    if task.possible and task.searched and context.thorough:
        entries = [entry for entry in entries if entry.thorough]
    return largest(entries)


@torch.no_grad()
def _computed(context: Context, stage: str, task: Task) -> Entry:
    entry = Entry(
        basis=Basis.of(context.model.card, context.data, context.behaviour),
        version=STAGES[stage].version,
        part=task.part,
        settings=task.settings,
        size=task.count or len(context.scored(context.data)),
        thorough=context.thorough or not task.searched,
        result=task.compute().model_dump(mode="json", round_trip=True),
    )
    try:
        if context.store:
            save_entry(context.weights_hash, stage, entry)
    except OSError as error:
        context.listener.note(f"The results are not stored, as their folder cannot be written: {error.strerror}.")
        context.store = False
    return entry


def _entries(context: Context, stage: str) -> Iterator[Entry]:
    tasks = list(STAGES[stage].tasks(context)) if STAGES[stage].applies(context.model) else []
    for number, task in enumerate(tasks):
        entry = None if context.renew and task.possible else _stored(context, stage, task)
        if entry is None and task.possible:
            context.listener.stage(task.title, number / len(tasks))
            try:
                entry = _computed(context, stage, task)
            except UntrustedSearchError as error:
                context.listener.note(f"{task.title} has no figure. {error}")
                continue
        if entry:
            yield entry
        else:
            context.listener.note(f"{task.title} is missing, as its images are not on this computer.")


def _coverage(context: Context) -> Coverage:
    test, notes = context.test_set, left_out_sentences(context.model, context.test_set)
    strange = [each for found in context.outlier_sets.values() if found for each in found.left_out.unreadable]
    notes += [f"Files of strange images that could not be read: {len(strange):,}."] if strange else []
    sets = filter(None, context.outlier_sets.values())
    notes += [
        f"Strange images: {sentence[0].lower()}{sentence[1:]}" for each in sets for sentence in group_sentences(each)
    ]
    for sentence in notes:
        context.listener.note(sentence)
    files = {"unreadable": test.left_out.unreadable, "unreadable_outliers": strange}
    listed = {name: [Unreadable(file=file, reason=why) for file, why in each] for name, each in files.items()}
    return Coverage.model_validate(vars(test.left_out) | listed | {"used": len(test.images), "notes": notes})


def _say_how_long(context: Context, stages: Iterable[str]) -> None:
    """From the time of a few verdicts, where much is left to do."""
    passes = sum(
        STAGES[stage].passes * (task.count or 0)
        for stage in stages
        if STAGES[stage].passes and STAGES[stage].applies(context.model)
        for task in STAGES[stage].tasks(context)
        if task.possible and (context.renew or _stored(context, stage, task) is None)
    )
    if not passes:
        return
    images = context.test_set.images.part(slice(2 if context.model.traits.smoothed else max(8, context.model.batch)))
    seconds = passes * min(repeat(partial(score_images, context.model, images), number=1, repeat=2)) / len(images)
    if seconds > _WORTH_SAYING:
        context.listener.note(
            f"This should take {duration_text(seconds)}, and several times that if the model withstands the attacks. "
            "Each stage is stored as it ends, so you can stop it and go on later."
        )


def evaluate_in_stages(
    model: Classifier, options: EvaluateOptions, listener: Listener = QUIET, *, store: bool = True
) -> Iterator[tuple[str, Evaluation]]:
    """After each stage: its name, and the evaluation so far."""
    context, card, done = _context(model, options, listener, store), model.card, dict[str, Iterable[Entry]]()
    if context.test is None and not any(valid_entries(card, context.weights_hash, name, card.data) for name in STAGES):
        familiar_images(model)  # raises, and says what is missing
    empty = empty_evaluation(card, context.weights_hash)
    if context.test:
        empty = empty.model_copy(
            update={
                "data": context.data,
                "title": context.test.title,
                "labelled": context.labelled,
                "images": _coverage(context),
            }
        )
    needed = {*context.asked, *(other for stage in context.asked for other in STAGES[stage].needs(model))}
    _say_how_long(context, needed)
    for stage in STAGES:
        entries = (
            stored_entries(card, context.weights_hash, stage, [context.behaviour])
            if options.is_plain and context.data == card.data
            else {}
        )
        if wanted := stage in needed:
            entries |= {entry.part: entry for entry in _entries(context, stage)}
        if entries or wanted:
            done[stage] = entries.values()
            yield stage, assemble(empty, done)


def unfinished_stages(model: Classifier, evaluation: Evaluation | None) -> list[str]:
    """Those of a default evaluation that this one lacks, or has for fewer images or budgets than usual."""
    if evaluation is None:
        return [name for name in default_stages() if STAGES[name].applies(model)]
    usual = defaults.effort(model, gpu=False).evaluated
    usual = min(usual, evaluation.accuracy.rejected.total) if evaluation.accuracy else usual
    results = {name: evaluation.stage(name) for name in default_stages()}
    lacking = (name for name, result in results.items() if not result or STAGES[name].is_partial(result, model, usual))
    return [name for name in lacking if STAGES[name].applies(model)]


def evaluate(
    model: Classifier | str | Path,
    data: DataSource | Tensor | None = None,
    only: str | Sequence[str] | None = None,
    *,
    outliers: DataSource | Tensor | None = None,
    eps: Budgets | None = None,
    images: int | None = None,
    sigma: float | None = None,
    full: bool = False,
    recompute: bool = False,
    groups: Groups = None,
    listener: Listener = QUIET,
) -> Evaluation:
    """Measure a model, as `gaussviz evaluate` does. Work that is stored is not done again, unless `recompute`.

    model: a gaussviz model, or its name or path. Nothing is stored for one that is only in memory.
    data: a folder, a table, a Dataset or (images, labels). By default the model's own test images.
    only: stages, such as ["accuracy", "outliers"]. docs/evaluation.md lists them.
    outliers: strange images, in place of the usual ones.
    eps: the worst case's budgets in L∞, or by norm: {"linf": [2 / 255], "l2": [0.5]}.
    images: how many of the test images are attacked.
    sigma: the noise of randomised smoothing.
    full: every stage and budget, and the thorough search.
    groups: a table's column, or an id for each image of `data`, that says which are not independent; "none" if all are.
    """
    options = EvaluateOptions(with_groups(data, groups), only, outliers, eps, images, sigma, full, recompute)
    if isinstance(model, str | Path):
        model, store = load(model), True
    elif isinstance(model, Classifier):
        store = model.weights_hash() in {entry.weights_hash for entry in catalogue()[0].values()}
    else:
        raise InputError("Only a gaussviz model can be evaluated: `gaussviz.adopt` makes one of any classifier.")
    return deque(evaluate_in_stages(model, options, listener, store=store), maxlen=1)[0][1]
