"""Evaluations as one HTML file that needs nothing from outside."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussviz.evaluation.paper import CAVEAT, claims
from gaussviz.reporting import tables


def html_report(evaluations: tables.Evaluations) -> str:
    environment = Environment(
        loader=PackageLoader("gaussviz.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    return environment.get_template("report.html.jinja").render(
        evaluations=evaluations,
        claims=list(claims(evaluations)),
        caveat=CAVEAT,
        tables=tables.all_tables(evaluations),
        class_matrices=tables.class_matrices,
        sweep_curves=tables.sweep_curves,
        certified_curves=tables.certified_curves,
    )
