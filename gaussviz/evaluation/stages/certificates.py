"""The smallest attacks found, beside the certified radius that another stage has proven."""

import math
from collections.abc import Iterator
from functools import partial
from statistics import median, median_low

import torch
from pydantic import computed_field

from gaussviz.attacks.geometry import L2
from gaussviz.certificates.proof import NORMS, Radius
from gaussviz.evaluation.context import FEW_SEARCHED, Context
from gaussviz.evaluation.stages.base import Estimate, Figures, Stage, Task
from gaussviz.evaluation.tables import Cell, Evaluations, Finding, Table, having, noted, proof_words, radius_cell
from gaussviz.formats import ceiled, counted, floored, ratio_text, stretch_text
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier
from gaussviz.results import Evaluation, Share


class CertificatesResult(Record):
    lipschitz: float | None
    smallest_attacks: list[float | None]  # for each attacked image; 0 if it is wrong from the start
    lipschitz_gap: float | None  # the median of how many times larger such an attack is than its Lipschitz radius
    # These are not stored here. `_joined` reads them from the stage that proves them:
    radius: Radius | None = None
    certified: dict[str, Share] = {}  # by L2 radius: images that are correct and proven to stay so
    certified_held: dict[str, Share] = {}  # and that are accepted too
    radii: list[float] = []  # of the first attacked images

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_radius(self) -> float:
        return self.radius.value if self.radius else 0

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_held_radius(self) -> float:
        return self.median_radius

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_smallest_attack(self) -> float | None:
        """None where most images withstood the search."""
        size = median_low(math.inf if size is None else size for size in self.smallest_attacks)
        return size if size < math.inf else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def median_attack_over_radius(self) -> float | None:
        return _median_ratio(self.smallest_attacks, self.radii)


def _median_ratio(attacks: list[float | None], radii: list[float]) -> float | None:
    ratios = [size / radius for size, radius in zip(attacks, radii, strict=False) if size and radius]
    return median(ratios) if ratios else None


def _smallest(context: Context) -> list[float | None]:
    sample = context.first(context.searched)
    versions = (each[: len(sample.rows)] for each in (sample.images, context.smallest_attacks, *context.found))
    lengths = [L2.size(images - sample.images).masked_fill(~sample.is_broken(images), math.inf) for images in versions]
    return [round(size, 6) if size < math.inf else None for size in torch.stack(lengths).amin(dim=0).tolist()]


def _measure(context: Context) -> CertificatesResult:
    attacks = _smallest(context)
    if not context.prover.network:
        return CertificatesResult(lipschitz=None, smallest_attacks=attacks, lipschitz_gap=None)
    proof = context.prover.lipschitz_proof(context.sample.images)
    return CertificatesResult(
        lipschitz=proof.lipschitz if math.isfinite(proof.lipschitz) else None,
        smallest_attacks=attacks,
        lipschitz_gap=_median_ratio(attacks, proof.radius.tolist()),
    )


def tasks(context: Context) -> Iterator[Task]:
    yield Task("", "Smallest attacks", partial(_measure, context), bool(context.test), context.searched, searched=True)


def _needs(model: Classifier) -> tuple[str, ...]:
    return ("smoothing",) if model.traits.smoothed else ("bounds",)


def _joined(result: CertificatesResult, evaluation: Evaluation) -> CertificatesResult:
    if (votes := evaluation.smoothing) and votes.built_for:
        shares = dict.fromkeys(("certified", "certified_held"), votes.certified)
        return result.model_copy(update=shares | {"radius": votes.radius, "radii": votes.radii})
    return result.model_copy(update=dict(evaluation.bounds.get(L2.name, ())))


def certificate_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, _, result in having(evaluations, "certificates"):
        attack, ratio = result.median_smallest_attack, result.median_attack_over_radius
        cells = {
            "Lipschitz bound": result.lipschitz and stretch_text(result.lipschitz),
            "Median certified radius": radius_cell(result.radius) if result.radius else "no proof",
            "Median smallest attack": None if attack is None else Cell(ceiled(attack), _of(result.smallest_attacks)),
            "Attack ÷ radius": ratio and Cell(ratio_text(ratio), _of(result.radii[: len(result.smallest_attacks)])),
        }
        rows.append(start | cells)
    note = (
        "Sizes are L2 norms, with pixels from 0 to 1. The Lipschitz bound is the most that the network can "
        "stretch a change. "
        "The smallest attack is the "
        "least change found that makes another class the nearest. A wrong answer counts as 0 in both medians, and a "
        "rejected image has radius 0."
    )
    return Table.of("Certified radius and smallest attack", noted(evaluations, note), rows)


def _of(images: list[float]) -> str:
    return f"of {counted(len(images))}"


def _finding(evaluation: Evaluation) -> Finding | None:
    result, linf = evaluation.certificates, evaluation.bounds.get("linf")
    if result is None:
        return None
    size, sentences = result.median_smallest_attack, []
    if radius := result.radius:
        sentences.append(f"The median certified L2 radius of {counted(radius.images)}, {proof_words(radius)}.")
    if linf:
        sentences.append(f"In {NORMS['linf']} it is {floored(linf.radius.value)}, of {linf.radius.images:,}.")
    if size is not None:
        sentences.append(f"The median smallest attack found is {ceiled(size)} in L2, {_of(result.smallest_attacks)}.")
    if radius is None:
        return Finding("Proof", "none", " ".join(["This network has no deterministic proof.", *sentences]))
    return Finding("Proof", f"radius {floored(radius.value)}", " ".join(sentences))


def _figures(result: CertificatesResult, evaluation: Evaluation) -> Figures:
    images = result.radius.images if result.radius else evaluation.accuracy.rejected.total
    yield "median_radius", Estimate(result.median_radius, images)
    if result.median_smallest_attack is not None:
        yield "median_smallest_attack", Estimate(result.median_smallest_attack, len(result.smallest_attacks))
    yield from ((f"certified.{radius}", share) for radius, share in result.certified_held.items())


STAGE = Stage(
    tasks,
    CertificatesResult,
    certificate_table,
    version=2,
    passes=500,
    needs=_needs,
    joined=_joined,
    figures=_figures,
    shares=("certified",),
    sizes=("median_radius", "median_smallest_attack"),
    question="Proof",
    finding=_finding,
    is_partial=lambda result, _, usual: len(result.smallest_attacks) < min(usual, FEW_SEARCHED),
)
