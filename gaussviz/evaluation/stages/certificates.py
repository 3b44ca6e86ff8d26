"""The Lipschitz radii of all test images and the best radii of a few, beside the smallest attacks found."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median, median_low

import torch
from pydantic import computed_field
from torch import Tensor

from gaussviz.attacks.base import parse_eps
from gaussviz.attacks.defaults import sizes
from gaussviz.attacks.geometry import L2
from gaussviz.certificates.proof import NORMS
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import Best, quickest_is_best
from gaussviz.data.images import Labelled
from gaussviz.evaluation.context import Context
from gaussviz.evaluation.stages.base import Estimate, Figures, Stage, Task
from gaussviz.evaluation.stages.smoothing import hardened_finding
from gaussviz.evaluation.tables import (
    SHARES,
    Cell,
    Evaluations,
    Finding,
    Table,
    certified_cells,
    having,
    noted,
    optional,
)
from gaussviz.formats import ceiled, floored, ratio_text, size_text, stretch_text
from gaussviz.models.card import Record
from gaussviz.results import Evaluation, Share

_BEST_IMAGES = 20
_ROUND_THE_MEDIAN = 25  # images on either side


class CertificatesResult(Record):
    lipschitz: float | None
    median_radius: float  # of the test images that are classified correctly
    certified: dict[str, Share]  # by L2 radius: test images that are correct and proven to stay so
    # The gate's figures, in which an image that is wrong or rejected has a radius of 0:
    median_held_radius: float | None = None
    certified_held: dict[str, Share] = {}
    # For each attacked image, both 0 if it is wrong from the start:
    radii: list[float]
    smallest_attacks: list[float | None]
    best_radii: dict[str, list[float]] = {}  # by norm, for the first of those, where a slower proof may do better

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_smallest_attack(self) -> float | None:
        return _median([size for size in self.smallest_attacks if size])

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_attack_over_radius(self) -> float | None:
        pairs = zip(self.smallest_attacks, self.radii, strict=True)
        return _median([size / radius for size, radius in pairs if size and radius])

    def best(self) -> "CertificatesResult":
        """The same by the best L2 proof, on the images that have one."""
        if not (radii := self.best_radii.get("l2")):
            return self
        certified = {size: Share.of(torch.tensor(radii) > parse_eps(size)) for size in self.certified}
        figures = {"median_radius": _median_of_right(radii), "certified": certified, "certified_held": {}}
        return self.model_copy(
            update=figures | {"radii": radii, "smallest_attacks": self.smallest_attacks[: len(radii)]}
        )


def _median_of_right(radii: Sequence[float]) -> float:
    return median_low([radius for radius in radii if radius] or [0.0])


def best_radii(prover: Prover, few: Labelled) -> dict[str, list[float]]:
    """0 for a wrong answer."""
    norms = (
        norm for norm in prover.model.card.norms if prover.model.noise is None and not quickest_is_best(prover, norm)
    )
    proofs = {norm: Best().prove(prover, few.images[:_BEST_IMAGES], norm) for norm in norms}
    labels = few.labels[:_BEST_IMAGES].cpu()
    return {norm: _floored(proof.radius * (proof.label == labels)).tolist() for norm, proof in proofs.items()}


def _floored(radii: Tensor) -> Tensor:
    """To six decimals or, where that would leave nothing, to three digits."""
    unit = (10 ** (radii.log10().floor() - 2)).clamp(1e-300, 1e-6)
    return (radii / unit).floor() * unit


def _if_held(context: Context, radii: Tensor) -> Tensor:
    return radii.nan_to_num().masked_fill(context.scored(context.data).outlier, 0)


def _worth_proving(context: Context, rough: Tensor) -> Tensor:
    """(N,): the sample, whatever may count as certified, and the images round the median of the `rough` radii."""
    wanted = rough > min(sizes(context.model).radii) / 2
    wanted[context.sample.rows] = True
    for radii in (rough, _if_held(context, rough)):
        middle = int((~radii.isnan()).sum()) // 2
        wanted[radii.argsort()[max(0, middle - _ROUND_THE_MEDIAN) : middle + _ROUND_THE_MEDIAN]] = True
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
    held = _if_held(context, radii)
    return CertificatesResult(
        lipschitz=lipschitz if math.isfinite(lipschitz) else None,
        median_radius=float(radii.nanmedian().nan_to_num()),
        certified={size_text(radius): Share.of(radii > radius) for radius in sizes(context.model).radii},
        median_held_radius=float(held.median()),
        certified_held={size_text(radius): Share.of(held > radius) for radius in sizes(context.model).radii},
        radii=_floored(radii[context.sample.rows].nan_to_num()).tolist(),
        smallest_attacks=_smallest(context),
        best_radii=best_radii(context.prover, Labelled(context.sample.images, context.sample.labels)),
    )


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "Certificates", partial(_measure, context), bool(context.test), context.count(), searched=True)


def _median(values: Sequence[float]) -> float | None:
    return median(values) if values else None


def certificate_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, quick in having(evaluations, "certificates"):
        result, proven = quick.best(), quick.lipschitz is not None
        count = f"of {len(result.radii)}" if result.best_radii else ""
        linf = result.best_radii.get("linf")
        cells = {
            "L": stretch_text(result.lipschitz) if proven else "no proof",
            "Median certified radius": Cell(floored(result.median_radius), count) if proven else None,
            "In L∞": Cell(floored(_median_of_right(linf)), count) if linf else None,
            "Median smallest attack": optional(result.median_smallest_attack, ceiled),
            "Attack ÷ radius": optional(result.median_attack_over_radius, ratio_text),
        }
        certified = certified_cells(
            result.certified, "Certified accuracy" if evaluations[name].labelled else "Certified"
        )
        if result.certified_held != result.certified:
            certified |= certified_cells(result.certified_held, "Also accepted")
        rows.append(start | cells | (certified if proven else {}))
    note = (
        "Sizes are L2 norms, with pixels from 0 to 1. “Certified” counts the images, accepted or not, that are "
        "correct and proven to stay so. The proof is the best that we have: the Lipschitz bound L on all test images "
        f"or, where slower linear bounds do better, those on the first {_BEST_IMAGES} attacked images. "
        "The smallest attack is the least change found that makes another class the nearest, for the attacked "
        "images that start out correct."
    )
    return Table.of("Certificates", noted(evaluations, note, SHARES), rows)


def _finding(evaluation: Evaluation) -> Finding | None:
    if voted := hardened_finding(evaluation):
        return voted
    if (proofs := evaluation.certificates) is None:
        return None
    size = proofs.median_smallest_attack
    attack = f" The median smallest attack found is {ceiled(size)} in L2." if size else ""
    if few := proofs.best_radii:
        radii = " and ".join(f"{floored(_median_of_right(each))} in {NORMS[norm]}" for norm, each in few.items())
        sentence = f"The median certified radius, by the best proof on {len(proofs.best().radii)} images.{attack}"
        return Finding("Proof", f"radius {radii.removesuffix(' in L2')}", sentence)
    if (bounds := evaluation.bounds.get("l2")) and bounds.median_radius > 1.5 * proofs.median_radius:
        sentence = f"The median certified L2 radius, by linear bounds on {bounds.images:,} images.{attack}"
        return Finding("Proof", f"radius {floored(bounds.median_radius)}", sentence)
    if proofs.lipschitz is None:
        return Finding("Proof", "none", f"This network has no Lipschitz proof.{attack}")
    return Finding("Proof", f"radius {floored(proofs.median_radius)}", f"The median certified L2 radius.{attack}")


def _figures(result: CertificatesResult, evaluation: Evaluation) -> Figures:
    if result.median_held_radius is not None:
        yield "median_radius", Estimate(result.median_held_radius, evaluation.accuracy.rejected.total)
    attack = median_low(math.inf if size is None else size for size in result.smallest_attacks)  # 0 if it is wrong
    yield "median_smallest_attack", Estimate(attack, len(result.smallest_attacks)) if attack < math.inf else None
    yield from ((f"certified.{radius}", share) for radius, share in result.certified_held.items())


STAGE = Stage(
    tasks,
    CertificatesResult,
    certificate_table,
    gate_needs=("certified_held",),
    figures=_figures,
    shares=("certified",),
    sizes=("median_radius", "median_smallest_attack"),
    question="Proof",
    finding=_finding,
    is_partial=lambda result, _, usual: len(result.radii) < usual,
)
