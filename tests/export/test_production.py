"""An export gives the same answers from a photo's file, without gaussviz."""

import io
import json
import os
import re
import subprocess
import sys
from itertools import cycle
from types import ModuleType
from unittest.mock import patch

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageCms

import gaussviz
from gaussviz.data.prepare.library_transform import LibraryTransform, own_crop
from gaussviz.export.gaussviz_input import read_photo
from gaussviz.export.preprocessing import photo_files, preprocessing, reader_source
from gaussviz.export.to_onnx import export_onnx
from gaussviz.inference.file_verdicts import prepare_for
from tests.helpers.standins import untrained

CROPS = [
    1.0,
    0.875,
    own_crop(0.9),
    *(
        LibraryTransform(library=library, crop_pct=share, crop_mode=mode, interpolation=filter_, fill=fill)
        for library in ("timm", "torchvision", "transformers-pil", "transformers")
        for share, mode, filter_, fill in (
            (0.875, "center", "bilinear", (0, 0, 0)),
            (0.95, "squash", "bicubic", (0, 0, 0)),
            (1, "border", "bicubic", (124, 116, 104)),
        )
    ),
]


@pytest.fixture(scope="module")
def files():
    grey, file = Image.linear_gradient("L"), io.BytesIO()
    grey.convert("RGB").save(
        file, "JPEG", icc_profile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    )
    return [*photo_files(), file.getvalue()]


@pytest.mark.parametrize(
    ("crop", "shape"), [*zip(CROPS, cycle([(3, 64, 64), (1, 48, 81)])), (CROPS[3], (3, 64, 64))], ids=str
)
def test_the_recipe_gives_the_models_own_pixels(crop, shape, files):
    """transformers resizes tensors, whose rounding differs from Pillow's by a level or two."""
    card = untrained().card.model_copy(update={"shape": shape, "crop": crop, "preparation": "photo"})
    recipe, levels = json.loads(json.dumps(preprocessing(card))), 2 * (getattr(crop, "library", "") == "transformers")
    for content in files:
        assert (
            255 * np.abs(read_photo(io.BytesIO(content), recipe) - prepare_for(card, content).image.numpy()).max()
            <= levels + 1e-3
        )


IN_PRODUCTION = """
import json, sys, onnxruntime
from gaussviz_input import read_photo
session = onnxruntime.InferenceSession("model.onnx")
recipe = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
outputs = [session.run(None, {"images": read_photo(file, recipe)[None]}) for file in sys.argv[1:]]
answers = [[part.item() for part in each[:3]] for each in outputs]
print(json.dumps([onnxruntime.__version__, answers]))
"""


@pytest.fixture(scope="module", params=["trained", "adopted"])
def exported(request, files, tmp_path_factory):
    """The folder with the export and some photos, their pixels, and the model's answers."""
    folder, model = tmp_path_factory.mktemp("export"), gaussviz.load("cifar10-gauss")
    if request.param == "adopted":
        with torch.random.fork_rng():
            torch.manual_seed(0)
            layers = torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(128, 3)
            images = torch.rand(150, 3, 1, 1) + 0.05 * torch.randn(150, 3, 32, 32)
        model = gaussviz.adopt(torch.nn.Sequential(*layers), (images.clamp(0, 1), torch.arange(150) % 3))
    export_onnx(model, folder / "model.onnx")
    for number, content in enumerate(files):
        (folder / str(number)).write_bytes(content)
    images = torch.stack([prepare_for(model.card, content).image for content in files])
    return folder, images, np.stack([part.double() for part in gaussviz.predict(model, images)], axis=1)


def test_an_old_runtime_gives_the_models_answers_from_files(exported):
    if not (runtime := os.environ.get("GAUSSVIZ_TEST_OLD_RUNTIME")):
        pytest.skip("GAUSSVIZ_TEST_OLD_RUNTIME is not set")
    folder, _, expected = exported
    command = [sys.executable, "-c", IN_PRODUCTION, *map(str, range(len(expected)))]
    version, answers = json.loads(subprocess.check_output(command, cwd=folder, env={"PYTHONPATH": runtime}))
    assert version.startswith("1.17.")
    assert np.array(answers) == pytest.approx(expected, abs=1e-3)


def test_opencv_gives_the_models_answers(exported):
    folder, images, expected = exported
    network = cv2.dnn.readNetFromONNX(str(folder / "model.onnx"))
    network.setInput(images.numpy(), "images")
    answers = network.forward(["label", "confidence", "outlier"])
    assert np.stack([part.ravel() for part in answers], axis=1) == pytest.approx(expected, abs=1e-3)


def test_an_export_replaces_no_edited_reader(run, tmp_path):
    (tmp_path / "gaussviz_input.py").write_text("mine")
    assert "exists already" in run("export", "cifar10-gauss", "--out", tmp_path / "model.onnx")[1]
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("sample_range", [None, (0, 4095)])
def test_the_written_reader_stands_alone_and_reads_every_depth_and_a_frame(sample_range):
    source, reader = reader_source().decode(), ModuleType("reader")
    assert not re.search(r"(?m)^\s*(from|import) (gaussviz|torch)", source)
    with patch.dict(sys.modules, reader=reader):
        exec(source, vars(reader))
    changes = {"shape": (3, 24, 24), "crop": 1.0, "preparation": "photo", "sample_range": sample_range}
    card, rng = untrained().card.model_copy(update=changes), np.random.default_rng(0)
    recipe, noise = json.loads(json.dumps(preprocessing(card))), rng.random((30, 50, 4))
    levels, deep = (255 * noise).astype(np.uint8), (4000 * noise).astype(np.uint16)
    for frame in (levels, levels[..., :3], levels[..., 0], deep[..., 0], deep[..., :3], noise[..., 0].astype("f4")):
        frame, file = np.ascontiguousarray(frame), io.BytesIO()
        tifffile.imwrite(file, frame, photometric="rgb" if frame.ndim == 3 else "minisblack")
        expected = prepare_for(card, file.getvalue()).image.numpy()
        contents = [file.getvalue(), *([] if frame.dtype.kind == "f" else [imagecodecs.png_encode(frame)])]
        for given in (frame, *map(io.BytesIO, contents)):
            assert np.array_equal(reader.read_photo(given, recipe), expected)
