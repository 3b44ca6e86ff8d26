import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from standins import randn
from torch import nn
from trees import plant

import gaussviz
from gaussviz.adoption.islands import fit_islands
from gaussviz.inference.features import familiar_images
from gaussviz.inference.inspection import prepare_for
from gaussviz.models import checkpoint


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


@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(2, 12))
def test_the_nearest_centroid_is_the_linear_layers_choice_at_any_d(seed, dim, classes):
    linear, features = nn.Linear(dim, classes).double(), 5 * randn(300, dim, seed=seed)
    linear.load_state_dict({"weight": randn(classes, dim, seed=seed + 1), "bias": randn(classes, seed=seed + 2)})
    if len(linear(features[:100]).argmax(dim=1).unique()) > 1:
        islands = fit_islands(linear, features[:100], features[100:200])
        distances = torch.cdist(nn.functional.pad(features, (0, 1)), islands.centroids)
        assert torch.equal(distances.argmin(dim=1), linear(features).argmax(dim=1))
        assert 3 <= (distances[100:200].amin(dim=1) > islands.shore).sum() <= 5


def test_a_module_keeps_its_predictions_gains_a_sea_and_is_left_alone(colours):
    network, images = Net().train(), torch.rand(500, 3, 1, 1).expand(-1, -1, 20, 20)
    model = gaussviz.adopt(network, colours)
    assert (model.classes, model.card.results["test_accuracy"]) == (("blue", "green", "red"), 1)
    assert torch.equal(model(images).argmax(dim=1), network(images).argmax(dim=1))
    assert model.is_outlier(model(torch.ones(1, 3, 20, 20)))
    assert (network.training, type(network.out), gaussviz.certify(model, images).proven) == (True, nn.Linear, False)


def test_custom_code_is_run_only_when_the_user_hands_it_over_or_trusts_it(colours, models_folder, monkeypatch):
    saved, images = gaussviz.adopt(Net(), colours, name="mine"), torch.rand(4, 3, 20, 20)
    with pytest.raises(gaussviz.InputError, match=r"test_adoption:Net.*GAUSSVIZ_TRUST"):
        gaussviz.load("mine")
    assert torch.equal(gaussviz.load("mine", module=Net())(images), saved(images))
    with pytest.raises(gaussviz.InputError, match="do not fit this module"):
        gaussviz.load("mine", module=nn.Sequential(nn.Linear(2, 2)))
    monkeypatch.setenv("GAUSSVIZ_TRUST", "other:thing, test_adoption:Net")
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


def test_fine_tuning_makes_a_gauss_network_that_is_surer_of_its_own_images(colours, models_folder):
    before, after = (gaussviz.adopt(Net(), colours, epochs=epochs, name=f"m{epochs}") for epochs in (0, 8))
    images = familiar_images(after).images.take().images
    assert (after.card.method, after.card.results["test_accuracy"]) == ("gauss", 1)
    assert after(images).amax(dim=1).mean() > before(images).amax(dim=1).mean()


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


def test_loose_images_are_model_labelled(colours, tmp_path):
    for number, file in enumerate(colours.rglob("*.png")):
        (tmp_path / f"{number}.png").write_bytes(file.read_bytes())
    card = gaussviz.adopt(Net(), tmp_path, classes=["b", "g", "r"]).card
    assert (card.classes, card.recipe["model_labelled"], "model-labelled" in card.title) == (
        ("b", "g", "r"),
        True,
        True,
    )


@pytest.mark.parametrize(
    ("network", "options", "cause"),
    [
        (nn.Sequential(Net(), nn.Softmax(dim=1)), {}, "no softmax"),
        (nn.Sequential(nn.Flatten(), nn.Linear(7, 3)), {}, "does not take images of 3 × 20 × 20"),
        (Net(), {"classes": ["a", "b"]}, "3 different class names"),
        (Net(), {"classes": ["blue", "green", "pink"]}, "folder red is not among"),
        (Net(), {"std": [1, 0, 1]}, "cannot be 0"),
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


def test_imagenet_softmax_is_fetched_once_and_answers_as_timm_does(models_folder, monkeypatch):
    import timm

    if not (folder := os.environ.get("GAUSSVIZ_TEST_PHOTOS")):
        pytest.skip("GAUSSVIZ_TEST_PHOTOS is not set")
    try:
        original = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    except OSError:
        pytest.skip("The model hub cannot be reached")
    gaussviz.load("imagenet-softmax")
    monkeypatch.delattr("gaussviz.models.hub.fetch")
    model, photos = gaussviz.load("imagenet-softmax"), sorted(Path(folder).glob("*.jpg"))[::6]
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(original))
    images = torch.stack([prepare_for(model.card, photo.read_bytes()).image for photo in photos])
    with torch.no_grad():
        expected = original(torch.stack([transform(Image.open(photo).convert("RGB")) for photo in photos]))
    answers = model(images).argmax(dim=1)
    assert (answers != expected.argmax(dim=1)).sum() <= 1  # the two resize a little differently
    assert (answers == torch.tensor([int(photo.name.partition("_")[0]) for photo in photos])).double().mean() > 0.7
    assert (model.classes[281], len(set(model.classes))) == ("tabby", 1000)
