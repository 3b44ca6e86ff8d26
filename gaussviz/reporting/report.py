"""Evaluations as one HTML file that needs nothing from outside."""

from collections.abc import Mapping, Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussviz.attacks.geometry import BALLS
from gaussviz.data.image_sets import title
from gaussviz.evaluation.claims import Claim, caveat
from gaussviz.evaluation.requirements import Verdict
from gaussviz.reporting import curves, summary, tables


def html_report(
    evaluations: tables.Evaluations, claims: Sequence[Claim] = (), verdicts: Mapping[str, Sequence[Verdict]] = {}
) -> str:
    """`verdicts` are those on each model's requirements."""
    environment = Environment(
        loader=PackageLoader("gaussviz.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    measured = {stage: table(evaluations) for stage, table in tables.TABLES.items()}
    return environment.get_template("report.html.jinja").render(
        evaluations=evaluations,
        verdicts=verdicts,
        claims=[
            (title(data), [claim for claim in claims if claim.data == data], caveat(data))
            for data in dict.fromkeys(claim.data for claim in claims)
        ],
        tables=[(table, tables.lacking(evaluations, stage)) for stage, table in measured.items() if table.rows],
        balls=BALLS,
        curves=curves,
        summary=summary,
    )
