"""Evaluations as tables, the same in the app, the terminal and the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.paper import PAPER_ATTACKS
from gaussviz.evaluation.published import published
from gaussviz.evaluation.results import AttackResult, BoundsResult, Evaluation, Share, Tally
from gaussviz.evaluation.stages.outliers import OUTLIER_RADIUS, detector_title
from gaussviz.reporting.formats import ceiled, floored, percent, ratio_text, size_text, stretch_text

Evaluations = Mapping[str, Evaluation]  # by model name
SHARES = "A share is followed by its count and 95% Wilson interval."
DETECTION_CONVENTION = (
    "Strange images are the positive class. AUPR is average precision. "
    "FPR at 95% is the share of familiar images flagged when 95% of the strange ones are caught."
)
_OUTCOMES = (
    "Held is accepted by its own class, rejected is out at sea, and fooled is accepted by a wrong class. "
    "Images that were wrong from the start make up the rest."
)
_UNLABELLED = "Without true labels, the model's own answers stand in for them."


class Cell(NamedTuple):
    text: str
    detail: str = ""  # is shown smaller, in brackets
    strong: bool = False

    def __str__(self) -> str:
        return f"{self.text} ({self.detail})" if self.detail else self.text


NONE = Cell("–")
Row = Mapping[str, Cell | str | None]


class Table(NamedTuple):
    title: str
    note: str
    rows: list[dict[str, Cell]]  # each has every column; there may be none

    @classmethod
    def of(cls, title: str, note: str, rows: Iterable[Row]) -> "Table":
        """A column in which no row has anything is left out."""
        listed = list(rows)
        headings = dict.fromkeys(heading for row in listed for heading in row)
        used = [heading for heading in headings if any(row.get(heading) is not None for row in listed)]
        return cls(title, note, [{heading: _cell(row.get(heading)) for heading in used} for row in listed])


def _cell(value: Cell | str | None) -> Cell:
    return Cell(value) if isinstance(value, str) else value or NONE


def share_cell(share: Share | None, *, proven: bool = False) -> Cell | None:
    """Such as "23.1% (231 of 1,000; 20.6–25.8)"."""
    if share is None:
        return None
    low, high = share.interval
    detail = f"{share.count:,} of {share.total:,}; {100 * low:.1f}–{100 * high:.1f}"
    return Cell(percent(share.count, share.total, proven=proven), detail)


def _optional(value: float | None, form: str | Callable[[float], str]) -> str | None:
    return None if value is None else format(value, form) if isinstance(form, str) else form(value)


def _having(evaluations: Evaluations, stage: str) -> Iterator[tuple[dict[str, str | None], str, Any]]:
    """For each model with this stage: the start of its rows, its name, and the stage's result."""
    for name, evaluation in evaluations.items():
        if result := evaluation.stage(stage):
            yield {"Model": name if len(evaluations) > 1 else None}, name, result


def _noted(evaluations: Evaluations, *sentences: str) -> str:
    unlabelled = [_UNLABELLED] if not all(each.labelled for each in evaluations.values()) else []
    return " ".join([*sentences, *unlabelled])


def accuracy_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, clean in _having(evaluations, "accuracy"):
        accuracy, confidence, _ = published(name, evaluations[name].data)
        rows.append(
            start
            | {
                "Accuracy": share_cell(clean.correct),
                "Paper's accuracy": _optional(accuracy, ".1%"),
                "Rejected": share_cell(clean.rejected),
                "Accuracy if accepted": share_cell(clean.correct_if_accepted) if clean.rejected.count else None,
                "Mean confidence": f"{clean.mean_confidence:.3f}",
                "Paper's confidence": _optional(confidence, ".2f"),
                "Calibration error": _optional(clean.calibration_error, ".3f"),
                "Of the network's probabilities": _optional(clean.probability_calibration_error, ".3f"),
            }
        )
    titles = " and ".join(dict.fromkeys(each.title for each in evaluations.values()))
    if not any(each.labelled for each in evaluations.values()):
        return Table.of("Confidence", f"Test images: {titles}. They have no true labels to check. {SHARES}", rows)
    note = (
        f"Test images: {titles}. An image counts as correct if its nearest class is right, even when it is rejected. "
        f"Calibration error is the mean gap between confidence and accuracy over 15 bins. {SHARES}"
    )
    return Table.of("Accuracy and confidence", note, rows)


def outlier_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, results in _having(evaluations, "outliers"):
        paper = evaluations[name].paper
        rows += [
            start
            | {
                "Strange images": strange.title,
                "AUROC": f"{strange.auroc:.4f}",
                "AUPR": f"{strange.aupr:.4f}",
                "FPR at 95%": f"{strange.fpr95:.1%}",
                "Mean confidence": f"{strange.mean_confidence:.2f}",
                "Rejected": share_cell(strange.rejected),
                f"Certified outliers at L2 {OUTLIER_RADIUS}": (
                    share_cell(strange.certified, proven=True) if strange.certified.count else None
                ),
            }
            for strange in (*results.values(), *([paper.attacked_outliers] if paper else []))
        ]
    return Table.of("Telling strange images from familiar ones", f"{DETECTION_CONVENTION} {SHARES}", rows)


def detector_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, _, results in _having(evaluations, "detectors"):
        for result in results.values():
            aurocs = {detector_title(name): round(ranking.auroc, 4) for name, ranking in result.scores.items()}
            cells = {
                title: Cell(f"{auroc:.4f}", strong=auroc == max(aurocs.values())) for title, auroc in aurocs.items()
            }
            rows.append(start | {"Strange images": result.title} | cells)
    note = (
        "AUROC on the same features, where 1 is perfect and 0.5 is chance. Only the model's own score rejects images."
    )
    return Table.of("The model's own outlier score beside other detectors", note, rows)


def _tally_cells(tally: Tally) -> Row:
    return {"Held": share_cell(tally.held), "Rejected": share_cell(tally.rejected), "Fooled": share_cell(tally.fooled)}


def damage_table(evaluations: Evaluations) -> Table:
    rows, totals = [], set()
    for start, _, results in _having(evaluations, "damage"):
        for damage in results.values():
            totals.add(damage.severities[0].held.total)
            cells = {
                f"Severity {number}": " / ".join(
                    f"{100 * share.share:.0f}" for share in (tally.held, tally.rejected, tally.fooled)
                )
                for number, tally in enumerate(damage.severities, 1)
            }
            rows.append(start | {"Damage": damage.title} | cells)
    count = " or ".join(f"{total:,}" for total in sorted(totals))
    note = _noted(evaluations, f"Held / rejected / fooled, in percent of {count} test images.", _OUTCOMES)
    return Table.of("Everyday damage", note, rows)


def _budget(run: AttackResult) -> str:
    return f"{BALLS[run.norm].symbol} {size_text(run.eps or 0)}" if run.norm else "none"


def _attack_rows(evaluations: Evaluations, stage: str) -> Iterator[Row]:
    for start, _, results in _having(evaluations, stage):
        for run in results.values():
            yield {**start, "Attack": run.title, "Budget": _budget(run), **_tally_cells(run)}


def attack_table(evaluations: Evaluations) -> Table:
    note = _noted(evaluations, _OUTCOMES, SHARES)
    return Table.of("Each attack on its own", note, _attack_rows(evaluations, "attacks"))


def paper_sweep_table(evaluations: Evaluations) -> Table:
    note = _noted(evaluations, _OUTCOMES, SHARES)
    return Table.of("The paper's attacks at each budget", note, _attack_rows(evaluations, "paper-sweep"))


def worst_case_table(evaluations: Evaluations, norm: str | None = None) -> Table:
    rows = (
        {**start, "Budget": _budget(run), **_tally_cells(run)}
        for start, _, results in _having(evaluations, "worst-case")
        for run in results.values()
        if norm in (None, run.norm)
    )
    found = "For each image, the most harm that any search did within the budget; a stronger attack may do more."
    return Table.of("The worst case", _noted(evaluations, found, _OUTCOMES, SHARES), rows)


def paper_table(evaluations: Evaluations) -> Table:
    rows = []
    for attack in ("pgd-linf", "fgsm", "pgd-l2", "cw"):
        for start, name, result in _having(evaluations, "paper"):
            protocol, worst = result.protocol[attack], result.worst[attack]
            fooled, confidence = published(name, evaluations[name].data).attacks.get(attack, (None, None))
            rows.append(
                {"Attack": f"{PAPER_ATTACKS[attack].title}, {f'ε {protocol.eps:g}' if protocol.eps else 'no budget'}"}
                | start
                | {
                    "Worst case": share_cell(worst.fooled),
                    "Worst-case confidence": _optional(worst.mean_confidence, ".2f"),
                    "Paper's protocol": share_cell(protocol.fooled),
                    "Protocol's confidence": _optional(protocol.mean_confidence, ".2f"),
                    "Paper": _optional(fooled, ".0%"),
                    "Paper's confidence": _optional(confidence, ".2f"),
                }
            )
    note = (
        "Test images fooled (accepted by a wrong class), and their mean confidence. Images that were wrong from the "
        "start do not count. The worst case is the most harm that any of our searches did within the same budget; "
        "C&W has none, so neither has its worst case."
    )
    return Table.of("Fooled by the paper's attacks (its Table 2)", _noted(evaluations, note, SHARES), rows)


def _certified_cells(certified: Mapping[str, Share]) -> dict[str, Cell | None]:
    return {f"Certified at {radius}": share_cell(share, proven=True) for radius, share in certified.items()}


def certificate_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, _, result in _having(evaluations, "certificates"):
        proven = result.lipschitz is not None
        cells = {
            "L": stretch_text(result.lipschitz) if proven else "no proof",
            "Median certified radius": floored(result.median_radius) if proven else None,
            "Median smallest attack": _optional(result.median_smallest_attack, ceiled),
            "Attack ÷ radius": _optional(result.median_attack_over_radius, ratio_text),
        }
        rows.append(start | cells | (_certified_cells(result.certified) if proven else {}))
    note = (
        "Sizes are L2 norms, with pixels from 0 to 1. Certified means correct and proven to stay so by the Lipschitz "
        "bound L. The smallest attack is the least change found that makes another class the nearest, for the attacked "
        "images that start out correct."
    )
    return Table.of("Certificates", _noted(evaluations, note, SHARES), rows)


def _bounds_cells(result: BoundsResult) -> Iterator[Row]:
    median = Cell(floored(result.median_radius), f"of {result.images:,}")
    for radius, share in result.certified.items():
        yield {"Median radius": median, "Budget": radius, "Certified": share_cell(share, proven=True)}


def bounds_table(evaluations: Evaluations) -> Table:
    rows = (
        {**start, "Norm": BALLS[norm].symbol, **cells}
        for start, _, results in _having(evaluations, "bounds")
        for norm, result in results.items()
        for cells in _bounds_cells(result)
    )
    note = (
        "The better of the Lipschitz bound and linear bounds for each image. Certified means correct and proven to "
        "stay so. A budget that most of the first few images meet is tried on all the attacked ones."
    )
    return Table.of("The best proof for each image", _noted(evaluations, note, SHARES), rows)


def smoothing_table(evaluations: Evaluations) -> Table:
    rows = []
    for start, name, result in _having(evaluations, "smoothing"):
        labelled = evaluations[name].labelled
        cells = {
            "σ": f"{result.sigma:g}",
            "Probability": f"{result.probability:.1%}",
            "Accuracy without noise": share_cell(result.correct_without_noise) if labelled else None,
            "Smoothed accuracy" if labelled else "Same answer": share_cell(result.correct),
            "Abstains": share_cell(result.abstained),
            "Median radius": floored(result.median_radius),
        }
        rows.append(start | cells | _certified_cells(result.certified))
    note = (
        "These L2 radii are about the smoothed classifier, which answers with the class that is most often the nearest "
        "under Gaussian noise of this σ. Each holds with the probability shown."
    )
    return Table.of("Randomised smoothing", _noted(evaluations, note, SHARES), rows)


TABLES: dict[str, Callable[[Evaluations], Table]] = {
    "accuracy": accuracy_table,
    "outliers": outlier_table,
    "detectors": detector_table,
    "damage": damage_table,
    "attacks": attack_table,
    "paper-sweep": paper_sweep_table,
    "paper": paper_table,
    "worst-case": worst_case_table,
    "certificates": certificate_table,
    "bounds": bounds_table,
    "smoothing": smoothing_table,
}


def lacking(evaluations: Evaluations, stage: str) -> list[str]:
    """The models for which a stage has not been measured."""
    return [name for name, evaluation in evaluations.items() if not evaluation.stage(stage)]
