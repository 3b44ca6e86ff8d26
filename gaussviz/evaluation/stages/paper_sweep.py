"""The paper's Figure 6: its own attacks, at several budgets."""

from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.geometry import BALLS, Ball
from gaussviz.attacks.paper import PAPER_ATTACKS, paper_attack
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import AttackResult
from gaussviz.evaluation.stages.base import Task

BUDGETS = (0.01, 0.03, 0.1, 0.3)


def _measure(context: Context, name: str, ball: Ball, eps: float) -> AttackResult:
    sample = context.sample
    context.found.append(found := paper_attack(context.model, sample.images, sample.labels, name, eps))
    return sample.score(PAPER_ATTACKS[name].title, found, ball, eps)


def tasks(context: Context) -> Iterator[Task]:
    for name, (title, norm, *_) in PAPER_ATTACKS.items():
        for eps in BUDGETS if norm else ():
            compute = partial(_measure, context, name, BALLS[norm or ""], eps)
            yield Task(
                f"{name}.{eps:g}", f"The paper's {title} at {eps:g}", compute, bool(context.test), context.count()
            )
