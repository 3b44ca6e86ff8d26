"""Recorded attacks, which all visitors share."""

from torch import Tensor

from app import maps
from app.store import Model, cached
from app.subject import Subject
from gaussviz.analysis.journey import Journey, Plan, record
from gaussviz.analysis.verdicts import Verdicts
from gaussviz.listener import QUIET, Listener


@cached(24)
def _recording(model: Model, key: str, planned: Plan) -> list[Journey]:
    """A box for the journey. It is filled outside the cache, so that the page can show its progress."""
    return []


def of_crowd(model: Model, key: str, images: Tensor, labels: Tensor, planned: Plan, listener: Listener) -> Journey:
    if not (box := _recording(model, key, planned)):
        box.append(record(model.network, images, labels, planned, model.judge if len(images) == 1 else None, listener))
    return box[0]


def of_one(model: Model, chosen: Subject, verdict: Verdicts, planned: Plan, listener: Listener = QUIET) -> Journey:
    labels = verdict.presumed_labels(chosen.label_in(model))
    return of_crowd(model, f"{chosen.key} {int(labels)}", chosen.image[None], labels, planned, listener)


def usual_plan(model: Model) -> Plan:
    return Plan("pgd-linf", model.sizes.usual["linf"], model.effort.steps, "pull")


def look_ahead(model: Model, chosen: Subject, verdict: Verdicts) -> None:
    """Record the usual attack while the visitor is still reading, so that the Attack page opens at once."""
    if model.effort.brisk:
        journey = of_one(model, chosen, verdict, usual_plan(model))
        maps.exact_map(model, journey.pair(), journey.features[:, 0])
