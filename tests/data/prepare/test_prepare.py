import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps
from scipy import ndimage
from skimage import data

from gaussviz.data.prepare import prepare, saved_model, to_png
from gaussviz.data.sets import evaluation_split
from gaussviz.errors import InputError
from gaussviz.store.catalogue import load
from tests.helpers.drawing import SCENES, Scene, as_picture, encoded, photograph

GREY, COLOUR = (1, 28, 28), (3, 32, 32)
KINDS = [(GREY, "strokes"), (GREY, "object"), (COLOUR, "photo")]
DIGITS, CLOTHES = evaluation_split("mnist"), evaluation_split("fashion")
INK = as_picture(DIGITS.images[0]).resize((280, 280), Image.Resampling.BICUBIC)  # a 7
PAPER = ImageOps.invert(INK)


@pytest.fixture(scope="module")
def read():
    """The digit that the shipped network accepts a file as, or None."""
    model = load("mnist-gauss", "cpu")

    def verdict(content):
        log_confidences = model(prepare(content, GREY, "strokes").image[None])
        return None if model.is_outlier(log_confidences) else int(log_confidences.argmax())

    return verdict


def on_transparent(level):
    flat = Image.new("L", INK.size, level)
    return Image.merge("RGBA", (flat, flat, flat, INK))


def rounded(image):
    return (image.clamp(0, 1) * 255).round() / 255


def overlap(first, second):
    return float(torch.cosine_similarity(first.flatten(), second.flatten(), dim=0))


@pytest.mark.parametrize("scene", SCENES)
def test_photographed_digits_are_read(read, scene):
    for index in (0, 1, 3):
        assert read(photograph(DIGITS.images[index], SCENES[scene], seed=index)) == DIGITS.labels[index]


@pytest.mark.parametrize(
    "picture",
    [
        INK,
        on_transparent(0),
        on_transparent(255),
        PAPER.resize((28, 28)),
        PAPER.crop(INK.point(lambda level: level > 128).getbbox()),
        ImageOps.expand(ImageOps.expand(PAPER, 3, "black"), 20, "white"),
        ImageOps.pad(PAPER, (1400, 280), color="white", centering=(0.1, 0.5)),
    ],
    ids=["on black", "black on nothing", "white on nothing", "28 pixels", "no margin", "boxed", "wide canvas"],
)
def test_drawings_come_out_alike(picture):
    reference = prepare(encoded(PAPER), GREY, "strokes").image
    assert overlap(prepare(encoded(picture), GREY, "strokes").image, reference) > 0.8


@pytest.mark.parametrize("pen", [0.01, 0.06, 0.2])
def test_any_pen_comes_out_in_the_form_of_mnist(pen):
    image = prepare(photograph(DIGITS.images[3], Scene(pen=pen)), GREY, "strokes").image[0].numpy()
    zeros = DIGITS.images[DIGITS.labels == 0].sum(dim=(1, 2, 3))
    assert max(image[ndimage.find_objects((image > 0).astype(int))[0]].shape) == 20
    assert ndimage.center_of_mass(image) == pytest.approx((14, 14), abs=0.51)
    assert image.max() == 1
    assert zeros.quantile(0.1) < image.sum() < zeros.quantile(0.9)


def test_the_steps_name_only_what_was_done():
    ruled = prepare(photograph(DIGITS.images[0], SCENES["squared"]), GREY, "strokes").steps
    drawn = prepare(encoded(PAPER), GREY, "strokes").steps
    assert set(ruled) - set(drawn) >= {"removed ruled lines", "evened out the lighting"}


@pytest.mark.parametrize("name", ["astronaut", "camera", "chelsea", "coffee", "coins", "rocket", "page", "brick"])
def test_an_ordinary_photo_is_not_turned_into_strokes(name):
    prepared = prepare(encoded(Image.fromarray(getattr(data, name)()), "JPEG"), GREY, "strokes")
    assert prepared.steps[0] == "found no strokes on a plain ground"


@pytest.mark.parametrize("scene", ["shadow", "ruled", "squared", "specks", "table"])
def test_a_page_without_writing_is_no_digit(read, scene):
    assert read(photograph(None, SCENES[scene])) is None


@pytest.mark.parametrize(("shape", "preparation"), KINDS[:2])
@pytest.mark.parametrize(
    "content",
    [
        encoded(Image.new("L", (28, 28))),
        encoded(Image.new("RGB", (32, 32), "teal")),
        encoded(Image.new("RGB", (1, 1), "white")),
        encoded(Image.merge("RGBA", (INK, INK, INK, Image.new("L", INK.size)))),
        photograph(None, Scene(noise=6)),
    ],
    ids=["black", "teal", "one pixel", "transparent", "paper"],
)
def test_a_blank_image_is_refused(content, shape, preparation):
    with pytest.raises(InputError, match="blank"):
        prepare(content, shape, preparation)


@pytest.mark.parametrize("preparation", ["strokes", "object"])
@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_test_images_are_used_pixel_for_pixel_even_when_attacked(mode, preparation):
    brightest_rims = CLOTHES.images[:, 0, [0, -1]].sum(dim=(1, 2)) + CLOTHES.images[:, 0, :, [0, -1]].sum(dim=(1, 2))
    images = torch.cat([DIGITS.images[:4], CLOTHES.images[:4], CLOTHES.images[brightest_rims.topk(4).indices]])
    signs = torch.randn(images.shape, generator=torch.Generator().manual_seed(0)).sign()
    for image in rounded(torch.cat([images, images + 0.3 * signs, DIGITS.images[:4] + 0.3])):
        prepared = prepare(encoded(as_picture(image).convert(mode)), GREY, preparation)
        assert torch.equal(prepared.image, image)
        assert prepared.steps == ()


@pytest.mark.parametrize(("shape", "preparation"), KINDS)
def test_a_saved_input_comes_back_exactly(shape, preparation):
    noise = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    for image in (noise, 0.8 + noise / 5, torch.zeros(shape), torch.ones(shape)):
        prepared = prepare(to_png(image), shape, preparation)
        assert torch.equal(prepared.image, rounded(image))
        assert prepared.steps == ()


def test_with_cleaning_off_the_picture_is_only_resized():
    picture = Image.new("L", (560, 280), 200)
    picture.paste(40, (0, 0, 140, 280))
    prepared = prepare(encoded(picture), GREY, "strokes", clean=False)
    assert prepared.steps == ("resized it to 28 × 28",)
    assert (prepared.image[..., :5] == 40 / 255).all()
    assert (prepared.image[..., 9:] == 200 / 255).all()


@pytest.mark.parametrize("background", [(255, 255, 255), (190, 200, 215)])
def test_a_garment_on_a_plain_ground_comes_out_as_the_data_set_has_it(background):
    overlaps = []
    for image in CLOTHES.images[:8]:
        picture = Image.new("RGB", (500, 400), background)
        picture.paste((40, 20, 60), (150, 60), as_picture(image).resize((280, 280), Image.Resampling.BICUBIC))
        overlaps.append(overlap(prepare(encoded(picture, "JPEG"), GREY, "object").image, image))
    assert min(overlaps) > 0.8  # a shift of one pixel costs a narrow garment this much
    assert np.median(overlaps) > 0.95


def test_a_photo_keeps_its_middle_and_its_colours():
    picture = Image.new("RGB", (600, 200), "blue")
    ImageDraw.Draw(picture).rectangle((180, 0, 420, 200), "red")
    prepared = prepare(encoded(picture), COLOUR, "photo")
    assert torch.equal(prepared.image, torch.tensor([1.0, 0, 0]).view(3, 1, 1).expand(COLOUR))
    assert prepared.preview.size == (256, 85)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.tuples(*[st.sampled_from([1, 2, 9, 28, 90, 700])] * 2),
    st.sampled_from(["1", "L", "RGB", "RGBA"]),
    st.sampled_from([*KINDS, ((3, 20, 36), "strokes"), ((1, 36, 20), "object"), ((1, 16, 16), "photo")]),
    st.integers(0, 1000),
)
def test_any_picture_gives_a_valid_input_or_is_blank(size, mode, kind, seed):
    picture, random = Image.new("RGBA", size, "white"), np.random.default_rng(seed)
    for _ in range(3):
        ends, colour = random.uniform(0, size * 2).tolist(), tuple(random.integers(256, size=4).tolist())
        ImageDraw.Draw(picture).line(ends, colour, int(random.integers(1, 9)))
    try:
        prepared = prepare(encoded(picture.convert(mode)), *kind)
    except InputError as error:
        assert "blank" in str(error)  # noqa: PT017
        return
    assert (prepared.image.shape, prepared.image.dtype, prepared.preview.mode) == (kind[0], torch.float32, "RGB")
    assert torch.equal(prepared.image, rounded(prepared.image))
    assert Image.open(io.BytesIO(to_png(prepared.image))).size == kind[0][:0:-1]


def test_threads_get_what_they_would_get_alone():
    files = [encoded(ImageOps.invert(as_picture(image))) for image in DIGITS.images[:8]]
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda file: prepare(file, GREY, "strokes").image, files))
    assert all(map(torch.equal, together, (prepare(file, GREY, "strokes").image for file in files)))


def test_a_saved_input_names_its_model():
    assert saved_model(to_png(DIGITS.images[0], model="größe-鳥")) == "größe-鳥"
    assert [saved_model(file) for file in (to_png(DIGITS.images[0]), encoded(INK), encoded(INK, "JPEG"), b"")] == [
        None
    ] * 4
