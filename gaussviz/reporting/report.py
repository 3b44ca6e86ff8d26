"""Evaluations in a minute, and as one HTML file that needs nothing from outside."""

from collections.abc import Iterable, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussviz.attacks.geometry import BALLS
from gaussviz.data.builtin import title
from gaussviz.evaluation import tables
from gaussviz.evaluation.cache import claims
from gaussviz.evaluation.gate import Verdict
from gaussviz.evaluation.stages import STAGES
from gaussviz.evaluation.tables import Finding, Gallery
from gaussviz.maps.archipelago import archipelago
from gaussviz.models.classifier import Classifier
from gaussviz.paper.claims import HOW_TO_READ, tested_on
from gaussviz.reporting import curves
from gaussviz.results import Evaluation


def summary(evaluation: Evaluation) -> list[Finding]:
    asked = ((stage.question, stage.finding(evaluation)) for stage in STAGES.values() if stage.question)
    return [found or Finding(question, "not measured", "") for question, found in asked]


def failures(evaluation: Evaluation) -> list[Gallery]:
    return [gallery for stage in STAGES.values() for gallery in stage.galleries(evaluation) if gallery.examples]


def without_pictures_note(evaluation: Evaluation) -> str:
    """Empty unless some failures come without their pictures."""
    if all(example.png for gallery in failures(evaluation) for _, example in gallery.examples):
        return ""
    return "These pictures may not be redistributed; `gaussviz evaluate MODEL --full --recompute` makes them."


def html_report(
    evaluations: tables.Evaluations,
    claims_about: Iterable[str] = (),
    verdicts: Mapping[str, Sequence[Verdict]] = {},
    models: Mapping[str, Classifier] = {},
) -> str:
    """With the paper's claims about some data sets, the `verdicts` on requirements, and maps of the `models`."""
    environment = Environment(
        loader=PackageLoader("gaussviz.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report.html.jinja").render(
        evaluations=evaluations,
        verdicts=verdicts,
        maps={name: archipelago(models[name]) for name in evaluations if name in models},
        claims=[
            (title(data), listed, f"{tested_on(listed)} {HOW_TO_READ}")
            for data in dict.fromkeys(claims_about)
            if (listed := claims(data))
        ],
        tables=[
            (table, tables.lacking(evaluations, stage))
            for stage in STAGES
            for table in STAGES[stage].tables(evaluations)
        ],
        balls=BALLS,
        curves=curves,
        summary=summary,
        failures=failures,
        without_pictures_note=without_pictures_note,
    )
