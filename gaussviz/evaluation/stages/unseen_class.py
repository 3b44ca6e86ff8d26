"""How much of a new class is rejected, where it is like the known ones: each of those is left out in turn."""

from collections.abc import Iterator
from functools import partial

import torch

from gaussviz.adoption.frozen import can_leave_classes_out, leave_classes_out
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Stage, Task
from gaussviz.evaluation.tables import SHARES, Evaluations, Table, having, share_cell
from gaussviz.models.card import Record
from gaussviz.results import Share


class Rejections(Record):
    rejected: Share
    rejected_by_knn: Share


class UnseenClassResult(Rejections):
    classes: dict[str, Rejections]  # by the one that was left out


def _measure(context: Context) -> UnseenClassResult:
    scored = context.scored(context.data)
    found = leave_classes_out(context.model, scored, context.listener)
    ours, theirs = (Share.of(torch.cat(flags)) for flags in zip(*found.values(), strict=True))
    classes = {
        context.model.classes[left]: Rejections(rejected=Share.of(by_islands), rejected_by_knn=Share.of(by_knn))
        for left, (by_islands, by_knn) in found.items()
    }
    return UnseenClassResult(rejected=ours, rejected_by_knn=theirs, classes=classes)


def tasks(context: Context) -> Iterator[Task]:
    if not context.test or context.labelled:
        yield Task("", "Leaving each class out in turn", partial(_measure, context), bool(context.test))


def _table(evaluations: Evaluations) -> Table:
    rows = (
        start
        | {"Left out": name, "Rejected": share_cell(each.rejected), "By plain kNN": share_cell(each.rejected_by_knn)}
        for start, _, result in having(evaluations, "unseen-class")
        for name, each in (*result.classes.items(), ("All of these", result))
    )
    note = (
        "The last layer and the outlier detector were fitted again without one class, and given its test "
        "images. Expect as "
        f"much of a new class that is like the known ones. kNN is set to reject as many familiar images. {SHARES}"
    )
    return Table.of("A class that the model has not learnt", note, rows)


STAGE = Stage(
    tasks,
    UnseenClassResult,
    _table,
    applies=lambda model: (
        can_leave_classes_out(model) and not {"error", "miss"} & model.card.provenance.calibrated.keys()
    ),
    figures=lambda result, _: [("unseen_class_rejected", result.rejected)],
    shares=("unseen_class_rejected",),
)
