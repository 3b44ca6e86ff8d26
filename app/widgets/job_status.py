"""Watching a job that runs in a process of its own."""

import math
from pathlib import Path

import streamlit as st

from app.widgets import html
from gaussviz.jobs import registry
from gaussviz.jobs.registry import Job

_LOG_TAIL = 1500  # characters


def _time_left(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 5400:
        return f" · about {math.ceil(seconds / 60)} min left" if seconds > 50 else " · under a minute left"
    return f" · about {seconds / 3600:.1f} hours left"


@st.fragment(run_every=1)
def _live(seen: Job) -> None:
    """Only the bar is redrawn, until there is more to show."""
    job = registry.find(seen.kind, Path(seen.target))
    if job is None or (job.state, job.history, job.notes) != (seen.state, seen.history, seen.notes):
        st.rerun()
    html.show("{}", html.progress(job.stage + _time_left(job.left), job.done))


def status(job: Job) -> None:
    """How it is going, or how it ended, with the button that fits."""
    words, action = st.columns([4, 1], vertical_alignment="center")
    if job.state == "running":
        with words:
            _live(job)
        # A callback, because news of the job can restart the page before this line, and the click would be lost.
        key = f"stop_{job.folder.name}"
        action.button("Stop", icon=":material/stop:", key=key, width="stretch", on_click=registry.stop, args=(job,))
        return
    with words:
        if job.state == "failed":
            html.notice(job.message, "problem")
        else:
            after = f" after epoch {job.history[-1].number}, and goes on from there" if job.history else ""
            html.notice(f"It was stopped{after}.")
    label = "Resume" if job.state == "stopped" else "Try again"
    if action.button(label, icon=":material/play_arrow:", key=f"resume_{job.folder.name}", width="stretch"):
        registry.resume(job)
        st.rerun()
    log = job.folder / "log.txt"
    if log.is_file() and (text := log.read_text(encoding="utf-8", errors="replace")[-_LOG_TAIL:].strip()):
        st.expander("Its last lines").code(text, language=None)
