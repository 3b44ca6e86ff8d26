"""An explanation as pictures."""

import io
import lzma
import unicodedata
from functools import cache
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from gaussviz.data.prepare import to_picture
from gaussviz.exploration.explain import Explanation
from gaussviz.inference.patch_maps import PINK, lit

_SIDE, _SMALL, _GAP, _LINE = 256, 120, 16, 26
_TEAL = (0.06, 0.85, 0.75)


def evidence_pictures(explanation: Explanation) -> dict[str, Tensor]:
    """By their captions. A lone class needs no evidence."""
    pictures, evidence = {}, explanation.class_map
    if explanation.runner_up is not None:
        strength = evidence / evidence.quantile(0.97).clamp(min=0.05)
        pictures[f"Evidence for {explanation.label}"] = lit(explanation.image, strength, _TEAL)
    if explanation.strangeness_map is not None:
        pictures["What is strangest in it"] = lit(explanation.image, explanation.strangeness_map, PINK)
    return pictures


@cache
def _font_of_all_scripts() -> ImageFont.FreeTypeFont:
    """It is sharp only at this size."""
    packed = files("gaussviz.reporting").joinpath("fonts/unifont.otf.xz").read_bytes()
    return ImageFont.truetype(io.BytesIO(lzma.decompress(packed)), 16)


def _lettering(text: str, width: int, size: int = 15) -> Image.Image:
    """One line, as a mask. What is too wide for it is cut short."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    font = (
        ImageFont.load_default(size)
        if all(sign.isascii() or sign in "“”’…" for sign in text)
        else _font_of_all_scripts()
    )
    shortened = (text if end == len(text) else f"{text[:end]}…" for end in range(min(len(text), width), -1, -1))
    line = Image.new("L", (width, _LINE))
    ImageDraw.Draw(line).text((0, 0), next(each for each in shortened if font.getlength(each) <= width), 255, font)
    return line


def explanation_png(explanation: Explanation) -> bytes:
    """The reason, the image and its two maps, and a row of its nearest training images."""
    large = {"The image": explanation.image} | evidence_pictures(explanation)
    small = [(each.label, each.image) for each in explanation.neighbours]
    width, below = _GAP + max(3 * (_SIDE + _GAP), len(small) * (_SMALL + _GAP)), _SIDE + 3 * _LINE + 2 * _GAP
    sheet = Image.new("RGB", (width, below + (_SMALL + _LINE + _GAP if small else _GAP)), "white")
    sheet.paste("black", (_GAP, _GAP), _lettering(explanation.reason, width - _GAP, 18))
    heading = explanation.note or "Its nearest training images"
    sheet.paste("black", (_GAP, below - _LINE), _lettering(heading, width - _GAP))
    for pictures, side, top in ((large.items(), _SIDE, _GAP + _LINE + 6), (small, _SMALL, below)):
        for number, (caption, image) in enumerate(pictures):
            left, scale = _GAP + number * (side + _GAP), side / max(image.shape[1:])
            size = max(1, round(image.shape[2] * scale)), max(1, round(image.shape[1] * scale))
            sheet.paste(to_picture(image).resize(size, Image.Resampling.BICUBIC), (left, top))
            sheet.paste("#555", (left, top + side + 4), _lettering(caption, side + _GAP // 2))
    sheet.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
