"""An export gives the same answers from a photo's file, without gaussviz."""

import io
import json
from itertools import cycle

import numpy as np
import pytest
from PIL import Image, ImageCms

from gaussviz.data.prepare.library_transform import LibraryTransform, own_crop
from gaussviz.export.gaussviz_input import read_photo
from gaussviz.export.preprocessing import photo_files, preprocessing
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
