"""Test images under each kind of everyday damage, at each severity."""

import math
from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.registry import ATTACKS
from gaussviz.attacks.run import attack
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import DamageResult, Example, Tally
from gaussviz.evaluation.stages.base import Task

_FEWEST = 50  # images: damage needs no gradients, so a large network can bear more of it than of attacks
_EXAMPLES = 2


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
