import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch import nn

import gaussviz
from benchmarks.plain import LeNet
from gaussviz.data.sets import evaluation_split
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.store import checkpoint
from tests.helpers.standins import randn
from tests.helpers.trees import COLOURS, plant


class Net(nn.Module):
    """Says which channel is brightest, as blue, green, red. It calls view(), and its last layer is defined first."""

    def __init__(self):
        super().__init__()
        self.out, self.mix = nn.Linear(3, 3), nn.Conv2d(3, 3, 1)
        with torch.no_grad():
            self.mix.weight.copy_(torch.eye(3)[..., None, None])
            self.mix.bias.zero_()
            self.out.weight.copy_(9 * torch.eye(3).flip(0))

    def forward(self, images):
        return self.out(self.mix(images).view(len(images), -1).view(len(images), 3, -1).mean(dim=2))


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("trees") / "colours")


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(2, 12))
def test_the_nearest_centroid_is_the_linear_layers_choice_at_any_d_however_far_out(seed, dim, classes):
    """The features are the pixels, standardised."""
    linear, pixels = nn.Linear(dim, classes), (0.5 + 0.1 * randn(400, 1, 1, dim, seed=seed)).clamp(0, 1).float()
    linear.load_state_dict({"weight": randn(classes, dim, seed=seed + 1), "bias": randn(classes, seed=seed + 2)})
    labels = linear(features := (pixels.flatten(1) - 0.5) / 0.02).argmax(dim=1)
    assume(labels.bincount().max() < 360)
    network = nn.Sequential(nn.Flatten(), linear)
    model = gaussviz.adopt(network, (pixels, labels), mean=[0.5], std=[0.02], classes=[*"abcdefghijkl"][:classes])
    features = torch.cat([features, 100 * features, features / 100])
    distances = torch.cdist(model.map_features(features).double(), model.head.centroids.double())
    top = linear(features).topk(2)
    clear = top.values[:, 0] - top.values[:, 1] > 1e-3
    assert torch.equal(distances.argmin(dim=1)[clear], top.indices[clear, 0])
    assert torch.equal(model.head(model.map_features(features)).argmax(dim=1)[clear], top.indices[clear, 0])
    assert 0.03 < (model.islands.held_out > model.head.shore_radii()[0] ** 2).double().mean() <= 0.05


def test_a_module_keeps_its_predictions_gains_a_sea_and_is_left_alone(colours):
    network, images = Net().train(), torch.rand(500, 3, 1, 1).expand(-1, -1, 20, 20)
    model = gaussviz.adopt(network, colours)
    assert (model.classes, model.card.results["test_accuracy"]) == (("blue", "green", "red"), 1)
    assert torch.equal(model(images).argmax(dim=1), network(images).argmax(dim=1))
    assert model.is_outlier(model(torch.ones(1, 3, 20, 20)))
    assert (network.training, type(network.out), gaussviz.certify(model, images).proven) == (True, nn.Linear, False)


def test_custom_code_is_run_only_when_the_user_hands_it_over_or_trusts_it(colours, models_folder, monkeypatch):
    saved, images = gaussviz.adopt(Net(), colours, name="mine"), torch.rand(4, 3, 20, 20)
    with pytest.raises(gaussviz.InputError, match=r"tests.adoption.test_adoption:Net.*GAUSSVIZ_TRUST"):
        gaussviz.load("mine")
    assert torch.equal(gaussviz.load("mine", module=Net())(images), saved(images))
    with pytest.raises(gaussviz.InputError, match="do not fit this module"):
        gaussviz.load("mine", module=nn.Sequential(nn.Linear(2, 2)))
    monkeypatch.setenv("GAUSSVIZ_TRUST", "other:thing, tests.adoption.test_adoption:Net")
    assert torch.equal(gaussviz.load("mine")(images), saved(images))
    with pytest.raises(gaussviz.InputError, match="exists already"):
        gaussviz.adopt(Net(), colours, name="mine")

    foreign = saved.card.architecture.model_copy(update={"backbone": "timm", "name": f"local-dir:{models_folder}"})
    saved.card = saved.card.model_copy(update={"architecture": foreign})
    checkpoint.save(saved, models_folder / "foreign.safetensors")
    with pytest.raises(gaussviz.InputError, match="timm has no model called"):
        gaussviz.load("foreign")


def test_a_sequence_of_known_layers_is_certified_within_the_originals_radius(colours):
    """Adoption scales the features and the centroids alike, so the logit gap's radius bounds its own."""
    torch.manual_seed(0)
    first, last = nn.Linear(1200, 3), nn.Linear(3, 3)
    first.weight.data = torch.eye(3).repeat_interleave(400, dim=1) / 400
    last.weight.data = 9 * torch.eye(3).flip(0)
    network, images = nn.Sequential(nn.Flatten(), first, nn.Dropout(), last).eval(), torch.rand(5, 3, 20, 20)
    top = network(images).double().topk(2).values
    radius = gaussviz.certify(gaussviz.adopt(network, colours), images).radius
    original = (top[:, 0] - top[:, 1]) / (9 * 2**0.5) * 20
    assert ((0.1 * original < radius) & (radius <= original + 1e-4)).all()


def test_epochs_mend_a_poor_last_layer_and_leave_a_good_one(tmp_path):
    folder, poor, images = plant(tmp_path, dict.fromkeys(COLOURS, 60)), Net(), torch.rand(50, 3, 20, 20)
    poor.out.bias.data = torch.tensor([5.5, 0, 0])
    before, after = (gaussviz.adopt(poor, folder, mean=[0], epochs=epochs).card for epochs in (0, 60))
    assert (before.results["test_accuracy"] < 0.8, after.results["test_accuracy"], after.recipe["epochs"]) == (
        True,
        1,
        60,
    )
    good = Net()
    assert torch.equal(*(gaussviz.adopt(good, folder, epochs=epochs)(images) for epochs in (0, 8)))


def test_a_torchvision_name_with_local_weights_and_fewer_classes(colours, run, models_folder, tmp_path):
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=3)
    batch = torch.rand(30, 3, 1, 1).expand(-1, -1, 32, 32) * 4 - 2
    with torch.no_grad():
        for _ in range(25):
            network(batch)  # settles its batch statistics
    weights = {f"module.{name}": value for name, value in network.eval().state_dict().items()}
    safetensors.torch.save_file(weights, tmp_path / "w.safetensors")
    options = ("--data", colours, "--weights", tmp_path / "w.safetensors", "--size", "32")
    assert run("adopt", "torchvision/resnet18", *options)[0] == 0
    model = gaussviz.load("colours-adopted")
    images = torch.rand(40, 3, 1, 1).expand(-1, -1, 32, 32)
    normalised = torchvision.transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(images)
    assert torch.equal(model(images).argmax(dim=1), network(normalised).argmax(dim=1))
    code, printed = run("adopt", "resnet34", *options, "--name", "other")
    assert (code, "do not fit this network" in printed) == (1, True)


def test_loose_images_are_model_labelled_and_have_no_accuracy(colours, tmp_path, models_folder, run):
    for number, file in enumerate(colours.rglob("*.png")):
        (tmp_path / f"{number}.png").write_bytes(file.read_bytes())
    card = gaussviz.adopt(Net(), tmp_path, classes=["b", "g", "r"], name="loose").card
    assert (card.results["test_agreement"], [key for key in card.results if "accuracy" in key]) == (1, [])
    assert "%" not in next(line for line in run("models")[1].splitlines() if "loose" in line)
    assert (card.classes, card.recipe["model_labelled"], "model-labelled" in card.title) == (
        ("b", "g", "r"),
        True,
        True,
    )


@pytest.mark.parametrize(
    ("network", "options", "cause"),
    [
        (nn.Sequential(Net(), nn.Tanh()), {}, "must end in a linear layer"),
        (nn.Sequential(nn.Flatten(), nn.Linear(7, 3)), {}, "does not take images of 3 × 20 × 20"),
        (Net(), {"classes": ["a", "b"]}, "3 different class names"),
        (Net(), {"classes": ["blue", "green", "pink"]}, "folder red is not among"),
        (Net(), {"std": [1, 0, 1]}, "cannot be 0"),
        (Net(), {"weights": Net().state_dict()}, "must be a file's path"),
        (Net(), {"size": "big"}, "a height and a width"),
        (Net(), {"name": 3}, "a name or a path"),
        (Net(), {"weights": __file__}, "not a safetensors file"),
    ],
)
def test_a_mistake_gets_one_sentence(network, options, cause, colours):
    with pytest.raises(gaussviz.InputError, match=cause):
        gaussviz.adopt(network, colours, **options)


def test_a_failed_download_says_so_and_leaves_nothing(models_folder, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(gaussviz.InputError, match="could not be downloaded"):
        gaussviz.load("imagenet-softmax")
    assert list(models_folder.iterdir()) == []


@pytest.mark.slow
def test_the_imagenet_models_are_fetched_once_and_answer_as_timm_does(models_folder, monkeypatch, digits):
    import timm

    if not (folder := os.environ.get("GAUSSVIZ_TEST_PHOTOS")):
        pytest.skip("GAUSSVIZ_TEST_PHOTOS is not set")
    try:
        original = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    except OSError:
        pytest.skip("The model hub cannot be reached")
    gaussviz.load("imagenet-softmax")
    monkeypatch.delattr("gaussviz.store.hub.fetch")
    model, photos = gaussviz.load("imagenet-softmax"), sorted(Path(folder).glob("*.jpg"))[::6]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    images = torch.stack([prepare_for(model.card, photo.read_bytes()).image for photo in photos])
    with torch.no_grad():
        expected = original(torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos]))
    answers = model(images).argmax(dim=1)
    assert torch.allclose(model(images), expected.log_softmax(dim=1), atol=1e-3)
    assert (answers == torch.tensor([int(photo.name.partition("_")[0]) for photo in photos])).double().mean() > 0.7
    assert (model.classes[281], len(set(model.classes))) == ("tabby", 1000)

    monkeypatch.undo()
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(models_folder))
    islands, rng = gaussviz.load("imagenet-gauss"), torch.Generator().manual_seed(0)
    strange = [
        torch.rand(3, 3, 224, 224, generator=rng),
        torch.rand(3, 3, 1, 1, generator=rng).expand(-1, -1, 224, 224),
    ]
    strange.append(nn.functional.interpolate(digits.images[:3], 224, mode="bilinear").expand(-1, 3, -1, -1))
    familiar = gaussviz.predict(islands, images)
    assert (familiar.label.tolist(), familiar.outlier.sum() <= 2) == (answers.tolist(), True)
    assert gaussviz.predict(islands, torch.cat(strange)).outlier.all()


def test_ten_features_are_enough_to_reject_noise_and_to_match_the_usual_detectors(digits):
    """So few give noise the direction of a class, and only their length gives it away."""
    model = gaussviz.adopt(LeNet.like(gaussviz.load("mnist-softmax")), tuple(digits.take(slice(1500))))
    rng, familiar = torch.Generator().manual_seed(0), digits.images[5000:6000]
    for strange in (
        torch.rand(200, 1, 28, 28, generator=rng),
        torch.rand(200, 1, 1, 1, generator=rng).expand(-1, 1, 28, 28),
    ):
        assert gaussviz.predict(model, strange).outlier.double().mean() >= 0.95
    assert 0.01 < gaussviz.predict(model, familiar).outlier.double().mean() < 0.09
    images = torch.cat([familiar, evaluation_split("fashion").images[:1000]])
    own, *usual = (
        roc_auc_score([0] * 1000 + [1] * 1000, gaussviz.outlier_score(model, images, name))
        for name in (None, "max-logit", "knn")
    )
    assert own >= max(usual) - 0.02
