"""Start with `streamlit run app/main.py` or `gaussviz app`."""

import sys
from pathlib import Path

import streamlit as st

HERE = Path(__file__).resolve().parent
if str(HERE.parent) not in sys.path:  # so that a clone runs from any folder without being installed
    sys.path.insert(0, str(HERE.parent))

st.set_page_config(page_title="gaussviz", page_icon=str(HERE / "icon.svg"), layout="wide")
st.logo(str(HERE / "logo.svg"), size="large")
st.html(HERE / "style.css")

from app import pages  # noqa: E402
from app.frontend import html  # noqa: E402
from app.state import url_state  # noqa: E402
from gaussviz import InputError  # noqa: E402

page = pages.navigate()
with url_state.synced(page.url_path, pages.PATHS):
    try:
        page.run()
    except InputError as error:
        html.notice(str(error), "problem")
