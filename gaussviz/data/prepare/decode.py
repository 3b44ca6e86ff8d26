"""The bytes of a file becoming an upright picture, or one sentence that says why not."""

import io
import math
import threading
from contextlib import nullcontext, suppress

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from gaussviz.data.prepare.deep_samples import DeepImage, Scaling, deep_picture, deep_png, deep_tiff
from gaussviz.data.prepare.file_formats import MAX_BYTES, MAX_PIXELS, TIFF_SIGNATURES, check_size, open_image
from gaussviz.data.prepare.pixels import SampleRange
from gaussviz.errors import InputError

KEPT_PIXELS = 1_500_000  # a larger picture is reduced by a whole factor, to no fewer pixels than this
_HUGE_PIXELS = 50_000_000
_SCALING = "gaussviz-scaling"  # the key in a picture's info
_one_huge_at_a_time = threading.Lock()  # each can take a gigabyte until it is reduced


def decode_image(
    content: bytes, kept_pixels: int = KEPT_PIXELS, sample_range: SampleRange | None = None, srgb: bool = False
) -> Image.Image:
    """The first frame, upright, in RGB or RGBA, and reduced if it is large. The content decides the format.

    sample_range: black and white in a deep file that does not declare them. By default they follow from its samples.
    srgb: convert an 8-bit file from its colour profile.
    """
    if not content:
        raise InputError("The file is empty.")
    if len(content) > MAX_BYTES:
        raise InputError(f"The file is too large: the limit is {MAX_BYTES // 2**20} MB.")
    try:
        picture = _read(content, kept_pixels, sample_range, srgb)
    except InputError:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError("The image has too many pixels for its format: save it as a PNG or JPEG.") from error
    except MemoryError as error:
        raise InputError("There is not enough memory to open the image.") from error
    except Exception as error:  # decoders raise anything from OSError to SyntaxError on bad bytes
        raise InputError("The image is cut short or damaged.") from error
    with suppress(Exception):  # damaged EXIF data is no reason to refuse the pixels
        ImageOps.exif_transpose(picture, in_place=True)
    return picture


def decode_frame(frame: np.ndarray, kept_pixels: int, sample_range: SampleRange | None) -> Image.Image:
    """As a file of these samples (H, W) or (H, W, C) would be."""
    if frame.ndim not in (2, 3) or not frame.size or (samples := np.atleast_3d(frame)).shape[2] > 4:
        raise InputError(f"A frame must have the shape (H, W) or (H, W, C), with up to 4 channels, not {frame.shape}.")
    if samples.dtype != np.uint8:
        return _scaled(DeepImage(samples), kept_pixels, sample_range)
    return _reduced(Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples), kept_pixels)


def shown(picture: Image.Image, srgb: bool = False) -> Image.Image:
    """A picture of any mode in RGB or RGBA."""
    deep = deep_picture(picture)
    return _scaled(deep, MAX_PIXELS, None) if deep else _reduced(picture, MAX_PIXELS, srgb)


def scaling_of(picture: Image.Image) -> Scaling | None:
    """How a decoded picture's deep samples were scaled. None for an ordinary file."""
    found = picture.info.get(_SCALING)
    return found if isinstance(found, Scaling) else None


def _read(content: bytes, kept_pixels: int, sample_range: SampleRange | None, srgb: bool) -> Image.Image:
    if content.startswith(TIFF_SIGNATURES):
        with _one_huge_at_a_time:  # its size is not known yet
            if deep := deep_tiff(content):
                return _scaled(deep, kept_pixels, sample_range)
    with open_image(content) as source:
        check_size(*source.size)
        with _one_huge_at_a_time if source.width * source.height > _HUGE_PIXELS else nullcontext():
            if deep := (deep_png(content, source) if source.format == "PNG" else None) or deep_picture(source):
                picture = _scaled(deep, kept_pixels, sample_range)
            else:
                factor = _reduction(source, kept_pixels)
                source.draft(None, (max(1, source.width // factor), max(1, source.height // factor)))
                source.load()
                picture = _reduced(source, kept_pixels, srgb)
        picture.info = source.info | picture.info
    picture.info.pop("transparency", None)
    return picture


def _scaled(deep: DeepImage, kept_pixels: int, sample_range: SampleRange | None) -> Image.Image:
    whole, scaling = deep.picture(sample_range)
    picture = _reduced(whole, kept_pixels)
    picture.info[_SCALING] = scaling
    if deep.orientation != 1:
        picture.getexif()[ExifTags.Base.Orientation] = deep.orientation
    return picture


def _reduction(picture: Image.Image, kept_pixels: int) -> int:
    return max(1, math.isqrt(picture.width * picture.height // kept_pixels))


def _in_srgb(picture: Image.Image, profile: bytes) -> Image.Image:
    """A profile that is damaged, or is for other colours than the picture has, is ignored as viewers ignore it."""
    colours = picture.convert({"CMYK": "CMYK", "L": "L", "LA": "L"}.get(picture.mode, "RGB"))
    with suppress(ImageCms.PyCMSError):
        converted = ImageCms.profileToProfile(
            colours, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
        )
        if converted and picture.has_transparency_data:
            converted.putalpha(picture.convert("RGBA").getchannel("A"))
        return converted or picture
    return picture


def _reduced(source: Image.Image, kept_pixels: int, srgb: bool = False) -> Image.Image:
    """Converted and reduced a band at a time, so that no second full-size copy exists."""
    factor, (width, height) = _reduction(source, kept_pixels), source.size
    mode = "RGBA" if source.has_transparency_data else "RGB"
    picture = Image.new(mode, (math.ceil(width / factor), math.ceil(height / factor)))
    rows = factor * max(1, KEPT_PIXELS // (width * factor))
    for top in range(0, height, rows):
        band = source.crop((0, top, width, min(top + rows, height)))
        if srgb and isinstance(profile := source.info.get("icc_profile"), bytes):
            band = _in_srgb(band, profile)
        picture.paste(band.convert(mode).reduce(factor), (0, top // factor))
    return picture
