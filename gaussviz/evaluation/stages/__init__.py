"""The stages of an evaluation, in the order in which they run. Each fills the field of its name in `Evaluation`."""

from gaussviz.evaluation.stages import (
    accuracy,
    attacks,
    certificates,
    damage,
    outliers,
    paper,
    paper_sweep,
    proofs,
    worst_case,
)
from gaussviz.evaluation.stages.base import Stage

STAGES = {
    "accuracy": Stage(accuracy.tasks),
    "outliers": Stage(outliers.tasks),
    "detectors": Stage(outliers.detector_tasks),
    "damage": Stage(damage.tasks),
    "attacks": Stage(attacks.tasks, by_default=False),
    "paper-sweep": Stage(paper_sweep.tasks, by_default=False),
    "paper": Stage(paper.tasks, by_default=False),
    "worst-case": Stage(worst_case.tasks),
    "certificates": Stage(certificates.tasks),
    "bounds": Stage(proofs.bounds_tasks, by_default=False),
    "smoothing": Stage(proofs.smoothing_tasks, by_default=False),
}


def default_stages() -> list[str]:
    return [name for name, stage in STAGES.items() if stage.by_default]
