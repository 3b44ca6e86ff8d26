"""Digits in settings and styles that are easy to misread. GAUSSVIZ_TEST_SCENES asks for more of each kind."""

import io
import os

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageOps
from scipy.interpolate import splev, splprep
from skimage import data

import gaussviz
from gaussviz import InputError
from gaussviz.data.prepare import prepare
from gaussviz.data.sets import evaluation_split
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.store.catalogue import RECOMMENDED
from tests.helpers import scenes
from tests.helpers.drawing import as_picture, encoded

COUNT, FIRST = int(os.environ.get("GAUSSVIZ_TEST_SCENES", 5)), 1000


def ink(digits, seed):
    """A test image of MNIST or a pen's figure, in turn, and its digit."""
    if seed % 2:
        return as_picture(digits.images[seed]), int(digits.labels[seed])
    label = seed // 2 % 10
    return ImageOps.invert(Image.open(io.BytesIO(scenes.drawn(scenes.FIGURES[label], seed, 400, 8)))), label


def thin(_, seed):
    label = (7, 4, 2, 5)[seed % 4]
    return scenes.drawn(scenes.FIGURES[label], seed, 1000 + 200 * (seed % 3), pen=2, wobble=0), label


def plot(digits, seed):
    return scenes.plotted(as_picture(digits.images[seed]), seed), int(digits.labels[seed])


def desk(digits, seed):
    picture, label = ink(digits, seed)
    return scenes.on_desk(picture, seed), label


def frame(digits, seed):
    picture, label = ink(digits, seed + seed // 4)
    return scenes.touching_the_frame(picture, seed), label


def flag(_, seed):
    return scenes.drawn(scenes.flagged_one(np.random.default_rng(seed)), seed), 1


def curl(_, seed):
    return scenes.drawn(scenes.curled_nine(np.random.default_rng(seed)), seed), 9


def cleaned(content):
    return prepare(content, (1, 28, 28), "strokes")


@pytest.mark.parametrize("kind", [thin, plot, desk, frame, flag, curl])
def test_each_kind_is_read_and_accepted(kind, digits, gauss, certified):
    contents, labels = zip(*(kind(digits, seed) for seed in range(FIRST, FIRST + COUNT)), strict=True)
    images, counts = torch.stack([cleaned(content).image for content in contents]), []
    for model in (gauss, certified):
        scores = model(images)
        counts.append(int(((scores.argmax(dim=1) == torch.tensor(labels)) & ~model.is_outlier(scores)).sum()))
    print(f"{kind.__name__}: {counts} of {COUNT} right and accepted by mnist-gauss and mnist-certified")
    assert min(counts) >= 0.8 * COUNT


def test_only_a_flourish_is_taken_off_and_the_steps_say_so():
    def changes(figure, seed):
        return [step for step in cleaned(scenes.drawn(figure, seed)).steps if "flag" in step or "tail" in step]

    random = np.random.default_rng(0)
    assert changes(scenes.flagged_one(random), 0) == ["left out a long flag"]
    assert changes([[(0.25, 0.45), (0.65, 0), (0.65, 1)], [(0.4, 1), (0.9, 1)]], 0) == ["left out a long flag"]
    assert changes(scenes.curled_nine(random), 0) == ["straightened a curled tail"]
    hooked_seven, closed_four = (
        [[(0.2, 0.25), (0.2, 0), (0.8, 0), (0.6, 1)]],
        [[(0.7, 1), (0.7, 0), (0.2, 0.6), (0.7, 0.6)]],
    )
    for seed, figure in enumerate([*scenes.FIGURES.values(), hooked_seven, closed_four]):
        assert changes(figure, seed) == []


@pytest.mark.parametrize("lean", [0.3, 0.4])
@pytest.mark.parametrize("rise", [0.15, 0.25, 0.33])
def test_a_steep_seven_keeps_its_bar(lean, rise, certified):
    image = cleaned(scenes.drawn([[(0.25, rise), (0.75, 0), (0.75 - lean, 1)]], 0)).image[None]
    assert certified(image).argmax() == 7


@pytest.mark.parametrize("name", [name for name in RECOMMENDED if name.startswith(("mnist", "fashion"))])
def test_a_recommended_model_rejects_scribbles(name):
    model, random = gaussviz.load(name), np.random.default_rng(0)
    curves = (splev(np.linspace(0, 1, 200), splprep(random.random((2, 12)), s=0)[0]) for _ in range(20))
    contents = (scenes.drawn([np.transpose(curve)], seed) for seed, curve in enumerate(curves))
    images = torch.stack([prepare_for(model.card, content).image for content in contents])
    assert gaussviz.predict(model, images).outlier.sum() >= 19


@pytest.mark.parametrize("stride", [3, 5, 7, 9])
@pytest.mark.parametrize("strokes", [12, 16, 24])
def test_a_dense_scribble_is_made_white_on_black(strokes, stride):
    pad, file = Image.new("RGB", (280, 280), "white"), io.BytesIO()
    turns = [(33 + 198 * (n % 2), 33 + 198 * (n * stride % 16) / 16) for n in range(strokes)]
    ImageDraw.Draw(pad).line(turns, "#111", 16, joint="curve")
    pad.save(file, "png")
    assert any("white on black" in step for step in cleaned(file.getvalue()).steps)


@pytest.mark.parametrize("name", ["camera", "chelsea", "coins"])
def test_a_plotted_photo_is_an_outlier(name, certified):
    content = scenes.plotted(Image.fromarray(getattr(data, name)()), seed=1)
    assert certified.is_outlier(certified(cleaned(content).image[None]))


def test_a_garment_that_fills_the_frame_is_no_closely_cropped_digit():
    for image in evaluation_split("fashion").images[[5, 31]]:  # trousers, and a bag with a strap
        picture = ImageOps.invert(as_picture(image)).resize((140, 140), Image.Resampling.BICUBIC)
        assert cleaned(encoded(picture)).steps[0] == "found no strokes on a plain ground"


def test_an_empty_panel_is_blank_whatever_is_written_beside_it():
    with pytest.raises(InputError, match="blank"):
        cleaned(scenes.plotted(Image.new("L", (28, 28)), seed=0))


def test_a_photo_model_refuses_nothing_for_being_dim():
    faint = np.linspace(100, 104, 40).astype(np.uint8) * np.ones((40, 1), np.uint8)
    for picture in (Image.fromarray(faint), Image.new("RGB", (32, 32), "teal"), Image.new("L", (1, 1))):
        image = prepare(encoded(picture), (3, 32, 32), "photo").image
        assert 255 * image.mean() == pytest.approx(np.mean(picture), abs=0.5)
