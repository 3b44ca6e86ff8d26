"""Test images under each kind of everyday damage, at each severity."""

import math
from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.registry import ATTACKS, attack
from gaussviz.errors import check_choice
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import GATED_OUTCOMES, Figures, Stage, Task, tallied
from gaussviz.evaluation.tables import (
    OUTCOMES,
    Evaluations,
    Finding,
    Gallery,
    Table,
    having,
    noted,
    share_text,
    the_rest,
)
from gaussviz.formats import counted
from gaussviz.models.card import Record
from gaussviz.results import Evaluation, Example, Tally

_FEWEST = 50  # images: damage needs no gradients, so a large network can bear more of it than of attacks
_EXAMPLES = 2


class DamageResult(Record):
    title: str
    severities: list[Tally]  # from 1
    examples: list[Example]  # at the middle severity


def _measure(context: Context, name: str, count: int) -> DamageResult:
    sample, severities, examples = context.first(count), [], list[Example]()
    for step in attack(context.model, sample.images, sample.labels, name):
        severities.append(Tally.of(sample.outcomes(step.log_confidences).tolist()))
        if step.number == math.ceil(ATTACKS[name].steps / 2):
            examples = sample.examples(step.images, _EXAMPLES)
    return DamageResult(title=ATTACKS[name].title, severities=severities, examples=examples)


def tasks(context: Context) -> Iterator[Task]:
    count = context.count(least=_FEWEST)
    for name, chosen in ATTACKS.items():
        if chosen.ball is None:
            yield Task(
                name, f"Damage: {chosen.title}", partial(_measure, context, name, count), bool(context.test), count
            )


def damage_table(evaluations: Evaluations) -> Table:
    rows, totals = [], set()
    for start, _, results in having(evaluations, "damage"):
        for damage in results.values():
            totals.add(damage.severities[0].held.total)
            cells = {
                f"Severity {number}": " / ".join(map(str, tally.percentages()))
                for number, tally in enumerate(damage.severities, 1)
            }
            rows.append(start | {"Damage": damage.title} | cells)
    count = " or ".join(f"{total:,}" for total in sorted(totals))
    note = noted(
        evaluations, f"Held / rejected / fooled / wrong from the start, in percent of {count} test images.", OUTCOMES
    )
    return Table.of("Everyday damage", note, rows)


def _finding(evaluation: Evaluation) -> Finding | None:
    if not evaluation.damage:
        return None
    tallies = {
        f"{each.title} at severity {number}": tally
        for each in evaluation.damage.values()
        for number, tally in enumerate(each.severities, 1)
    }
    title, worst = min(tallies.items(), key=lambda item: item[1].held.share)
    sentence = f"{title} does most harm: of {counted(worst.held.total)}, {the_rest(worst)}."
    title, most = max(tallies.items(), key=lambda item: item[1].fooled.share)
    if most.fooled.share > worst.fooled.share:
        sentence += f" {title} fools the most, {share_text(most.fooled)}."
    return Finding("Everyday damage", f"{share_text(worst.held)} held at worst", sentence)


def _galleries(evaluation: Evaluation) -> Iterator[Gallery]:
    damaged = [(damage.title, each) for damage in evaluation.damage.values() for each in damage.examples]
    yield Gallery("Fooled by damage of middle severity", damaged)


def _figures(results: dict[str, DamageResult], _: Evaluation) -> Figures:
    for name, damage in results.items():
        for severity, tally in enumerate(damage.severities, 1):
            yield from tallied(f"damage.{name}.{severity}", tally)


def _checked_name(name: str) -> str:
    kinds = {kind: each.steps for kind, each in ATTACKS.items() if each.ball is None}
    _, kind, severity, outcome, *_ = (*name.split(".", 3), "", "", "")
    check_choice("severity", severity, [str(step + 1) for step in range(kinds[check_choice("damage", kind, kinds)])])
    check_choice("outcome", outcome, GATED_OUTCOMES)
    return name


STAGE = Stage(
    tasks,
    DamageResult,
    damage_table,
    in_parts=True,
    passes=7,
    figures=_figures,
    shares=("damage",),
    checked_name=_checked_name,
    question="Everyday damage",
    finding=_finding,
    galleries=_galleries,
    is_partial=lambda results, _, usual: any(each.severities[0].held.total < usual for each in results.values()),
)
