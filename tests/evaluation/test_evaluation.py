"""What an evaluation measures, its options, its gate and its report."""

import json
import math
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

import gaussviz
from gaussviz.evaluation import tables
from gaussviz.evaluation.gate import Requirement, metrics
from gaussviz.evaluation.stages import STAGES
from gaussviz.formats import interval
from gaussviz.inference.features import familiar_images, images_of
from gaussviz.models.reference import Reference
from gaussviz.reporting.curves import certified_curves
from gaussviz.reporting.report import html_report
from gaussviz.results import Share
from tests.helpers.evaluated import colour_model
from tests.helpers.standins import pixels, two_pixels, untrained
from tests.helpers.trees import picture, plant


@pytest.fixture
def mine(tmp_path, models_folder):
    return colour_model(tmp_path / "colours")


@pytest.fixture
def toy():
    """Islands of radius 1 at (1, 1) and (7, 1), with L = 10."""
    return two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2)


# At the first centroid; near the first shore; at sea nearer the first; and on the second island with the wrong label.
POINTS = pixels((0.1, 0.1), (0.19, 0.1), (0.3, 0.1), (0.7, 0.1)), torch.tensor([0, 0, 0, 0])


def counts(tally):
    return [getattr(tally, outcome).count for outcome in ("held", "rejected", "fooled", "wrong")]


@given(st.integers(1, 20_000), st.floats(0, 1))
def test_the_interval_is_scipys(total, share):
    count = round(share * total)
    assert interval(count, total) == pytest.approx(binomtest(count, total).proportion_ci(method="wilson"), abs=1e-12)


def test_a_certified_share_is_never_rounded_up():
    shown = [tables.share_cell(Share(count=2, total=3), proven=proven).text for proven in (False, True)]
    assert shown == ["66.7%", "66.6%"]


def test_figures_by_hand_for_a_model_that_is_only_in_memory(toy, models_folder):
    found = gaussviz.evaluate(toy, POINTS, ["accuracy", "certificates", "bounds"], eps={"l2": [0.05, 0.35]})
    clean = found.accuracy
    assert (clean.correct.count, clean.rejected.count, clean.correct_if_accepted.share) == (3, 1, 2 / 3)
    assert clean.matrices.confusions == [[3, 1], [0, 0]]
    assert [(each.file, each.predicted) for each in clean.mistakes] == [("image 3", 1)]
    assert {name: counts(run) for name, run in found.worst_case.items()} == {
        "l2.0.05": [1, 2, 0, 1],
        "l2.0.35": [0, 2, 1, 1],
    }
    assert sorted(found.certificates.radii) == pytest.approx([0, 0.1, 0.21, 0.3], abs=0.01)  # one is wrong
    assert found.certificates.median_radius == found.bounds["l2"].median_radius == 0
    assert found.certificates.median_smallest_attack == pytest.approx(0.1, rel=0.01)
    assert {size: share.count for size, share in found.bounds["linf"].certified.items()} == {"0.05": 3, "0.1": 2}
    assert (found.outliers, found.damage, found.paper) == ({}, {}, None)
    assert list(models_folder.iterdir()) == []


def test_smoothing_stays_below_a_linear_networks_true_radius_and_states_its_probability(toy):
    found = gaussviz.evaluate(toy, (POINTS[0][:2], POINTS[1][:2]), "smoothing", sigma=0.2)
    assert (found.smoothing.probability, found.smoothing.sigma, found.smoothing.correct.count) == (0.999, 0.2, 2)
    assert 0.15 < found.smoothing.median_radius <= 0.21
    table = STAGES["smoothing"].table({"toy": found})
    assert (str(table.rows[0]["Probability"]), "smoothed classifier" in table.note) == ("99.9%", True)


def test_without_a_proof_the_smallest_attack_is_still_shown(toy):
    toy.backbone.append(torch.nn.Softshrink(0))
    (row,) = STAGES["certificates"].table({"toy": gaussviz.evaluate(toy, POINTS, "certificates")}).rows
    assert list(row) == ["Median certified radius", "Median smallest attack"]
    proof, attack = (cell.text for cell in row.values())
    assert (proof, float(attack)) == ("no proof", pytest.approx(0.1, rel=0.02))


def test_damage_and_detectors_agree_with_the_public_calls(mine):
    images, labels = familiar_images(mine).images.take()
    mine.reference = Reference.of(mine.embed_all(images), labels)
    found = gaussviz.evaluate(mine, only="damage,detectors")
    for step, tally in zip(
        gaussviz.attack(mine, images, labels, "contrast"), found.damage["contrast"].severities, strict=True
    ):
        label, _, outlier = gaussviz.predict(mine, step.images)
        assert counts(tally)[:3] == [
            int(ends.sum()) for ends in (~outlier & (label == labels), outlier, ~outlier & (label != labels))
        ]
    assert counts(found.damage["contrast"].severities[-1])[0] < 12
    strange = images_of(mine, "noise").images.take().images
    assert list(found.detectors["noise"].scores) == ["own", "max-softmax", "max-logit", "energy", "knn", "mahalanobis"]
    for name, ranking in found.detectors["noise"].scores.items():
        scores = torch.cat([gaussviz.outlier_score(mine, part, name) for part in (images, strange)])
        assert ranking.auroc == pytest.approx(roc_auc_score([0] * 12 + [1] * len(strange), scores), abs=1e-3)


def test_the_command_prints_each_stage_before_the_next_starts_and_python_gives_the_same(
    run, mine, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(
            "gaussviz.evaluation.stages.damage._measure", lambda *_: (_ for _ in ()).throw(gaussviz.InputError("Cut."))
        )
        code, printed = run("evaluate", "mine")
    assert (code, "100.0% (12 of 12" in printed, "Uniform noise" in printed) == (1, True, True)
    assert run("evaluate", "mine", "--report", tmp_path / "report.html")[0] == 0
    written, report = json.loads((tmp_path / "report.json").read_text()), (tmp_path / "report.html").read_text("utf-8")
    assert written["mine"]["weights_hash"] == mine.weights_hash()
    assert written["mine"] == gaussviz.evaluate(mine).to_dict() | {"requirements": []}
    assert written["mine"]["accuracy"]["correct"] == {
        "count": 12,
        "total": 12,
        "share": 1,
        "interval": [pytest.approx(0.7575, abs=1e-4), 1],
    }
    assert (list(written["mine"]["worst_case"]), written["mine"]["paper"]) == (
        ["linf.2/255", "linf.8/255", "l2.0.5"],
        None,
    )
    assert (
        report.index("<h2>mine</h2>")
        < report.index("100.0% right")
        < report.index("data:image/png")
        < report.index("AUPR")
    )
    assert "aper" not in report
    assert not list(tmp_path.rglob("*overview*"))
    monkeypatch.delattr("gaussviz.evaluation.pipeline._computed")
    assert run("evaluate", "mine", "--json") == (0, written)


def test_a_gate_adds_the_work_that_it_needs_and_exits_3(run, mine):
    gate = ["evaluate", "mine", "--json", "--only", "accuracy", "--require", "accuracy>=75%", "--require"]
    code, found = run(*gate, "linf.1/255.fooled<=0.9")
    assert (code, list(found["mine"]["worst_case"]), found["mine"]["damage"]) == (0, ["linf.1/255"], {})
    code, found = run(*gate, "linf.0.9.held>0.5")
    assert code == 3
    assert [tuple(each.values())[:3] for each in found["mine"]["requirements"]] == [
        ("accuracy>=0.75", 1, True),
        ("linf.0.9.held>0.5", 0, False),
    ]


def test_a_limit_in_percent_is_met_by_exactly_that_share():
    assert [Requirement.parse(f"accuracy>={count / 10}%").limit for count in range(1001)] == [
        count / 1000 for count in range(1001)
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--require", "accuracy"], "reads like"),
        (["--require", "acuracy>0.5"], "no figure 'acuracy'"),
        (["--require", "linf.0.1.fooled<=20"], "90%"),
        (["--require", "damage.blur.6.held>0"], "no severity '6'"),
        (["--only", "speed"], "no stage 'speed'"),
        (["--eps", "8"], "8/255"),
        (["--eps", "l1:2"], "no norm 'l1'"),
        (["--sigma", "-1"], "sigma"),
        (["--data", "nowhere"], "nowhere"),
        (["--only", "accuracy", "--require", "accuracy.top5>0"], "was not measured"),
    ],
)
def test_a_mistake_gets_one_sentence(run, options, cause):
    code, printed = run("evaluate", "mnist-gauss", *options)
    assert (code, cause in printed.splitlines()[-1]) == (1, True)


def test_other_images_are_matched_by_class_name_and_only_their_test_split_counts(run, mine, tmp_path):
    plant(tmp_path / "new" / "train", seed=200)
    plant(tmp_path / "new" / "test", {"red": 5, "green": 2}, seed=100)
    (tmp_path / "new" / "test" / "red" / "0.png").rename(tmp_path / "new" / "test" / "green" / "odd.png")
    (tmp_path / "grey").mkdir()
    for number in range(3):
        picture((255, 255, 255), seed=number).save(tmp_path / "grey" / f"{number}.png")
    options = ["--data", tmp_path / "new", "--outliers", tmp_path / "grey", "--only", "accuracy,outliers", "--json"]
    found = run("evaluate", "mine", *options)[1]["mine"]
    assert (found["title"], found["accuracy"]["correct"]["share"]) == ("new (test split)", 6 / 7)
    assert [each["file"] for each in found["accuracy"]["mistakes"]] == ["test/green/odd.png"]
    assert [(each["title"], each["rejected"]["total"]) for each in found["outliers"].values()] == [
        ("grey", 3),
        ("Uniform noise", 2000),
    ]
    again = gaussviz.evaluate(mine, tmp_path / "colours", "accuracy")
    assert (again.title, again.accuracy.correct.total) == ("colours", 12)
    shutil.copytree(tmp_path / "new" / "train" / "red", tmp_path / "new" / "train" / "pink")
    with pytest.raises(gaussviz.InputError, match="no class called pink"):
        gaussviz.evaluate(mine, tmp_path / "new")


def test_agreement_with_a_networks_own_labels_is_never_called_accuracy(run, tmp_path, models_folder):
    model = colour_model(tmp_path / "colours", recipe={"model_labelled": True})
    found = gaussviz.evaluate(
        model, only=[name for name in STAGES if name not in ("paper", "attacks", "bounds")], images=2
    )
    assert (found.labelled, found.accuracy.correct, "accuracy" in metrics(found, "accuracy")) == (False, None, False)
    assert "accuracy" not in html_report({"mine": found}).lower()
    assert "not the model's own" in run("evaluate", "mine", "--only", "accuracy", "--require", "accuracy>0")[1]
    assert gaussviz.evaluate(model, plant(tmp_path / "true", seed=100), "accuracy").accuracy.correct.total == 72


def test_the_json_does_not_grow_with_the_square_of_the_classes():
    model = untrained(classes=1000)
    data = torch.rand(50, 1, 12, 12, generator=torch.Generator().manual_seed(0)), torch.arange(50) * 20
    found = gaussviz.evaluate(model, data, "accuracy")
    assert len(found.accuracy.matrices.classes) == 14
    assert len(json.dumps(found.to_dict())) < 20_000


def test_tables_and_curves_have_the_best_proof(gauss, digits):
    evaluation, (images, labels) = gaussviz.evaluate(gauss, only="certificates"), digits.take(slice(3))
    best = gaussviz.certify(gauss, images, method="best")
    assert torch.equal(best.label, labels)
    assert evaluation.certificates.radii[:3] == pytest.approx(best.radius.tolist(), abs=1e-4)
    (row,) = STAGES["certificates"].table({"gauss": evaluation}).rows
    assert (
        float(row["Median certified radius"].text)
        > 10 * gaussviz.certify(gauss, images, method="lipschitz").radius.max()
    )
    assert certified_curves(evaluation)[0].y[2] > 0.5
