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

_ROUND_THE_MEDIAN = 25  # images on either side


def _floored(radii: Tensor) -> Tensor:
    """To six decimals or, where that would leave nothing, to three digits."""
    unit = (10 ** (radii.log10().floor() - 2)).clamp(1e-300, 1e-6)
    return (radii / unit).floor() * unit


def _worth_proving(context: Context, rough: Tensor) -> Tensor:
    """(N,): the sample, whatever may count as certified, and the images round the median of the `rough` radii."""
    wanted = (rough > min(sizes(context.model).radii) / 2) | (torch.arange(len(rough)) < context.count())
    middle = int((~rough.isnan()).sum()) // 2
    wanted[rough.argsort()[max(0, middle - _ROUND_THE_MEDIAN) : middle + _ROUND_THE_MEDIAN]] = True
    return wanted


def _radii(context: Context) -> Tensor:
    """(N,), for all the test images: NaN for a wrong answer.

    A proof runs in float64, which is slow. Float32 features tell on which images one can change a figure.
    """
    prover, labels = context.prover, context.labels
    rough = prover.prove(context.scored(context.data).features.to(next(prover.head.parameters()))).to("cpu")
    radii = rough.radius.masked_fill(rough.label != labels, math.nan)
    if prover.network:
        wanted = _worth_proving(context, radii) if rough.proven else torch.ones_like(labels, dtype=torch.bool)
        exact = prover.lipschitz_proof(context.test_set.images.part(wanted))
        radii[wanted] = exact.radius.masked_fill(exact.label != labels[wanted], math.nan)
    return radii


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
