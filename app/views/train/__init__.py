"""Train: start a run in a process of its own, and watch its curves and its islands."""

import streamlit as st

from app import pages
from app.frontend import html
from app.state import url_state
from app.state.model_cache import is_private
from app.views.train import model_list, train_form
from app.widgets import charts, job_status, map_panel, model_picker
from gaussviz.inference.card_results import summary
from gaussviz.jobs.tracking import snapshot
from gaussviz.store import runs
from gaussviz.store.runs import Job

_OPEN_NOTES = 3
_SUFFIXES = {"adopt": " (adoption)", "harden": " (hardening)"}
_TREE = """birds/
├── robin/
│   ├── 001.jpg
│   └── 002.png
└── wren/
    └── garden.heic"""


def show() -> None:
    html.heading(
        "Train a model",
        "On your own images or from a recipe, or adopt one that you have. You can leave this page and return.",
    )
    if not is_private():
        html.notice(
            "Other computers can reach this app, so it starts no training and changes no model. "
            "Its host can use `gaussviz train`, `gaussviz adopt`, `gaussviz rename` and `gaussviz remove`."
        )
        return
    panel, stage = st.columns([1, 2.7], gap="medium")
    with panel:
        train_form.controls()
    with stage:
        with st.container():  # so that the list below keeps its place, and its open menus, as a run goes on
            if found := {job.folder.name: job for job in runs.jobs(*runs.MAKING)}:
                _job(found)
            else:
                _introduction()
        model_list.show()


def _introduction() -> None:
    html.section(
        "Your images go in a folder for each class",
        "Any sizes and formats. Some are held out to test on. One folder of good parts makes a model that "
        "finds faults.",
    )
    st.code(_TREE, language=None)
    html.note("No images to hand? Choose “Recipe”: the one offered first trains on digits in about a minute.")
    html.section(
        "Do you have a trained classifier already?",
        "Choose “Adopt” to let it say “I don't know” without retraining. It keeps its predictions.",
    )


def _job(found: dict[str, Job]) -> None:
    picker, clear = st.columns([4, 1], vertical_alignment="bottom")
    titles = {key: job.name + _SUFFIXES.get(job.kind, "") for key, job in found.items()}
    key = url_state.choice(picker.selectbox, "Run", "job", titles, label_visibility="collapsed")
    url_state.remember("job", key)  # so that it stays on the screen when another run starts
    job = found[key]
    with clear:
        explanation = "Takes it off this list. Its model, or its saved progress, stays."
        job_status.button("Clear", job, runs.forget, "close", help=explanation, disabled=job.state == "running")
    if job.state == "done" or (job.state == "stopped" and job.has_saved_model()):
        _finished(job)
    else:
        job_status.status(job)
    for note in job.notes[-_OPEN_NOTES:]:
        html.notice(note, "caution")
    if len(job.notes) > _OPEN_NOTES:
        with st.expander(f"{len(job.notes) - _OPEN_NOTES} more notes"):
            for note in job.notes[:-_OPEN_NOTES]:
                html.note(note)
    if job.history:
        _epochs(job)
    elif job.state == "running" and job.kind == "train":
        html.note("A network that is trained in epochs shows its curves and its map after the first.")
    train_form.command(job)


def _finished(job: Job) -> None:
    words, action = st.columns([4, 1], vertical_alignment="center")
    entry = model_picker.listed().get(job.name)
    entry = entry if entry and str(entry.path.resolve()) == job.target else None
    with words:
        if job.state == "done" and entry and entry.card.provenance.earlier_shores:
            html.summary(f"{job.name} is {job.kind}ed, and its threshold has changed since.", summary(entry.card))
        elif job.state == "done":
            html.summary(f"{job.name} is {job.kind}ed.", job.message.splitlines())
        else:
            html.notice(f"It was stopped, but {job.name} has been saved, so there is nothing left to resume.")
    if entry:
        action.button("Open it", type="primary", width="stretch", on_click=pages.open_model, args=(job.name,))


def _epochs(job: Job) -> None:
    picture, curves = st.columns([1.5, 1], gap="medium")
    with curves:
        charts.draw(charts.learning(job.history, "validation_accuracy", "accuracy on held-out images"), "accuracy")
        charts.draw(charts.learning(job.history, "loss", "training loss"), "loss")
    with picture:
        slot, history = st.container(), {metrics.number: metrics for metrics in job.history}
        metrics = job.history[-1]
        if len(history) > 1:  # a new epoch makes a new slider, which starts at that epoch
            key = f"epoch_{job.folder.name}_{len(history)}"
            metrics = history[st.select_slider("Epoch", list(history), metrics.number, key=key)]
        if taken := snapshot(job, metrics.number):
            title = f"Epoch {metrics.number}"
            if metrics.warm:
                title += ": softmax warm start, no islands yet"
            with slot:
                if taken.chart:
                    html.section(title)
                    map_panel.show_snapshot(taken, taken.chart)
                else:
                    charts.draw(charts.islands(taken, title), "islands")
