"""The paper's protocol: its attacks beside the worst case and at other budgets, attacked outliers, and mistakes."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import BALLS, LINF, Ball
from gaussviz.data.images import Split
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.separation import attack_detector
from gaussviz.evaluation.stages.base import Stage, Task
from gaussviz.evaluation.stages.outliers import OutlierResult, measure_outliers
from gaussviz.evaluation.stages.worst_case import budget_name
from gaussviz.evaluation.tables import (
    OUTCOMES,
    SHARES,
    Evaluations,
    Gallery,
    Table,
    attack_rows,
    having,
    noted,
    optional,
    share_cell,
)
from gaussviz.formats import size_text
from gaussviz.inference.features import STAND_IN, images_of, score_images, usual_outlier_sets
from gaussviz.models.card import Record
from gaussviz.paper.protocol import PAPER_ATTACKS, PAPER_BUDGETS, PAPER_EPS, paper_attack
from gaussviz.paper.published import published
from gaussviz.results import AttackResult, Evaluation, Example

GALLERY_SIZE, GALLERY_CONFIDENCE = 12, 0.7


class PaperResult(Record):
    protocol: dict[str, AttackResult]  # the paper's four attacks, by name
    worst: dict[str, AttackResult] = {}  # within each of their budgets; `_joined` reads it from the worst-case stage
    attacked_outliers: OutlierResult
    gallery: list[Example]


def _attacked_outliers(context: Context) -> OutlierResult:
    """Always one of the model's usual sets, whatever outliers the user has named."""
    model, eps = context.model, sizes(context.model).detector_budget
    first = next(
        filter(None, (images_of(model, key) for key in usual_outlier_sets(model.card).values() if key != STAND_IN))
    )
    images = attack_detector(model, first.images.take(slice(context.count())).images, eps)
    title, scored = f"{first.title}, attacked at L∞ {size_text(eps)}", score_images(model, images)
    return measure_outliers(context, title, scored, Split.of(images, scored.labels))


def _measure(context: Context) -> PaperResult:
    sample, found = context.sample, {}

    def scored(name: str, images: Tensor) -> AttackResult:
        title, norm, *_ = PAPER_ATTACKS[name]
        return sample.score(title, images, BALLS.get(norm or ""), PAPER_EPS)

    for number, (name, chosen) in enumerate(PAPER_ATTACKS.items()):
        context.listener.stage(f"The paper's {chosen.title}", number / len(PAPER_ATTACKS))
        found[name] = paper_attack(context.model, sample.images, sample.labels, name)
    context.found += found.values()
    worst = context.worst_case(LINF.name, PAPER_EPS)
    return PaperResult(
        protocol={name: scored(name, images) for name, images in found.items()},
        attacked_outliers=_attacked_outliers(context),
        gallery=sample.examples(worst, GALLERY_SIZE, LINF, PAPER_EPS, GALLERY_CONFIDENCE),
    )


def _joined(result: PaperResult, evaluation: Evaluation) -> PaperResult:
    runs = {name: evaluation.worst_case.get(budget_name(*budget)) for name, budget in PAPER_BUDGETS.items()}
    worst = {
        name: run.model_copy(update={key: getattr(result.protocol[name], key) for key in ("title", "norm", "eps")})
        for name, run in runs.items()
        if run
    }
    return result.model_copy(update={"worst": worst})


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "The paper's protocol", partial(_measure, context), bool(context.test), context.count(), True)


_SWEPT_BUDGETS = (0.01, 0.03, 0.1, 0.3)


def _swept(context: Context, name: str, ball: Ball, eps: float) -> AttackResult:
    sample = context.sample
    context.found.append(found := paper_attack(context.model, sample.images, sample.labels, name, eps))
    return sample.score(PAPER_ATTACKS[name].title, found, ball, eps)


def sweep_tasks(context: Context) -> Iterator[Task]:
    for name, (title, norm, *_) in PAPER_ATTACKS.items():
        for eps in _SWEPT_BUDGETS if norm else ():
            compute = partial(_swept, context, name, BALLS[norm or ""], eps)
            yield Task(
                f"{name}.{eps:g}", f"The paper's {title} at {eps:g}", compute, bool(context.test), context.count()
            )


def paper_sweep_table(evaluations: Evaluations) -> Table:
    note = noted(evaluations, OUTCOMES, SHARES)
    return Table.of("The paper's attacks at each budget", note, attack_rows(evaluations, "paper-sweep"))


def paper_table(evaluations: Evaluations) -> Table:
    rows = []
    for attack in ("pgd-linf", "fgsm", "pgd-l2", "cw"):
        for start, name, result in having(evaluations, "paper"):
            protocol, worst = result.protocol[attack], result.worst.get(attack)
            fooled, confidence = published(name, evaluations[name].data).attacks.get(attack, (None, None))
            rows.append(
                {"Attack": f"{PAPER_ATTACKS[attack].title}, {f'ε {protocol.eps:g}' if protocol.eps else 'no budget'}"}
                | start
                | {
                    "Worst case": share_cell(worst and worst.fooled),
                    "Worst-case confidence": optional(worst and worst.mean_confidence, ".2f"),
                    "Paper's protocol": share_cell(protocol.fooled),
                    "Protocol's confidence": optional(protocol.mean_confidence, ".2f"),
                    "Paper": optional(fooled, ".0%"),
                    "Paper's confidence": optional(confidence, ".2f"),
                }
            )
    note = (
        "Test images fooled (accepted by a wrong class), and their mean confidence. Images that were wrong from the "
        "start do not count. The worst case is the most harm that any of our searches did within the same budget; "
        "C&W has none, so neither has its worst case."
    )
    return Table.of("Fooled by the paper's attacks (its Table 2)", noted(evaluations, note, SHARES), rows)


def _galleries(evaluation: Evaluation) -> Iterator[Gallery]:
    if paper := evaluation.paper:
        title = f"Fooled with confidence {GALLERY_CONFIDENCE} or more within L∞ {PAPER_EPS}"
        yield Gallery(f"{title} (the paper's Figures 4 and 5)", [("", each) for each in paper.gallery])


STAGE = Stage(tasks, PaperResult, paper_table, by_default=False, joined=_joined, galleries=_galleries)
SWEEP_STAGE = Stage(sweep_tasks, AttackResult, paper_sweep_table, in_parts=True, by_default=False)  # its Figure 6
