"""The docs' tables are what the stored results give, and the evaluation page's examples run."""

import json
import re
import shutil

import pytest

from benchmarks import figures
from gaussviz.evaluation.stages import STAGES
from gaussviz.filesystem import ROOT
from tests.project.test_docs import blocks, executed
from tools.results_page import README, RESULTS, written


@pytest.mark.parametrize("path", [RESULTS, README], ids=lambda path: path.name)
def test_the_tables_are_those_that_make_results_writes(path):
    page = path.read_text(encoding="utf-8")
    spoilt = re.sub(r"(<!-- table: .*?)\d%", r"\1?%", page, count=1, flags=re.S)
    assert written(spoilt) == page != spoilt
    assert not re.search(r"<!-- table: \w+ -->\s*<!-- end -->", page)


def test_the_readme_follows_a_benchmarks_new_figure_and_shows_the_best_baseline(tmp_path, monkeypatch):
    shutil.copytree(figures.FOLDER, tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr(figures, "FOLDER", tmp_path)
    title, aurocs = "`train --data`, 4 flowers", {"own": 0.5, "energy": 0.6, "knn": 0.7}
    figures.record("adoption", title, figures.read("adoption")[title] | {"right": 0, "auroc": {"unseen": aurocs}})
    assert "| 0.500 | 0.700 by kNN |" in written(README.read_text(encoding="utf-8"))
    assert re.search(rf"{title} \| 240 \| 0.0% .* 0.500 \(knn: 0.700\)", written(RESULTS.read_text(encoding="utf-8")))


def test_every_stage_and_json_field_is_documented(run):
    def names(value):
        if isinstance(value, list):
            return {name for item in value for name in names(item)}
        return (
            {name for key, item in value.items() for name in (key, *names(item))} if isinstance(value, dict) else set()
        )

    page = "".join((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("fields.md", "evaluation.md"))
    printed = run("evaluate", "mnist-gauss", "--require", "accuracy>0.9", "--json")[1]["mnist-gauss"]
    keys = {
        "fashion",
        "blur",
        "jpeg",
        "contrast",
        "exposure",
        "rotation",
        "noise",
        "max-softmax",
        "max-logit",
        "energy",
        "knn",
        "mahalanobis",
        "fgsm",
        "pgd-linf",
        "pgd-l2",
        "cw",
    }
    fields = {name for name in names(printed) - keys if not re.search(r"\d$", name) or name == "fpr95"}
    assert [name for name in fields | set(STAGES) if not re.search(rf'[`".]{name}[`".]', page)] == []
    assert len(json.dumps(printed)) < 100_000


def test_the_python_example_runs(models_folder):
    result = executed(blocks("docs/evaluation.md", "python")[0])["result"]
    assert (result.accuracy.correct.total, result.worst_case["linf.0.05"].held.total) == (100, 20)
