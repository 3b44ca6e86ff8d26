"""Commands from their start to their end, and a proof for 1,000 classes."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import skimage.data
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.io import decode_image

import gaussviz
from benchmarks.timing import race, report, timed
from gaussviz.data.images import Labelled, shuffled
from gaussviz.data.prepare import to_picture
from gaussviz.filesystem import data_folder
from gaussviz.models.card import Architecture
from gaussviz.models.classifier import Classifier


def _python(*arguments: object, status: int = 0) -> None:
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr


_gaussviz = partial(_python, "-m", "gaussviz")


def _starting(folder: Path, runs: int) -> None:
    Image.fromarray(skimage.data.chelsea()).save(photo := folder / "cat.jpg")
    commands = {
        "import torch": partial(_python, "-c", "import torch"),
        "--help": partial(_gaussviz, "--help"),
        "a mistyped option": partial(_gaussviz, "inspect", "--modle", status=2),
        "inspect a photo": partial(_gaussviz, "inspect", photo),
        "inspect a photo with cifar10-certified": partial(_gaussviz, "inspect", photo, "--model", "cifar10-certified"),
    }
    times = race(commands, runs)
    for name, (seconds, _) in times.items():
        report(name, f"{seconds:.2f} s, {seconds / times['import torch'].seconds:.2f} times `import torch`")


def _own_photos(folder: Path) -> None:
    for number, (image, label) in enumerate(zip(*cifar100("train", range(2), slice(150), 224), strict=True)):
        (folder / "photos" / str(int(label))).mkdir(parents=True, exist_ok=True)
        to_picture(image).save(folder / "photos" / str(int(label)) / f"{number}.jpg")
    for command in (("train",), ("adopt", "resnet18.a1_in1k")):
        seconds, _ = timed(partial(_gaussviz, *command, "--data", folder / "photos"))
        report(f"{' '.join(command)} on 300 photos", f"{seconds:.0f} s")


def _many_classes(runs: int) -> None:
    architecture, classes = Architecture(backbone="lenet", head="gauss", dim=256), tuple(map(str, range(1000)))
    card = gaussviz.load("mnist-gauss").card.model_copy(update={"architecture": architecture, "classes": classes})
    proving = partial(gaussviz.certify, Classifier(card).eval(), torch.rand(1000, *card.shape))
    report("certify on 1,000 images of 1,000 classes", f"{race({'': proving}, runs)[''].seconds:.2f} s")


def main(runs: int) -> None:
    _many_classes(runs)
    with TemporaryDirectory() as folder:
        os.environ["GAUSSVIZ_MODELS"] = folder
        _starting(Path(folder), runs)
        _own_photos(Path(folder))


def _resized(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images, side, mode="bicubic").clamp(0, 1)


def cifar100(split: str, classes: range, each: slice, side: int) -> Labelled:
    """From the tree cifar100/<split>/<class>, with the classes in a fixed random order."""
    folders = sorted((data_folder() / "cifar100" / split).iterdir())
    named = [sorted(folders[k].iterdir()) for k in shuffled(100)[list(classes)].tolist()]
    files = [[own[n] for n in shuffled(len(own))[each].tolist()] for own in named]  # the names sort by subspecies
    images = torch.stack([decode_image(str(file)) for own in files for file in own]) / 255
    labels = torch.tensor([label for label, own in enumerate(files) for _ in own])
    return Labelled(_resized(images, side), labels).take(shuffled(len(labels)))
