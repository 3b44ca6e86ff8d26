"""The worst case on the sample, a budget at a time."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from gaussviz.attacks.base import parse_eps
from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.worst_case import worst_cases
from gaussviz.errors import check_choice
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import GATED_OUTCOMES, Stage, Task, tallied
from gaussviz.evaluation.tables import (
    OUTCOMES,
    SHARES,
    Evaluations,
    Finding,
    Gallery,
    Table,
    budget_text,
    having,
    noted,
    share_cell,
    share_text,
    tally_cells,
    the_rest,
)
from gaussviz.formats import counted, size_text
from gaussviz.models.classifier import Classifier
from gaussviz.results import AttackResult, Evaluation, Share

_EXAMPLES = 4


def worst_case_title(norm: str, eps: float) -> str:
    return f"Worst case, {BALLS[norm].symbol} {size_text(eps)}"


def budget_name(norm: str, eps: float) -> str:
    return f"{norm}.{size_text(eps)}"


def _own_answer_changed(context: Context, found: Tensor, norm: str, eps: float) -> Share | None:
    """The reference rejects many attacked images, which says nothing of how robust the network itself is."""
    if (own := context.model.own_network) is None:
        return None
    sample = context.sample
    (worst,) = worst_cases(own, sample.images, sample.labels, norm, [eps], [found], thorough=context.thorough)
    return Share.of(own.scores_all(own.embed_all(worst)).argmax(dim=1) != sample.labels)


def _measure(context: Context, norm: str, eps: float) -> AttackResult:
    found = context.worst_case(norm, eps)
    result = context.sample.score(worst_case_title(norm, eps), found, BALLS[norm], eps, _EXAMPLES)
    return result.model_copy(update={"answer_changed": _own_answer_changed(context, found, norm, eps)})


def tasks(context: Context) -> Iterator[Task]:
    for norm, budgets in context.budgets.items():
        for eps in budgets:
            name, compute = worst_case_title(norm, eps), partial(_measure, context, norm, eps)
            yield Task(budget_name(norm, eps), name, compute, bool(context.test), context.count(), searched=True)


def worst_case_table(evaluations: Evaluations, norm: str | None = None) -> Table:
    rows = (
        {
            **start,
            "Budget": budget_text(run),
            **tally_cells(run),
            "The network's own answer is wrong": share_cell(run.answer_changed),
        }
        for start, _, results in having(evaluations, "worst-case")
        for run in results.values()
        if norm in (None, run.norm)
    )
    found = "For each image, the most harm that any search did within the budget; a stronger attack may do more."
    return Table.of("The worst case", noted(evaluations, found, OUTCOMES, SHARES), rows)


_USUAL_BUDGETS = ("linf.2/255", "linf.0.1")  # for photos, and for digits


def _finding(evaluation: Evaluation) -> Finding | None:
    if not (runs := evaluation.sweep("linf") or evaluation.sweep("l2")):
        return None
    run = next((evaluation.worst_case[name] for name in _USUAL_BUDGETS if name in evaluation.worst_case), runs[-1])
    assert run.norm
    budget = f"{BALLS[run.norm].symbol} {size_text(run.eps or 0)}"
    sentence = f"In the worst case found within {budget}: of {counted(run.held.total)}, {the_rest(run)}."
    if run.answer_changed:
        sentence += f" Rejected or not, the network's own answer is wrong on {share_text(run.answer_changed)}."
    return Finding("Attacks", f"{share_text(run.held)} held at {budget}", sentence)


def _galleries(evaluation: Evaluation) -> Iterator[Gallery]:
    for norm, ball in BALLS.items():
        if run := next((run for run in evaluation.sweep(norm) if run.examples), None):
            yield Gallery(f"Fooled within {ball.symbol} {size_text(run.eps or 0)}", [("", one) for one in run.examples])


def budget_in(name: str) -> tuple[str, float] | None:
    """The norm and ε that a figure such as "linf.2/255.held" is about."""
    norm, _, rest = name.partition(".")
    return (norm, parse_eps(rest.rpartition(".")[0])) if norm in BALLS else None


def _checked_name(name: str) -> str:
    outcome, budget = check_choice("outcome", name.rpartition(".")[2], GATED_OUTCOMES), budget_in(name)
    assert budget
    return f"{budget_name(*budget)}.{outcome}"


def _is_partial(results: dict[str, AttackResult], model: Classifier, usual: int) -> bool:
    runs = (results.get(budget_name(norm, eps)) for norm, few in sizes(model).few_budgets.items() for eps in few)
    return any(run is None or run.held.total < usual for run in runs)


STAGE = Stage(
    tasks,
    AttackResult,
    worst_case_table,
    in_parts=True,
    passes=25,
    version=2,
    figures=lambda results, _: (figure for budget, run in results.items() for figure in tallied(budget, run)),
    shares=tuple(BALLS),
    checked_name=_checked_name,
    question="Attacks",
    finding=_finding,
    galleries=_galleries,
    is_partial=_is_partial,
)
