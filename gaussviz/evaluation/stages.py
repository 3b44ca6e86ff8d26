"""Measure a model: accuracy, outlier detection, certificates, the paper's attacks and the worst case."""

import base64
import math

import torch
from torch import Tensor

from gaussviz.attacks import defaults, objectives
from gaussviz.attacks.attack_detector import attack_detector
from gaussviz.attacks.geometry import BALLS, L2, LINF, per_image, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.paper import PAPER_ATTACKS, PAPER_EPS
from gaussviz.attacks.pgd import best_iterate
from gaussviz.attacks.smallest import smallest_attack
from gaussviz.attacks.worst_case import worst_case, worst_cases
from gaussviz.certificates.radii import Prover
from gaussviz.data.prepare import to_png
from gaussviz.data.split import Labelled, Split
from gaussviz.detectors.metrics import detection
from gaussviz.evaluation.results import LETTERS, Attacked, Certificates, Clean, Evaluation, Example, OutlierResult
from gaussviz.inference.features import (
    ScoredFeatures,
    centroid_agreement,
    familiar_images,
    images_of,
    score_images,
    score_set,
)
from gaussviz.inference.outlier_sets import outlier_sets
from gaussviz.listener import QUIET, Listener
from gaussviz.maps.projections import centroid_distances
from gaussviz.models.classifier import Classifier
from gaussviz.reporting.formats import size_text

OUTLIER_RADIUS = 0.5
GALLERY_SIZE, GALLERY_CONFIDENCE = 12, 0.7


@torch.no_grad()
def evaluate(model: Classifier, listener: Listener = QUIET, count: int | None = None) -> Evaluation:
    """Attacks take the first `count` test images, by default as many as is bearable. Everything else takes them all."""
    from gaussviz.attacks.paper import paper_attack

    test, weights_hash, prover = familiar_images(model).images, model.weights_hash(), Prover(model)
    count, sweeps = count or defaults.effort(model).evaluated, defaults.sizes(model).budgets
    total = 4 + len(PAPER_ATTACKS) + sum(map(len, sweeps.values()))
    stages = iter(range(total))

    def announce(stage: str) -> None:
        listener.stage(stage, next(stages) / total)

    announce("Accuracy and outliers")
    scored = score_set(model, weights_hash, model.card.data)
    sample = test.take(slice(count), model.device)
    strangers = _measure_outliers(model, prover, scored, count)

    found = {}
    for name, method in PAPER_ATTACKS.items():
        announce(f"The paper's {method.title}")
        found[name] = paper_attack(model, *sample, name)
    announce("Smallest attacks")
    parts = zip(sample.images.split(model.batch), sample.labels.split(model.batch), strict=True)
    known = [*found.values(), torch.cat([smallest_attack(model, *part, targets=3).images for part in parts])]

    swept: dict[str, dict[float, Tensor]] = {norm: {} for norm in sweeps}
    for norm, budgets in sweeps.items():
        search = worst_cases(model, *sample, norm, budgets, known, thorough=True)
        for eps in budgets:
            announce(f"Worst case, {BALLS[norm].symbol} {size_text(eps)}")
            swept[norm][eps] = next(search)

    announce("Most confident mistakes")
    unbounded = worst_case(model, *sample, "linf", 1.0, thorough=True)
    linf, l2, free = (
        maximise_confidence(model, sample, images, norm, eps)
        for images, norm, eps in (
            (swept["linf"][PAPER_EPS], "linf", PAPER_EPS),
            (swept["l2"][PAPER_EPS], "l2", PAPER_EPS),
            (unbounded, "linf", 1.0),
        )
    )
    swept["linf"][PAPER_EPS], swept["l2"][PAPER_EPS] = linf, l2
    worst = {"fgsm": linf, "pgd-linf": linf, "pgd-l2": l2, "cw": free}

    def judged(attacks: dict[str, Tensor]) -> dict[str, Attacked]:
        return {
            name: score_attack(model, sample, images, None if name == "cw" else PAPER_EPS)
            for name, images in attacks.items()
        }

    announce("Certificates")
    return Evaluation(
        weights_hash=weights_hash,
        data=model.card.data,
        method=model.card.method,
        classes=model.classes,
        clean=measure_clean(model, scored),
        strangers=strangers,
        certificates=_measure_certificates(model, prover, test, sample, known + list(swept["l2"].values())),
        protocol=judged(found),
        worst=judged(worst),
        sweeps={
            norm: [score_attack(model, sample, images, eps) for eps, images in runs.items()]
            for norm, runs in swept.items()
        },
        gallery=_gallery(model, sample, linf),
    )


def calibration_error(confidence: Tensor, correct: Tensor, bins: int = 15) -> float:
    """The gap between accuracy and mean confidence in each bin of confidence, weighted by the bin's size."""
    index = (confidence * bins).long().clamp(max=bins - 1)
    return float(index.bincount(correct.double() - confidence, bins).abs().sum() / len(confidence))


def measure_clean(model: Classifier, scored: ScoredFeatures) -> Clean:
    correct, apart = scored.predicted == scored.labels, centroid_distances(model.head)
    return Clean(
        count=len(correct),
        correct=int(correct.sum()),
        rejected=int(scored.outlier.sum()),
        mean_confidence=float(scored.confidence.mean()),
        calibration_error=calibration_error(scored.confidence, correct),
        confident=int((scored.confidence > 0.5).sum()),
        confusions=scored.confusions().tolist(),
        centroid_distances=None if apart is None else apart.double().round(decimals=4).tolist(),
        nearest_centroid_agrees=centroid_agreement(model, scored),
    )


def _measure_outliers(
    model: Classifier, prover: Prover, familiar: ScoredFeatures, count: int
) -> dict[str, OutlierResult]:
    def measured(title: str, strange: ScoredFeatures, images: Split) -> OutlierResult:
        detected = detection(familiar.score, strange.score)
        # Float64 is slow, so it is spent only on the images that have a chance.
        rough = prover.prove(strange.features.to(next(prover.head.parameters()))).outlier_radius.cpu()
        proof = prover.prove(prover.embed(images.part(rough > OUTLIER_RADIUS / 2)))
        return OutlierResult(
            title=title,
            count=len(strange),
            auroc=detected.auroc,
            aupr=detected.aupr,
            fpr95=detected.fpr95,
            rejected=int(strange.outlier.sum()),
            mean_confidence=float(strange.confidence.mean()),
            confident=int((strange.confidence > 0.5).sum()),
            certified=int((proof.outlier_radius > OUTLIER_RADIUS).sum()),
        )

    weights_hash, results = model.weights_hash(), {}
    present = {
        part: found for part, key in outlier_sets(model, weights_hash).items() if (found := images_of(model, key))
    }
    for part, found in present.items():
        results[part] = measured(found.title, score_set(model, weights_hash, found.key), found.images)
    first, eps = next(iter(present.values())), defaults.sizes(model).detector_budget
    disguised = attack_detector(model, first.images.take(slice(count)).images, eps)
    title, unlabelled = f"{first.title}, attacked at L∞ {size_text(eps)}", torch.zeros(len(disguised))
    return results | {"disguised": measured(title, score_images(model, disguised), Split.of(disguised, unlabelled))}


def _ends(model: Classifier, sample: Labelled, attacked: Tensor) -> tuple[Tensor, Tensor]:
    """Each attacked image's outcome (N,) and log-confidences (N, c)."""
    clean, after = (model.head(model.embed_all(images)) for images in (sample.images, attacked))
    return outcomes(model, after, sample.labels, clean), after


def score_attack(model: Classifier, sample: Labelled, attacked: Tensor, eps: float | None) -> Attacked:
    ends, log_confidences = _ends(model, sample, attacked)
    confidence = log_confidences[ends == Outcome.FOOLED].amax(dim=1).exp()
    return Attacked(
        eps=eps,
        ends="".join(LETTERS[end] for end in ends.tolist()),
        mean_confidence=float(confidence.mean()) if len(confidence) else None,
        confident=int((confidence > 0.5).sum()),
    )


def maximise_confidence(model: Classifier, sample: Labelled, attacked: Tensor, norm: str, eps: float) -> Tensor:
    """The worst case stops at the shore. Carry each fooled image on toward the centroid that accepted it."""
    ends, log_confidences = _ends(model, sample, attacked)
    fooled = ends == Outcome.FOOLED
    victims, inland = sample.take(fooled), objectives.confidence(model.head, log_confidences[fooled].argmax(dim=1))
    bolder = best_iterate(model, victims.images, inland, BALLS[norm], eps, attacked[fooled])
    still_fooled = per_image(_ends(model, victims, bolder)[0] == Outcome.FOOLED)
    return attacked.index_put((fooled,), torch.where(still_fooled, bolder, attacked[fooled]))


def _measure_certificates(
    model: Classifier, prover: Prover, test: Split, sample: Labelled, attacks: list[Tensor]
) -> Certificates:
    proof = prover.prove(prover.embed(test)).to("cpu")
    correct = proof.label == test.labels
    radii = proof.radius * correct
    sizes = [
        L2.size(images - sample.images).masked_fill(
            model.head(model.embed_all(images)).argmax(dim=1) == sample.labels, math.inf
        )
        for images in (sample.images, *attacks)
    ]
    return Certificates(
        lipschitz=proof.lipschitz if proof.proven else None,
        median_radius=float(radii[correct].median().nan_to_num()),
        certified={size_text(radius): int((radii > radius).sum()) for radius in defaults.sizes(model).radii},
        radii=(_floored(radii[: len(sample.labels)])).tolist(),
        smallest_attacks=[
            round(size, 6) if size < math.inf else None for size in torch.stack(sizes).amin(dim=0).tolist()
        ],
    )


def _floored(radii: Tensor) -> Tensor:
    """To six decimals or, where that would leave nothing, to three digits."""
    unit = (10 ** (radii.log10().floor() - 2)).clamp(1e-300, 1e-6)
    return (radii / unit).floor() * unit


def _gallery(model: Classifier, sample: Labelled, attacked: Tensor) -> list[Example]:
    """The first few confident mistakes, judged on the 8-bit images that are shown."""
    saved = round_to_8_bits(attacked, sample.images, LINF, PAPER_EPS)
    ends, log_confidences = _ends(model, sample, saved)
    confidence, predicted = log_confidences.exp().max(dim=1)
    chosen = ((ends == Outcome.FOOLED) & (confidence >= GALLERY_CONFIDENCE)).nonzero()[:GALLERY_SIZE, 0]
    return [
        Example(
            index=index,
            label=int(sample.labels[index]),
            predicted=int(predicted[index]),
            confidence=float(confidence[index]),
            png=base64.b64encode(to_png(saved[index].cpu())).decode(),
        )
        for index in chosen.tolist()
    ]
