"""The stages of an evaluation, in the order in which they run. A new one is a file here, and its entry in `STAGES`."""

from gaussviz.evaluation.stages import (
    accuracy,
    attacks,
    bounds,
    certificates,
    damage,
    outliers,
    paper,
    smoothing,
    unseen_class,
    worst_case,
)

STAGES = {
    "accuracy": accuracy.STAGE,
    "outliers": outliers.STAGE,
    "detectors": outliers.DETECTORS_STAGE,
    "unseen-class": unseen_class.STAGE,
    "damage": damage.STAGE,
    "attacks": attacks.STAGE,
    "paper-sweep": paper.SWEEP_STAGE,
    "paper": paper.STAGE,
    "worst-case": worst_case.STAGE,
    "bounds": bounds.STAGE,
    "smoothing": smoothing.STAGE,
    "certificates": certificates.STAGE,
}


def default_stages() -> list[str]:
    return [name for name, stage in STAGES.items() if stage.by_default]
