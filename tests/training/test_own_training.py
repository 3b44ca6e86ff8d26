"""`gaussviz train --data`, and the paper's recipes."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import skimage.data
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images

import gaussviz
from gaussviz.data import sets
from gaussviz.data.images import Split
from gaussviz.data.prepare.pipeline import photo_pixels
from gaussviz.data.sources import open_source
from gaussviz.inference.features import familiar_images
from gaussviz.jobs.tracking import snapshot
from gaussviz.listener import QUIET
from gaussviz.models.pretrained import PRETRAINED
from gaussviz.store import runs
from gaussviz.training.folder_recipe import TrainOptions, for_folder
from gaussviz.training.loop import _order, starting_model, train
from gaussviz.training.methods.base import Method
from gaussviz.training.recipes import recipe, tables
from tests.helpers.standins import OnEpoch
from tests.helpers.trees import COLOURS, picture, plant

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return plant(tmp_path_factory.mktemp("trees") / "My colours!")


@pytest.mark.parametrize(
    "options",
    [
        "--method softmax --backbone lenet --epochs 12",
        "--method gauss --epochs 2",
        "--method gauss --dim 2 --epochs 3",
        "--method at --epochs 3",
        "--method duq --epochs 2",
        "--method ddu --epochs 4",
        "--method certified --epochs 2",
        "--backbone test_resnet --no-pretrained --size 32 --epochs 4",
    ],
)
def test_every_method_learns_a_folder_and_keeps_its_own_samples(options, colours, run, models_folder):
    code, summary = run("train", "--data", colours, *options.split(), "--name", "mine", "--json")
    model = gaussviz.load("mine")
    assert (code, model.classes) == (0, ("blue", "green", "red"))
    images, labels = familiar_images(model).images.take()
    assert (model(images).argmax(dim=1) == labels).double().mean() == summary["test_accuracy"] > 0.9
    assert str(colours) not in model.card.model_dump_json()
    assert gaussviz.outlier_score(model, images).isfinite().all()
    assert gaussviz.certify(model, images).proven == ("test_resnet" not in options)


def test_a_run_leaves_a_record_and_replaces_nothing_unasked(colours, run, models_folder, tmp_path):
    command = ("train", "--data", colours, "--dim", "2", "--epochs", "2")
    assert run(*command)[0] == 0
    (job,) = runs.jobs("train")
    assert (job.name, job.state, [metrics.warm for metrics in job.history]) == (
        "my-colours-gauss-2d",
        "done",
        [True, True, False, False],
    )
    model, last = gaussviz.load(job.name), snapshot(job, 4)
    assert torch.allclose(torch.tensor(last.centroids), model.head.centroids)
    widening = model.head.shore_radii() / torch.tensor(last.radii)
    assert (snapshot(job, 1).centroids, widening.tolist()) == ([], pytest.approx([widening[0].item()] * 3))
    picture(COLOURS["green"], (30, 20), seed=500).save(tmp_path / "new.bmp")
    assert run("inspect", tmp_path / "new.bmp", "--model", job.name, "--json")[1][0]["label"] == "green"
    for again in (command, (*command, "--name", "mnist-gauss")):
        code, printed = run(*again)
        assert (code, "exists already" in printed) == (1, True)
    assert gaussviz.load(job.name).weights_hash() == model.weights_hash()
    assert run("evaluate", job.name, "--images", "2", "--json")[1][job.name]["accuracy"]["correct"]["total"] == 12


def test_a_flat_model_warms_up_on_all_features_and_resumes_across_that(colours, tmp_path):
    def kill(epoch):
        if epoch.number == 2:
            raise KeyboardInterrupt

    (chosen, data), epochs = for_folder(open_source(colours, QUIET), TrainOptions(dim=2, epochs=2), QUIET), []
    whole = train(chosen, data, CPU, OnEpoch(epochs.append))
    assert [epoch.features.shape[1] for epoch in epochs] == [128, 128, 2, 2]
    with pytest.raises(KeyboardInterrupt):
        train(chosen, data, CPU, OnEpoch(kill), tmp_path / "progress")
    assert train(chosen, data, CPU, OnEpoch(print), tmp_path / "progress").weights_hash() == whole.weights_hash()


@pytest.mark.parametrize(("name", "old", "new"), [("test_resnet", 0.001, 0.01), ("test_convnext", 0.0001, 0.003)])
def test_on_a_pretrained_network_the_new_layers_learn_faster(name, old, new, colours, monkeypatch):
    """Adam's first step moves a weight by the learning rate, of which one step in a cycle gets 5/9."""
    monkeypatch.setattr("gaussviz.models.foreign.library.Library.download", lambda library, named: library.build(named))
    chosen, data = for_folder(
        open_source(colours, QUIET), TrainOptions("softmax", name, size=32, epochs=1), QUIET, batch_size=100
    )
    model = starting_model(chosen, data)
    before = [part.detach().clone() for part in model.parameters()]
    train(chosen, data, CPU, model=model)
    moves = [float((now - then).abs().max()) for now, then in zip(model.parameters(), before, strict=True)]
    assert [max(moves[:-4]), *moves[-4:]] == pytest.approx([5 / 9 * rate for rate in (old, *[new] * 4)], rel=0.05)


@pytest.mark.parametrize("backbone", ["compact", "torchvision/resnet50"])
def test_the_smallest_images_get_the_gradient_that_float64_gives(backbone, colours):
    chosen, data = for_folder(
        open_source(colours, QUIET), TrainOptions("softmax", backbone, pretrained=False, size=16), QUIET
    )
    model, images = starting_model(chosen, data).eval(), data.training.take(slice(6)).images
    exact = copy.deepcopy(model).double()
    Method(model, chosen).embed(images).sum().backward()
    exact.embed(images).sum().backward()
    for ours, true in zip(model.backbone.parameters(), exact.backbone.parameters(), strict=True):
        assert true.grad is None or (ours.grad - true.grad).norm() <= 0.3 * true.grad.norm()


@pytest.mark.parametrize("method", ["softmax", "gauss"])
def test_divergence_is_recorded_and_saves_nothing(method, colours, run, models_folder):
    code, printed = run(
        "train", "--data", colours, "--backbone", "lenet", "--learning-rate", "1e30", "--method", method
    )
    assert (code, "diverged in epoch 1;" in printed, list(models_folder.glob("*.safetensors"))) == (1, True, [])
    assert [(job.state, "diverged" in job.message) for job in runs.jobs("train")] == [("failed", True)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--method zap", "no method 'zap'"),
        ("--backbone nonesuch", "no timm or torchvision model"),
        ("--method certified --backbone lenet", "its own backbone"),
        ("--size 3", "from 16 to 1024"),
        ("--dim 0", "dim is wrong"),
        ("--epochs 0", "epochs is wrong"),
        ("--name ../x", "cannot name a model"),
    ],
)
def test_a_mistake_gets_one_sentence(options, cause, colours, run, models_folder):
    code, printed = run("train", "--data", colours, *options.split())
    assert (code, cause in printed.splitlines()[-1]) == (1, True)


def test_rare_classes_come_more_often():
    labels = torch.tensor([0] * 100 + [1] * 60 + [2] * 4)
    order = _order(Split.of(torch.zeros(164, 1, 1, 1), labels), torch.Generator())
    assert labels[order].bincount().tolist() == [100, 60, 20]


def test_appendix_c_by_hand():
    def rates(name, epochs):
        chosen = recipe(name)
        peaks = [chosen.warmup_learning_rate if n < chosen.warmup_epochs else chosen.learning_rate for n in epochs]
        return [
            chosen.warmup_epochs + chosen.epochs,
            *(peak * chosen.rate_share(n, 0.5) for peak, n in zip(peaks, epochs, strict=True)),
        ]

    assert rates("paper-mnist-gauss", (9, 10, 39, 40)) == pytest.approx([60, 0.1, 0.02, 0.02, 0.002])
    assert rates("paper-cifar10-softmax", (59, 60, 79, 80)) == pytest.approx([100, 0.1, 0.01, 0.01, 0.001])
    assert rates("paper-cifar100-gauss", (29, 30, 60, 80)) == pytest.approx([100, 0.1, 0.02, 0.002, 0.0002])
    assert rates("paper-imagenet-gauss", (59, 60)) == pytest.approx([100, 0.1, 0.002])


@pytest.mark.parametrize("name", tables("paper"))
@pytest.mark.slow
def test_each_of_the_papers_recipes_runs_end_to_end(name, run, models_folder, tmp_path, monkeypatch):
    """On a slice: two classes, small images, and one epoch after one of warm start."""
    paper = tables("paper")
    paper[name]["warmup_epochs"] = min(1, paper[name].get("warmup_epochs", 0))
    monkeypatch.setattr("gaussviz.training.recipes.tables", lambda _: paper)
    folder = plant(tmp_path / "slice", {"red": 5, "blue": 5})
    code, _ = run("train", name, "--data", folder, "--size", "16", "--epochs", "1", "--name", "slice", "--json")
    model = gaussviz.load("slice")
    assert (code, model.card.method) == (0, name.rpartition("-")[2])
    assert model(familiar_images(model).images.take().images).isfinite().all()
    weights = sum(part.numel() for part in model.backbone.parameters())
    assert weights == {"cifar10": 11_168_832, "cifar100": 11_168_832, "imagenet": 23_508_032}.get(
        paper[name]["data"], weights
    )


def test_cifar100_comes_through_torchvision(run, models_folder, tmp_path, monkeypatch):
    """Made-up images, in the official files' layout."""
    folder, names = tmp_path / "cifar-100-python", [f"kind {k}" for k in range(100)]
    folder.mkdir()
    images = {"data": np.random.default_rng(0).integers(0, 256, (24, 3072), np.uint8), "fine_labels": [0, 99] * 12}
    for file, content in (("train", images), ("test", images), ("meta", {"fine_label_names": names})):
        (folder / file).write_bytes(pickle.dumps(content))
    monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path))
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    assert run("train", "paper-cifar100-softmax", "--epochs", "1")[0] == 0
    model = gaussviz.load("my-paper-cifar100-softmax")
    assert model.classes == tuple(names)
    assert torch.equal(familiar_images(model).images.pixels.flatten(1), torch.from_numpy(images["data"]))


def test_the_sorted_cifar100_is_the_same_from_the_official_files_and_from_folders(tmp_path, monkeypatch):
    pixels, labels = np.random.default_rng(0).integers(0, 256, (24, 3, 32, 32), np.uint8), [0, 1] * 12
    (official := tmp_path / "official" / "cifar-100-python").mkdir(parents=True)
    (official / "meta").write_bytes(pickle.dumps({"fine_label_names": ["apple", "bee"]}))
    for split in ("train", "test"):
        (official / split).write_bytes(pickle.dumps({"data": pixels.reshape(24, -1), "fine_labels": labels}))
        for number, (image, label) in enumerate(zip(pixels, labels, strict=True)):
            (folder := tmp_path / "tree" / "cifar100" / split / ("apple", "bee")[label]).mkdir(
                parents=True, exist_ok=True
            )
            Image.fromarray(image.transpose(1, 2, 0)).save(folder / f"{100 - number}.png")
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    opened = []
    for root in ("official", "tree"):
        monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path / root))
        assert sets.is_here("cifar100-sorted")
        data = sets.training_data("cifar100-sorted", download=False)
        assert (data.description.classes, len(data.validation)) == (("apple", "bee"), 2)
        opened.append([part for split in (data.training, data.validation, data.test) for part in split.take()])
    assert all(torch.equal(*pair) for pair in zip(*opened, strict=True))


@pytest.mark.parametrize("method", ["softmax", "duq", "ddu"])
@pytest.mark.slow
def test_the_papers_recipes_learn_without_a_warm_start(method, data_folder):
    data = sets.training_data("fashion")
    data = replace(data, validation=data.validation.at_most(500))
    model = train(recipe(f"paper-fashion-{method}", epochs=2), data, torch.device("cpu"))
    images, labels = data.validation.take()
    assert (model(images).argmax(dim=1) == labels).float().mean() > 0.6


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Parts of two sample photos are the classes."""
    root, rng = tmp_path_factory.mktemp("trees") / "photos", np.random.default_rng(0)
    for name, whole in (("cat", skimage.data.chelsea()), ("cup", skimage.data.coffee())):
        (root / name).mkdir(parents=True)
        for number, (top, left) in enumerate(rng.integers(0, (100, 200), (15, 2))):
            Image.fromarray(whole[top : top + 200, left : left + 200]).save(root / name / f"{number}.jpg")
    return root


def test_photos_get_a_frozen_backbone_that_rejects_other_photos(photos, run, models_folder):
    try:
        timm.create_model(PRETRAINED["frozen"].network, pretrained=True)
    except OSError:
        pytest.skip("The model hub cannot be reached")
    code, results = run("train", "--data", photos, "--size", "70", "--flip", "--json")
    assert (code, results["test_accuracy"], results["noise_rejected"]) == (0, 1, 1)
    model = gaussviz.load("photos-gauss")
    others = [Image.fromarray(skimage.data.rocket()), *map(Image.fromarray, load_sample_images().images)]
    strange = torch.stack([photo_pixels(other, model.card.shape, 1) for other in others]) / 255
    assert gaussviz.predict(model, strange).outlier.all()
    assert (model.card.recipe["frozen_backbone"], model.card.recipe["shore_images"]) == (
        PRETRAINED["frozen"].network,
        26,
    )


def test_without_a_network_one_sentence_names_the_compact_backbone(photos, run, models_folder, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr("timm.create_model", offline)
    code, printed = run("train", "--data", photos)
    assert (code, "could not be downloaded" in printed, "--backbone compact" in printed.splitlines()[-1]) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("name", "width"),
    [(PRETRAINED["frozen"].network, 384), ("resnetv2_50", 2048), ("deit_tiny_distilled_patch16_224", 192)],
)
def test_headless_and_two_headed_backbones_can_be_trained(name, width, colours):
    options = TrainOptions("softmax", name, pretrained=False, size=32)
    chosen, data = for_folder(open_source(colours, QUIET), options, QUIET)
    model = starting_model(chosen, data)
    Method(model, chosen).loss(data.training.take(slice(2)), 0, torch.Generator()).backward()
    assert model.backbone.project.weight.grad.shape == (16, width)
    assert all(part.grad is not None for part in model.parameters())


def test_a_model_that_has_learnt_nothing_is_called_so(colours, run, models_folder):
    options = ("--method", "softmax", "--backbone", "lenet", "--epochs", "1", "--learning-rate", "1e-9")
    assert "This model has collapsed" in run("train", "--data", colours, *options)[1]
