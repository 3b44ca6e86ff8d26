"""The shipped weights reach their figures, and what is stored about them is what they give today."""

import pytest
import torch
from sklearn.metrics import roc_auc_score

import gaussviz
from gaussviz.attacks.outcomes import Outcome
from gaussviz.data.sets import evaluation_split
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.evaluation.context import Sample
from gaussviz.inference.features import familiar_images, score_images, score_set
from gaussviz.maps import overview
from gaussviz.paper.protocol import paper_attack
from gaussviz.reporting.report import failures, html_report
from gaussviz.store import SHIPPED, derived, hub
from gaussviz.store.catalogue import shipped_cards
from gaussviz.training.recipes import Recipe, recipe, tables
from tests.helpers.trees import plant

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
    "cifar10-duq": 0.91,
    "cifar10-at": 0.72,
    "cifar100-softmax": 0.70,
    "cifar100-gauss": 0.70,
    "paper-mnist-softmax": 0.99,
    "paper-mnist-gauss": 0.99,
    "paper-mnist-at": 0.988,
    "paper-mnist-duq": 0.982,
    "paper-fashion-softmax": 0.89,
    "paper-fashion-gauss": 0.89,
    "paper-fashion-duq": 0.88,
    "paper-fashion-ddu": 0.89,
}

CIFAR100, DATA_THAT_SHIP = ("cifar100-softmax", "cifar100-gauss"), ("mnist", "fashion")


def stored_for(model):
    return stored_evaluation(model.card, model.weights_hash())


def test_every_run_has_its_recipe_and_results_and_all_fit_in_65_mb():
    cards = shipped_cards()
    assert {path.stem for path in SHIPPED.glob("*.safetensors")} == set(ACCURACY)
    assert set(cards) == {
        *tables("shipped"),
        *(name for name in tables("paper") if name.split("-")[1] in DATA_THAT_SHIP),
    }
    for name, runs in cards.items():
        assert len(runs) == (5 if name in ("paper-mnist-softmax", "paper-mnist-gauss") else 1)
        for seed, (card, weights_hash) in enumerate(runs):
            assert Recipe.model_validate(card.recipe) == recipe(name, seed=seed)
            correct = stored_evaluation(card, weights_hash).accuracy.correct.share
            assert correct == pytest.approx(card.results["test_accuracy"], abs=2e-4)
            assert correct >= ACCURACY.get(name, 0)
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 65e6


@pytest.mark.parametrize("name", CIFAR100)
def test_cifar100s_models_are_wrong_on_the_stored_images(name, data_folder):
    model = gaussviz.load(name)
    images, labels = familiar_images(model).images.take(slice(100))
    ends = stored_for(model).worst_case["linf.2/255"].outcomes
    assert (model(images).argmax(dim=1) != labels).tolist() == [end == Outcome.WRONG for end in ends]


@pytest.mark.parametrize("name", [name for name in ACCURACY if name not in CIFAR100])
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
    assert (overview.stored_layout(model.weights_hash()) is None) == (model.card.architecture.dim == 2)

    assert stored.accuracy.correct.count == pytest.approx(correct, abs=1)
    assert stored.accuracy.mean_confidence == pytest.approx(scored.confidence.mean().item(), abs=1e-4)
    sample = test.take(slice(count))
    proof = gaussviz.certify(model, sample.images)
    best = torch.tensor(stored.certificates.radii[:count])
    quick = (proof.radius * (proof.label == sample.labels))[: len(best)].float()
    assert (best >= quick - 2e-6).all()
    assert stored.certificates.radius.proof == "best" or torch.allclose(best, quick, atol=2e-6)

    examples = [example for gallery in failures(stored) for _, example in gallery.examples]
    assert {bool(example.png) for example in examples} == {"cifar" not in name}  # CIFAR's pixels may not ship
    pairs = zip(stored.certificates.radii, stored.certificates.smallest_attacks, strict=False)
    assert all(attack is None or radius <= attack for radius, attack in pairs)
    for norm in ("linf", "l2"):
        fooled = [run.fooled.count for run in stored.sweep(norm)]
        assert fooled == sorted(fooled) != []
    if paper := stored.paper:
        again = Sample(model, *sample, list(range(count))).score("", paper_attack(model, *sample, "fgsm"))
        assert sum(a != b for a, b in zip(again.outcomes, paper.protocol["fgsm"].outcomes, strict=False)) <= 2
        assert all(worst.fooled.count >= paper.protocol[attack].fooled.count for attack, worst in paper.worst.items())


def test_a_slice_of_the_stored_worst_case_is_found_again(gauss, digits):
    sample, stored = digits.take(slice(150)), stored_for(gauss).paper.worst["pgd-linf"]
    again = Sample(gauss, *sample, list(range(150))).score("", gaussviz.worst_case(gauss, *sample, thorough=True))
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


def test_the_cifar_figures(data_folder):
    gauss, softmax = (
        gaussviz.load(f"cifar10-{method}").card.results["test_accuracy"] for method in ("gauss", "softmax")
    )
    assert abs(gauss - softmax) <= 0.005
    gauss, softmax = (gaussviz.load(name).card.results["test_accuracy"] for name in reversed(CIFAR100))
    assert gauss >= softmax - 0.01
    assert stored_for(gaussviz.load("cifar10-at")).worst_case["linf.8/255"].held.share >= 0.33
    model, (images, labels) = gaussviz.load("cifar10-certified"), evaluation_split("cifar10")
    proof = gaussviz.certify(model, images)
    certified = int(((proof.label == labels) & (proof.radius > 36 / 255)).sum())
    assert certified == stored_for(model).certificates.certified["36/255"].count >= 5600


@pytest.mark.parametrize("name", [name for name in ACCURACY if name.startswith("cifar10-")])
def test_cifar10s_maps_and_histograms_need_no_images(name, tmp_path, monkeypatch, models_folder):
    monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path))
    model, sizes = gaussviz.load(name), {"cifar10": 10_000, "cifar100-test": 10_000, "svhn-recropped": 1952}
    assert {key: len(score_set(model, model.weights_hash(), key)) for key in sizes} == sizes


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


def test_the_report_is_self_contained_and_keeps_names_as_text(gauss):
    stored = stored_for(gauss)
    report = html_report({"<b>mine</b>": stored.model_copy(update={"classes": ("<script>", *stored.classes[1:])})})
    assert "&lt;b&gt;mine" in report
    assert f"{stored.accuracy.correct.count:,}" in report
    assert not any(text in report for text in ("<script", "<b>mine", "http:", "https:", "<link"))


@pytest.mark.usefixtures("data_folder", "models_folder")
@pytest.mark.parametrize("name", hub.PRETRAINED)
def test_a_pretrained_cifar_model_gives_its_shipped_features_and_its_cards_accuracy(name):
    try:
        model = gaussviz.load(name)
    except gaussviz.InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("The model hub cannot be reached")
    assert derived.has_features(model.weights_hash(), model.card.data)
    scored, images = score_set(model, model.weights_hash(), model.card.data), familiar_images(model).images
    assert (model.embed(images.take(slice(6)).images) - scored.features[:6]).abs().max() < 0.005
    right = (scored.predicted == images.labels).double().mean()
    assert right == pytest.approx(model.card.results["test_accuracy"], abs=3e-4)
