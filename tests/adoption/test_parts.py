"""Whole frames, patches, one class and the promise about misses."""

import re

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import beta
from streamlit.testing.v1 import AppTest

import gaussviz
from gaussviz.adoption import patch_bank
from gaussviz.detectors.risk_control import allowed_misses, miss_curve
from gaussviz.inference.user_images import images_for
from gaussviz.listener import SILENT
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save
from tests.helpers.toy_backbone import part, use_toy, write_parts


@pytest.fixture(scope="module", autouse=True)
def place(tmp_path_factory):
    """With the model `parts`, of the usual layout in which only the test split has faults."""
    folder = tmp_path_factory.mktemp("parts")
    with pytest.MonkeyPatch.context() as patch:
        use_toy(patch)
        patch.setenv("GAUSSVIZ_MODELS", str(folder))
        patch.chdir(folder)
        write_parts(folder / "set" / "train" / "good", range(70))
        write_parts(folder / "set" / "test" / "good", range(100, 140))
        write_parts(folder / "set" / "test" / "stain", range(200, 270), faulty=True)
        request = TrainingRequest(None, folder / "set", TrainOptions())
        train_and_save(request, folder / "parts.safetensors", torch.device("cpu"), SILENT)
        yield folder


@pytest.fixture(scope="module")
def model(place):
    return gaussviz.load("parts")


def pixels(*pictures):
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255


def test_one_class_accepts_fresh_good_parts_and_rejects_faults(model):
    assert (model.classes, model.head.tau, model.card.provenance.fault_kinds) == (("good",), 0.5, ("stain",))
    good, bad = (pixels(*(part(1000 + n, spot) for n in range(40))) for spot in (None, (80, 2)))
    assert gaussviz.predict(model, good).outlier.sum() <= 6
    assert gaussviz.predict(model, bad).outlier.all()


@pytest.mark.parametrize("spot", [(2, 2), (34, 66), (82, 18)])
def test_the_map_peaks_on_the_fault(model, spot):
    found = gaussviz.explain(model, pixels(part(999, spot))[0])
    row, column = divmod(int(found.strangeness_map.argmax()), 96)
    assert (row // 16, column // 16, found.kind) == (spot[0] // 16, spot[1] // 16, "patch")


def test_a_patchs_distance_is_that_to_the_nearest_in_the_bank(model):
    middle = torch.randn(1, 5, 64, generator=torch.Generator().manual_seed(0))
    cosines = torch.cosine_similarity(middle[0][:, None], model.patch_reader.bank[None], dim=2)
    assert model.patch_reader.distances(middle)[0].tolist() == pytest.approx(
        (1 - cosines.amax(dim=1)).tolist(), abs=1e-3
    )


def test_loose_images_are_one_class_and_the_bank_has_a_limit(run, monkeypatch):
    monkeypatch.setattr(patch_bank, "ROWS", 300)
    code, printed = run("train", "--data", "set/train/good", "--name", "loose", "--size", "32x64", "--resize", "crop")
    assert code == 0, printed
    loose = gaussviz.load("loose")
    assert (loose.card.shape, len(loose.patch_reader.bank)) == ((3, 32, 64), 300)
    assert "nothing says how many it finds" in printed


def test_the_whole_frame_is_taken_where_a_crop_would_cut_the_fault_off(run, place):
    write_parts(place / "wide" / "good", range(40), size=(64, 96))
    write_parts(place / "wide" / "stain", range(50, 90), faulty=True, size=(64, 96), columns=(0, 3))
    code, printed = run("train", "--data", "wide", "--name", "wide")
    assert (code, gaussviz.load("wide").card.results["test_accuracy"]) == (0, 1)
    assert re.search(r"The images are squashed.*against \d+% when cropped", printed)


@pytest.mark.parametrize("eps", [0.02, 0.3])
def test_attacks_push_a_good_part_out_and_pull_a_fault_in(model, eps):
    images = pixels(part(500), part(501)).lerp(pixels(part(500), part(501, (34, 34))), 0.1)
    assert gaussviz.predict(model, images).outlier.tolist() == [False, True]
    worst = gaussviz.worst_case(model, images, torch.tensor([0, -1]), eps=eps)
    assert gaussviz.predict(model, worst).outlier.tolist() == [True, False]


def test_the_gate_counts_misses_as_predict_does(run, model):
    missed = int(
        (
            ~gaussviz.predict(model, images_for(model, "set/test/stain", labelled=False).images.take().images).outlier
        ).sum()
    )
    code, found = run("evaluate", "parts", "--only", "accuracy", "--require", "missed.good<=0.2", "--json")
    (verdict,) = found["parts"]["requirements"]
    assert (code, verdict["value"]) == (0, pytest.approx(missed / 70, abs=0.015))
    assert run("evaluate", "parts", "--only", "accuracy", "--require", "missed.good<=0.01")[0] == 3


def test_a_promise_about_misses_needs_enough_faults_and_cannot_be_tested_on_them(run):
    assert "needs 149 independent" in run("calibrate", "parts", "--miss", "2%", "--name", "promised")[1]
    code, printed = run("calibrate", "parts", "--miss", "5%", "--name", "promised")
    assert (code, "false alarm on" in printed, "misses at most 5% of the images that are not good" in printed) == (
        0,
        True,
        True,
    )
    assert run("evaluate", "promised", "--only", "accuracy", "--require", "missed.good<=0.2")[0] == 1


@pytest.mark.parametrize(("count", "miss"), [(59, 0.05), (100, 0.05), (400, 0.1)])
def test_the_threshold_for_misses_keeps_its_level_and_wastes_none(count, miss):
    """Of uniform scores, the share below the k-th smallest has a beta distribution."""
    k = allowed_misses(count, miss) + 1
    assert beta.sf(miss, k, count + 1 - k) <= 0.05 < beta.sf(miss, k + 1, count - k)


def test_the_curve_of_misses_by_hand():
    points = miss_curve([1, 2, np.inf, 4], [3, np.inf])
    assert [point[:2] for point in points] == [(1, 0), (0.75, 0), (0.5, 0), (0.5, 0.5), (0.25, 0.5)]


def test_faults_are_a_group_and_become_a_class(model):
    found = gaussviz.explore(model, "set/test", SILENT)
    assert found.drifted
    assert all(file.startswith("stain") for file in found.groups[0].files)
    grown = gaussviz.add_class(model, "set/test/stain", "stain", listener=SILENT)
    assert gaussviz.predict(grown, pixels(part(600), part(601, (34, 34)))).label.tolist() == [0, 1]


@pytest.mark.slow
def test_the_export_ends_with_every_confidence_and_the_map(run, model):
    assert run("export", "parts")[0] == 0
    images, session = pixels(part(700), part(701, (50, 18))), onnxruntime.InferenceSession("parts.onnx")
    assert [each.name for each in session.get_outputs()] == [
        "label",
        "confidence",
        "outlier",
        "confidences",
        "strangeness",
    ]
    *_, outlier, confidences, maps = session.run(None, {"images": images.numpy()})
    assert outlier.tolist() == [0, 1]
    assert confidences == pytest.approx(model(images).exp().numpy(), abs=1e-3)
    assert maps == pytest.approx(model.strangeness_maps(images).numpy(), abs=1e-2)


@pytest.mark.parametrize(
    "link",
    [
        "islands",
        "inspect",
        "inspect more=classes",
        "inspect more=proofs",
        "attack",
        "attack mode=crowd",
        "outliers way=miss",
        "explore",
        "compare part=gallery",
    ],
)
def test_every_page_opens(run, link):
    page, *settings = link.split()
    if page == "compare":
        assert run("evaluate", "parts", "--images", "3", "--eps", "8/255")[0] == 0
    script = f"from app.state import url_state\nfrom app.views import {page}\n"
    app = AppTest.from_string(f"{script}with url_state.synced('{page}', ()): {page}.show()", default_timeout=300)
    app.query_params.update([("model", "parts"), *(each.split("=") for each in settings)])
    assert not app.run().exception
    assert not any("gv-problem" in each.proto.body for each in app.get("html"))
