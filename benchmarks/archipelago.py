"""The archipelago: its layout beside UMAP's, how well it does its job beside a plain rule, and a million points."""

import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

import gaussviz
from benchmarks.browser import DRAG, chromium, click_to_details, frame_rate, rest, serving, visit
from benchmarks.timing import race, report, timed
from gaussviz.data.images import ImageSet, Split
from gaussviz.inference.features import ScoredFeatures, familiar_images, outlier_sets, score_images, score_set
from gaussviz.maps.archipelago import OUTLIERS, build_archipelago
from gaussviz.maps.layout import Layout
from gaussviz.models.classifier import Classifier
from gaussviz.store import derived
from gaussviz.store.checkpoint import save

Placer = Callable[[ScoredFeatures], Tensor]
_NEIGHBOURS, _ATTACKED, _STEPS = 10, 100, 40


def _sets(model: Classifier) -> tuple[ScoredFeatures, ScoredFeatures]:
    scored = partial(score_set, model, model.weights_hash())
    return scored(model.card.data), scored(outlier_sets(model, model.weights_hash())["other"])


def _plain_rule(layout: Layout, familiar: ScoredFeatures, log_tau: float) -> Placer:
    """On the same islands: the direction by least squares from the class means, and at sea weights 1 / (u − 1)³."""
    centres, radii = layout.centres.float(), layout.radii.float()
    means = torch.stack([familiar.penultimate[familiar.labels == k].mean(dim=0) for k in range(len(radii))])
    to_plane = torch.linalg.pinv(means - means.mean(dim=0), rtol=1e-4) @ centres
    usual = (familiar.log_confidences.amax(dim=1)[~familiar.outlier] / log_tau).sqrt().sort().values

    def place(scored: ScoredFeatures) -> Tensor:
        u = (scored.log_confidences / log_tau).sqrt()
        reach = torch.where(u <= 1, (torch.searchsorted(usual, u) / len(usual)).sqrt(), 2 - 1 / u) * radii
        views = centres + reach[..., None] * F.normalize((scored.penultimate[:, None] - means) @ to_plane, dim=2)
        at_sea = (F.normalize((u - 1).clamp(min=1e-4) ** -3, p=1, dim=1)[..., None] * views).sum(dim=1)
        clear, island = (torch.cdist(at_sea, centres) - radii).min(dim=1)
        at_sea -= clear.clamp(max=0)[:, None] * F.normalize(at_sea - centres[island], dim=1)
        return torch.where(scored.outlier[:, None], at_sea, views[torch.arange(len(u)), scored.predicted])

    return place


def _nearest(points: Tensor) -> Tensor:
    return torch.cdist(points, points).fill_diagonal_(math.inf).topk(_NEIGHBOURS, largest=False).indices


def _kept_neighbours(places: Tensor, familiar: ScoredFeatures) -> float:
    """The share of an image's nearest in feature space, within its class, that are its nearest on the map too."""
    groups = [(familiar.predicted == k) & ~familiar.outlier for k in familiar.predicted.unique()]
    kept = [(_nearest(places[own])[:, None] == _nearest(familiar.penultimate[own])[..., None]) for own in groups]
    return float(torch.cat(kept).any(dim=2).float().mean())


def _unevenness(places: Tensor, familiar: ScoredFeatures, layout: Layout) -> float:
    """The share of images that would have to move for each of an island's 12 sectors to hold as many."""
    home = familiar.predicted[~familiar.outlier]
    x, y = (places[~familiar.outlier] - layout.centres[home]).T
    cells = 12 * home + (torch.atan2(y, x) / math.tau % 1 * 12).long() % 12
    counts = cells.bincount(minlength=12 * len(layout.radii)).view(-1, 12).float()
    return float((counts - counts.mean(dim=1, keepdim=True)).clamp(min=0).sum() / counts.sum())


def quality(name: str, model: Classifier, familiar: ScoredFeatures, outliers: ScoredFeatures, eps: float) -> None:
    """Half of the outliers shape the sea, and the other half are judged."""
    shaping, judged = (outliers.take(slice(first, 2 * OUTLIERS, 2)) for first in (0, 1))
    judged, layout = judged.take(judged.outlier), build_archipelago(model, familiar, shaping).layout
    images, labels = familiar_images(model).images.take(slice(_ATTACKED))
    steps = gaussviz.attack(model, images, labels, "pgd-linf", eps, _STEPS, objective="pull")
    attacked = score_images(model, torch.cat([images, *(step.images for step in steps)]))
    at_sea = attacked.outlier.view(-1, len(images)).unfold(0, 2, 1).all(dim=2)
    rules: dict[str, Placer] = {
        "archipelago": lambda scored: layout.place(scored.penultimate, scored.log_confidences),
        "plain rule": _plain_rule(layout, familiar, model.head.log_tau),
    }
    for rule, place in rules.items():
        places, strides = place(familiar), place(attacked).view(-1, len(images), 2).diff(dim=0).norm(dim=2)
        alike = (judged.labels[_nearest(place(judged))] == judged.labels[:, None]).float().mean()
        figures = (
            f"unevenness {_unevenness(places, familiar, layout):.1%} and neighbours kept "
            f"{_kept_neighbours(places, familiar):.1%} ({len(familiar):,} images); an attack's longest step "
            f"{strides.amax(dim=0).mean():.2f} island radii, and at sea {(strides * at_sea).amax(dim=0).mean():.2f} "
            f"(means of {len(images)}); "
            f"neighbours at sea of the same kind {alike:.1%} ({len(judged):,} outliers)"
        )
        report(f"{name}, {rule}", figures)


def _beside_umap(runs: int) -> None:
    from umap import UMAP

    model = gaussviz.load("mnist-gauss")
    familiar, outliers = _sets(model)
    umap = UMAP(n_neighbors=20, min_dist=0.6, random_state=0)
    umap.fit_transform(familiar.features[:4200].numpy())  # so that compiling it is not counted
    times = race(
        {
            "archipelago": lambda: build_archipelago(model, familiar, outliers).chart.shallows(),
            "UMAP": lambda: umap.fit_transform(familiar.features.numpy()),
        },
        runs,
    )
    ours, theirs = (found.seconds for found in times.values())
    report(
        f"Laying out {len(familiar):,} images", f"{ours:.2f} s; UMAP {theirs:.1f} s, {theirs / ours:.0f} times as long"
    )
    kept = _kept_neighbours(torch.from_numpy(times["UMAP"].result), familiar)
    report("mnist-gauss, UMAP", f"neighbours kept {kept:.1%}")


def _model_with(count: int, folder: Path) -> None:
    """mnist-gauss, with so many stored features for its test images: its own, each moved a little."""
    model = gaussviz.load("mnist-gauss")
    familiar, _ = _sets(model)
    rows = torch.arange(count) % len(familiar)
    noise = torch.randn(count, familiar.features.shape[1], generator=torch.Generator().manual_seed(0))
    model.card = model.card.model_copy(update={"data": "many"})
    blank = Split.of(torch.zeros(count, 1, 1, 1, dtype=torch.uint8), familiar.labels[rows])
    with patch.dict(os.environ, GAUSSVIZ_MODELS=str(folder)):
        found = ImageSet("many", "Many", model.classes, blank)
        derived.write_features(model.weights_hash(), found, familiar.features[rows] + 0.02 * noise)
    save(model, folder / "many.safetensors")


def a_million() -> None:
    with TemporaryDirectory() as folder:
        _model_with(1_000_000, Path(folder))
        with chromium() as browser, serving(Path(folder)) as (address, server):
            visit(browser, f"{address}/?model=fashion-gauss").context.close()
            seconds, page = timed(partial(visit, browser, f"{address}/?model=many"))
            rest(page)
            click, drag = click_to_details(page), frame_rate(page, DRAG)
            tabs = [
                each for each in psutil.Process().children(recursive=True) if "--type=renderer" in str(each.cmdline())
            ]
            in_server, in_tab = server.memory_info().rss, max(tab.memory_info().rss for tab in tabs)
    figures = f"painted in {seconds:.1f} s; a click takes {click:.2f} s, a drag runs at {drag:.0f} frames a second"
    report(
        "A million points", f"{figures}; the server holds {in_server / 1e9:.2f} GB and the tab {in_tab / 1e9:.2f} GB"
    )


def main(runs: int) -> None:
    for name, eps in {"mnist-gauss": 0.2, "fashion-gauss": 0.1}.items():
        model = gaussviz.load(name)
        quality(name, model, *_sets(model), eps)
    a_million()
    _beside_umap(runs)
