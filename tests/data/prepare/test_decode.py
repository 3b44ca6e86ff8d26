import contextlib
import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gaussviz.data.prepare import decode as decoding
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.prepare.file_formats import SUFFIXES
from gaussviz.errors import InputError
from tests.helpers.drawing import encoded

# Four flat quarters, each with its own level, so that any turn or flip shows.
QUARTERS = np.kron(np.uint8([[0, 80], [160, 255]]), np.ones((32, 48), np.uint8))
PICTURE = Image.fromarray(QUARTERS)
FORMS = ["PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF", "PPM"]


def assert_is_quarters(picture):
    assert picture.size == PICTURE.size
    assert np.abs(np.asarray(picture.convert("L"), int) - QUARTERS).mean() < 3


def png_header(width, height):
    """A PNG that announces a size and holds no pixels."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + struct.pack(">II5B", width, height, 8, 0, 0, 0, 0)) + chunk(b"IDAT")


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_picture(form):
    assert_is_quarters(decode_image(encoded(PICTURE.convert("RGB"), form)))


@pytest.mark.parametrize(
    ("mode", "form"), [("CMYK", "JPEG"), ("P", "PNG"), ("LA", "PNG"), ("F", "TIFF"), ("I", "TIFF")]
)
def test_every_mode_gives_the_picture(mode, form):
    assert_is_quarters(decode_image(encoded(PICTURE.convert(mode), form)))


@pytest.mark.parametrize(
    ("samples", "form"), [(QUARTERS.astype(np.uint16) * 257, "PNG"), (QUARTERS.astype(np.float32) / 255, "TIFF")]
)
def test_deep_samples_are_scaled_and_not_clipped(samples, form):
    assert_is_quarters(decode_image(encoded(Image.fromarray(samples), form)))


def test_a_transparent_palette_entry_stays_transparent():
    alpha = decode_image(encoded(PICTURE.convert("P"), transparency=0)).getchannel("A")
    assert np.array_equal(np.asarray(alpha) == 0, QUARTERS == 0)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize(("orientation", "angle"), [(3, 180), (6, 90), (8, 270)])
def test_the_picture_comes_out_upright(form, orientation, angle):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_is_quarters(
        decode_image(encoded(PICTURE.convert("RGB").rotate(angle, expand=True), form, exif=exif.tobytes()))
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("mode", "form", "size"),
    [("1", "PNG", (12_000, 9_000)), ("1", "TIFF", (12_000, 9_000)), ("L", "JPEG", (4032, 3024))],
)
def test_a_phone_sized_picture_passes_and_is_reduced(mode, form, size):
    large = Image.new(mode, size)
    large.paste(255, (0, size[1] // 2, *size))
    pixels = np.asarray(decode_image(encoded(large, form)))
    assert 1_500_000 <= pixels[..., 0].size < 6_000_000
    assert pixels[: len(pixels) // 2 - 8].max() == 0
    assert pixels[len(pixels) // 2 + 8 :].min() == 255


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a shopping list\n", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 10 10\n", "not an image"),
        (encoded(PICTURE, "PCX"), "not an image"),
        (encoded(PICTURE)[:20], "cut short"),
        (encoded(PICTURE)[:100], "cut short"),
        (encoded(PICTURE, "JPEG")[:-60], "cut short"),
        (png_header(20_000, 20_000), "too many pixels"),
        (png_header(100_000, 100_000), "too many pixels"),
        (png_header(1, 240_000_000), "too long"),
        (png_header(240_000_000, 1), "too long"),
        (b"BMW and Porsche, a list of cars\n", "not an image"),
    ],
    ids=lambda value: value if isinstance(value, str) else len(value),
)
def test_a_refusal_is_one_sentence_with_the_cause(content, cause):
    with pytest.raises(InputError, match=rf"^[^.]*{cause}[^.]*\.$"):
        decode_image(content)


def test_too_many_bytes_are_refused(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="too large"):
        decode_image(encoded(PICTURE))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(["PNG", "JPEG", "GIF", "WEBP", "TIFF"]), st.floats(0, 1), st.binary(max_size=4), st.booleans())
def test_a_damaged_file_is_read_or_refused(form, place, junk, cut):
    file = io.BytesIO(encoded(PICTURE, form))
    file.seek(int(place * len(file.getvalue())))
    file.write(junk)
    file.truncate(file.tell() if cut else len(file.getvalue()))
    with contextlib.suppress(InputError):
        assert decode_image(file.getvalue()).mode in ("RGB", "RGBA")


def test_threads_do_not_disturb_each_other():
    files = [encoded(PICTURE.convert("RGB"), form) for form in FORMS]
    with ThreadPoolExecutor(8) as pool:
        for picture in pool.map(decode_image, files * 2):
            assert_is_quarters(picture)


def test_suffixes_can_be_compared_with_a_lowered_path_suffix():
    assert {".jpg", ".png", ".heic", ".avif"} <= set(SUFFIXES)
    assert all(suffix == suffix.lower() and suffix.startswith(".") for suffix in SUFFIXES)


def exif_block():
    exif = Image.Exif()
    exif.update({0x010F: "A maker", 0x011A: 72, 0x0128: 2})
    exif.get_ifd(0x8769)[0x9003] = "2020:01:01 00:00:00"
    return exif.tobytes()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF"])
def test_a_damaged_exif_block_costs_no_picture(form):
    block = exif_block()[6:]
    content, random = encoded(PICTURE.convert("RGB"), form, exif=exif_block()), np.random.default_rng(0)
    start = content.index(block)
    for place in range(0, len(block) - 4, 3):
        damaged = content[: start + place] + bytes(random.integers(9, 256, 4).tolist()) + content[start + place + 4 :]
        assert_is_quarters(decode_image(damaged))


@pytest.mark.filterwarnings("ignore")
def test_a_tiff_whose_exif_pointer_leads_nowhere_is_read():
    for tags in ({0x8769: 2**31}, {0x8769: 9}, {0x8825: 12}, {0xA005: 8}):
        assert_is_quarters(decode_image(encoded(PICTURE, "TIFF", tiffinfo=tags)))


def test_the_orientation_counts_although_another_exif_entry_is_damaged():
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", 0x011A, 2, 4, b"abc\0")
    block = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    assert_is_quarters(decode_image(encoded(PICTURE.rotate(90, expand=True), "JPEG", exif=block)))


def test_reading_photos_changes_no_setting_of_the_process_and_loads_no_clean_up(tmp_path):
    """The libraries that gaussviz builds on add warning filters of their own, so they come first."""
    (tmp_path / "photo").write_bytes(encoded(PICTURE, "HEIF"))
    script = """
import sys, warnings, numpy, torch
from PIL import Image, ImageFile
def state(): return Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES, "HEIF" in Image.OPEN, warnings.filters[:]
before = state()
import gaussviz
from gaussviz.data.prepare import prepare
prepare(open(sys.argv[1], "rb").read(), (3, 32, 32), "photo")
assert state() == before, (state(), before)
assert not {"scipy", "skimage.morphology", "tifffile"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "photo"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
