"""What lies among the photos of a real collection: masks, and archives."""

import zipfile

import pytest
from PIL import Image, ImageDraw

from gaussviz import InputError
from gaussviz.data.sources import open_source
from tests.helpers.standins import Heard
from tests.helpers.trees import COLOURS, picture, plant


def mask(number):
    drawn = Image.new("L", (40, 40))
    ImageDraw.Draw(drawn).ellipse((number, 5, number + 12, 20), 255)
    return drawn


@pytest.mark.parametrize(
    ("photo_at", "mask_at"),
    [
        ("{label}/{n}.jpg", "{label}/{n}.png"),
        ("{label}/{n}.png", "{label}/{n}_mask.png"),
        ("{label}/images/{n}.png", "{label}/masks/{n}.png"),
        ("images/{label}/{n}.png", "SegmentationClass/{label}/{n}.png"),
        ("{label}/{n}.png", "ground_truth/{label}{n}.png"),
    ],
)
@pytest.mark.parametrize("labelled", [True, False])
def test_masks_are_left_out_with_a_note(photo_at, mask_at, labelled, tmp_path):
    photos = set()
    for label, colour in COLOURS.items():
        for n in range(5):
            for place, image in ((mask_at, mask(n)), (photo_at, picture(colour, seed=n))):
                (path := tmp_path / place.format(label=label, n=n)).parent.mkdir(parents=True, exist_ok=True)
                image.save(path)
            photos.add(path)
    found = open_source(tmp_path, heard := Heard(), labelled=labelled)
    assert ({item.path for item in found.items}, found.classes) == (photos, tuple(sorted(COLOURS)) * labelled)
    assert [note.rpartition(": ")[2] for note in heard.notes] == ["15."]


def test_photos_of_masks_are_photos(tmp_path):
    colours = dict(zip(("mask", "no_mask", "bare"), COLOURS.values(), strict=True))
    found = open_source(plant(tmp_path, colours=colours), heard := Heard())
    assert (found.classes, len(found.items), heard.notes) == (("bare", "mask", "no_mask"), 72, [])


@pytest.mark.parametrize("name", ["navy.zip", "navy.tar.gz", "navy.npz", "navy.mp4"])
def test_a_file_that_holds_a_class_is_named(name, tmp_path):
    zipfile.ZipFile(tmp_path / name, "w").close()
    for given in (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=f"{name} .*unpack it"):
            open_source(given, Heard())
    open_source(plant(tmp_path), heard := Heard())
    assert [name in note and "unpack it" in note for note in heard.notes] == [True]
