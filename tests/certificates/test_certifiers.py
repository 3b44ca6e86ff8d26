"""What all certifiers share: the registry, what they can see through, and the command line."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import gaussviz
from gaussviz.attacks.bracket import bracket
from gaussviz.attacks.geometry import LINF
from gaussviz.certificates import lipschitz, radii
from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.proof import Proof
from gaussviz.certificates.registry import CERTIFIERS, best_proof, is_certified, proven_against
from gaussviz.data.prepare import to_png
from gaussviz.formats import floored
from gaussviz.inference.file_verdicts import to_csv
from gaussviz.inference.prediction import Predictor
from tests.helpers.standins import pixels, randn, two_pixels, untrained

IMAGES = randn(2, 1, 12, 12).sigmoid().float()
DETERMINISTIC = [name for name, kind in CERTIFIERS.items() if kind.deterministic]


class Written(nn.Module):
    """A network as people write one. `middle` is applied half way."""

    def __init__(self, middle=lambda values: values, end=lambda logits: logits):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm, self.drop = nn.Conv2d(1, 3, 3), nn.BatchNorm2d(3), nn.Dropout()
        self.dense, self.last, self.middle, self.end = nn.Linear(75, 8), nn.Linear(8, 3), middle, end

    def forward(self, images):
        values = self.middle(F.max_pool2d(F.relu(self.norm(self.conv((images - 0.5) / 0.25)), inplace=True), 2))
        return self.end(self.last(self.drop(self.dense(values.view(values.size(0), -1)).relu())))


@pytest.mark.parametrize("method", DETERMINISTIC)
@pytest.mark.parametrize("end", [lambda logits: logits, nn.LogSoftmax(1), lambda logits: {"logits": logits}])
def test_a_class_gets_the_radius_of_the_same_layers_in_a_row(method, end):
    written = Written(end=end)
    model = untrained("softmax", dim=3)
    model.normalise.set((0.5,), (0.25,))
    model.head.load_state_dict({"linear.weight": torch.eye(3), "linear.bias": torch.zeros(3)})
    pooled = (written.conv, written.norm, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    proof = gaussviz.certify(written, IMAGES, method=method)
    assert all(layer.training for layer in written.modules())
    assert written.norm.num_batches_tracked == 0
    model.backbone = nn.Sequential(*pooled, written.dense, nn.ReLU(), written.last).eval()
    assert proof.radius.min() > 0
    assert proof.radius.tolist() == pytest.approx(gaussviz.certify(model, IMAGES, method=method).radius.tolist())


@pytest.mark.parametrize(
    "end", [lambda logits: logits, nn.LogSoftmax(1), lambda logits: (logits / 2).log_softmax(dim=1)]
)
def test_an_adopted_networks_class_is_certified_from_its_logits_and_its_shores_are_not(end):
    images = randn(60, 1, 12, 12).sigmoid().float()
    network, original, image = Written(end=end), Written().eval(), images[:1]
    original.last.bias.data -= original(images).mean(dim=0)  # so that every class is some image's answer
    network.load_state_dict(original.state_dict())
    model = gaussviz.adopt(network, (images, original(images).argmax(dim=1)), mean=(0,), std=(1,))
    proof, own = (gaussviz.certify(each, image, "linf", "best") for each in (model, original))
    assert (proof.label, proof.radius.item()) == (own.label, pytest.approx(own.radius.item(), rel=0.05))
    assert (proof.shores, proof.island_radius.item(), proof.headline(outlier=True)) == (False, 0, None)
    predictor = Predictor(model)
    assert proven_against(predictor, image[0], int(proof.label), "linf", own.radius.item() / 2) == "class"
    assert predictor(image).own_probability.item() == pytest.approx(network.eval()(image).softmax(dim=1).max().item())
    model.head.gamma[0] *= 2  # now the nearest centroid need not be the largest logit
    assert not gaussviz.certify(model, image, method="best").proven


def through_a_view(values):
    F.leaky_relu(values.view(len(values), -1), 0.5, inplace=True)
    return values


def shrugging(values):
    try:
        return values.square()
    except Exception:
        return values


UNSEEN = {
    "a branch on the values": lambda values: values if values.mean() < 99 else 9 * values,
    "a branch on the batch": lambda values: len(values) * values,
    "a shortcut": lambda values: values + values.relu(),
    "dropout that stays on": F.dropout,
    "a change through a view": through_a_view,
    "a swallowed error": shrugging,
    "a softmax half way": lambda values: values.flatten(1).log_softmax(dim=1),
    "a turn": lambda values: values.transpose(2, 3).contiguous(),
}


@pytest.mark.parametrize("middle", UNSEEN.values(), ids=UNSEEN)
def test_what_tracing_cannot_follow_gives_no_proof(middle):
    proof = gaussviz.certify(Written(middle), IMAGES, method="best")
    assert (proof.proven, proof.radii.any()) == (False, False)


@pytest.mark.parametrize("method", DETERMINISTIC)
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook"])
def test_a_global_hook_gives_no_proof(method, kind):
    model = untrained()
    with getattr(nn.modules.module, f"register_module_{kind}")(lambda *_: None):
        assert not gaussviz.certify(model, IMAGES, method=method).proven
    assert gaussviz.certify(model, IMAGES, method=method).radius.min() > 0


def test_a_patched_class_gives_no_proof(monkeypatch):
    monkeypatch.setattr(nn.ReLU, "forward", lambda _, values: 5 * values)
    assert not gaussviz.certify(untrained(), IMAGES, method="best").proven


def test_two_layers_of_one_name_both_count():
    model, louder = untrained(), nn.Linear(4, 4)
    before, louder.weight.data = gaussviz.certify(model, IMAGES).lipschitz, 2 * torch.eye(4)
    model.backbone.add_module("normalise", louder.eval())
    assert gaussviz.certify(model, IMAGES).lipschitz == pytest.approx(2 * before)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (5, 1), (4, 2)])
def test_a_large_images_sampled_spectrum_bounds_the_whole_one(kernel, stride):
    weight = randn(3, 2, kernel, kernel)
    torus = F.pad(weight, (0, 300 - kernel, 0, 300 - kernel))
    phases = torch.cat([torus[..., i::stride, j::stride] for i in range(stride) for j in range(stride)], dim=1)
    whole = torch.linalg.matrix_norm(torch.fft.rfft2(phases).permute(2, 3, 0, 1), 2).max().item()
    assert whole <= lipschitz.convolution_bound(weight, (300, 300), (stride, stride)) < 1.01 * whole


@pytest.mark.parametrize("side", [12, 100])
def test_a_verdict_needs_no_bound_and_each_is_computed_once(side, monkeypatch):
    model, bounded = untrained(backbone="compact", widths=(4,), shape=(1, side, side), mirrored=True), []
    images = randn(1, 1, side, side).sigmoid().float()
    expected = gaussviz.certify(model, images).radius.item()
    monkeypatch.setattr(radii, "layer_bound", lambda *given: bounded.append(1) or lipschitz.layer_bound(*given))
    predictor = Predictor(model)
    first, second = predictor(images), predictor(images)
    assert torch.allclose(first.log_confidences.float(), model(images), atol=1e-4)
    assert bounded == []
    assert first.headline_radius() == second.headline_radius()
    assert first.proof.radius.item() == expected > 0
    assert len(bounded) == len(predictor.network.layers)


def test_convolving_in_strips_changes_nothing(monkeypatch):
    monkeypatch.setattr("gaussviz.certificates.network._COLUMN_VALUES", 100)
    convolutions = [
        {"channels": 4, "kernel": 4, "stride": 2, "padding": 1},
        {"channels": 2, "kernel": 3, "stride": 1, "padding": 2},
    ]
    model = untrained(backbone="lipschitz", convolutions=convolutions)
    assert torch.allclose(radii.Prover(model).embed(IMAGES), model.exact().embed(IMAGES), rtol=0, atol=1e-12)


def test_an_image_that_gives_nan_is_an_outlier_without_a_radius():
    model = untrained("softmax")
    model.backbone.dense1.bias[0] = math.nan
    verdicts = Predictor(model)(IMAGES)
    assert verdicts.outlier.all()
    assert not any(gaussviz.certify(model, IMAGES, method=method).radii.any() for method in DETERMINISTIC)


@pytest.fixture
def toy():
    """Islands of radius 1 at (1, 1) and (7, 1), with L = 10."""
    return two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2)


@pytest.mark.parametrize(
    ("norm", "eps", "limit"),
    [
        ("l2", 0.09, "held"),
        ("l2", 0.29, "class"),
        ("l2", 0.49, "unfooled"),
        ("l2", 0.51, None),
        ("linf", 0.07, "held"),
        ("linf", 0.29, "class"),  # which in L2 would be 0.41
        ("linf", 0.51, None),
    ],
)
def test_what_is_proven_against_a_budget_in_its_own_norm(toy, norm, eps, limit):
    assert proven_against(Predictor(toy), pixels((0.1, 0.1))[0], 0, norm, eps) == limit


def test_only_right_answers_count_as_certified(toy):
    images, labels = pixels((0.1, 0.1), (0.1, 0.1), (0.35, 0.1)), torch.tensor([0, 1, 0])
    assert is_certified(Predictor(toy), images, labels, "linf", 0.1).tolist() == [True, False, False]


def test_the_best_proof_says_which_it_is_and_the_bracket_closes_in_linf(toy):
    predictor, image = Predictor(toy), pixels((0.15, 0.1))[0]
    assert best_proof(predictor, image, "l2").method == "lipschitz"
    proof, found = best_proof(predictor, image, "linf"), bracket(toy, predictor, image, LINF)
    assert (proof.method, found.proven) == ("bounds", pytest.approx(0.25 / math.sqrt(2)))
    assert 0.24 < proof.radius.item() <= 0.25 <= found.broken < 0.252


class Oracle(Certifier):
    name, title = "oracle", "an oracle"

    def prove(self, prover, images, norm, listener=None):
        return Proof.of(prover.labels(images), torch.full((len(images), 4), 77.0).double(), norm=norm, method=self.name)


@pytest.fixture
def seven(tmp_path, digits):
    path = tmp_path / "seven.png"
    path.write_bytes(to_png(digits.images[0]))
    return path


def test_a_new_certifier_is_one_entry(toy, seven, run, monkeypatch):
    monkeypatch.setitem(CERTIFIERS, Oracle.name, Oracle)
    assert best_proof(Predictor(toy), pixels((0.1, 0.1))[0]).method == "oracle"
    assert proven_against(Predictor(toy), pixels((0.1, 0.1))[0], 0, "l2", 9) == "held"
    assert run("inspect", seven, "--model", "mnist-gauss", "--proof", "oracle", "--json")[1][0]["radius"] == 77


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "crown"}, "no proof 'crown'"),
        ({"norm": "l1"}, "no norm 'l1'"),
        ({"sigma": 0.1}, "no option 'sigma'"),
        ({"method": "smoothing", "sigma": 0}, "'sigma' is wrong"),
        ({"method": "smoothing", "sigma": math.nan}, "'sigma' is wrong"),
        ({"method": "smoothing", "samples": 10**12}, "'samples' is wrong"),
    ],
)
def test_a_wrong_option_is_named(toy, options, cause):
    with pytest.raises(gaussviz.InputError, match=cause):
        gaussviz.certify(toy, pixels((0.1, 0.1)), **options)


@pytest.mark.parametrize("method", [*CERTIFIERS, "best"])
def test_no_images_give_no_radii(toy, method):
    assert gaussviz.certify(toy, torch.zeros(0, 1, 1, 2), method=method).radii.shape == (0, 4)


def test_the_command_gives_the_best_proof_in_linf(run, seven, gauss, digits):
    radius = gaussviz.certify(gauss, digits.images[:1], "linf", "bounds").radius.item()
    code, printed = run(
        "inspect", seven, seven.with_name("gone.png"), "--model", "mnist-gauss", "--proof", "best", "--norm", "linf"
    )
    assert (code, printed.splitlines()[1].split()[-2:]) == (1, [floored(radius), "bounds"])
    assert "Certified L∞ radius" in printed


def test_the_command_never_calls_a_smoothing_radius_certified(run, seven):
    command = ("inspect", seven, "--model", "mnist-gauss", "--proof", "smoothing", "--samples", 100)
    (record,), printed = run(*command, "--json")[1], run(*command)[1]
    assert (record["smoothed_label"], record["probability"], "radius" in record) == ("7", 0.999, False)
    assert all(
        part in printed for part in (floored(record["smoothed_radius"]), "probability 99.9%", "validation images")
    )
    assert "Certified" not in printed


def test_a_saved_png_is_opened_with_its_model(run, tmp_path, digits):
    names = {"known.png": "fashion-gauss", "unknown.png": str(tmp_path / "x.safetensors"), "plain.png": None}
    for file, name in names.items():
        (tmp_path / file).write_bytes(to_png(digits.images[0], name))
    _, (known, plain, unknown) = run("inspect", tmp_path, "--json")
    _, told = run("inspect", tmp_path, "--model", "fashion-gauss", "--json")
    assert known == told[0] | {"model": "fashion-gauss"}
    assert (plain["label"], "model" in plain) == ("7", False)
    assert "not here" in unknown["error"]
    assert told[2]["label"] == known["label"]


def test_the_csv_gives_an_outlier_no_label():
    records = [{"file": "bird", "label": "2", "outlier": True}, {"file": "two", "label": "2", "outlier": False}]
    lines = to_csv(records, ("file", "label", "nearest")).decode("utf-8-sig").splitlines()
    assert lines == ["file,label,nearest", "bird,,2", "two,2,"]
