"""Running evaluations in a terminal: their budgets, their tables and the gate."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from typer import Exit

from gaussviz.attacks.base import parse_eps
from gaussviz.attacks.geometry import LINF
from gaussviz.cli.console import NOT_MET, listening, out, print_table, printable, say, suggest
from gaussviz.evaluation import tables
from gaussviz.evaluation.gate import Verdict
from gaussviz.evaluation.pipeline import EvaluateOptions, evaluate_in_stages
from gaussviz.evaluation.stages import STAGES
from gaussviz.jobs import tracking
from gaussviz.models.classifier import Classifier
from gaussviz.reporting.report import summary
from gaussviz.results import Evaluation
from gaussviz.store.catalogue import locate

_LAST_QUICK = "damage"  # of the stages that need no gradients


def parse_budgets(texts: list[str]) -> dict[str, list[float]] | None:
    """From words such as "2/255,8/255" and "l2:0.5"."""
    found: dict[str, list[float]] = {}
    for text in ",".join(texts).split(",") if texts else ():
        norm, _, size = text.rpartition(":")
        found.setdefault(norm.strip().lower() or LINF.name, []).append(parse_eps(size))
    return found or None


def print_stage(stage: str, evaluations: tables.Evaluations) -> None:
    for table in STAGES[stage].tables(evaluations):
        print_table(({heading: str(cell) for heading, cell in row.items()} for row in table.rows), table.title)
        lacking = tables.lacking(evaluations, stage)
        note = f"{table.note} Not measured for {', '.join(lacking)}." if lacking else table.note
        out.print(printable(note), end="\n\n", style="dim")


def _print_summary(title: str, evaluation: Evaluation) -> None:
    out.print(title, style="bold")
    for question, answer, sentence in summary(evaluation):
        if sentence:
            out.print(printable(f"{question}: {answer}. {sentence}"), soft_wrap=True)
    out.print()


def measure(name: str, model: Classifier, options: EvaluateOptions, show: bool) -> Evaluation:
    """With `show`, each stage is printed as it ends."""
    with listening() as terminal, tracking.track_job("evaluate", locate(name), terminal) as listener:
        for stage, evaluation in evaluate_in_stages(model, options, listener):
            if show:
                with terminal.paused():
                    print_stage(stage, {name: evaluation})
                    if stage == _LAST_QUICK and options.stages()[-1] != stage:
                        _print_summary("So far", evaluation)
    if show:
        _print_summary("In short", evaluation)
    return evaluation


def suggest_after(name: str, model: Classifier, report: Path | None) -> None:
    if report:
        say(f"The report is in {report}.")
    if model.head.has_sea:
        suggest("calibrate", name, "--reject", "2%", to="choose how many familiar images it rejects")
    else:
        suggest("mistakes", name, to="list the images that it gets wrong")


def as_plain_data(evaluations: tables.Evaluations, verdicts: Mapping[str, Sequence[Verdict]]) -> dict[str, Any]:
    return {
        name: evaluation.to_dict() | {"requirements": [verdict._asdict() for verdict in verdicts[name]]}
        for name, evaluation in evaluations.items()
    }


def gate(verdicts: Mapping[str, Sequence[Verdict]]) -> None:
    for name, listed in verdicts.items():
        for verdict in listed:
            say(f"{name}: {verdict.requirement} is {'met' if verdict.met else 'NOT met'}, with {verdict.evidence()}.")
    if not all(verdict.met for listed in verdicts.values() for verdict in listed):
        raise Exit(NOT_MET)
