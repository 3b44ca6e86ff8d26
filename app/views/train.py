"""Train: start a run in a process of its own, and watch its curves and its islands."""

import streamlit as st

from app import charts, link, look, pages
from app.parts import jobs, models, order
from app.store import is_private
from gaussviz.jobs import board
from gaussviz.jobs.board import Job
from gaussviz.jobs.snapshots import snapshot

_SHOWN_NOTES = 3
_TREE = """birds/
├── robin/
│   ├── 001.jpg
│   └── 002.png
└── wren/
    └── garden.heic"""


def show() -> None:
    look.heading(
        "Train a model",
        "On your own images or from a recipe. It runs in a process of its own, so you can leave this page and return.",
    )
    if not is_private():
        look.notice("Other computers can reach this app, so it starts no training. Its host can use `gaussviz train`.")
        return
    panel, stage = st.columns([1, 3], gap="medium")
    with panel:
        order.controls()
    with stage:
        if found := {job.folder.name: job for job in board.jobs("train")}:
            _job(found)
        else:
            _introduction()


def _introduction() -> None:
    look.section("Your images go in a folder for each class", "Any sizes and formats. Some are held out to test on.")
    st.code(_TREE, language=None)
    look.note("No images to hand? Choose “A recipe”: the one offered first trains on digits in about a minute.")
    look.section("Do you have a trained classifier already?", "Give it islands without retraining, from a terminal:")
    st.code("gaussviz adopt resnet18 --weights birds.safetensors --data birds", language=None)


def _job(found: dict[str, Job]) -> None:
    picker, remove = st.columns([4, 1], vertical_alignment="bottom")
    titles = {key: job.name for key, job in found.items()}
    job = found[link.choice(picker.selectbox, "Run", "job", titles, label_visibility="collapsed")]
    explanation = "Takes it off this list. Its model, or its saved progress, stays."
    if remove.button(
        "Clear", icon=":material/close:", help=explanation, disabled=job.state == "running", width="stretch"
    ):
        board.forget(job)
        st.rerun()
    if job.state == "done":
        _finished(job)
    else:
        jobs.status(job)
    for note in job.notes[-_SHOWN_NOTES:]:
        look.notice(note)
    if len(job.notes) > _SHOWN_NOTES:
        with st.expander(f"{len(job.notes) - _SHOWN_NOTES} more notes"):
            for note in job.notes[:-_SHOWN_NOTES]:
                look.note(note)
    if job.laps:
        _laps(job)
    elif job.state == "running":
        look.note("The curves and the map appear after the first epoch.")
    order.command(job)


def _finished(job: Job) -> None:
    words, action = st.columns([4, 1], vertical_alignment="center")
    with words:
        look.notice(f"{job.name} is trained. {job.message}", "proof")
    entry = models.listed().get(job.name)
    if entry and str(entry.path.resolve()) == job.target and action.button("Open it", type="primary", width="stretch"):
        link.remember("model", job.name)
        st.switch_page(pages.page("islands"))


def _laps(job: Job) -> None:
    picture, curves = st.columns([1.5, 1], gap="medium")
    with curves:
        charts.draw(charts.learning(job.laps, "validation_accuracy", "accuracy on held-out images"), "accuracy")
        charts.draw(charts.learning(job.laps, "loss", "training loss"), "loss")
    with picture:
        slot, laps = st.container(), {lap.number: lap for lap in job.laps}
        lap = job.laps[-1]
        if len(laps) > 1:  # a new epoch makes a new slider, which starts at that epoch
            lap = laps[st.select_slider("Epoch", list(laps), lap.number, key=f"lap_{job.folder.name}_{len(laps)}")]
        with slot:
            if taken := snapshot(job, lap.number):
                which = "" if len(taken.shown) > 2 or not taken.floored else ", the two commonest classes"
                title = f"Epoch {lap.number}{': softmax warm start, no islands yet' * lap.warm}{which}"
                charts.draw(charts.islands(taken, title), "islands")
