"""Networks and weights as people really have them."""

import argparse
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
from test_adoption import Net
from torch import nn
from trees import COLOURS, plant

import gaussviz
from gaussviz.adoption.weights import load_weights
from gaussviz.data.prepare import to_png
from gaussviz.inference.inspection import prepare_for
from gaussviz.listener import QUIET
from gaussviz.models import external, huggingface, pretrained
from gaussviz.models.last_layer import find_last_layer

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


ENDINGS = {
    "softmax": (lambda logits: logits.softmax(dim=1), lambda scores: scores),
    "log-softmax": (lambda logits: logits.log_softmax(dim=1), torch.exp),
    "temperature": (lambda logits: logits / 2.5, lambda scores: scores.softmax(dim=1)),
    "tempered softmax": (lambda logits: (3 * logits).softmax(dim=1), lambda scores: scores),
    "dict": (lambda logits: {"loss": logits.mean(), "logits": logits}, lambda out: out["logits"].softmax(dim=1)),
    "object": (lambda logits: SimpleNamespace(logits=logits), lambda out: out.logits.softmax(dim=1)),
}
NETWORKS = {name: (Ending(ending), read) for name, (ending, read) in ENDINGS.items()}
NETWORKS |= {kind.__name__: (kind(), lambda logits: logits.softmax(dim=1)) for kind in (Twice, Averaged)}


@pytest.mark.parametrize(("network", "probabilities"), NETWORKS.values(), ids=NETWORKS)
def test_a_network_keeps_its_own_probabilities_however_it_ends(network, probabilities, colours, models_folder):
    gaussviz.adopt(network, colours, name="mine")
    model, expected = gaussviz.load("mine", module=network), probabilities(network(IMAGES))
    assert torch.allclose(model.logits(model.trunk.embed(IMAGES)).softmax(dim=1), expected, atol=1e-4)
    assert torch.equal(gaussviz.predict(model, IMAGES).label, expected.argmax(dim=1))
    red = torch.tensor(COLOURS["red"]).view(1, 3, 1, 1).expand(1, 3, 20, 20) / 255
    label = gaussviz.predict(model, red).label
    assert probabilities(network(gaussviz.worst_case(model, red, label, eps=0.7))).argmax() != label


def test_a_network_that_only_seems_linear_when_probed_is_caught_before_it_is_saved(colours, models_folder):
    swapping = Ending(lambda logits: torch.where(logits.amax(dim=1, keepdim=True) > 6, logits.flip(1), logits))
    with pytest.raises(gaussviz.InputError, match="would answer otherwise than the network"):
        gaussviz.adopt(swapping, colours, name="mine")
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
        "state_dict_ema": {key: value + 1 for key, value in state.items()},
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


def with_dropout_head():
    network = torchvision.models.resnet18()
    network.fc = nn.Sequential(nn.Dropout(), nn.Linear(512, 3))
    return network


@pytest.mark.parametrize(
    ("name", "side", "make"),
    [
        ("torchvision/resnet18", 32, with_dropout_head),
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
    named = pretrained.named_architecture(*pretrained.identify(name), side)
    load_weights(network := external.build(named), tmp_path / "w.pth", QUIET)
    last = find_last_layer(network, inputs)
    trunk = external.trunk(named.model_copy(update=last.fields()), network)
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
    tampered = model.card.architecture.config | {
        "_attn_implementation": "some/kernel",
        "auto_map": {"AutoConfig": "x.Y"},
    }
    assert huggingface.from_config(tampered).config._attn_implementation in ("eager", "sdpa")
