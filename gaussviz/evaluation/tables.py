"""What stages make their tables, findings and galleries of. Those are the same in the app, terminal and report."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from gaussviz.attacks.geometry import BALLS
from gaussviz.certificates.proof import Radius
from gaussviz.certificates.registry import choices
from gaussviz.formats import counted, floored, percent, size_text
from gaussviz.results import AttackResult, Evaluation, Example, Share, Tally

Evaluations = Mapping[str, Evaluation]  # by model name
SHARES = "A share is followed by its count and 95% Wilson interval."
OUTCOMES = "An image is held if its own class accepts it, rejected if none does, and fooled if a wrong class does."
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


def proof_words(radius: Radius) -> str:
    chance = f", each with probability {radius.probability:.1%}" if radius.probability < 1 else ""
    return f"by {choices()[radius.proof].title}{chance}"


def radius_cell(radius: Radius) -> Cell:
    return Cell(floored(radius.value), f"of {counted(radius.images)}, {proof_words(radius)}")


def optional(value: float | None, form: str | Callable[[float], str]) -> str | None:
    return None if value is None else format(value, form) if isinstance(form, str) else form(value)


def having(evaluations: Evaluations, stage: str) -> Iterator[tuple[dict[str, str | None], str, Any]]:
    """For each model with this stage: the start of its rows, its name, and the stage's result."""
    for name, evaluation in evaluations.items():
        if result := evaluation.stage(stage):
            yield {"Model": name if len(evaluations) > 1 else None}, name, result


def noted(evaluations: Evaluations, *sentences: str) -> str:
    unlabelled = [_UNLABELLED] if not all(each.labelled for each in evaluations.values()) else []
    return " ".join([*sentences, *unlabelled])


def tally_cells(tally: Tally) -> Row:
    ends = {"Held": tally.held, "Rejected": tally.rejected, "Fooled": tally.fooled, "Wrong from the start": tally.wrong}
    return {heading: share_cell(share) for heading, share in ends.items()}


def the_rest(tally: Tally) -> str:
    """Of the images that are not held."""
    rejected, fooled, wrong = map(share_text, (tally.rejected, tally.fooled, tally.wrong))
    return f"{rejected} are rejected, {fooled} are fooled, and {wrong} were wrong from the start"


def budget_text(run: AttackResult) -> str:
    return f"{BALLS[run.norm].symbol} {size_text(run.eps or 0)}" if run.norm else "none"


def attack_rows(evaluations: Evaluations, stage: str) -> Iterator[Row]:
    for start, _, results in having(evaluations, stage):
        for run in results.values():
            yield {**start, "Attack": run.title, "Budget": budget_text(run), **tally_cells(run)}


def lacking(evaluations: Evaluations, stage: str) -> list[str]:
    """The models for which a stage has not been measured."""
    return [name for name, evaluation in evaluations.items() if not evaluation.stage(stage)]


class Finding(NamedTuple):
    question: str
    figure: str
    sentence: str


class Gallery(NamedTuple):
    title: str
    examples: list[tuple[str, Example]]  # each with what was done to it, or its file's name


def share_text(share: Share) -> str:
    return percent(share.count, share.total)
