"""Compare: a model's evaluation beside others of the same images, and the paper's claims about those images."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

import streamlit as st
from markupsafe import Markup

from app.frontend import html
from app.state import url_state
from app.state.model_cache import Model, is_private
from app.views.compare import versions
from app.widgets import charts, job_status, model_picker
from gaussviz.attacks.geometry import BALLS
from gaussviz.data import builtin
from gaussviz.data.images import NO_CLASS
from gaussviz.evaluation import cache, tables
from gaussviz.evaluation.pipeline import unfinished_stages
from gaussviz.evaluation.stages import STAGES
from gaussviz.evaluation.stages.worst_case import worst_case_table
from gaussviz.evaluation.tables import Evaluations
from gaussviz.jobs import control
from gaussviz.paper import claims
from gaussviz.reporting import curves, report
from gaussviz.reporting.report import html_report
from gaussviz.results import Evaluation, Example
from gaussviz.store import runs
from gaussviz.store.catalogue import Entry
from gaussviz.store.downloadable import remedy

# A stage that has no place of its own on this page stands under the accuracy.
_PLACED = (
    "accuracy",
    "outliers",
    "detectors",
    "damage",
    "attacks",
    "paper",
    "paper-sweep",
    "worst-case",
    "certificates",
    "bounds",
    "smoothing",
)
_CARD = (
    '<div class="gv-card" style="flex-basis:200px"><dl class="gv-stats"><div><dt>{}</dt><dd>{}</dd></div></dl>'
    '<p class="gv-note">{}</p></div>'
)


_QUESTIONS = {"summary": "How good is this model?", "claims": "Does the paper hold?", "versions": "Old against new"}
_MERGED = {"budgets": "attacks", "centroids": "gallery"}  # parts that a link may name, and where they are now


def show() -> None:
    model = model_picker.page_top(
        "Compare",
        "What a model gets right, rejects and withstands, and whether the paper's claims hold.",
        "mnist-gauss",
    )
    questions = {name: title for name, title in _QUESTIONS.items() if name != "versions" or is_private()}
    known = url_state.one_of("part", [*dict.fromkeys([*questions, *PARTS])])
    part = url_state.setting("part", "summary", lambda text: known(_MERGED.get(text, text)))
    _segments("Question", "question", questions, part if part in questions else "summary")
    if part == "versions":
        versions.show(model)
    elif part == "claims":
        _claims(model)
    else:
        _evaluations(model, part)


def _segments(label: str, key: str, titles: dict[str, str], chosen: str) -> None:
    """Two rows of buttons choose the one setting."""
    st.session_state[key] = chosen
    url_state.segments(
        label,
        list(titles),
        format_func=titles.get,
        key=key,
        on_change=lambda: url_state.remember("part", st.session_state[key]),
        label_visibility="collapsed",
    )


def _report_button(evaluations: Evaluations, data: list[str], models: list[Model]) -> None:
    st.download_button(
        "Download the report",
        partial(html_report, evaluations, data, models={each.name: each.network for each in models}),
        "gaussviz-report.html",
        "text/html",
        icon=":material/download:",
        on_click="ignore",
    )


def _evaluations(model: Model, part: str) -> None:
    entries, (parts, others) = model_picker.listed(), st.columns([2.1, 1], vertical_alignment="bottom")
    with parts:
        _segments("Show", "evaluation_part", {name: title for name, (title, _) in PARTS.items()}, part)
    with others:
        evaluations, models = {}, [model, *model_picker.open_all([entries[name] for name in _beside(model)])]
    for shown in models:
        if evaluation := shown.evaluation():
            evaluations[shown.name] = evaluation
        _offer_evaluation(shown, entries[shown.name], evaluation)
    if evaluations:
        PARTS[part][1](evaluations)
        _report_button(evaluations, [model.data], models)


def _beside(model: Model) -> list[str]:
    """Only models of the same test images can stand beside it."""
    if not (options := list(model_picker.relatives(model))):
        return []
    hint = "Set other models beside it"
    return url_state.several("Beside it", "against", options, [], placeholder=hint, label_visibility="collapsed")


@st.fragment(run_every=2)
def _watch(model: Model, seen: Evaluation | None) -> None:
    """Redraws the page whenever a running evaluation has stored more."""
    if model.evaluation() != seen:
        st.rerun()


def _offer_evaluation(model: Model, entry: Entry, evaluation: Evaluation | None) -> None:
    unfinished, job = unfinished_stages(model.network, evaluation), runs.find("evaluate", entry.path)
    state = f"has stages left to evaluate: {', '.join(unfinished)}" if evaluation else "has not been evaluated yet"
    if is_private() and job and (job.state == "running" or (unfinished and job.state != "done")):
        going_on = " goes on if you leave this page" if job.state == "running" else ""
        html.note(f"The evaluation of {model.name}{going_on}:")
        job_status.status(job)
        if job.state == "running":
            _watch(model, evaluation)
    elif not unfinished:
        return
    elif model.images(model.data) is None:
        html.notice(f"{model.name} {state}. Its test images are not here: {remedy(model.network.card)}.")
    elif not is_private():
        html.notice(f"{model.name} {state}. Its host can run `gaussviz evaluate`.")
    else:
        words, action = st.columns([4, 1], vertical_alignment="center")
        with words:
            html.notice(f"{model.name} {state}. It takes from seconds to minutes, and each stage is shown as it ends.")
        if action.button("Evaluate it", key=f"evaluate_{hash(model.name)}", type="primary", width="stretch"):
            control.launch("evaluate", entry.path, ["evaluate", str(entry.path.resolve())])
            st.rerun()


def _claims(model: Model) -> None:
    """On every data set of the paper, from that of the chosen model."""
    tested = {data: cache.claims(data) for data in sorted(claims.CLAIMS, key=lambda data: data != model.data)}
    counts = Counter(claim.status for listed in tested.values() for claim in listed)
    verdicts = ", ".join(f"“{status}” for {count}" for status, count in counts.most_common())
    own = (
        f"The claims are judged on networks that follow the paper's losses, so {model.name} counts only where it "
        f"is named."
    )
    html.summary(
        f"Of {counts.total()} tests of the paper's claims, the verdict is {verdicts}.", [own, claims.HOW_TO_READ]
    )
    badge = partial(html.markup, '<span class="gv-badge gv-{}">{}</span>')
    for data, listed in tested.items():
        html.section(f"On {builtin.title(data)}", claims.tested_on(listed))
        html.table(
            [
                {
                    "Claim": html.markup("<b>{}</b>", each.claim),
                    "Here": badge(each.status.lower(), each.status),
                    "Evidence": each.evidence,
                }
                for each in listed
            ]
        )
    _report_button({}, list(tested), [])


def _cell(cell: tables.Cell) -> str:
    text = html.markup("<b>{}</b>" if cell.strong else "{}", cell.text)
    return html.markup("{} <small>({})</small>", text, cell.detail) if cell.detail else text


def _table(evaluations: Evaluations, stage: str, table: tables.Table | None = None) -> None:
    """With the models that lack this stage, and the command that measures it."""
    table, lacking = table or STAGES[stage].table(evaluations), tables.lacking(evaluations, stage)
    html.section(table.title, table.note if table.rows else "")
    if table.rows:
        html.table([{heading: _cell(cell) for heading, cell in row.items()} for row in table.rows])
    if lacking:
        html.note(f"Not measured for {', '.join(lacking)}: `gaussviz evaluate MODEL --only {stage}` does that.")


def _tables(evaluations: Evaluations, *stages: str, optional: Sequence[str] = ()) -> None:
    """An `optional` stage is left out where no model has it."""
    for stage in (*stages, *(each for each in optional if tables.lacking(evaluations, each) != list(evaluations))):
        _table(evaluations, stage)
        for table in STAGES[stage].tables(evaluations)[1:]:
            _table({}, stage, table)


def _charts(key: str, drawn: dict[str, list[curves.Curve]], x: str, y: str = "share of images") -> None:
    """A chart for each title that has curves, three to a row."""
    titles = [title for title, lines in drawn.items() if lines]
    for position, (cell, title) in enumerate(zip(html.grid(len(titles), 3), titles, strict=True)):
        with cell:
            charts.draw(charts.curves(drawn[title], x, y, title), f"{key}_{position}")


def _summary(evaluations: Evaluations) -> None:
    html.note("An image is held if its own class accepts it, rejected if none does, and fooled if a wrong class does.")
    for name, evaluation in evaluations.items():
        html.section(name)
        cards = (html.markup(_CARD, *finding) for finding in report.summary(evaluation))
        html.show('<div class="gv-peers">{}</div>', html.joined(cards))


def _accuracy(evaluations: Evaluations) -> None:
    _tables(evaluations, "accuracy", "outliers", "detectors", optional=[name for name in STAGES if name not in _PLACED])


def _damage(evaluations: Evaluations) -> None:
    name, evaluation = next(iter(evaluations.items()))
    drawn = {f"{name}: {damage.title}": curves.damage_curves(damage) for damage in evaluation.damage.values()}
    _charts("damage", drawn, "severity")
    _tables(evaluations, "damage")


def _attacks(evaluations: Evaluations) -> None:
    html.section(
        "Held, rejected and fooled as the budget grows",
        "The worst case found on the attacked test images.",
    )
    symbols = {name: ball.symbol for name, ball in BALLS.items()}
    norm = url_state.choice(url_state.segments, "Norm", "norm", symbols, label_visibility="collapsed")
    drawn = {name: curves.sweep_curves(evaluation, norm) for name, evaluation in evaluations.items()}
    _charts("chart", drawn, f"budget ε ({symbols[norm]})")
    _table(evaluations, "worst-case", worst_case_table(evaluations, norm))
    if any((swept := {name: curves.paper_sweep_curves(each) for name, each in evaluations.items()}).values()):
        html.section(
            "Fooled by the paper's own attacks (its Figure 6)",
            "These curves can fall, as a large step may get an image rejected. The worst case above never does.",
        )
        _charts("swept", swept, "budget ε", "share fooled")
    _tables(evaluations, optional=["paper", "attacks", "paper-sweep"])


def _failure(evaluation: Evaluation, caption: str, example: Example) -> Markup:
    label, predicted = (
        "faulty" if k == NO_CLASS else html.chip(k, evaluation.classes[k]) for k in (example.label, example.predicted)
    )
    words = html.markup("{} → {}<br>{:.2f} {}", label, predicted, example.confidence, caption)
    pictures = zip(filter(None, (example.png, example.strange_png)), (words, "where it is strange"), strict=False)
    return html.joined(html.figure(f"data:image/png;base64,{png}", text, 92) for png, text in pictures)


def _galleries(evaluations: Evaluations) -> None:
    for name, evaluation in evaluations.items():
        found = report.failures(evaluation)
        html.section(name, "" if found else "No image that a wrong class accepts has been found.")
        if note := report.without_pictures_note(evaluation):
            html.note(note)
        for title, examples in found:
            html.show("<b>{}</b>", title)
            if all(example.png for _, example in examples):
                html.gallery(_failure(evaluation, *each) for each in examples)
            else:
                names = evaluation.classes
                html.note("; ".join(f"{names[one.label]} {one.index} → {names[one.predicted]}" for _, one in examples))


def _centroids(evaluations: Evaluations) -> None:
    html.section("Are near centroids confused more?", "If they are, the strong cells match from left to right.")
    for position, (name, evaluation) in enumerate(evaluations.items()):
        if not (shown := evaluation.accuracy and evaluation.accuracy.matrices):
            html.note(f"{name} has no confusions to show: they need test images with true labels.")
            continue
        classes = shown.named(evaluation.classes)
        if len(classes) < len(evaluation.classes):
            html.note(f"{name}: the {len(classes)} of its {len(evaluation.classes):,} classes that are confused most.")
        left, right = st.columns(2, gap="medium")
        with left:
            if apart := shown.centroid_distances:
                figure = charts.class_matrix(apart, classes, f"{name}: distance between centroids", distances=True)
                charts.draw(figure, f"apart_{position}")
            else:
                html.notice(
                    f"{name} has no centroids: Theorem 1 has no solution for this many classes in so few dimensions."
                )
        with right:
            figure = charts.class_matrix(shown.confusions, classes, f"{name}: test images confused", distances=False)
            charts.draw(figure, f"mixed_{position}")


def _mistakes(evaluations: Evaluations) -> None:
    _galleries(evaluations)
    if several := {name: each for name, each in evaluations.items() if len(each.classes) > 1}:
        _centroids(several)


def _certificates(evaluations: Evaluations) -> None:
    _tables(evaluations, "certificates")
    axis = curves.certified_axis(next(iter(evaluations.values())))
    html.section(
        f"{axis.capitalize()} against radius",
        "On the attacked test images that have the best proof. The truth lies between the proof and the attack.",
    )
    _charts("chart", {name: curves.certified_curves(each) for name, each in evaluations.items()}, "L2 radius", axis)
    _tables(evaluations, optional=["bounds", "smoothing"])


PARTS: dict[str, tuple[str, Callable[[Evaluations], None]]] = {
    "summary": ("Summary", _summary),
    "accuracy": ("Accuracy and outliers", _accuracy),
    "damage": ("Damage", _damage),
    "attacks": ("Attacks", _attacks),
    "gallery": ("Mistakes", _mistakes),
    "certificates": ("Certificates", _certificates),
}
