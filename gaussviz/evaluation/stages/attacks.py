"""The sample under each registered attack that has a budget, at the size that suits the model."""

import math
from collections import deque
from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.defaults import default_eps
from gaussviz.attacks.registry import ATTACKS, attack
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Stage, Task
from gaussviz.evaluation.tables import OUTCOMES, SHARES, Evaluations, Table, attack_rows, noted
from gaussviz.results import AttackResult


def _measure(context: Context, name: str, eps: float | None) -> AttackResult:
    sample = context.sample
    (last,) = deque(attack(context.model, sample.images, sample.labels, name, eps, objective="pull"), maxlen=1)
    context.found.append(last.images)
    return sample.score(ATTACKS[name].title, last.images, ATTACKS[name].ball, eps)


def tasks(context: Context) -> Iterator[Task]:
    for name, chosen in ATTACKS.items():
        if chosen.ball:
            eps = default_eps(context.model, chosen)
            compute = partial(_measure, context, name, eps if math.isfinite(eps) else None)
            yield Task(name, chosen.title, compute, bool(context.test), context.count(), settings={"eps": f"{eps:g}"})


def attack_table(evaluations: Evaluations) -> Table:
    note = noted(evaluations, OUTCOMES, SHARES)
    return Table.of("Each attack on its own", note, attack_rows(evaluations, "attacks"))


STAGE = Stage(tasks, AttackResult, attack_table, in_parts=True, passes=150, by_default=False)
