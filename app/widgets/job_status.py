"""Watching a job that runs in a process of its own."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import streamlit as st

from app.frontend import html
from gaussviz import InputError
from gaussviz.jobs import control
from gaussviz.store import runs
from gaussviz.store.runs import Job

# The command line's own messages for these speak of options that the app does not have.
_EXPLANATIONS = {
    "StaleProgressError": "The images or settings have changed since this run was stopped, so it cannot go on from "
    "where it was. Start again from the first epoch? Its saved progress is then lost.",
    "AlreadyExistsError": "A model of this name has appeared in the meantime. Rename or remove it, and try again.",
}


@st.fragment(run_every=1)
def _live(seen: Job) -> None:
    """Only the bar is redrawn, until there is more to show."""
    job: Job | None = seen
    # As part of the whole page it never asks for another run, or quick epochs would keep the page from ever ending.
    if not st.session_state.pop(f"just_read_{seen.folder.name}", False):
        job = runs.find(seen.kind, Path(seen.target))
    if job is None or (job.state, job.history, job.notes) != (seen.state, seen.history, seen.notes):
        st.rerun()
    html.show("{}", html.progress(job.stage, job.done, job.left))


def button(label: str, job: Job, action: Callable[[Job], object], icon: str, **more: Any) -> None:
    """It acts on this very job, in a callback: by the time that the page runs again, the newest job may be another."""

    def clicked() -> None:
        try:
            action(job)
        except InputError as error:
            st.session_state[f"problem_{job.folder.name}"] = str(error)

    key = f"{label.lower()}_{job.folder.name}"
    st.button(label, key, icon=f":material/{icon}:", width="stretch", on_click=clicked, **more)


def _ending(job: Job) -> None:
    if job.state == "failed":
        html.notice(_EXPLANATIONS.get(job.error) or job.message, "problem")
    elif job.history:
        html.notice(f"It was stopped after epoch {job.history[-1].number}, and goes on from there.")
    else:
        html.notice("It was stopped.")


def status(job: Job) -> None:
    """How it is going, or how it ended, with the button that fits."""
    words, actions = st.columns([4, 1], vertical_alignment="center")
    if problem := st.session_state.pop(f"problem_{job.folder.name}", None):
        html.notice(problem, "problem")
    if job.state == "running":
        st.session_state[f"just_read_{job.folder.name}"] = True
        with words:
            _live(job)
        with actions:
            button("Stop", job, control.stop, "stop")
        return
    with words:
        _ending(job)
    with actions:
        if job.error == "StaleProgressError":
            button("Start again", job, partial(control.resume, restart=True), "restart_alt")
        button("Resume" if job.state == "stopped" else "Try again", job, control.resume, "play_arrow")
    if (log := job.log_tail()) and log != job.message:
        st.expander("Its last lines").code(log, language=None)
