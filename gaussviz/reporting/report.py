"""Evaluations as one HTML file that needs nothing from outside."""

from collections.abc import Iterable, Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussviz.attacks.geometry import BALLS
from gaussviz.data.image_sets import title
from gaussviz.evaluation.claims import HOW_TO_READ, claims, tested_on
from gaussviz.evaluation.requirements import Verdict
from gaussviz.reporting import curves, summary, tables


def html_report(
    evaluations: tables.Evaluations, claims_about: Iterable[str] = (), verdicts: Mapping[str, Sequence[Verdict]] = {}
) -> str:
    """With the paper's claims about some data sets, and the `verdicts` on each model's requirements."""
    environment = Environment(
        loader=PackageLoader("gaussviz.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    measured = {stage: table(evaluations) for stage, table in tables.TABLES.items()}
    return environment.get_template("report.html.jinja").render(
        evaluations=evaluations,
        verdicts=verdicts,
        claims=[
            (title(data), listed, f"{tested_on(listed)} {HOW_TO_READ}")
            for data in dict.fromkeys(claims_about)
            if (listed := claims(data))
        ],
        tables=[(table, tables.lacking(evaluations, stage)) for stage, table in measured.items() if table.rows],
        balls=BALLS,
        curves=curves,
        summary=summary,
    )
