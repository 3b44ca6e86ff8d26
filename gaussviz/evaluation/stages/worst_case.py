"""The worst case on the sample, a budget at a time."""

from collections.abc import Iterator
from functools import partial

from gaussviz.attacks.geometry import BALLS
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import AttackResult
from gaussviz.evaluation.stages.base import Task
from gaussviz.reporting.formats import size_text

_EXAMPLES = 4


def worst_case_title(norm: str, eps: float) -> str:
    return f"Worst case, {BALLS[norm].symbol} {size_text(eps)}"


def budget_name(norm: str, eps: float) -> str:
    return f"{norm}.{size_text(eps)}"


def _measure(context: Context, norm: str, eps: float) -> AttackResult:
    return context.sample.score(worst_case_title(norm, eps), context.worst_case(norm, eps), BALLS[norm], eps, _EXAMPLES)


def tasks(context: Context) -> Iterator[Task]:
    for norm, budgets in context.budgets.items():
        for eps in budgets:
            name, compute = worst_case_title(norm, eps), partial(_measure, context, norm, eps)
            yield Task(budget_name(norm, eps), name, compute, bool(context.test), context.count(), searched=True)
