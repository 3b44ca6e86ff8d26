"""The bytes of a file becoming an upright picture, or one sentence that says why not."""

import io
import math
import threading
import warnings
from contextlib import nullcontext

import numpy as np
import pillow_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from gaussviz.data.split import SampleRange
from gaussviz.errors import InputError

MAX_BYTES = 200 * 2**20
MAX_PIXELS = 250_000_000
KEPT_PIXELS = 1_500_000  # a larger picture is reduced by a whole factor, to no fewer pixels than this
_HUGE_PIXELS = 50_000_000
_FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jfif"),
    "PNG": (".png",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "PPM": (".pbm", ".pgm", ".ppm"),
}
SUFFIXES = tuple(suffix for suffixes in _FORMATS.values() for suffix in suffixes)

_TOO_MANY_PIXELS = f"The image has too many pixels: the limit is {MAX_PIXELS // 10**6} megapixels."
_DAMAGED = "The image is cut short or damaged."
_one_huge_at_a_time = threading.Lock()  # each can take a gigabyte until it is reduced

# Process-wide, so set once: Pillow's own limit is below what phones take, and it only warns up to twice the limit.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("error", category=Image.DecompressionBombWarning)
pillow_heif.register_heif_opener()


def decode_image(
    content: bytes, kept_pixels: int = KEPT_PIXELS, sample_range: SampleRange | None = None
) -> Image.Image:
    """The first frame, upright, in RGB or RGBA, and reduced if it is large. The content decides the format."""
    if not content:
        raise InputError("The file is empty.")
    if len(content) > MAX_BYTES:
        raise InputError(f"The file is too large: the limit is {MAX_BYTES // 2**20} MB.")
    try:
        return _read(content, kept_pixels)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise InputError(_TOO_MANY_PIXELS) from error
    except UnidentifiedImageError as error:
        unknown = "The file is not an image in a format that can be read, such as PNG, JPEG, HEIC or WebP."
        raise InputError(_DAMAGED if _starts_as_image(content) else unknown) from error
    except MemoryError as error:
        raise InputError("There is not enough memory to open the image.") from error
    except Exception as error:  # decoders raise anything from OSError to SyntaxError on bad bytes
        raise InputError(_DAMAGED) from error


def shown(picture: Image.Image) -> Image.Image:
    """A picture of any mode in RGB or RGBA."""
    return _reduced(picture, MAX_PIXELS)


def _starts_as_image(content: bytes) -> bool:
    """Whether a format's signature is there. Those of BMP and PPM are two letters, which text can start with too."""
    checks = (Image.OPEN[name][1] for name in _FORMATS.keys() & Image.OPEN.keys() - {"BMP", "PPM"})
    return any(check is not None and check(content[:16]) is True for check in checks)


def _read(content: bytes, kept_pixels: int) -> Image.Image:
    with Image.open(io.BytesIO(content), formats=tuple(_FORMATS)) as source:
        pixels = source.width * source.height
        if pixels > MAX_PIXELS:
            raise Image.DecompressionBombError
        factor = _reduction(source, kept_pixels)
        source.draft(None, (max(1, source.width // factor), max(1, source.height // factor)))
        with _one_huge_at_a_time if pixels > _HUGE_PIXELS else nullcontext():
            source.load()
            picture = _reduced(source, kept_pixels)
        picture.info = dict(source.info)
    picture.info.pop("transparency", None)
    ImageOps.exif_transpose(picture, in_place=True)
    return picture


def _reduction(picture: Image.Image, kept_pixels: int) -> int:
    return max(1, math.isqrt(picture.width * picture.height // kept_pixels))


def _reduced(source: Image.Image, kept_pixels: int) -> Image.Image:
    """Converted and reduced a band at a time, so that no second full-size copy exists."""
    factor, (width, height) = _reduction(source, kept_pixels), source.size
    mode = "RGBA" if source.has_transparency_data else "RGB"
    white = _white_level(source) if source.mode.startswith(("I", "F")) else None
    picture = Image.new(mode, (math.ceil(width / factor), math.ceil(height / factor)))
    rows = factor * max(1, KEPT_PIXELS // (width * factor))
    for top in range(0, height, rows):
        band = source.crop((0, top, width, min(top + rows, height)))
        if white is not None:  # Pillow would clip deep samples at 255 instead of scaling them
            levels = np.nan_to_num(np.asarray(band, np.float32)).clip(0, white) * (255 / white)
            band = Image.fromarray(levels.round().astype(np.uint8))
        picture.paste(band.convert(mode).reduce(factor), (0, top // factor))
    return picture


def _white_level(source: Image.Image) -> float:
    """Deep files do not say what white is: take the first usual level that no sample exceeds."""
    samples = np.asarray(source)
    top = float(samples.max(initial=0, where=np.isfinite(samples)))
    return next((level for level in (1, 255, 65535) if top <= level), top)
