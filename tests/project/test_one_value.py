"""A figure has one value in the JSON, the gate, the report, the app and the manual."""

import html
import re

import pytest
from streamlit.testing.v1 import AppTest

from gaussviz.filesystem import ROOT
from gaussviz.formats import ceiled, floored, percent

PAGE = """
from app.state import url_state
from app.views import compare
with url_state.synced("compare", ()):
    compare.show()
"""
GATED = ("accuracy", "linf.0.1.fooled", "median_radius", "median_smallest_attack")


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", markup)).split())


def in_the_app(name, part):
    app = AppTest.from_string(PAGE, default_timeout=120)
    app.query_params.update(model=name, part=part, against="")
    assert not app.run().exception
    return words(" ".join(element.proto.body for element in app.get("html")))


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-certified", "mnist-softmax"])
def test_each_figure_has_one_value(name, run, tmp_path, models_folder):
    gate = [word for figure in GATED for word in ("--require", f"{figure}>=0")]
    options = ("--only", "accuracy,worst-case,paper,certificates", "--report", tmp_path / "r.html", "--json")
    found = run("evaluate", name, *gate, *options)[1][name]
    right, fooled, proofs = (
        found["accuracy"]["correct"],
        found["worst_case"]["linf.0.1"]["fooled"],
        found["certificates"],
    )
    radius, attack = proofs["radius"]["value"], proofs["median_smallest_attack"]
    assert [each["value"] for each in found["requirements"]] == [right["share"], fooled["share"], radius, attack]
    assert found["paper"]["worst"]["pgd-linf"]["fooled"] == fooled
    assert found["bounds"]["l2"]["median_radius"] == proofs["median_radius"] == radius

    accuracy, share = (percent(each["count"], each["total"]) for each in (right, fooled))
    counted = f"{share} ({fooled['count']:,} of {fooled['total']:,}"
    parts = {
        "accuracy": [accuracy],
        "budgets": [counted],
        "attacks": [counted],
        "certificates": [floored(radius), ceiled(attack)],
        "summary": [floored(radius), ceiled(attack)],
    }
    report = words((tmp_path / "r.html").read_text("utf-8"))
    for part, texts in parts.items():
        shown = in_the_app(name, part)
        assert [text for text in texts if text not in shown or text not in report] == [], part
    manual = (ROOT / "docs" / "results.md").read_text("utf-8").splitlines()
    cells = {
        cell.strip().partition(",")[0] for row in manual if row.startswith(f"| `{name}` |") for cell in row.split("|")
    }
    assert {accuracy, share, *([floored(radius), ceiled(attack)] if name != "mnist-softmax" else [])} <= cells
