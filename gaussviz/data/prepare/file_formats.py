"""The image formats that are read, and opening one without touching Pillow's process-wide settings.

`Image.open` would apply Pillow's pixel limit, which is below what phones take, and needs HEIC to be registered.
"""

import io
import re
import zlib
from collections.abc import Callable
from contextlib import suppress

from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    JpegImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)
from PIL.ExifTags import IFD, Base
from PIL.ImageFile import ImageFile

from gaussviz.errors import InputError

MAX_BYTES = 200 * 2**20
MAX_PIXELS = 250_000_000
MAX_SIDE = 100_000  # each row costs memory of its own: a picture of 1 × 240 million pixels would take 2.8 GB
MAX_DECODED_BYTES = 4 * MAX_PIXELS


def check_size(width: int, height: int, pixel_bytes: int = 4) -> None:
    """Before any pixel is decoded."""
    limit = min(MAX_PIXELS, MAX_DECODED_BYTES // pixel_bytes)
    if width * height > limit:
        raise InputError(f"The image has too many pixels: the limit is {limit // 10**6} megapixels.")
    if max(width, height) > MAX_SIDE:
        raise InputError(f"The image is too long: the limit is {MAX_SIDE:,} pixels a side.")


SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".avif", ".heic", ".heif", ".webp"),
    *(".gif", ".bmp", ".tif", ".tiff", ".pbm", ".pgm", ".ppm"),
)
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UNKNOWN = "The file is not an image in a format that can be read, such as PNG, JPEG, HEIC or WebP."


def _avif(file: io.BytesIO) -> ImageFile:
    """If it fails, once more with its EXIF item renamed, which hides that. The orientation is stored apart."""
    with suppress(Exception):
        return AvifImagePlugin.AvifImageFile(file)
    return AvifImagePlugin.AvifImageFile(io.BytesIO(file.getvalue().replace(b"Exif", b"skip", 1)))


def _heif_or_avif(file: io.BytesIO) -> ImageFile:
    """They share a container, and may share its brand."""
    if re.search(b"avi[fs]", file.getvalue()[8:40]):
        return _avif(file)
    from pillow_heif import HeifImageFile

    return HeifImageFile(file)


def _png(file: io.BytesIO) -> ImageFile:
    """An EXIF chunk that fails its checksum is left out, as Pillow would refuse the whole file for it."""
    content = file.getvalue()
    if (start := content.find(b"eXIf", 0, content.find(b"IDAT"))) > 0:
        end = start + 4 + int.from_bytes(content[start - 4 : start])
        if end < len(content) and zlib.crc32(content[start:end]) != int.from_bytes(content[end : end + 4]):
            file = io.BytesIO(content[: start - 4] + content[end + 4 :])
    return PngImagePlugin.PngImageFile(file)


def _tiff(file: io.BytesIO) -> ImageFile:
    """Given its memory here, since it would check Pillow's limit when it took that itself."""
    source = TiffImagePlugin.TiffImageFile(file)
    check_size(*source.size)
    source.getexif().pop(IFD.Interop, None)  # it is out of place here, and before version 13 Pillow then fails to load
    source.im = Image.new(source.mode, (source.tag_v2[Base.ImageWidth], source.tag_v2[Base.ImageLength]), None).im
    return source


_OPENERS: dict[bytes, Callable[[io.BytesIO], ImageFile]] = {
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"\x89PNG\r\n\x1a\n": _png,
    rb"....ftyp(avi[fs]|hei[cxms]|hev[cxms]|m[is]f1)": _heif_or_avif,
    rb"RIFF....WEBP": WebPImagePlugin.WebPImageFile,
    rb"GIF8[79]a": GifImagePlugin.GifImageFile,
    b"|".join(map(re.escape, TIFF_SIGNATURES)): _tiff,
}


def open_image(content: bytes) -> ImageFile:
    """Its header is read, and no pixels yet. The content decides the format."""
    for signature, opener in _OPENERS.items():
        if re.match(signature, content, re.DOTALL):
            return opener(io.BytesIO(content))
    # The signatures of these are two letters, which text can start with too.
    for opener in (BmpImagePlugin.BmpImageFile, PpmImagePlugin.PpmImageFile):
        with suppress(SyntaxError, ValueError, OSError):
            return opener(io.BytesIO(content))
    raise InputError(_UNKNOWN)
