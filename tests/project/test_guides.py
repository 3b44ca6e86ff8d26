"""The guides' commands, on real photos."""

import csv
import os
import re
import shlex
import shutil
from pathlib import Path

import onnxruntime
import pytest
import torch
import torchvision
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import gaussviz
from gaussviz.adoption.frozen import download_backbone
from gaussviz.adoption.linear import fit_linear
from gaussviz.inference.user_images import images_for
from gaussviz.models.foreign.timm_library import Timm
from gaussviz.models.pretrained import PRETRAINED, USUAL
from tests.project.test_docs import blocks

pytestmark = pytest.mark.slow
PREPARE = transforms.Compose(
    [
        transforms.Resize(64),
        transforms.CenterCrop(64),
        transforms.ToTensor(),
        transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
)


@pytest.fixture
def sets(tmp_path, monkeypatch, models_folder):
    if not (folder := os.environ.get("GAUSSVIZ_TEST_SETS")):
        pytest.skip("GAUSSVIZ_TEST_SETS does not name the folder that holds the flowers and the tiles")
    try:
        download_backbone(PRETRAINED[USUAL].architecture(112))
    except gaussviz.InputError:
        pytest.skip("The model hub cannot be reached")
    monkeypatch.chdir(tmp_path)
    return Path(folder)


def follow(page, run, quicker, allowed=(0,)):
    """What each command printed last."""
    said = {}
    for line in "".join(blocks(page, "sh")).splitlines():
        _, command, *arguments = shlex.split(line)
        code, said[command] = run(command, *arguments, *quicker.get(command, []))
        assert code in allowed, said[command]
    return said


def test_the_audit_page_takes_a_pth_file_and_real_photos_to_a_release(run, sets):
    """Each command as the page has it, with small inputs and few attacked images so that it is quick."""
    for kind in ("daisy", "roses", "sunflowers"):
        train, test = (sorted(Path(sets, "flowers", split, kind).iterdir()) for split in ("train", "test"))
        for folder, files in (("flowers", train[:50]), ("fresh", train[50:]), ("final", test)):
            Path(folder, kind).mkdir(parents=True)
            for file in files:
                shutil.copy(file, Path(folder, kind))
    odd = min(Path("flowers/sunflowers").iterdir())
    odd.rename(Path("flowers/roses", odd.name))
    images, labels = next(iter(DataLoader(ImageFolder("flowers", PREPARE), 150)))
    torch.manual_seed(0)
    network = torchvision.models.resnet18()
    try:
        network.load_state_dict(Timm().download(Timm().architecture("resnet18.a1_in1k")).state_dict())
    except gaussviz.InputError:
        pytest.skip("The model hub cannot be reached")
    with torch.no_grad():
        network.fc = torch.nn.Identity()
        network.fc = fit_linear(network.eval()(images), labels, 3)
    torch.save({"model_state_dict": network.state_dict(), "epoch": 3}, "flowers.pth")
    quicker = {
        "adopt": ["--size", "64"],
        "train": ["--size", "84"],
        "evaluate": ["--images", "2", "--eps", "8/255", "--only", "accuracy,outliers,worst-case"],
    }
    follow("docs/audit.md", run, quicker)
    assert f"{odd.name},sunflowers" in Path("labels.csv").read_text("utf-8-sig")
    assert "Accuracy" in Path("mine.html").read_text("utf-8")
    model, session = gaussviz.load("next"), onnxruntime.InferenceSession("next.onnx")
    batch, truth = images_for(model, "final").images.take()
    label, _, outlier = map(
        torch.from_numpy, session.run(["label", "confidence", "outlier"], {"images": batch.numpy()})
    )
    assert torch.equal(label, gaussviz.predict(model, batch).label)
    assert (label != truth)[outlier == 0].float().mean() <= 0.1


def test_the_parts_page_takes_good_tiles_to_a_promise_and_an_export(run, sets):
    """With one photo of each tile, at a small size."""
    with (sets / "tiles-parts.csv").open() as table:
        tiles = list({row["part_id"]: row for row in csv.DictReader(table)}.values())
    good, faulty = ([row for row in tiles if (row["label"] == "MT_Free") == wanted] for wanted in (True, False))
    folders = {"tiles/train/good": good[:50], "tiles/test/good": good[50:65], "later/good": good[65:]}
    for folder, rows in (
        folders | {"tiles/test/faulty": faulty[::3] + faulty[1::3], "later/faulty": faulty[2::3]}
    ).items():
        Path(folder).mkdir(parents=True)
        for row in rows:
            shutil.copy(sets / row["file"], folder)
    shutil.copy(min(Path("tiles/test/faulty").iterdir()), "part.jpg")
    said = follow("docs/parts.md", run, {"train": ["--size", "112"]}, allowed=(0, 3))
    assert "gaussviz calibrate tiles --normal good --miss 20%" in said["train"]
    assert "it misses at most 20% of the images that are not good" in said["calibrate"]
    missed, total = map(int, re.search(r"It misses (\d+) of (\d+)", said["calibrate"]).groups())
    assert f"rejects {1 - missed / total:.1%} of {total} faulty" in said["calibrate"]
    assert "missed.good<=0.3 is" in said["evaluate"]
    model, session = gaussviz.load("strict"), onnxruntime.InferenceSession("strict.onnx")
    batch = images_for(model, "tiles/test/faulty", labelled=False).images.take().images
    (outlier,) = session.run(["outlier"], {"images": batch.numpy()})
    assert outlier.mean() >= 0.8
    assert Path("why.png").exists()
