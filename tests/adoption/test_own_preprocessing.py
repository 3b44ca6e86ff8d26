"""An adopted network gets files as it got them in training, and a plain module is read as adoption reads it."""

import json

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from timm.models._hub import save_for_hf
from torch import nn
from torchvision import transforms

import gaussviz
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.models.foreign import library_of
from tests.adoption.test_adoption import Net
from tests.adoption.test_adoption_inputs import ENDINGS, IMAGES, Ending, Notes
from tests.helpers.trees import COLOURS, picture, plant


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("trees") / "colours", dict.fromkeys(COLOURS, 12))


def logits_for(model, file):
    return model.logits(model.trunk.embed(prepare_for(model.card, file.read_bytes()).image[None]))


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Noise, with the class's colour only at the left end, which a centre crop cuts off."""
    root = tmp_path_factory.mktemp("wide")
    for seed in range(72):
        name, image = list(COLOURS)[seed % 3], picture((120, 120, 120), (60, 20), seed)
        image.paste(picture(COLOURS[name], (15, 20), seed))
        (root / name).mkdir(exist_ok=True)
        image.save(root / name / f"{seed}.png")
    return root


def test_a_network_that_needs_whole_images_gets_them_and_the_user_is_told(wide, tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_CACHE", str(tmp_path))
    model, file = gaussviz.adopt(network := Net(), wide, size=20, listener=(notes := Notes())), wide / "red" / "0.png"
    theirs = transforms.Compose([transforms.Resize((20, 20)), transforms.ToTensor()])(Image.open(file))
    assert (model.card.results["test_accuracy"], "squashed whole, with pixels from 0 to 1, so" in notes.text) == (
        1,
        True,
    )
    assert torch.allclose(logits_for(model, file), network(theirs[None]), atol=1e-5)
    assert len([*tmp_path.rglob("*.pixels")]) == 1


def test_a_resize_that_is_given_is_kept_and_without_labels_the_cut_is_named(wide, run, models_folder):
    name = "tests.adoption.test_adoption:Net"
    assert run("adopt", name, "--data", wide, "--size", "20", "--resize", "pad", "--name", "padded")[0] == 0
    assert gaussviz.load("padded", module=Net()).card.crop.crop_mode == "border"
    unlabelled = torch.stack(
        [transforms.ToTensor()(picture(c, (60, 20), k)) for c in COLOURS.values() for k in range(8)]
    )
    gaussviz.adopt(Net(), unlabelled, size=20, listener=(notes := Notes()))
    assert "cuts off 67%" in notes.text
    with pytest.raises(gaussviz.InputError, match="choose from crop, squash, pad"):
        gaussviz.adopt(Net(), wide, resize="stretch")


def nearest_colour(mean, std):
    """Among three greys, for images that are normalised in this way."""
    levels, last = (torch.tensor([[0.25], [0.45], [0.65]]) - torch.tensor(mean)) / torch.tensor(std), nn.Linear(3, 3)
    last.load_state_dict({"weight": 2 * levels.expand(3, 3), "bias": -levels.expand(3, 3).square().sum(dim=1)})
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), last)


def greys(count=90):
    labels, noise = torch.arange(count) % 3, torch.rand(count, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    return (0.25 + 0.2 * labels).view(-1, 1, 1, 1) + 0.4 * (noise - 0.5), labels


@pytest.mark.parametrize(
    ("mean", "std"), [([0], [1]), ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]), ([0], [1 / 255])]
)
def test_the_normalisation_is_found_from_the_labels(mean, std):
    model = gaussviz.adopt(nearest_colour(mean, std), greys())
    assert model.normalise.std.flatten().tolist() == pytest.approx(np.resize(std, 3))
    assert model.card.results["test_accuracy"] == 1


def test_a_normalisation_that_is_given_is_kept_and_chance_changes_nothing():
    assert gaussviz.adopt(nearest_colour([0], [1]), greys(), std=[0.8]).normalise.std[0] == 0.8
    shuffled = torch.randint(3, (90,), generator=torch.Generator().manual_seed(0))
    assert gaussviz.adopt(nearest_colour([0], [1]), (greys()[0], shuffled)).normalise.std[0] == 1


def test_a_module_of_timms_starts_from_its_own_settings_and_they_are_printed():
    settings = {"input_size": (3, 32, 32), "mean": (0.5,) * 3, "std": (0.25,) * 3, "crop_pct": 1.0}
    for mean, std, said in (([0.5], [0.25], "mean 0.5 and std 0.25"), ([0], [1], "pixels from 0 to 1")):
        network = nearest_colour(mean, std)
        network.pretrained_cfg = settings
        model = gaussviz.adopt(network, greys(), listener=(notes := Notes()))
        assert (model.card.results["test_accuracy"], said in notes.text.partition("The network gets")[2]) == (1, True)


def centred(network, inputs):
    """An untrained network, whose last layer now gives these inputs different classes."""
    last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
            layer.reset_parameters()
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1
    with torch.no_grad():
        network.train()(inputs)
        output = network.eval()(inputs)
        last.bias -= getattr(output, "logits", output).mean(dim=0)
    return network


def pictures(folder):
    return [Image.open(file) for file in sorted(folder.rglob("*.png"))]


@pytest.mark.parametrize(("channels", "safe"), [(3, True), (1, False)])
def test_a_folder_that_timm_saved(channels, safe, colours, tmp_path, models_folder):
    torch.manual_seed(0)
    settings = {"input_size": (channels, 32, 32), "mean": (0.3,) * channels, "std": (0.4,) * channels}
    theirs = timm.create_model(
        "test_resnet", num_classes=3, in_chans=channels, global_pool="max", pretrained_cfg_overlay=settings
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    inputs = torch.stack([transform(image.convert("L" if channels == 1 else "RGB")) for image in pictures(colours)])
    names, arguments = ["x", "y", "z"], {"global_pool": "max"}
    save_for_hf(centred(theirs, inputs), tmp_path / "saved", {"label_names": names}, arguments, safe_serialization=safe)
    gaussviz.adopt(tmp_path / "saved", colours, name="mine")
    model = gaussviz.load("mine")
    assert (model.classes, model.card.shape) == (tuple(names), (channels, 32, 32))
    assert torch.allclose(model.logits(model.trunk.embed(inputs * 0.4 + 0.3)), theirs(inputs), atol=1e-4)
    assert (
        prepare_for(model.card, (colours / "blue" / "0.png").read_bytes()).image - inputs[0] * 0.4 - 0.3
    ).abs().max() < 0.006
    tampered = model.card.architecture.model_copy(update={"config": {"checkpoint_path": str(tmp_path / "gone.pth")}})
    assert isinstance(library_of(tampered).build(tampered), nn.Module)


def grey_torchvision():
    network = torchvision.models.shufflenet_v2_x0_5(num_classes=3)
    network.conv1[0] = nn.Conv2d(1, 24, 3, 2, 1, bias=False)
    return network


def grey_timm():
    return timm.create_model("test_resnet", in_chans=1, num_classes=3)


@pytest.mark.parametrize(
    ("name", "make"),
    [("test_resnet", grey_timm), (None, grey_timm), ("torchvision/shufflenet_v2_x0_5", grey_torchvision)],
)
def test_a_grey_network(name, make, colours, tmp_path, models_folder):
    torch.manual_seed(0)
    inputs = torch.stack([transforms.ToTensor()(image.convert("L")) for image in pictures(colours)])
    torch.save((theirs := centred(make(), inputs)).state_dict(), tmp_path / "w.pth")
    gaussviz.adopt(
        name or make(), colours, weights=tmp_path / "w.pth", size=20, mean=[0], std=[1], resize="crop", name="grey"
    )
    model = gaussviz.load("grey", module=None if name else make())
    assert model.card.shape == (1, 20, 20)
    assert torch.allclose(logits_for(model, colours / "blue" / "0.png"), theirs(inputs[:1]), atol=1e-3)


def efficientnet(transformers):
    config = transformers.EfficientNetConfig(
        image_size=32, width_coefficient=0.1, depth_coefficient=0.1, hidden_dim=128, num_labels=3
    )
    processor = transformers.EfficientNetImageProcessor(size={"height": 32, "width": 32}, rescale_offset=True)
    return transformers.EfficientNetForImageClassification(config), processor


def in_bgr(transformers):
    config = transformers.MobileViTV2Config(
        image_size=64, width_multiplier=0.125, n_attn_blocks=[1, 1, 1], num_labels=3
    )
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size={"height": 64, "width": 64})
    return transformers.MobileViTV2ForImageClassification(config), processor


@pytest.mark.parametrize("make", [efficientnet, in_bgr])
def test_a_transformers_folder_answers_a_file_as_its_processor_and_network_do(make, colours, tmp_path, models_folder):
    import transformers

    torch.manual_seed(0)
    theirs, processor = make(transformers)
    inputs = processor(pictures(colours), return_tensors="pt")["pixel_values"]
    for part in (centred(theirs, inputs), processor):
        part.save_pretrained(tmp_path / "saved")
    gaussviz.adopt(tmp_path / "saved", colours, name="mine")
    ours, expected = logits_for(gaussviz.load("mine"), colours / "blue" / "0.png"), theirs(inputs[:1]).logits
    assert (ours - expected).abs().max() < 0.01 * expected.abs().max()


def test_transformers_opens_no_pickle_with_a_torch_that_is_unsafe(colours, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "vit"}))
    torch.save({}, tmp_path / "pytorch_model.bin")
    monkeypatch.setattr("torch.__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(gaussviz.InputError, match=r"pytorch_model\.bin can be opened safely only"):
        gaussviz.adopt(tmp_path, colours)


@pytest.mark.parametrize("stand_in", ["-1", "unknown"])
def test_a_test_table_of_stand_ins_is_left_out(stand_in, tmp_path):
    for split, count in (("train", 12), ("test", 2)):
        files = sorted(plant(tmp_path / split, dict.fromkeys(COLOURS, count), seed=100 * count).rglob("*.png"))
        rows = [f"{file},{k // count if split == 'train' else stand_in}" for k, file in enumerate(files)]
        (tmp_path / f"{split}.csv").write_text("\n".join(["image,label", *rows]))
    for file in [*tmp_path.rglob("*.png")]:
        stored = file.rename(file.parent.parent / f"{file.parent.name}{file.name}")
        table = tmp_path / f"{stored.parent.name}.csv"
        table.write_text(table.read_text().replace(str(file), stored.name))
    model = gaussviz.adopt(Net(), tmp_path, listener=(notes := Notes()))
    assert (model.classes, model.card.results["test_accuracy"], "left out" in notes.text) == (("0", "1", "2"), 1, True)


def test_a_class_of_one_image_is_never_said_to_have_none():
    images = torch.stack([transforms.ToTensor()(picture(COLOURS[("blue", "green")[k % 2]], seed=k)) for k in range(12)])
    said = set()
    for position in range(12):
        labels = torch.arange(12) % 2
        labels[position] = 2
        gaussviz.adopt(Net(), (images, labels), listener=(notes := Notes()))
        said.add(("no images" in notes.text, "only held-out images of the class 2" in notes.text))
    assert said == {(False, False), (False, True)}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_plain_module_is_read_as_adoption_reads_it(name):
    (ending, probabilities), images = ENDINGS[name], IMAGES.clone()
    network = Ending(ending)
    expected, found = probabilities(network(images)).max(dim=1), gaussviz.predict(network, images)
    assert torch.equal(found.label, expected.indices)
    assert torch.allclose(found.confidence, expected.values, atol=1e-4)
    assert (type(network.out), network.training, network.out.weight.requires_grad) == (nn.Linear, True, True)


@pytest.mark.parametrize("ending", [nn.Softmax(dim=1), nn.LogSoftmax(dim=1), nn.Sigmoid()])
def test_a_saturated_module_is_scored_and_attacked_on_its_logits(ending):
    bare = Net()
    bare.out.weight.data *= 40
    images = torch.tensor(list(COLOURS.values())).view(3, 3, 1, 1).repeat(1, 1, 20, 20) / 255
    network, labels = nn.Sequential(bare, ending), bare(images).argmax(dim=1)
    assert torch.allclose(*(gaussviz.outlier_score(each, images, "max-logit") for each in (bare, network)))
    assert (
        bare(list(gaussviz.attack(network, images, labels, eps=0.5, steps=10))[-1].images).argmax(dim=1) != labels
    ).all()


@pytest.mark.parametrize("hidden", [False, True])
def test_one_probability_is_two_classes_also_where_no_last_layer_shows(hidden):
    last = nn.Linear(3, 1)
    last.load_state_dict({"weight": torch.tensor([[4.0, -4, 0]]), "bias": torch.zeros(1)})
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), last, *[nn.Softsign()] * hidden, nn.Sigmoid())
    found, second = gaussviz.predict(network, IMAGES), network(IMAGES)[:, 0]
    assert torch.equal(found.label, (second > 0.5).long())
    assert torch.allclose(found.confidence, torch.maximum(second, 1 - second), atol=1e-5)


def test_a_proof_for_a_module_that_ends_in_a_softmax_is_that_of_its_logits():
    torch.manual_seed(0)
    bare = nn.Sequential(nn.Flatten(), nn.Linear(1200, 8), nn.ReLU(), nn.Linear(8, 3))
    plain, ended = (gaussviz.certify(each, IMAGES[:3]) for each in (bare, nn.Sequential(*bare, nn.Softmax(dim=1))))
    assert (plain.radius > 0).all()
    assert torch.allclose(ended.radius, plain.radius, rtol=0.02)
