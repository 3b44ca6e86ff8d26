"""A photo becomes exactly the pixels that a named network's own library would give it."""

import io
import struct

import numpy as np
import pytest
import torch
from PIL import Image, ImageCms
from timm.data import create_transform
from torchvision import models

from gaussviz import InputError
from gaussviz.data.prepare import prepare, to_png
from gaussviz.data.prepare.library_transform import LibraryTransform, own_crop, processor_levels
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

    assert_same_pixels(LibraryTransform.from_transformers(processor), processor_levels(processor).sides[0], theirs)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("EfficientNet", {}),
        ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5, "image_std": [0.4, 0.5, 0.6]}),
        ("EfficientNet", {"do_center_crop": True, "include_top": False, "resample": 0}),
        ("MobileViT", {}),
        ("ViT", {"do_rescale": False, "image_mean": [100, 110, 120], "image_std": [50, 60, 70]}),
    ],
)
@pytest.mark.parametrize("backend", ["", "Pil"])
def test_a_processor_is_followed_to_the_numbers_that_the_network_gets(name, options, backend):
    import transformers

    processor = getattr(transformers, f"{name}ImageProcessor{backend}")(**options)
    crop, levels = LibraryTransform.from_transformers(processor), processor_levels(processor)
    image = prepare(encoded(noise(SIZES[0]), "PNG"), (3, *levels.sides), "photo", crop=crop).image
    ours = (image - torch.tensor(levels.mean).view(3, 1, 1)) / torch.tensor(levels.std).view(3, 1, 1)
    theirs = processor(noise(SIZES[0]), return_tensors="pt")["pixel_values"][0]
    assert torch.allclose(ours.flip(0) if levels.bgr else ours, theirs, atol=1e-4)


def test_a_processor_that_cannot_be_followed_says_why():
    import transformers

    for processor, cause in (
        (transformers.Siglip2ImageProcessor(), "into patches"),
        (transformers.BitImageProcessor(do_center_crop=False), "a size of its own"),
    ):
        with pytest.raises(InputError, match=cause):
            LibraryTransform.from_transformers(processor)


@pytest.mark.parametrize(("size", "rows"), [((64, 32), range(8, 24)), ((9000, 1), range(16, 17))])
def test_padding_keeps_the_whole_picture_in_the_middle(size, rows):
    crop = LibraryTransform(library="torchvision", crop_pct=1, crop_mode="border")
    image = prepare(encoded(Image.new("RGB", size, "white"), "PNG"), (1, 32, 32), "photo", crop=crop).image[0]
    assert image.sum(dim=1).tolist() == [32 * (row in rows) for row in range(32)]


def with_red_and_blue_swapped():
    """sRGB's profile, in which the two primaries have changed places."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    end = 132 + 12 * struct.unpack_from(">I", profile, 128)[0]
    tags = profile[:end].replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    return tags + profile[end:]


@pytest.mark.parametrize(
    ("mode", "kind"), [("RGB", "PNG"), ("RGBA", "PNG"), ("P", "PNG"), ("RGB", "JPEG"), ("RGB", "TIFF")]
)
def test_only_a_model_that_was_trained_so_follows_a_colour_profile(mode, kind):
    def colour(crop, profile):
        Image.new("RGB", (9, 7), (204, 0, 51)).convert(mode).save(file := io.BytesIO(), kind, icc_profile=profile)
        return 255 * prepare(file.getvalue(), (3, 4, 4), "photo", crop=crop).image[:, 0, 0]

    assert colour(own_crop(1), with_red_and_blue_swapped()).tolist() == pytest.approx([51, 0, 204], abs=3)
    for crop, profile in (
        (1, with_red_and_blue_swapped()),
        (LibraryTransform.from_timm({}), with_red_and_blue_swapped()),
        (own_crop(1), b"broken"),
    ):
        assert colour(crop, profile).tolist() == pytest.approx([204, 0, 51], abs=3)


@pytest.mark.parametrize("share", [1, 0.875])
def test_without_a_profile_our_own_crop_is_what_a_number_gives(share):
    for size in SIZES:
        plain, own = (
            prepare(encoded(noise(size), "PNG"), (3, 64, 64), "photo", crop=c) for c in (share, own_crop(share))
        )
        assert (torch.equal(plain.image, own.image), plain.steps) == (True, own.steps)


def test_a_saved_input_is_not_cropped_again():
    image = torch.randint(256, (3, 64, 64), generator=torch.Generator().manual_seed(0)) / 255
    assert torch.equal(prepare(to_png(image), (3, 64, 64), "photo", crop=LibraryTransform.from_timm({})).image, image)


def test_a_card_keeps_either_kind_of_crop(gauss):
    for crop in (0.875, LibraryTransform.from_timm({"crop_mode": "border"})):
        assert Card.model_validate_json(gauss.card.model_copy(update={"crop": crop}).model_dump_json()).crop == crop


def test_an_unusable_setting_is_named():
    with pytest.raises(InputError, match="interpolation is random"):
        LibraryTransform.from_timm({"interpolation": "random"})
