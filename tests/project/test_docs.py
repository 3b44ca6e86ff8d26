import pkgutil
import re
import shlex
import sys

import pytest
import safetensors.torch

import gaussviz
from gaussviz.filesystem import ROOT
from tests.adoption.test_adoption import Net
from tests.helpers.trees import plant

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]
# What the docs of a release have shown. Users' code relies on these, so the list only grows.
RELEASED = {
    "gaussviz": "InputError adopt attack certify evaluate island_map load outlier_score predict worst_case",
    "gaussviz.certificates.radii": "Prover",
    "gaussviz.certificates.registry": "is_certified CERTIFIERS",
    "gaussviz.data.prepare": "prepare saved_model to_png",
    "gaussviz.data.sets": "evaluation_split DataSet DATA_SETS",
    "gaussviz.attacks.base": "Attack",
    "gaussviz.attacks.registry": "ATTACKS",
    "gaussviz.certificates.certifier": "Certifier",
    "gaussviz.certificates.head_rules": "Rules",
    "gaussviz.detectors": "DETECTORS",
    "gaussviz.detectors.base": "Detector",
    "gaussviz.evaluation.stages": "STAGES",
    "gaussviz.evaluation.stages.base": "Stage",
    "gaussviz.training.methods": "Method METHODS",
}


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


def test_the_notebook_example_maps_an_attack_that_ends_on_the_target():
    names = executed("".join(blocks("docs/reference.md", "python")[:2]))
    chart, (x, y), head = names["chart"], names["path"][-1, 0], names["model"].head
    assert (chart.points.shape, chart.labels.shape, names["path"].shape) == ((10_000, 2), (10_000,), (40, 1, 2))
    assert (head.centroids - head.centroids.new_tensor([x, y])).norm(dim=1).argmin() == 3
    column, row = (
        abs(axis - float(place)).argmin() for axis, place in zip((chart.x, chart.y), head.centroids[3], strict=True)
    )
    assert chart.confidence[row, column] > 0.95


@pytest.fixture
def birds(tmp_path, monkeypatch, models_folder):
    """The files that the examples speak of."""
    plant(tmp_path / "birds")
    (tmp_path / "mynets.py").write_text("from tests.adoption.test_adoption import Net\nclass BirdNet(Net): pass\n")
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


@pytest.mark.parametrize("name", [f"{module}:{name}" for module, names in RELEASED.items() for name in names.split()])
def test_a_name_that_a_release_has_shown_still_imports(name):
    found = pkgutil.resolve_name(name)
    assert callable(found) or isinstance(found, dict)  # and not a module of the same name


@pytest.mark.parametrize("page", PAGES)
def test_the_paths_that_a_page_names_exist(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    paths = re.findall(r"(?<![\w/])(?:app|benchmarks|gaussviz|tests|tools)/[\w./]*\w", text)
    assert [path for path in paths if not (ROOT / path).exists() and path != "gaussviz/decoded"] == []  # the cache


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md"])
def test_links_lead_to_files_and_headings(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", (ROOT / page).read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], target
