"""The Lipschitz radii of all test images, beside the smallest attacks found on the sample."""

import math
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import L2
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.results import CertificatesResult, Share
from gaussviz.evaluation.stages.base import Task
from gaussviz.reporting.formats import size_text


def _floored(radii: Tensor) -> Tensor:
    """To six decimals or, where that would leave nothing, to three digits."""
    unit = (10 ** (radii.log10().floor() - 2)).clamp(1e-300, 1e-6)
    return (radii / unit).floor() * unit


def _radii(context: Context) -> Tensor:
    """(N,), for all the test images: NaN for a wrong answer."""
    if not context.prover.network:
        predicted = context.scored(context.data).predicted
        return torch.zeros(len(predicted), dtype=torch.float64).masked_fill(predicted != context.labels, math.nan)
    proof = context.prover.lipschitz_proof(context.test_set.images)
    return proof.radius.masked_fill(proof.label != context.labels, math.nan)


def _smallest(context: Context) -> list[float | None]:
    sample = context.sample
    lengths = [
        L2.size(images - sample.images).masked_fill(sample.log_confidences(images).argmax(1) == sample.labels, math.inf)
        for images in (sample.images, context.smallest_attacks, *context.found)
    ]
    return [round(size, 6) if size < math.inf else None for size in torch.stack(lengths).amin(dim=0).tolist()]


def _measure(context: Context) -> CertificatesResult:
    radii, lipschitz = _radii(context), context.prover.lipschitz_proof(context.sample.images[:1]).lipschitz
    return CertificatesResult(
        lipschitz=lipschitz if math.isfinite(lipschitz) else None,
        median_radius=float(radii.nanmedian().nan_to_num()),
        certified={size_text(radius): Share.of(radii > radius) for radius in sizes(context.model).radii},
        radii=_floored(radii[: context.count()].nan_to_num()).tolist(),
        smallest_attacks=_smallest(context),
    )


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "Certificates", partial(_measure, context), bool(context.test), context.count(), searched=True)
