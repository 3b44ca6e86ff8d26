"""Compare: the paper's tables and figures, measured again, beside the worst case."""

from collections.abc import Iterator
from functools import partial

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from app.state import url_state
from app.state.model_cache import Model, is_private
from app.widgets import charts, html, job_status, model_picker
from gaussviz.attacks import defaults
from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.paper import PAPER_EPS
from gaussviz.data.sets import DATA_SETS
from gaussviz.evaluation import paper, results
from gaussviz.evaluation.results import Evaluation
from gaussviz.evaluation.stages import GALLERY_CONFIDENCE
from gaussviz.jobs import registry
from gaussviz.models.catalogue import Entry
from gaussviz.reporting import tables
from gaussviz.reporting.report import html_report
from gaussviz.reporting.tables import Evaluations


def show() -> None:
    model = model_picker.page_top(
        "Compare",
        "The paper's claims, measured again on these models and then put under a stronger attack.",
        "mnist-gauss",
    )
    titles, first = (
        {name: title for name, (title, _) in PARTS.items()},
        "claims" if model.data in DATA_SETS else "accuracy",
    )
    part = url_state.choice(url_state.segments, "Show", "part", titles, first, label_visibility="collapsed")
    entries = model_picker.listed()
    relatives = model_picker.relatives(model, flat=model.flat)
    usual = [name for name, entry in relatives.items() if results.stored(entry.weights_hash)]
    others = (
        usual
        if part == "claims"
        else url_state.several("Beside it", "against", [name for name in entries if name != model.name], usual)
    )
    evaluations = {}
    for shown in [model, *model_picker.open_all([entries[name] for name in others])]:
        if evaluation := shown.evaluation():
            evaluations[shown.name] = evaluation
        if not evaluation or evaluation.protocol["fgsm"].count < min(
            evaluation.clean.count, defaults.effort(shown.network, gpu=False).evaluated
        ):
            _offer_evaluation(shown, entries[shown.name], evaluation)
    if evaluations:
        PARTS[part][1](evaluations)
        report = partial(html_report, evaluations)
        st.download_button(
            "Download the report",
            report,
            "gaussviz-report.html",
            "text/html",
            icon=":material/download:",
            on_click="ignore",
        )


def _offer_evaluation(model: Model, entry: Entry, brief: Evaluation | None) -> None:
    """`brief` is a stored one that attacked fewer images than usual."""
    state = (
        f"was evaluated on only {brief.protocol['fgsm'].count:,} attacked images"
        if brief
        else "has not been evaluated yet"
    )
    if model.images(model.data) is None:
        html.notice(f"{model.name} has no test images here to evaluate it on. `gaussviz adopt` takes a folder of them.")
    elif not is_private():
        html.notice(f"{model.name} {state}. Its host can run `gaussviz evaluate`.")
    elif (job := registry.find("evaluate", entry.path)) and job.state != "done":
        html.note(f"The evaluation of {model.name}{' goes on if you leave this page' * (job.state == 'running')}:")
        job_status.status(job)
    else:
        html.notice(f"{model.name} {state}. An evaluation takes from minutes to hours, as the network grows.")
        if st.button("Evaluate it", key=f"evaluate_{hash(model.name)}", type="primary"):
            registry.launch(
                "evaluate", entry.path, ["evaluate", str(entry.path.resolve()), *["--recompute"] * bool(brief)]
            )
            st.rerun()


def _claims(_: Evaluations) -> None:
    stored = {name: results.stored(entry.weights_hash) for name, entry in model_picker.listed().items()}
    tested = list(paper.claims({name: evaluation for name, evaluation in stored.items() if evaluation}))
    html.section(
        "Which of the paper's claims hold here?",
        "Tested on the shipped LeNets, and for CIFAR-10 on compact networks where the paper has ResNet-18. "
        "Gauss figures come first. “Unclear” means that the 95% intervals overlap.",
    )
    badge = partial(html.markup, '<span class="gv-badge gv-{}">{}</span>')
    html.table(
        [
            {
                "Claim": html.markup("<b>{}</b>", claim),
                "Here": badge(status.lower(), status),
                "Evidence": evidence,
            }
            for claim, status, evidence in tested
        ]
    )
    html.notice(paper.CAVEAT)


def _table(table: tables.Table) -> None:
    def cell(text: str) -> str:
        figure, _, rest = text.partition("% (")
        return html.markup("{}% <small>({}</small>", figure, rest) if rest else text

    html.section(table.title, table.note)
    html.table([{heading: cell(text) for heading, text in row.items()} for row in table.rows])


def _accuracy(evaluations: Evaluations) -> None:
    _table(tables.accuracy_table(evaluations))
    _table(tables.outlier_table(evaluations))


def _attacks(evaluations: Evaluations) -> None:
    _table(tables.attack_table(evaluations))


def _grid(evaluations: Evaluations) -> Iterator[tuple[DeltaGenerator, str, str, Evaluation]]:
    """A column, a key, and the model's name and evaluation, three to a row."""
    for position, (cell, name) in enumerate(zip(html.grid(len(evaluations), 3), evaluations, strict=True)):
        yield cell, f"chart_{position}", name, evaluations[name]


def _budgets(evaluations: Evaluations) -> None:
    html.section(
        "Held, rejected and fooled as the budget grows (after the paper's Figure 6)",
        "The worst case found on the attacked test images. Those that were wrong from the start make up the rest.",
    )
    norm = url_state.choice(
        url_state.segments,
        "Norm",
        "norm",
        {name: ball.symbol for name, ball in BALLS.items()},
        label_visibility="collapsed",
    )
    for column, key, name, evaluation in _grid(evaluations):
        with column:
            curves = tables.sweep_curves(evaluation, norm)
            charts.draw(charts.curves(curves, f"budget ε ({BALLS[norm].symbol})", "share of images", name), key)
    _table(tables.sweep_table(evaluations, norm))


def _galleries(evaluations: Evaluations) -> None:
    html.section(
        "Confident mistakes (after the paper's Figures 4 and 5)",
        f"The first test images that fool each model with confidence {GALLERY_CONFIDENCE} or more, "
        f"within L∞ {PAPER_EPS}.",
    )
    for name, evaluation in evaluations.items():
        html.show("<b>{}</b>", name)
        if not evaluation.gallery:
            html.note("None was found.")
            continue
        chip = [html.chip(k, text) for k, text in enumerate(evaluation.classes)]
        if not evaluation.gallery[0].png:
            found = "; ".join(
                f"{evaluation.classes[example.label]} {example.index} → {evaluation.classes[example.predicted]}"
                for example in evaluation.gallery
            )
            html.note(f"These pictures may not be redistributed; `gaussviz evaluate --recompute` makes them. {found}.")
            continue
        html.gallery(
            html.figure(
                f"data:image/png;base64,{example.png}",
                html.markup("{} → {}<br>{:.2f}", chip[example.label], chip[example.predicted], example.confidence),
                92,
            )
            for example in evaluation.gallery
        )


def _centroids(evaluations: Evaluations) -> None:
    html.section("Are near centroids confused more?", "If they are, the strong cells match from left to right.")
    for position, (name, evaluation) in enumerate(evaluations.items()):
        shown = tables.class_matrices(evaluation)
        if len(shown.classes) < len(evaluation.classes):
            html.note(
                f"{name}: the {len(shown.classes)} of its {len(evaluation.classes):,} classes that are confused most."
            )
        left, right = st.columns(2, gap="medium")
        with left:
            if shown.distances:
                figure = charts.class_matrix(
                    shown.distances, shown.classes, f"{name}: distance between centroids", distances=True
                )
                charts.draw(figure, f"apart_{position}")
            else:
                html.notice(
                    f"{name} has no centroids: Theorem 1 has no solution for this many classes in so few dimensions."
                )
        with right:
            charts.draw(
                charts.class_matrix(shown.confusions, shown.classes, f"{name}: test images confused", distances=False),
                f"mixed_{position}",
            )


def _certificates(evaluations: Evaluations) -> None:
    _table(tables.certificate_table(evaluations))
    html.section(
        "Accuracy against radius",
        "On the attacked test images. The true robust accuracy lies between the proof and the attack.",
    )
    for column, key, name, evaluation in _grid(evaluations):
        with column:
            charts.draw(charts.curves(tables.certified_curves(evaluation), "L2 radius", "accuracy", name), key)


PARTS = {
    "claims": ("Claims", _claims),
    "accuracy": ("Accuracy and outliers", _accuracy),
    "attacks": ("Attacks", _attacks),
    "budgets": ("Budgets", _budgets),
    "gallery": ("Confident mistakes", _galleries),
    "centroids": ("Centroids", _centroids),
    "certificates": ("Certificates", _certificates),
}
