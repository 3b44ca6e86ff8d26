"""Samples of more than 8 bits, signed or floating, becoming 8-bit levels. Pillow would clip them, or drop low bits."""

import io
import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import TiffImageFile

from gaussviz.data.prepare.file_formats import check_size
from gaussviz.data.prepare.pixels import SampleRange

_BAND = 1_000_000  # samples that are floats at once
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # TIFF's photometric interpretations


class Span(NamedTuple):
    """What the samples of a file, or of several, cover."""

    lowest: float
    highest: float
    full: float  # white by convention: 65535 for whole numbers, and 1 for floats

    def joined(self, other: "Span") -> "Span":
        return Span(min(self.lowest, other.lowest), max(self.highest, other.highest), max(self.full, other.full))

    def is_lost_in(self, sample_range: SampleRange) -> bool:
        """Whether samples that differ come within two 8-bit levels of each other."""
        black, white = sample_range
        return self.lowest < self.highest and min(self.highest, white) - max(self.lowest, black) < (white - black) / 128

    def sample_range(self) -> SampleRange:
        """Black and white. Samples that cover half of the range from 0 to `full` keep that range.

        Those that cover a quarter or less are stretched from lowest to highest. In between, the two ranges are mixed.
        """
        lowest, highest, full = self
        covered = (min(highest, full) - max(lowest, 0)) / full
        kept = min(max(4 * covered - 1, 0), 1) if highest > lowest else 1
        return (1 - kept) * lowest + kept * min(lowest, 0), (1 - kept) * highest + kept * max(highest, full)


class Scaling(NamedTuple):
    """How a deep file became 8-bit levels."""

    sample_range: SampleRange
    span: Span | None  # None if the file declares its range


@dataclass(frozen=True)
class DeepImage:
    samples: NDArray  # (H, W, C): grey or RGB, and then perhaps alpha
    declared: SampleRange | None = None
    white_is_zero: bool = False
    orientation: int = 1  # as in EXIF

    def picture(self, sample_range: SampleRange | None) -> tuple[Image.Image, Scaling]:
        """What the file declares comes first, then `sample_range`, and then the range of its own samples."""
        colours = 1 if self.samples.shape[2] < 3 else 3
        samples, alpha = self.samples[..., :colours], self.samples[..., colours : colours + 1]
        span = None if self.declared else _span(samples)
        chosen = self.declared or sample_range or (span or _span(samples)).sample_range()
        if colours == 3 and samples.dtype == np.uint16 and chosen == (0, 65535):
            levels = (samples >> 8).astype(np.uint8)  # as Pillow reads it, and so as networks were trained on it
        else:
            levels = _levels(samples, *(chosen[::-1] if self.white_is_zero else chosen))
        if alpha.size:
            levels = np.dstack([levels, _levels(alpha, 0, float(np.nanmax(alpha)) or 1)])
        return Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels), Scaling(chosen, span)


def _span(samples: NDArray) -> Span:
    if samples.dtype.kind != "f":
        return Span(float(samples.min()), float(samples.max()), 65535)
    finite = np.isfinite(samples)
    if not finite.any():
        return Span(0, 0, 1)
    return Span(float(samples.min(where=finite, initial=np.inf)), float(samples.max(where=finite, initial=-np.inf)), 1)


def _levels(samples: NDArray, black: float, white: float) -> NDArray[np.uint8]:
    """What is not a number is black."""
    levels, rows = np.empty(samples.shape, np.uint8), max(1, _BAND // samples[0].size)
    for top in range(0, len(samples), rows):
        with np.errstate(all="ignore"):
            shares = (samples[top : top + rows].astype(np.float64) - black) / (white - black)
        levels[top : top + rows] = np.rint(255 * np.nan_to_num(shares.clip(0, 1)))
    return levels


def deep_picture(picture: Image.Image) -> DeepImage | None:
    """Of a picture that Pillow holds in one of its deep modes. It has scaled a PGM's declared maximum to 65535."""
    if not picture.mode.startswith(("I", "F")):
        return None
    declared = (0, 65535) if picture.format == "PPM" and picture.mode != "F" else None
    return DeepImage(np.atleast_3d(np.asarray(picture)), declared)


def deep_png(content: bytes, header: Image.Image) -> DeepImage | None:
    """None unless it has 16 bits. A PNG that states its significant bits has them scaled to the full range."""
    if content[24] != 16:
        return None
    import imagecodecs

    check_size(*header.size, pixel_bytes=2 * len(header.getbands()))
    declared = (0, 65535) if b"sBIT" in content[: content.find(b"IDAT")] else None
    return DeepImage(np.atleast_3d(imagecodecs.png_decode(content)), declared)


def deep_tiff(content: bytes) -> DeepImage | None:
    """The first page, or None if it has ordinary samples or is neither grey nor RGB."""
    with suppress(SyntaxError):  # Pillow knows only some of the deep forms
        tags = TiffImageFile(io.BytesIO(content)).tag_v2
        if max(tags.get(Base.BitsPerSample, (1,))) <= 8 and max(tags.get(Base.SampleFormat, (1,))) == 1:
            return None
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if (
            page.dtype is None
            or page.dtype in (np.uint8, bool)
            or page.photometric not in (_WHITE_IS_ZERO, _GREY, _RGB)
        ):
            return None
        pixel_bytes = page.dtype.itemsize * page.samplesperpixel * page.imagedepth
        check_size(max(page.imagewidth, page.tilewidth), max(page.imagelength, page.tilelength), pixel_bytes)
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples): one of the two counts is 1
        samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
        channels = (3 if page.photometric == _RGB else 1) + (page.extrasamples[:1] in ((1,), (2,)))
        orientation = int(page.tags.valueof("Orientation", 1))
        return DeepImage(samples[..., :channels], _declared(page), page.photometric == _WHITE_IS_ZERO, orientation)


def _declared(page: Any) -> SampleRange | None:
    """The range that a TIFF's tags or its packed bits state. Sixteen bits state none: 12-bit cameras write them too."""
    whole = 2**page.bitspersample - 1
    for prefix in ("S", ""):
        black, white = (page.tags.valueof(f"{prefix}{end}SampleValue") for end in ("Min", "Max"))
        if white is not None:
            black, white = float(np.min(black or 0)), float(np.max(white))
            if math.isfinite(white - black) and black < white and (black, white) != (0, whole):
                return black, white
    return (0, whole) if page.dtype.kind == "u" and page.bitspersample % 8 else None
