import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import gaussviz
from gaussviz.data.prepare import to_png
from gaussviz.formats import floored
from gaussviz.store.checkpoint import save


@pytest.fixture
def seven(tmp_path, digits):
    path = tmp_path / "[bold]seven :smile: =1.png"
    path.write_bytes(to_png(digits.images[0]))
    return path


def test_inspect_reads_on_past_bad_files_and_exits_1(run, seven, tmp_path, gauss, digits):
    (tmp_path / "text.png").write_text("not a picture")
    code, found = run(
        "inspect", tmp_path / "text.png", tmp_path / "gone.png", seven, "--model", "mnist-gauss", "--json"
    )
    assert code == 1
    assert [set(item) for item in found[:2]] == [{"file", "error"}] * 2
    assert found[2] == {
        "file": str(seven),
        "label": "7",
        "confidence": pytest.approx(gauss(digits.images[:1]).max().exp().item(), abs=1e-5),
        "outlier": False,
        "radius": pytest.approx(gaussviz.certify(gauss, digits.images[:1], method="best").radius.item()),
        "proof": "bounds",
        "norm": "l2",
        "outlier_radius": 0,
    }


def test_inspect_takes_a_folder_and_prints_names_as_they_are(run, seven):
    seven.with_name("._seven.png").write_bytes(b"a companion file")
    seven.with_name("notes.txt").write_text("stray")
    code, printed = run("inspect", seven.parent)
    assert (code, len(printed.partition("Next,")[0].splitlines())) == (0, 2)
    assert str(seven) in printed


def test_an_attacked_file_gets_the_reported_verdict_and_overwrites_nothing(run, seven, tmp_path):
    saved = tmp_path / "attacked.png"
    _, summary = run("attack", seven, "--eps", "77/255", "--target", "3", "--out", saved, "--json")
    assert (summary["outcome"], summary["after"]["label"]) == ("fooled", "3")
    assert summary["size"] == pytest.approx(77 / 255)
    assert run("inspect", saved, "--model", "mnist-gauss", "--json")[1] == [{"file": str(saved)} | summary["after"]]
    code, printed = run("attack", seven, "--out", seven)
    assert (code, "exists already" in printed) == (1, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--eps", "8"], "8/255"),
        (["--eps", "nan"], "finite"),
        (["--steps", "-1"], "1 or more"),
        (["--target", "cat"], "no class 'cat'"),
        (["--model", "nope"], "no model"),
        (["--device", "abacus"], "not available"),
    ],
)
def test_a_mistake_gets_one_sentence(run, seven, options, cause):
    code, printed = run("attack", seven, *options)
    assert (code, len(printed.splitlines())) == (1, 1)
    assert cause in printed


def test_models_lists_the_rest_beside_a_damaged_one(run, models_folder):
    (models_folder / "broken.safetensors").write_bytes(b"junk")
    listed = {item["name"]: item for item in run("models", "--json")[1]}
    assert listed["mnist-gauss"]["architecture"]["dim"] == 10
    assert "damaged" in listed["broken"]["error"]


def test_train_saves_a_model_that_opens_by_name_and_never_overwrites_it(run, models_folder, data_folder):
    code, summary = run("train", "mnist5-softmax-2d", "--epochs", "1", "--dim", "5", "--seed", "3", "--json")
    card = gaussviz.load("my-mnist5-softmax-2d").card
    assert (code, card.seed, card.recipe["epochs"], card.architecture.dim) == (0, 3, 1, 5)
    assert card.results["test_accuracy"] == summary["test_accuracy"] > 0.9
    assert [path.name for path in models_folder.glob("*.*")] == ["my-mnist5-softmax-2d.safetensors"]
    assert "exists already" in run("train", "mnist5-softmax-2d")[1]


def test_importing_the_package_loads_no_heavy_or_ui_library():
    heavy = {"umap", "sklearn", "streamlit", "plotly", "advertorch", "timm", "torchvision"}
    script = f"import sys, gaussviz.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_app_keeps_the_safe_settings_unless_it_is_told_to_serve(run, monkeypatch):
    commands = []
    monkeypatch.setattr("os.execv", lambda _, command: commands.append(command))
    monkeypatch.setattr("subprocess.call", lambda _: 0)
    run("app")
    run("app", "--serve-as", "class.example")
    script = Path(commands[0][-1])
    settings = tomllib.loads((script.parent / ".streamlit" / "config.toml").read_text())
    assert (script.name, settings["server"]["showEmailPrompt"], settings["browser"]) == (
        "main.py",
        False,
        {"gatherUsageStats": False},
    )
    assert {"--server.address=0.0.0.0", "--server.allowedHosts=class.example"} < set(commands[1])


def test_cw_has_no_budget_unless_one_is_given(run, seven):
    summary = run("attack", seven, "--method", "cw", "--json")[1]
    assert (summary["outcome"] != "held", summary["size"] > 0.1) == (True, True)


def test_help_and_a_mistyped_option_do_not_wait_for_torch():
    script = """
import sys
from gaussviz.cli import cli
for arguments in (["--help"], ["train", "--help"], ["inspect", "--modle", "x"]):
    try:
        cli(arguments)
    except SystemExit as stop:
        print("status", stop.code)
assert not {"torch", "numpy", "PIL"} & sys.modules.keys()
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert [line for line in printed.splitlines() if line.startswith("status")] == ["status 0", "status 0", "status 2"]


def test_output_that_windows_would_redirect_in_cp1252_is_written_whole(seven):
    command = [sys.executable, "-m", "gaussviz", "attack", seven, "--method", "fgsm"]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "L∞" in done.stdout.decode()


def test_slow_proofs_come_after_all_the_verdicts_and_are_those_of_each_file_alone(run, digits, tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.png").write_bytes(to_png(digits.images[number]))
    verdicts, radii = run("inspect", tmp_path, "--model", "mnist-gauss-2d")[1].split("\n\n")
    assert [line.split()[1] for line in verdicts.splitlines()[1:]] == list("721041")
    (alone,) = run("inspect", tmp_path / "3.png", "--model", "mnist-gauss-2d", "--json")[1]
    assert radii.splitlines()[4].split()[1] == floored(alone["radius"])


def test_the_next_command_can_be_pasted_whatever_the_names(run, digits, tmp_path):
    (file := tmp_path / "it's $a 7.png").write_bytes(to_png(digits.images[0]))
    _, *words = shlex.split(run("inspect", file)[1].splitlines()[-1].partition(": ")[2])
    assert run(*words)[1].startswith("Accepted as 7")


def test_the_list_of_models_starts_with_the_users_own(run, models_folder):
    save(gaussviz.load("mnist-gauss"), models_folder / "zulu.safetensors")
    printed = run("models")[1]
    assert (
        printed.index("zulu")
        < printed.index("Start here")
        < printed.index("mnist-certified")
        < printed.index("cifar10-at")
    )
