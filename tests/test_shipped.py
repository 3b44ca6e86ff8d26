"""The shipped weights reach their figures, and what is stored about them is what they give today."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from trees import plant

import gaussviz
from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.paper import paper_attack
from gaussviz.data.sets import evaluation_split
from gaussviz.evaluation.claims import claims
from gaussviz.evaluation.sample import Sample
from gaussviz.evaluation.stored import stored_evaluation
from gaussviz.inference.features import familiar_images, score_images, score_set
from gaussviz.maps import overview
from gaussviz.reporting.report import html_report
from gaussviz.reporting.summary import failures
from gaussviz.storage import SHIPPED
from gaussviz.training.recipes import Recipe, recipe, tables

ACCURACY = {
    "mnist-softmax": 0.992,
    "mnist-gauss": 0.992,
    "mnist-softmax-2d": 0.98,
    "mnist-gauss-2d": 0.98,
    "mnist5-softmax-2d": 0.99,
    "mnist5-gauss-2d": 0.99,
    "mnist5-duq-2d": 0.99,
    "mnist5-certified-2d": 0.985,
    "mnist-certified": 0.975,
    "mnist-certified-linf": 0.98,
    "mnist-at": 0.988,
    "mnist-duq": 0.982,
    "fashion-softmax": 0.90,
    "fashion-gauss": 0.895,
    "fashion-gauss-plain": 0.895,
    "fashion-duq": 0.88,
    "fashion-ddu": 0.895,
    "fashion-certified": 0.88,
    "cifar10-softmax": 0.92,
    "cifar10-gauss": 0.925,
    "cifar10-gauss-plain": 0.92,
    "cifar10-ddu": 0.915,
    "cifar10-gauss-2d": 0.85,
    "cifar10-certified": 0.74,
}


def stored_for(model):
    return stored_evaluation(model.card, model.weights_hash())


def test_every_checkpoint_has_a_recipe_and_they_fit_in_50_mb():
    assert {path.stem for path in SHIPPED.glob("*.safetensors")} == set(tables("shipped")) == set(ACCURACY)
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 50e6


@pytest.mark.parametrize("name", ACCURACY)
def test_accuracy_recipe_and_stored_results(name, request):
    """The CIFAR models' features are stored too, so a sample of those is extracted again."""
    model, count = gaussviz.load(name), 40 if "cifar" in name else 200
    if "cifar" in name:
        request.getfixturevalue("data_folder")
    test, stored = familiar_images(model).images.take(), stored_for(model)
    scored = score_set(model, model.weights_hash(), model.card.data)
    assert torch.allclose(score_images(model, test.images[::40]).features, scored.features[::40], atol=1e-3)
    assert torch.equal(scored.labels, test.labels)
    correct = int((scored.predicted == test.labels).sum())
    assert correct / len(test.labels) >= ACCURACY[name]
    assert correct / len(test.labels) == pytest.approx(model.card.results["test_accuracy"], abs=2e-4)
    assert Recipe.model_validate(model.card.recipe) == recipe(name)
    assert (overview.stored_layout(model.weights_hash()) is None) == (model.card.architecture.dim == 2)

    assert stored.accuracy.correct.count == pytest.approx(correct, abs=1)
    assert stored.accuracy.mean_confidence == pytest.approx(scored.confidence.mean().item(), abs=1e-4)
    sample = test.take(slice(count))
    proof = gaussviz.certify(model, sample.images)
    assert stored.certificates.radii[:count] == pytest.approx(
        (proof.radius * (proof.label == sample.labels)).tolist(), abs=2e-6
    )

    examples = [example for gallery in failures(stored) for _, example in gallery.examples]
    assert {bool(example.png) for example in examples} == {"cifar" not in name}  # CIFAR's pixels may not ship
    pairs = zip(stored.certificates.radii, stored.certificates.smallest_attacks, strict=True)
    assert all(attack is None or radius <= attack for radius, attack in pairs)
    for norm in ("linf", "l2"):
        fooled = [run.fooled.count for run in stored.sweep(norm)]
        assert fooled == sorted(fooled) != []
    if paper := stored.paper:
        again = Sample(model, *sample).score("", paper_attack(model, *sample, "fgsm"))
        assert sum(a != b for a, b in zip(again.outcomes, paper.protocol["fgsm"].outcomes, strict=False)) <= 2
        assert all(worst.fooled.count >= paper.protocol[attack].fooled.count for attack, worst in paper.worst.items())


def test_a_slice_of_the_stored_worst_case_is_found_again(gauss, digits):
    sample, stored = digits.take(slice(150)), stored_for(gauss).paper.worst["pgd-linf"]
    again = Sample(gauss, *sample).score("", gaussviz.worst_case(gauss, *sample, thorough=True))
    assert again.fooled.count > 0
    assert sum(a != b for a, b in zip(again.outcomes, stored.outcomes, strict=False)) <= 5


@pytest.mark.parametrize(
    ("name", "radius", "share", "classless", "auroc"),
    [
        ("mnist-certified", 1.58, 0.68, "fashion", 0.995),
        ("fashion-certified", 0.5, 0.72, "mnist", 0.98),
        ("mnist5-certified-2d", 1.58, 0.62, "fashion", 0.9),
    ],
)
def test_certified_figures(name, radius, share, classless, auroc):
    model = gaussviz.load(name)
    (images, labels), strange = familiar_images(model).images.take(), evaluation_split(classless).images
    proof = gaussviz.certify(model, images)
    assert ((proof.label == labels) & (proof.radius > radius)).double().mean() >= share
    assert 0.01 < (proof.island_radius == 0).double().mean() < 0.03
    scores = [*gaussviz.outlier_score(model, images).tolist(), *gaussviz.outlier_score(model, strange).tolist()]
    assert roc_auc_score([0] * len(images) + [1] * len(strange), scores) >= auroc
    if name == "mnist-certified":
        assert (gaussviz.certify(model, strange).outlier_radius > 0.5).double().mean() >= 0.95


def test_cifar10s_figures(data_folder):
    gauss, softmax = (
        gaussviz.load(f"cifar10-{method}").card.results["test_accuracy"] for method in ("gauss", "softmax")
    )
    assert abs(gauss - softmax) <= 0.005
    model, (images, labels) = gaussviz.load("cifar10-certified"), evaluation_split("cifar10")
    proof = gaussviz.certify(model, images)
    certified = int(((proof.label == labels) & (proof.radius > 36 / 255)).sum())
    assert certified == stored_for(model).certificates.certified["36/255"].count >= 5600


def test_stored_features_give_way_to_other_pixels(tmp_path, monkeypatch, models_folder):
    model = gaussviz.load("cifar10-certified")
    monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path))
    assert len(score_set(model, model.weights_hash(), "svhn-recropped")) == 1952
    plant(tmp_path / "svhn-recropped")
    assert len(score_set(model, model.weights_hash(), "svhn-recropped")) == 72


@pytest.mark.parametrize("name", ["mnist-gauss-2d", "mnist5-gauss-2d"])
def test_no_island_lies_where_outliers_land(name):
    model = gaussviz.load(name)
    features = model.embed_all(evaluation_split("fashion").images)
    assert model.is_outlier(model.head(features.median(dim=0, keepdim=True).values))
    assert model.is_outlier(model.head(features)).double().mean() > 0.8


def test_a_claims_verdict_follows_the_measurements():
    gauss, softmax = (stored_for(gaussviz.load(name)) for name in ("mnist-gauss", "mnist-softmax"))

    def status(fooled_gauss, fooled_softmax, rejected=0):
        runs = {}
        for name, measured, fooled in (
            ("mnist-gauss", gauss, fooled_gauss),
            ("mnist-softmax", softmax, fooled_softmax),
        ):
            ends = [Outcome.FOOLED] * fooled + [Outcome.REJECTED] * rejected * (measured is gauss)
            worst = measured.paper.worst["pgd-linf"].with_outcomes((ends + [Outcome.HELD] * 1000)[:1000])
            paper = measured.paper.model_copy(update={"worst": measured.paper.worst | {"pgd-linf": worst}})
            runs[name] = measured.model_copy(update={"paper": paper})
        return next(claim.status for claim in claims(runs) if "in the worst case too" in claim.claim)

    assert [status(100, 300), status(290, 300), status(300, 100)] == ["Holds", "Unclear", "Fails"]
    assert status(100, 300, rejected=500) == "Partly"


def test_the_report_is_self_contained_and_keeps_names_as_text(gauss):
    stored = stored_for(gauss)
    report = html_report({"<b>mine</b>": stored.model_copy(update={"classes": ("<script>", *stored.classes[1:])})})
    assert "&lt;b&gt;mine" in report
    assert f"{stored.accuracy.correct.count:,}" in report
    assert not any(text in report for text in ("<script", "<b>mine", "http:", "https:", "<link"))
