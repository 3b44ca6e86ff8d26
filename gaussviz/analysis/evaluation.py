"""Measure a model: accuracy, outlier detection, certificates, the paper's attacks and the worst case."""

import base64
import math
from collections.abc import Callable

import torch
from torch import Tensor

from gaussviz.analysis.results import LETTERS, Attacked, Certificates, Clean, Evaluation, Example, Strangers
from gaussviz.analysis.strangers import as_strangers, detection, disguise, strange_images, strange_sets
from gaussviz.analysis.survey import Survey, centroid_agreement, familiar_images, survey
from gaussviz.analysis.views import centroid_distances
from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import BALLS, L2, LINF, per_image, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.settings import METHODS, PAPER_EPS
from gaussviz.attacks.smallest import smallest_attack
from gaussviz.attacks.worst import summit, worst_case, worst_cases
from gaussviz.certificates.radii import certify
from gaussviz.data.prepare import to_png
from gaussviz.data.sets import Labelled
from gaussviz.models.classifier import BATCH, Classifier

ATTACKED_IMAGES = 1000
BUDGETS = {"linf": (0.025, 0.05, PAPER_EPS, 0.15, 0.2, 0.3), "l2": (PAPER_EPS, 0.5, 1.0, 1.58, 2.0, 3.0)}
HEADLINE_RADII = (0.5, 1.0, 1.58)
OUTLIER_RADIUS = 0.5
GALLERY_SIZE, GALLERY_CONFIDENCE = 12, 0.7
STAGES = 4 + len(METHODS) + sum(map(len, BUDGETS.values()))


@torch.no_grad()
def evaluate(
    model: Classifier, report: Callable[[str, float], None] = lambda *_: None, count: int = ATTACKED_IMAGES
) -> Evaluation:
    """Attacks take the first `count` test images; everything else takes them all.

    `report` hears each stage's name and the share of the stages that are done.
    """
    from gaussviz.attacks.reference import paper_attack  # advertorch is slow to import

    stages = iter(range(STAGES))

    def announce(stage: str) -> None:
        report(stage, next(stages) / STAGES)

    announce("Accuracy and outliers")
    test = familiar_images(model)
    surveyed = survey(model, test)
    sample = Labelled(*(part[:count].to(model.device) for part in test))
    strangers = measure_strangers(model, surveyed, count)

    found = {}
    for name, method in METHODS.items():
        announce(f"The paper's {method.title}")
        found[name] = paper_attack(model, *sample, name)
    announce("Smallest attacks")
    parts = zip(sample.images.split(BATCH), sample.labels.split(BATCH), strict=True)
    known = [*found.values(), torch.cat([smallest_attack(model, *part, targets=3).images for part in parts])]

    swept: dict[str, dict[float, Tensor]] = {norm: {} for norm in BUDGETS}
    for norm, budgets in BUDGETS.items():
        search = worst_cases(model, *sample, norm, budgets, known)
        for eps in budgets:
            announce(f"Worst case, {BALLS[norm].symbol} {eps:g}")
            swept[norm][eps] = next(search)

    announce("Most confident mistakes")
    unbounded = worst_case(model, *sample, "linf", 1.0)
    linf, l2, free = (
        _embolden(model, sample, images, norm, eps)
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
            name: judge(model, sample, images, None if name == "cw" else PAPER_EPS) for name, images in attacks.items()
        }

    announce("Certificates")
    return Evaluation(
        weights_hash=model.weights_hash(),
        data=model.card.data,
        method=model.card.method,
        classes=model.classes,
        clean=measure_clean(model, surveyed),
        strangers=strangers,
        certificates=_measure_certificates(model, test, sample, known + list(swept["l2"].values())),
        protocol=judged(found),
        worst=judged(worst),
        sweeps={
            norm: [judge(model, sample, images, eps) for eps, images in runs.items()] for norm, runs in swept.items()
        },
        gallery=_gallery(model, sample, linf),
    )


def calibration_error(confidence: Tensor, correct: Tensor, bins: int = 15) -> float:
    """The gap between accuracy and mean confidence in each bin of confidence, weighted by the bin's size."""
    index = (confidence * bins).long().clamp(max=bins - 1)
    return float(index.bincount(correct.double() - confidence, bins).abs().sum() / len(confidence))


def measure_clean(model: Classifier, surveyed: Survey) -> Clean:
    correct, apart = surveyed.predicted == surveyed.labels, centroid_distances(model.head)
    return Clean(
        count=len(correct),
        correct=int(correct.sum()),
        rejected=int(surveyed.outlier.sum()),
        mean_confidence=float(surveyed.confidence.mean()),
        calibration_error=calibration_error(surveyed.confidence, correct),
        confident=int((surveyed.confidence > 0.5).sum()),
        confusions=surveyed.confusions().tolist(),
        centroid_distances=None if apart is None else apart.double().round(decimals=4).tolist(),
        nearest_centroid_agrees=centroid_agreement(model, surveyed),
    )


def measure_strangers(model: Classifier, familiar: Survey, count: int) -> dict[str, Strangers]:
    data = model.card.data
    sets = {key: (title, strange_images(data, key)) for key, title in strange_sets(data).items()}
    title, other = sets["other"]
    sets["disguised"] = (
        f"{title}, attacked at L∞ {PAPER_EPS:g}",
        as_strangers(disguise(model, other.images[:count], PAPER_EPS)),
    )
    measured = {}
    for key, (title, images) in sets.items():
        strange = survey(model, images)
        detected = detection(familiar.score, strange.score)
        measured[key] = Strangers(
            title=title,
            count=len(strange.score),
            auroc=detected.auroc,
            aupr=detected.aupr,
            fpr95=detected.fpr95,
            rejected=int(strange.outlier.sum()),
            mean_confidence=float(strange.confidence.mean()),
            confident=int((strange.confidence > 0.5).sum()),
            certified=int((certify(model, images.images).outlier_radius > OUTLIER_RADIUS).sum()),
        )
    return measured


def _ends(model: Classifier, sample: Labelled, attacked: Tensor) -> tuple[Tensor, Tensor]:
    """Each attacked image's outcome (N,) and log-confidences (N, c)."""
    clean, after = (model.head(model.embed_all(images)) for images in (sample.images, attacked))
    return outcomes(model, after, sample.labels, clean), after


def judge(model: Classifier, sample: Labelled, attacked: Tensor, eps: float | None) -> Attacked:
    ends, log_confidences = _ends(model, sample, attacked)
    confidence = log_confidences[ends == Outcome.FOOLED].amax(dim=1).exp()
    return Attacked(
        eps=eps,
        ends="".join(LETTERS[end] for end in ends.tolist()),
        mean_confidence=float(confidence.mean()) if len(confidence) else None,
        confident=int((confidence > 0.5).sum()),
    )


def _embolden(model: Classifier, sample: Labelled, attacked: Tensor, norm: str, eps: float) -> Tensor:
    """The worst case stops at the shore. Carry each fooled image on toward the centroid that accepted it."""
    ends, log_confidences = _ends(model, sample, attacked)
    fooled = ends == Outcome.FOOLED
    victims, inland = sample.take(fooled), objectives.confidence(model.head, log_confidences[fooled].argmax(dim=1))
    bolder = summit(model, victims.images, inland, BALLS[norm], eps, attacked[fooled])
    still_fooled = per_image(_ends(model, victims, bolder)[0] == Outcome.FOOLED)
    return attacked.index_put((fooled,), torch.where(still_fooled, bolder, attacked[fooled]))


def _measure_certificates(model: Classifier, test: Labelled, sample: Labelled, attacks: list[Tensor]) -> Certificates:
    proof = certify(model, test.images)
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
        certified={f"{radius:g}": int((radii > radius).sum()) for radius in HEADLINE_RADII},
        radii=((radii[: len(sample.labels)] * 1e6).floor() / 1e6).tolist(),
        smallest_attacks=[
            round(size, 6) if size < math.inf else None for size in torch.stack(sizes).amin(dim=0).tolist()
        ],
    )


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
