"""Networks and weights as people really have them."""

import argparse
import copy
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image
from torch import nn
from torch.nn.utils import prune

import gaussviz
from gaussviz.adoption.weights import load_weights
from gaussviz.data.prepare import to_png
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.listener import QUIET, Listener
from gaussviz.models.foreign import identify, library_of
from gaussviz.models.foreign.last_layer import find_last_layer
from gaussviz.models.foreign.trunk import trunk as trunk_of
from tests.adoption.test_adoption import Net
from tests.helpers.trees import COLOURS, plant

IMAGES = torch.rand(60, 3, 1, 1, generator=torch.Generator().manual_seed(0)).expand(-1, -1, 20, 20)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("trees") / "colours", dict.fromkeys(COLOURS, 8))


class Ending(Net):
    def __init__(self, ending):
        super().__init__()
        self.ending = ending

    def forward(self, images):
        return self.ending(super().forward(images))


class Twice(Net):
    """The last layer is also the one before it."""

    def forward(self, images):
        return self.out(super().forward(images).relu() / 9)


class Averaged(Net):
    """Over the image and a dimmer copy."""

    def forward(self, images):
        return (Net.forward(self, images) + Net.forward(self, images.square())) / 2


class Asking(Net):
    """It normalises in place, and asks its last layer for its width."""

    def forward(self, images):
        images -= 0.1
        return self.out(self.mix(images).mean(dim=(2, 3)).view(-1, self.out.in_features))


class Aliased(Net):
    """Its last layer is called by a second name."""

    def __init__(self):
        super().__init__()
        self.classifier = nn.Sequential(nn.Dropout(), self.out).eval()

    def forward(self, images):
        return self.classifier(self.mix(images).mean(dim=(2, 3)))


class Pruned(Net):
    def __init__(self):
        super().__init__()
        prune.l1_unstructured(self.mix, "weight", 2)


ENDINGS = {
    "softmax": (lambda logits: logits.softmax(dim=1), lambda scores: scores),
    "log-softmax": (lambda logits: logits.log_softmax(dim=1), torch.exp),
    "temperature": (lambda logits: logits / 2.5, lambda scores: scores.softmax(dim=1)),
    "tempered softmax": (lambda logits: (3 * logits).softmax(dim=1), lambda scores: scores),
    "dict": (lambda logits: {"loss": logits.mean(), "logits": logits}, lambda out: out["logits"].softmax(dim=1)),
    "object": (lambda logits: SimpleNamespace(logits=logits), lambda out: out.logits.softmax(dim=1)),
}
NETWORKS = {name: (Ending(ending), read) for name, (ending, read) in ENDINGS.items()}
NETWORKS |= {
    kind.__name__: (kind(), lambda logits: logits.softmax(dim=1)) for kind in (Twice, Averaged, Asking, Aliased, Pruned)
}


@pytest.mark.parametrize(("network", "probabilities"), NETWORKS.values(), ids=NETWORKS)
def test_a_network_keeps_its_own_probabilities_however_it_ends(network, probabilities, colours, models_folder):
    gaussviz.adopt(network, colours, name="mine")
    model, expected = gaussviz.load("mine", module=network), probabilities(network(IMAGES.clone()))
    assert torch.allclose(model.logits(model.trunk.embed(IMAGES)).softmax(dim=1), expected, atol=1e-4)
    assert torch.equal(gaussviz.predict(model, IMAGES).label, expected.argmax(dim=1))
    red = torch.tensor(COLOURS["red"]).view(1, 3, 1, 1).expand(1, 3, 20, 20) / 255
    label = gaussviz.predict(model, red).label
    steps = gaussviz.attack(model, red, label, eps=0.7, steps=20, objective="pull")
    assert any(probabilities(network(step.images)).argmax() != label for step in steps)


def test_a_network_that_only_seems_linear_when_probed_is_caught_before_it_is_saved(colours, models_folder):
    swapping = Ending(lambda logits: torch.where(logits.amax(dim=1, keepdim=True) > 6, logits.flip(1), logits))
    with pytest.raises(gaussviz.InputError, match="would answer otherwise than the network"):
        gaussviz.adopt(swapping, colours, mean=[0], name="mine")
    assert list(models_folder.iterdir()) == []


@pytest.fixture(scope="module")
def hard():
    if not (folder := os.environ.get("GAUSSVIZ_TEST_HARD_CASES")):
        pytest.skip("GAUSSVIZ_TEST_HARD_CASES is not set")
    return SimpleNamespace(root=Path(folder), **runpy.run_path(f"{folder}/nets.py"))


@pytest.mark.parametrize(
    ("kind", "weights"),
    [
        ("LogSoftmax", "plain"),
        ("Squeezed", "plain"),
        ("Plain", "prefixed"),
        ("Plain", "dropout-head"),
        ("DropoutHead", "dropout-head"),
    ],
)
def test_the_hard_cases_give_plains_answers_and_reject_noise(kind, weights, hard, digits):
    plain, images = hard.Plain(), digits.images[:200]
    plain.load_state_dict(safetensors.torch.load_file(hard.root / "plain.safetensors"))
    model = gaussviz.adopt(getattr(hard, kind)(), hard.root / "digits", weights=hard.root / f"{weights}.safetensors")
    assert torch.equal(gaussviz.predict(model, images).label, plain(images).argmax(dim=1))
    assert gaussviz.predict(model, images[:1]).label == 7
    assert (next(gaussviz.attack(model, images[:1], torch.tensor([7]), "fgsm", 0.1)).images != images[:1]).any()
    strange = torch.cat([torch.rand(50, 1, 28, 28), torch.linspace(0, 1, 50).view(-1, 1, 1, 1).expand(-1, 1, 28, 28)])
    assert gaussviz.predict(model, strange).outlier.all()


@pytest.mark.parametrize(("kind", "cause"), [("AlwaysDropout", "differently each time"), ("Frozen", "No gradient")])
def test_the_hard_cases_that_would_mislead_are_refused(kind, cause, hard):
    with pytest.raises(gaussviz.InputError, match=cause):
        gaussviz.adopt(getattr(hard, kind)(), hard.root / "digits", weights=hard.root / "plain.safetensors")


@pytest.mark.parametrize("ending", [nn.Identity(), nn.Sigmoid(), nn.Flatten(0)])
def test_one_logit_is_two_classes(ending, hard, digits):
    network, images = hard.OneLogit(), digits.images[digits.labels < 2][:100]
    state = safetensors.torch.load_file(hard.root / "plain.safetensors")
    network.load_state_dict(state | {key: state[key][:1] - state[key][1:2] for key in ("fc.weight", "fc.bias")})
    model = gaussviz.adopt(nn.Sequential(network, ending), hard.root / "sets")
    assert (model.classes, model.card.results["test_accuracy"]) == (("one", "zero"), 1)
    assert torch.allclose(
        model.logits(model.trunk.embed(images)).softmax(dim=1)[:, 1:], network(images).sigmoid(), atol=1e-4
    )


def renamed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


SAVED = {
    "bare.pth": lambda state, optimiser: state,
    "compiled.pt": lambda state, optimiser: renamed(state, "_orig_mod.module."),
    "pytorch_model.bin": lambda state, optimiser: renamed(state, "net."),
    "tutorial.pt": lambda state, optimiser: {"model_state_dict": state, "optim": optimiser, "loss": torch.ones(())},
    "best.pth.tar": lambda state, optimiser: {
        "state_dict": renamed(state, "module."),
        "args": argparse.Namespace(lr=0.1),
        "best": np.float64(0.9),
        "optimizer": optimiser,
    },
    "LAST.CKPT": lambda state, optimiser: {
        "state_dict": renamed(state, "model.") | {"criterion.weight": torch.ones(3)},
        "optimizer_states": [optimiser],
    },
}


@pytest.mark.parametrize("file", SAVED)
def test_weights_as_people_save_them(file, tmp_path):
    trained, fresh = Net(), Net()
    optimiser = torch.optim.Adam(trained.parameters(), 0.5)
    trained(IMAGES).square().sum().backward()
    optimiser.step()
    torch.save(SAVED[file](trained.state_dict(), optimiser.state_dict()), tmp_path / file)
    load_weights(fresh, tmp_path / file, QUIET)
    assert torch.equal(fresh(IMAGES), trained(IMAGES))


def test_weights_that_cannot_be_used_name_the_cause_and_run_nothing(tmp_path, monkeypatch):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    state, path = Net().state_dict(), tmp_path / "w.pth"
    cases = {
        "whole model.*save_model": nn.Linear(2, 2),
        "never run": {"state_dict": state, "hook": Touch()},
        "several sets of weights, student, teacher": {"student": state, "teacher": state},
        "lacks mix.bias": {key: value for key, value in state.items() if key != "mix.bias"},
        "has no extra.weight": state | {"extra.weight": torch.ones(1)},
        r"mix.weight is \(3, 1, 1, 1\) in place of \(3, 3, 1, 1\)": state | {"mix.weight": torch.ones(3, 1, 1, 1)},
        "holds no weights": {"epoch": 3},
    }
    for cause, content in cases.items():
        torch.save(content, path)
        with pytest.raises(gaussviz.InputError, match=cause):
            load_weights(Net(), path, QUIET)
    assert not (tmp_path / "ran").exists()
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(gaussviz.InputError, match="damaged"):
        load_weights(Net(), path, QUIET)
    monkeypatch.setattr("torch.__version__", type(torch.__version__)("2.9.1"))
    with pytest.raises(gaussviz.InputError, match=r"torch 2\.10 or later"):
        load_weights(Net(), path, QUIET)


class Notes(Listener):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += text


def test_what_a_wrapper_added_to_the_network_is_never_dropped_in_silence(tmp_path):
    state, path, notes = renamed(Net().state_dict(), "model."), tmp_path / "w.ckpt", Notes()
    torch.save({"state_dict": state | renamed(nn.Linear(3, 2).state_dict(), "classifier.")}, path)
    with pytest.raises(gaussviz.InputError, match=r"further layer after the network, classifier\.weight"):
        load_weights(Net(), path, QUIET)
    torch.save({"state_dict": state | {"normalize.mean": torch.ones(3)}}, path)
    load_weights(Net(), path, notes)
    assert "also holds normalize.mean" in notes.text


def test_the_prefix_may_be_the_networks(tmp_path):
    trained, wrapped = Net(), nn.Sequential(Net())
    torch.save(trained.half().state_dict(), tmp_path / "w.pth")
    load_weights(wrapped, tmp_path / "w.pth", QUIET)
    assert torch.equal(wrapped(IMAGES), trained.float()(IMAGES))


@pytest.mark.parametrize("bias", [-30, 0, 11, 14, 200])
def test_a_sigmoid_is_seen_through_however_sure_it_is_of_the_probes(bias):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(1200, 1), nn.Sigmoid())
    nn.init.constant_(network[1].bias, bias)
    last = find_last_layer(network, IMAGES[:4])
    assert torch.allclose(last.linear(IMAGES.flatten(1)).diff(dim=1), network[:2](IMAGES), atol=1e-3)


def test_a_network_gets_oblong_images_whole(colours, tmp_path, run, models_folder):
    for file in colours.rglob("*.png"):
        (folder := tmp_path / "wide" / file.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(file).resize((48, 16)).save(folder / file.name)
    perceptron = nn.Sequential(nn.Unflatten(1, (3, 1)), nn.AvgPool3d((1, 16, 48)), nn.Flatten(), Net().out)
    assert gaussviz.adopt(perceptron, tmp_path / "wide").card.shape == (3, 16, 48)
    assert (
        run(
            "adopt", "tests.adoption.test_adoption:Net", "--data", colours, "--size", "16x32", "--name", "a.safetensors"
        )[0]
        == 0
    )
    assert gaussviz.load("a", module=nn.DataParallel(Net().half())).card.shape == (3, 16, 32)


def test_classes_that_the_folder_lacks_or_spells_otherwise(tmp_path):
    folder, notes = plant(tmp_path / "two", {"red": 8, "blue": 8}), Notes()
    assert gaussviz.adopt(Net(), folder, listener=notes).card.model_labelled
    model = gaussviz.adopt(Net(), folder, classes={"Red": 2, "Blue": 0, "Green": 1}, listener=notes)
    assert (model.card.results["test_accuracy"], "--class" in notes.text, "class Green" in notes.text) == (
        1,
        1,
        1,
    )


def test_a_module_that_was_made_in_inference_mode_is_attacked_there():
    images, labels = IMAGES[:2], torch.tensor([0, 1], dtype=torch.uint8)
    expected = gaussviz.worst_case(network := Net(), images, labels)
    with torch.inference_mode():
        assert torch.equal(gaussviz.worst_case(copy.deepcopy(network), images.clone(), labels.clone()), expected)
    assert gaussviz.predict(Aliased(), images[:0]).label.shape == (0,)


def with_one_layer_for_a_head():
    network = torchvision.models.mobilenet_v3_small()
    network.classifier = nn.Sequential(nn.Dropout(), nn.Linear(576, 3))
    return network


def with_dropout_head():
    network = torchvision.models.resnet18()
    network.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 3))
    return network


@pytest.mark.parametrize(
    ("name", "side", "make"),
    [
        ("torchvision/resnet18", 32, with_dropout_head),
        ("torchvision/MobileNet_V3_Small", 32, with_one_layer_for_a_head),
        (
            "torchvision/googlenet",
            32,
            lambda: torchvision.models.googlenet(num_classes=3, transform_input=True, init_weights=False),
        ),
        ("timm/resnetv2_18", 32, lambda: timm.create_model("resnetv2_18", num_classes=3)),
        (
            "timm/deit_tiny_distilled_patch16_224",
            32,
            lambda: timm.create_model("deit_tiny_distilled_patch16_224", num_classes=3, img_size=32),
        ),
    ],
)
def test_a_named_network_is_built_as_its_owner_had_it(name, side, make, tmp_path):
    """Also with a convolution for a last layer, and with two heads."""
    theirs, inputs = make().eval(), torch.randn(4, 3, side, side)
    torch.save(theirs.state_dict(), tmp_path / "w.pth")
    library, name = identify(name)
    named = library.architecture(name, side)
    load_weights(network := library.build(named), tmp_path / "w.pth", QUIET, named=True)
    last = find_last_layer(network, inputs)
    trunk = trunk_of(named.model_copy(update=last.fields()), network)
    assert torch.allclose(last.linear(trunk(inputs)), theirs(inputs), atol=1e-5)
    assert getattr(network, "transform_input", False) == ("googlenet" in name)


def test_a_transformers_folder_keeps_its_classes_and_preprocessing_and_opens_without_it(
    colours, tmp_path, run, models_folder
):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    names = dict(enumerate(["red", "blue", "green"]))
    config = transformers.ViTConfig(image_size=16, patch_size=8, initializer_range=0.5, id2label=names, **sizes)
    theirs = transformers.ViTForImageClassification(config).eval()
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16}, image_mean=[0.2, 0.5, 0.7])
    inputs = processor([Image.open(file) for file in colours.rglob("*.png")], return_tensors="pt")
    theirs.classifier.bias.data -= theirs(**inputs).logits.mean(dim=0).detach()  # so that it gives several classes
    for part in (theirs, processor):
        part.save_pretrained(tmp_path / "vit")
    assert run("adopt", tmp_path / "vit", "--data", colours, "--name", "vit")[0] == 0
    (tmp_path / "vit").rename(tmp_path / "gone")
    model, photo = gaussviz.load("vit"), tmp_path / "photo.png"
    photo.write_bytes(to_png(torch.rand(3, 50, 70)))
    image, expected = (
        prepare_for(model.card, photo.read_bytes()).image[None],
        theirs(**processor(Image.open(photo), return_tensors="pt")).logits,
    )
    assert (model.classes, str(tmp_path) in model.card.model_dump_json()) == (("red", "blue", "green"), False)
    assert torch.allclose(model.logits(model.trunk.embed(image)), expected, atol=1e-4)
    (tmp_path / "gone" / "preprocessor_config.json").unlink()
    with pytest.raises(gaussviz.InputError, match="preprocessing is unknown"):
        gaussviz.adopt(tmp_path / "gone", colours)
    told = gaussviz.adopt(tmp_path / "gone", colours, size=16, mean=[0.2, 0.5, 0.7], std=[0.5])
    assert torch.allclose(told.logits(told.trunk.embed(image)), expected, atol=1e-4)
    tampered = model.card.architecture.config | {
        "_attn_implementation": "some/kernel",
        "auto_map": {"AutoConfig": "x.Y"},
    }
    named = model.card.architecture.model_copy(update={"config": tampered})
    assert library_of(named).build(named).config._attn_implementation in ("eager", "sdpa")
