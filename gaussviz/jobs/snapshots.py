"""An exact picture of some validation images after each epoch."""

import copy

import torch
from pydantic import ValidationError

from gaussviz.jobs.registry import Job
from gaussviz.listener import Epoch
from gaussviz.maps.projections import exact_view
from gaussviz.models.card import Record
from gaussviz.storage import write_atomically

POINTS = 800
Place = tuple[float, float]


class Snapshot(Record):
    shown: list[int]  # all classes at d = 2, and otherwise a pair
    names: list[str]  # of those
    axes: tuple[str, str]
    places: list[Place]
    labels: list[int]
    centroids: list[Place]  # of the shown classes, where they have islands that are discs
    radii: list[float]
    floored: bool  # the vertical axis is a distance


def snapshot(job: Job, number: int) -> Snapshot | None:
    try:
        return Snapshot.model_validate_json((job.folder / f"{number}.json").read_bytes())
    except (OSError, ValidationError):
        return None


def _pair(epoch: Epoch) -> tuple[int, int]:
    """The two commonest classes, which do not change from epoch to epoch."""
    first, second = (
        epoch.labels.bincount(minlength=epoch.head.classes).argsort(descending=True, stable=True)[:2].tolist()
    )
    return first, second


def write_snapshot(job: Job, epoch: Epoch) -> None:
    head, classes = copy.deepcopy(epoch.head).cpu().double().requires_grad_(False), epoch.classes
    view, labels = exact_view(head, epoch.features.shape[1], _pair(epoch)), epoch.labels.cpu()
    own = torch.isin(labels, torch.tensor(view.classes))
    rows = (~own).argsort(stable=True)[:POINTS]  # those of the shown classes first
    shores, centroids, radii = head.shore_radii(), [], []
    if shores is not None and view.centroids is not None:
        centroids, radii = view.centroids.tolist(), shores[view.classes].tolist()
    taken = Snapshot(
        shown=view.classes,
        names=[classes[k] for k in view.classes],
        axes=view.axes(classes),
        places=view.place(epoch.features.cpu()[rows]).round(decimals=3).tolist(),
        labels=labels[rows].tolist(),
        centroids=centroids,
        radii=radii,
        floored=view.floor[1] == 0,
    )
    write_atomically(job.folder / f"{epoch.number}.json", taken.model_dump_json().encode())
