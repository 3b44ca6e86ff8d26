import os
import subprocess
import sys

from streamlit.testing.v1 import AppTest

from app.frontend.field_names import in_form_words
from gaussviz.errors import DATA, InputError, Message, Setting, settings
from gaussviz.store import runs


def page():
    """The job has news just after the page first reads its record."""
    import streamlit as st

    from app.widgets import job_status
    from gaussviz.store import runs

    (job,) = runs.jobs("train")
    if st.session_state.pop("news", False):
        job.model_copy(update={"notes": ("News.",)}).write()
    job_status.status(job)


def test_stop_works_even_as_the_job_reports_something(models_folder):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        job = runs.enter("train", models_folder / "birds.safetensors", [], process.pid, models_folder)
        job.write()
        app = AppTest.from_function(page, default_timeout=60).run()
        app.session_state["news"] = True
        app.button[0].click().run()
        assert job.process() is None
        assert [button.label for button in app.button] == ["Resume"]


def test_the_bar_moves_though_every_look_finds_a_new_epoch(models_folder):
    job = runs.enter("train", models_folder / "birds.safetensors", [], os.getpid(), models_folder)
    job.model_copy(update={"done": 0.25}).write()
    app = AppTest.from_function(page, default_timeout=60)
    app.session_state["news"] = True
    assert 'value="0.250"' in app.run().get("html")[0].proto.body


def test_a_jobs_messages_name_the_forms_fields_and_leave_a_users_text_alone(models_folder):
    error = InputError("--size.png is too small: give ", settings(("size", "mean", "std"), "or"), ".")
    note = Message("Use ", Setting("backbone", "compact"), " on ", DATA, ".")
    assert (str(error), note) == (
        "--size.png is too small: give --size, --mean or --std.",
        "Use --backbone compact on --data.",
    )
    job = runs.enter("train", models_folder / "birds.safetensors", [], os.getpid(), models_folder)
    job.model_copy(update={"state": "failed", "message": str(error), "notes": (note, "Plain.")}).write()
    (read,) = runs.jobs("train")
    assert [in_form_words(each) for each in read.notes] == ["Use “Network” set to compact on “Folder”.", "Plain."]
    shown = AppTest.from_function(page, default_timeout=60).run().get("html")[0].proto.body
    assert "--size.png is too small: give “Input size”, “Mean” or “Standard deviation”." in shown
