"""Reading a model's stored results as one evaluation."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from gaussviz.attacks.outcomes import Outcome
from gaussviz.data import builtin
from gaussviz.evaluation.migration import migrated_entries
from gaussviz.evaluation.stages import STAGES
from gaussviz.inference.features import STAND_IN, usual_outlier_sets
from gaussviz.inference.promises import promise
from gaussviz.models.card import Card
from gaussviz.paper.claims import CLAIMS, Claim, judged
from gaussviz.results import AttackResult, Evaluation, field_of
from gaussviz.store import samples
from gaussviz.store.catalogue import shipped_cards
from gaussviz.store.results import Basis, Entry, read_entries

_BY_OUTLIER_SET = ("outliers", "detectors")


def valid_entries(
    card: Card, weights_hash: str, stage: str, data: str, code: Collection[str] | None = None
) -> list[Entry]:
    """Those for this card, these test images and today's algorithm, from the oldest.

    code: the behaviours of the user's own code that count. By default any does.
    """
    basis, declared, entries = Basis.of(card, data), STAGES[stage], list[Entry]()
    for each in [weights_hash, *(() if declared.needs_shore(card) else card.earlier_hashes(weights_hash))][::-1]:
        entries += (
            migrated_entries(card, each, stage) + read_entries(each, stage, shipped=True) + read_entries(each, stage)
        )
    return [
        entry
        for entry in entries
        if (entry.basis.card, entry.basis.images, entry.version) == (basis.card, basis.images, declared.version)
        if not declared.is_outdated(card, entry)
        if code is None or entry.basis.behaviour in code
    ]


def largest(entries: Iterable[Entry]) -> Entry | None:
    """The one that took the most work, and among equals the newest."""
    return max(reversed(list(entries)), key=lambda entry: entry.effort, default=None)


def empty_evaluation(card: Card, weights_hash: str) -> Evaluation:
    """On the model's own test images."""
    return Evaluation(
        weights_hash=weights_hash,
        data=card.data,
        title=builtin.title(card.data, card.title),
        labelled=not card.model_labelled,
        method=card.method,
        classes=card.classes,
        promise=promise(card, weights_hash),
    )


def _lies_within(other: AttackResult, worst: AttackResult) -> bool:
    """No pixel changes by more than a change's L2 size, or by more than 1."""
    if worst.norm == "linf":
        return min(1 if other.eps is None else other.eps, 1) <= (worst.eps or 0)
    return other.norm == worst.norm and (other.eps or 0) <= (worst.eps or 0)


def _never_milder(worst: AttackResult, others: Iterable[AttackResult]) -> AttackResult:
    """What another run did to an image within the budget counts too, though that run was stored on its own."""
    ends = list(worst.outcomes)
    for other in others:
        if other.spread == worst.spread and _lies_within(other, worst):
            for index, (own, theirs) in enumerate(zip(ends, other.outcomes, strict=False)):
                if own < theirs < Outcome.WRONG:
                    ends[index] = theirs
    return worst if ends == worst.outcomes else worst.with_outcomes(ends)


def assemble(empty: Evaluation, stages: Mapping[str, Iterable[Entry]]) -> Evaluation:
    fields: dict[str, Any] = dict(empty)
    for name, stage in STAGES.items():
        parts = {entry.part: stage.result.model_validate(entry.result) for entry in stages.get(name, ())}
        fields[field_of(name)] = parts if stage.in_parts else parts.get("")
    whole = Evaluation(**fields)
    searches = (whole.worst_case, whole.attacks, whole.paper_sweep, whole.paper.protocol if whole.paper else {})
    runs = [run for search in searches for run in search.values()]
    ordered = sorted(whole.worst_case.items(), key=lambda item: (item[1].norm != "linf", item[1].eps))
    whole = whole.model_copy(update={"worst_case": {name: _never_milder(run, runs) for name, run in ordered}})
    measured = (name for name in STAGES if whole.stage(name))
    return whole.model_copy(update={field_of(name): STAGES[name].joined(whole.stage(name), whole) for name in measured})


def _is_current(card: Card, entry: Entry) -> bool:
    """Whether an outlier set is one of the model's usual ones, and holds the images that it did."""
    if entry.part not in (*usual_outlier_sets(card).values(), STAND_IN):
        return False
    found = samples.image_set(entry.part, card.shape) if "pixels" in entry.settings else None
    return found is None or found.digest == entry.settings["pixels"]


def stored_entries(card: Card, weights_hash: str, stage: str, code: Collection[str] | None = None) -> dict[str, Entry]:
    """By part, the largest that was measured on the model's own test images."""
    entries = valid_entries(card, weights_hash, stage, card.data, code)
    if stage in _BY_OUTLIER_SET:
        shipped = read_entries(weights_hash, stage, shipped=True)  # of the sets as published, whatever is here
        entries = [entry for entry in entries if entry in shipped or _is_current(card, entry)]
    found = {part: largest(each for each in entries if each.part == part) for part in (entry.part for entry in entries)}
    return {part: entry for part, entry in found.items() if entry}


def stored_evaluation(card: Card, weights_hash: str, behaviour: str | None = None) -> Evaluation | None:
    """None where nothing at all is stored. What earlier releases stored has no `behaviour`, and is shown with any."""
    code = None if behaviour is None else ("", behaviour)
    stages = {stage: stored_entries(card, weights_hash, stage, code).values() for stage in STAGES}
    return assemble(empty_evaluation(card, weights_hash), stages) if any(stages.values()) else None


def shipped_runs(data: str) -> dict[str, list[Evaluation]]:
    """By recipe, the evaluation of each seed on one data set. A user's model of the same name is never among them."""
    found = {
        name: [evaluation for run in runs if (evaluation := stored_evaluation(*run))]
        for name, runs in shipped_cards().items()
        if runs[0][0].data == data
    }
    return {name: evaluations for name, evaluations in found.items() if evaluations}


def claims(data: str) -> list[Claim]:
    """The paper's claims about a data set, judged on the shipped runs. There are none about a user's."""
    return list(judged(data, shipped_runs(data))) if data in CLAIMS else []
