import os
import subprocess
import sys

from streamlit.testing.v1 import AppTest

from app.widgets.job_status import in_form_words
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


def test_a_message_names_the_forms_fields_and_keeps_whole_commands():
    said = "With --dim, --epochs, --learning-rate or --batch-size, use --class or `gaussviz calibrate --data`; a--size."
    assert in_form_words(said) == "With “Features” or “Epochs”, use “Classes” or `gaussviz calibrate --data`; a--size."
