"""A photo becomes exactly the pixels that a named network's own library would give it."""

import io

import numpy as np
import pytest
import torch
from PIL import Image
from timm.data import create_transform
from torchvision import models

from gaussviz import InputError
from gaussviz.data.prepare import prepare, to_png
from gaussviz.data.prepare.library_transform import LibraryTransform, transformers_size
from gaussviz.models.card import Card
from tests.helpers.drawing import encoded

SIZES = [(301, 200), (97, 243), (64, 64), (224, 224), (20, 31)]


def noise(size):
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8))


def assert_same_pixels(crop, side, theirs, sizes=SIZES):
    """`theirs` gives bytes (3, H, W)."""
    for size in sizes:
        content = encoded(noise(size), "JPEG")
        ours = prepare(content, (3, side, side), "photo", crop=crop).image
        assert torch.equal((ours * 255).round(), theirs(Image.open(io.BytesIO(content))).float()), size


@pytest.mark.parametrize(
    ("crop_pct", "crop_mode", "interpolation"),
    [
        (0.95, "center", "bicubic"),
        (0.875, "center", "bilinear"),
        (1.0, "squash", "bicubic"),
        (1.15, "border", "lanczos"),
    ],
)
def test_timm(crop_pct, crop_mode, interpolation):
    config = {"crop_pct": crop_pct, "crop_mode": crop_mode, "interpolation": interpolation, "mean": (0.5, 0.4, 0.3)}
    assert_same_pixels(LibraryTransform.from_timm(config), 64, create_transform(64, normalize=False, **config))


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "inception_v3", "efficientnet_b1", "swin_v2_t"])
def test_torchvision(name):
    preset = models.get_model_weights(name)["DEFAULT"].transforms(mean=(0, 0, 0), std=(1, 1, 1))
    crop = LibraryTransform.from_torchvision(preset)
    assert_same_pixels(crop, preset.crop_size[0], lambda picture: (preset(picture) * 255).round())


def test_a_phones_photo_reaches_the_library_unreduced():
    crop, theirs = LibraryTransform.from_timm({}), create_transform(64, interpolation="bicubic", normalize=False)
    assert_same_pixels(crop, 64, theirs, [(3000, 2100)])


@pytest.mark.parametrize("name", ["ViT", "ConvNext", "Bit", "DeiT", "MobileNetV2"])
@pytest.mark.parametrize("backend", ["", "Pil"])
def test_transformers(name, backend):
    import transformers

    options = {"size": {"shortest_edge": 224}} if name == "ConvNext" else {}
    processor = getattr(transformers, f"{name}ImageProcessor{backend}")(**options)

    def theirs(picture):
        return processor(picture, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]

    assert_same_pixels(LibraryTransform.from_transformers(processor), transformers_size(processor)[0], theirs)


def test_a_saved_input_is_not_cropped_again():
    image = torch.randint(256, (3, 64, 64), generator=torch.Generator().manual_seed(0)) / 255
    assert torch.equal(prepare(to_png(image), (3, 64, 64), "photo", crop=LibraryTransform.from_timm({})).image, image)


def test_a_card_keeps_either_kind_of_crop(gauss):
    for crop in (0.875, LibraryTransform.from_timm({"crop_mode": "border"})):
        assert Card.model_validate_json(gauss.card.model_copy(update={"crop": crop}).model_dump_json()).crop == crop


def test_an_unusable_setting_is_named():
    with pytest.raises(InputError, match="interpolation is random"):
        LibraryTransform.from_timm({"interpolation": "random"})
