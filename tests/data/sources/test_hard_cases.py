"""Ordinary folders and images that are easy to misread, from the folder that GAUSSVIZ_TEST_HARD_CASES names."""

import os
from pathlib import Path

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.sources import open_source
from gaussviz.data.sources.folders import loose_images
from gaussviz.data.sources.splitting import folder_data
from gaussviz.listener import SILENT
from tests.data.prepare.test_real_images import files, verdicts
from tests.data.sources.test_folders import Notes

VARIABLE = "GAUSSVIZ_TEST_HARD_CASES"


@pytest.fixture
def cases():
    if not os.environ.get(VARIABLE):
        pytest.skip(f"{VARIABLE} is not set")
    return Path(os.environ[VARIABLE])


def read(path, listener=SILENT):
    return folder_data(open_source(path, listener), (1, 28, 28), 1, listener)


@pytest.mark.parametrize("name", ["seg", "sets", "doubled"])
def test_a_splits_name_is_no_class(cases, name):
    data = read(cases / name)
    assert (data.description.classes, len(data.test), len(data.training) + len(data.validation)) == (
        ("one", "zero"),
        40,
        120,
    )


@pytest.mark.parametrize("name", ["csv", "csv/train.csv"])
def test_a_table_gives_the_classes(cases, name):
    source = open_source(cases / name, SILENT)
    assert source.classes == ("0", "1")
    assert [(item.path, item.label) for item in source.items] == [
        (path, int(path.name[0])) for path in sorted((cases / "csv/train_images").iterdir())
    ]


@pytest.mark.parametrize(("name", "count"), [("linked", 46), ("only-links", 30)])
def test_linked_folders_are_followed(cases, name, count):
    found = sorted((str(item.path), item.label) for item in open_source(cases / name, SILENT).items)
    assert found == sorted(ImageFolder(cases / name).samples)
    assert len(found) == len(loose_images(cases / name, SILENT).items) == count


def test_copies_are_pointed_out(cases):
    data = read(cases / "duplicates", notes := Notes())
    assert data.test_copies == 40
    assert "40 of the 40 test images are copies of training images" in " ".join(notes.heard)


@pytest.mark.parametrize("kind", ["plots", "thin", "desks", "deep"])
def test_each_image_is_its_digit(kind):
    paths = files(VARIABLE, kind)
    wanted = {path: "7" if kind == "deep" else path.stem[-1] for path in paths}
    assert verdicts(paths, "mnist-gauss") == verdicts(paths, "mnist-certified") == wanted


def test_white_is_zero(cases):
    levels = np.asarray(decode_image((cases / "white-is-zero.tif").read_bytes()))[0, :, 0]
    assert np.abs(levels - np.linspace(0, 255, 32)).max() < 1
