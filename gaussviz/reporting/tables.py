"""Evaluations as tables and curves, the same in the app, the terminal and the report."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.paper import PAPER_ATTACKS
from gaussviz.evaluation.paper import TABLE_1, TABLE_2, attack_gap
from gaussviz.evaluation.results import Attacked, Evaluation
from gaussviz.reporting.formats import floored, ratio_text, share, size_text, stretch_text

Evaluations = Mapping[str, Evaluation]  # by model name
NONE = "–"
MATRIX_CLASSES = 14
SHARES = "Each share is followed by its count and 95% Wilson interval."
DETECTION_CONVENTION = (
    "Strange images are the positive class. AUPR is average precision. "
    "FPR at 95% is the share of familiar images flagged when 95% of the strange ones are caught."
)


class Table(NamedTuple):
    title: str
    note: str
    rows: list[dict[str, str]]


class Curve(NamedTuple):
    name: str
    x: list[float]
    y: list[float]  # shares, 0 to 1


def _aligned(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Models of different images are measured at different sizes, so each row gets every row's columns."""
    blank = {heading: NONE for row in rows for heading in row}
    return [blank | row for row in rows]


def accuracy_table(evaluations: Evaluations) -> Table:
    rows = []
    for name, evaluation in evaluations.items():
        clean, paper = evaluation.clean, TABLE_1.get(name)
        rows.append(
            {
                "Model": name,
                "Accuracy": share(clean.correct, clean.count),
                "Paper's accuracy": f"{paper[0]:.1%}" if paper else NONE,
                "Mean confidence": f"{clean.mean_confidence:.3f}",
                "Paper's confidence": f"{paper[1]:.2f}" if paper else NONE,
                "Calibration error": f"{clean.calibration_error:.3f}",
                "Rejected": share(clean.rejected, clean.count),
            }
        )
    note = (
        "All test images. An image counts as correct if its nearest class is right, even when it is rejected. "
        f"Calibration error is the mean gap between confidence and accuracy over 15 bins. {SHARES}"
    )
    return Table("Accuracy and confidence (the paper's Table 1)", note, rows)


def _fooled(attacked: Attacked) -> tuple[str, str]:
    confidence = attacked.mean_confidence
    return share(attacked.total(), attacked.count), NONE if confidence is None else f"{confidence:.2f}"


def attack_table(evaluations: Evaluations) -> Table:
    rows = []
    for method in ("pgd-linf", "fgsm", "pgd-l2", "cw"):
        for name, evaluation in evaluations.items():
            protocol, paper = evaluation.protocol[method], TABLE_2.get(name, {}).get(method)
            row = {"Attack": f"{PAPER_ATTACKS[method].title}, {f'ε {protocol.eps:g}' if protocol.eps else 'no budget'}"}
            row["Model"] = name
            row["Worst case"], row["Worst-case confidence"] = _fooled(evaluation.worst[method])
            row["Paper's protocol"], row["Protocol's confidence"] = _fooled(protocol)
            row["Paper"], row["Paper's confidence"] = (f"{paper[0]:.0%}", f"{paper[1]:.2f}") if paper else (NONE, NONE)
            rows.append(row)
    count = " or ".join(f"{n:,}" for n in sorted({each.protocol["fgsm"].count for each in evaluations.values()}))
    note = (
        f"Images fooled (accepted by a wrong class) among the first {count} test images, and their mean confidence. "
        "Images that were wrong from the start do not count. The worst case is the most harm that any of our searches "
        f"did within the same budget; C&W has none, so neither has its worst case. {SHARES}"
    )
    return Table("Fooled by attacks (the paper's Table 2)", note, rows)


def outlier_table(evaluations: Evaluations) -> Table:
    rows = [
        {
            "Model": name,
            "Strange images": strange.title,
            "AUROC": f"{strange.auroc:.4f}",
            "AUPR": f"{strange.aupr:.4f}",
            "FPR at 95%": f"{strange.fpr95:.1%}",
            "Mean confidence": f"{strange.mean_confidence:.2f}",
            "Rejected": share(strange.rejected, strange.count),
            "Certified outliers at L2 0.5": share(strange.certified, strange.count),
        }
        for name, evaluation in evaluations.items()
        for strange in evaluation.strangers.values()
    ]
    return Table("Telling strange images from familiar ones", f"{DETECTION_CONVENTION} {SHARES}", rows)


def certificate_table(evaluations: Evaluations) -> Table:
    rows = []
    for name, evaluation in evaluations.items():
        measured, gap = evaluation.certificates, attack_gap(evaluation)
        rows.append(
            {
                "Model": name,
                "L": "no proof" if measured.lipschitz is None else stretch_text(measured.lipschitz),
                "Median certified radius": floored(measured.median_radius),
                "Median smallest attack": f"{gap[0]:.2f}" if gap else NONE,
                "Attack ÷ radius": ratio_text(gap[1]) if gap else NONE,
            }
            | {f"Certified at {radius}": share(n, evaluation.clean.count) for radius, n in measured.certified.items()}
        )
    note = (
        "Sizes are L2 norms, with pixels from 0 to 1. Certified means correct and proven to stay so, among all test "
        f"images. The attack columns are medians over the attacked images that start out correct. {SHARES}"
    )
    return Table("Certificates", note, _aligned(rows))


def sweep_table(evaluations: Evaluations, norm: str) -> Table:
    rows = [
        {"Model": name}
        | {f"ε {size_text(run.eps or 0)}": share(run.total(), run.count) for run in evaluation.sweeps[norm]}
        for name, evaluation in evaluations.items()
    ]
    return Table(f"Fooled in the worst case, by {BALLS[norm].symbol} budget", SHARES, _aligned(rows))


def all_tables(evaluations: Evaluations) -> list[Table]:
    main = [table(evaluations) for table in (accuracy_table, attack_table, outlier_table, certificate_table)]
    return main + [sweep_table(evaluations, norm) for norm in BALLS]


def sweep_curves(evaluation: Evaluation, norm: str) -> Iterator[Curve]:
    """The worst case's share of each outcome against ε."""
    runs = evaluation.sweeps[norm]
    for outcome in (Outcome.HELD, Outcome.REJECTED, Outcome.FOOLED):
        yield Curve(
            outcome.name.lower(), [run.eps or 0 for run in runs], [run.total(outcome) / run.count for run in runs]
        )


def certified_curves(evaluation: Evaluation) -> Iterator[Curve]:
    """Accuracy against L2 radius on the attacked images. The true robust accuracy lies between the two curves."""
    measured = evaluation.certificates
    radii = np.linspace(0, 7 / 6 * (evaluation.sweeps["l2"][-1].eps or 1), 176)
    attacks = [np.inf if size is None else size for size in measured.smallest_attacks]
    for name, sizes in (("certified", measured.radii), ("under attack", attacks)):
        yield Curve(name, radii.tolist(), (np.array(sizes) > radii[:, None]).mean(axis=1).tolist())


class Matrices(NamedTuple):
    classes: list[str]
    distances: list[list[float]] | None  # between centroids
    confusions: list[list[int]]  # [true class][nearest class]


def class_matrices(evaluation: Evaluation) -> Matrices:
    """For all the classes or, where that would be unreadable, for those of the pairs that are confused most."""
    confusions, distances = np.array(evaluation.clean.confusions), evaluation.clean.centroid_distances
    kept = list(range(len(confusions)))
    if len(kept) > MATRIX_CLASSES:
        pairs = np.argsort(-np.triu(confusions + confusions.T + 1, 1), axis=None, kind="stable")[: MATRIX_CLASSES**2]
        kept = list(dict.fromkeys(np.column_stack(np.unravel_index(pairs, confusions.shape)).ravel().tolist()))[
            :MATRIX_CLASSES
        ]
    cells = np.ix_(kept, kept)
    apart = None if distances is None else np.array(distances)[cells].tolist()
    return Matrices([evaluation.classes[k] for k in kept], apart, confusions[cells].tolist())
