import re
import shlex
import sys

import pytest
import safetensors.torch
from test_adoption import Net
from trees import plant

import gaussviz
from gaussviz.storage import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def executed(example):
    names = {}
    exec(example, names)
    return names


def test_the_python_example_runs():
    names = executed(blocks("docs/reference.md", "python")[0])
    assert names["proof"].label.tolist() == [7, 2, 1, 0, 4, 1, 4, 9]
    assert names["harmful"].shape == names["images"].shape


def test_the_certificates_example_runs():
    names = executed(blocks("docs/certificates.md", "python")[0])
    assert names["certain"].label.tolist() == names["likely"].label.tolist() == [7]


def test_the_notebook_example_draws_an_attack_that_ends_on_the_target():
    names = executed(blocks("docs/reference.md", "python")[1])
    chart, (x, y), head = names["chart"], names["path"][-1, 0], names["model"].head
    assert [len(trace.x) for trace in names["figure"].data] == [len(chart.x), 10_000, 40]
    assert (head.centroids - head.centroids.new_tensor([x, y])).norm(dim=1).argmin() == 3
    column, row = (
        abs(axis - float(place)).argmin() for axis, place in zip((chart.x, chart.y), head.centroids[3], strict=True)
    )
    assert chart.confidence[row, column] > 0.95


@pytest.fixture
def birds(tmp_path, monkeypatch, models_folder):
    """The files that the examples speak of."""
    plant(tmp_path / "birds")
    (tmp_path / "mynets.py").write_text("from test_adoption import Net\nclass BirdNet(Net): pass\n")
    safetensors.torch.save_file(Net().state_dict(), tmp_path / "birds.safetensors")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("mynets", None)


@pytest.mark.usefixtures("birds")
def test_the_custom_module_examples_run(run, monkeypatch):
    names = executed(blocks("docs/own.md", "python")[0])
    assert names["again"].weights_hash() == names["model"].weights_hash()
    command, start = blocks("docs/own.md", "sh")[2].splitlines()
    assert run(*shlex.split(command)[1:], "--force")[0] == 0
    monkeypatch.setenv(*start.split()[1].split("="))
    assert gaussviz.load("birdnet").card.results["test_accuracy"] == 1


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))])
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", (ROOT / page).read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], target
