"""An evaluation in a minute: one figure and a sentence for each question, and pictures of its failures."""

from collections.abc import Iterator
from typing import NamedTuple

from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.paper import PAPER_EPS
from gaussviz.evaluation.results import Evaluation, Example, Share
from gaussviz.evaluation.stages.paper import GALLERY_CONFIDENCE
from gaussviz.reporting.formats import ceiled, floored, percent, size_text

_USUAL_BUDGETS = ("linf.2/255", "linf.0.1")  # for photos, and for digits


class Finding(NamedTuple):
    question: str
    figure: str
    sentence: str


class Gallery(NamedTuple):
    title: str
    examples: list[tuple[str, Example]]  # each with what was done to it, or its file's name


def _percent(share: Share) -> str:
    return percent(share.count, share.total)


def _clean(evaluation: Evaluation) -> Finding | None:
    if (clean := evaluation.accuracy) is None:
        return None
    images = f"{clean.rejected.total:,} test images of {evaluation.title}"
    if clean.correct is None:
        sentence = f"That is of {images}. They have no true labels, so nothing says how often it is right."
        return Finding("Familiar images", f"{_percent(clean.rejected)} rejected", sentence)
    low, high = clean.correct.interval
    sentence = f"On {images}; the 95% interval is {100 * low:.1f}–{high:.1%}. It rejects {_percent(clean.rejected)}"
    if clean.rejected.count and clean.correct_if_accepted:
        sentence += f", and is right on {_percent(clean.correct_if_accepted)} of the rest"
    return Finding("Accuracy", f"{_percent(clean.correct)} right", f"{sentence}.")


def _outliers(evaluation: Evaluation) -> Finding | None:
    if not (results := list(evaluation.outliers.values())):
        return None
    each = "; ".join(f"{one.title}: {_percent(one.rejected)} rejected, AUROC {one.auroc:.3f}" for one in results)
    least = min((one.rejected for one in results), key=lambda share: share.share)
    start = "That is for the hardest set. " if len(results) > 1 else ""
    return Finding("Strange images", f"{_percent(least)} rejected", f"{start}{each}.")


def _damage(evaluation: Evaluation) -> Finding | None:
    if not evaluation.damage:
        return None
    middles = {each.title: each.severities[len(each.severities) // 2] for each in evaluation.damage.values()}
    title, worst = min(middles.items(), key=lambda item: item[1].held.share)
    sentence = (
        f"{title} does most harm at the middle severity: of {worst.held.total:,} images, "
        f"{_percent(worst.rejected)} are rejected and {_percent(worst.fooled)} fooled."
    )
    return Finding("Everyday damage", f"{_percent(worst.held)} held", sentence)


def _attacks(evaluation: Evaluation) -> Finding | None:
    if not (runs := evaluation.sweep("linf") or evaluation.sweep("l2")):
        return None
    run = next((evaluation.worst_case[name] for name in _USUAL_BUDGETS if name in evaluation.worst_case), runs[-1])
    assert run.norm
    budget = f"{BALLS[run.norm].symbol} {size_text(run.eps or 0)}"
    sentence = (
        f"In the worst case found within {budget}: of {run.held.total:,} images, "
        f"{_percent(run.rejected)} are rejected and {_percent(run.fooled)} fooled."
    )
    return Finding("Attacks", f"{_percent(run.held)} held at {budget}", sentence)


def _proofs(evaluation: Evaluation) -> Finding | None:
    if (proofs := evaluation.certificates) is None:
        return None
    size = proofs.median_smallest_attack
    attack = f" The median smallest attack found is {ceiled(size)} in L2." if size else ""
    if (bounds := evaluation.bounds.get("l2")) and bounds.median_radius > 1.5 * proofs.median_radius:
        sentence = f"The median certified L2 radius, by linear bounds on {bounds.images:,} images.{attack}"
        return Finding("Proof", f"radius {floored(bounds.median_radius)}", sentence)
    if proofs.lipschitz is None:
        return Finding("Proof", "none", f"This network has no Lipschitz proof.{attack}")
    return Finding("Proof", f"radius {floored(proofs.median_radius)}", f"The median certified L2 radius.{attack}")


_FINDINGS = {
    "Accuracy": _clean,
    "Strange images": _outliers,
    "Everyday damage": _damage,
    "Attacks": _attacks,
    "Proof": _proofs,
}


def summary(evaluation: Evaluation) -> list[Finding]:
    return [find(evaluation) or Finding(question, "not measured", "") for question, find in _FINDINGS.items()]


def _galleries(evaluation: Evaluation) -> Iterator[Gallery]:
    if clean := evaluation.accuracy:
        yield Gallery("Its most confident mistakes", [(each.file or "", each) for each in clean.mistakes])
    damaged = [(damage.title, each) for damage in evaluation.damage.values() for each in damage.examples]
    yield Gallery("Fooled by damage of middle severity", damaged)
    for norm, ball in BALLS.items():
        if run := next((run for run in evaluation.sweep(norm) if run.examples), None):
            yield Gallery(f"Fooled within {ball.symbol} {size_text(run.eps or 0)}", [("", one) for one in run.examples])
    if paper := evaluation.paper:
        title = (
            f"Fooled with confidence {GALLERY_CONFIDENCE} or more within L∞ {PAPER_EPS} (the paper's Figures 4 and 5)"
        )
        yield Gallery(title, [("", each) for each in paper.gallery])


def failures(evaluation: Evaluation) -> list[Gallery]:
    return [gallery for gallery in _galleries(evaluation) if gallery.examples]


def without_pictures_note(evaluation: Evaluation) -> str:
    """Empty unless some failures come without their pictures."""
    if all(example.png for gallery in failures(evaluation) for _, example in gallery.examples):
        return ""
    return "These pictures may not be redistributed; `gaussviz evaluate MODEL --full --recompute` makes them."
