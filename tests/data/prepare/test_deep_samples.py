"""Files of more than 8 bits, signed or floating."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from gaussviz import InputError
from gaussviz.data.prepare import prepare
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.sources.folders import scan_folder
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.listener import SILENT
from tests.data.sources.test_folders import read
from tests.helpers.drawing import encoded

LEVELS = np.arange(256).reshape(16, 16)
RAMP = LEVELS / 255


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **options)
    return file.getvalue()


def packed_tiff(samples, bits):
    """With so many bits to a sample, and none between them."""
    rows = np.packbits((samples[..., None] >> np.arange(bits)[::-1] & 1).reshape(len(samples), -1), axis=1)
    with tifffile.TiffFile(file := io.BytesIO(tiff(rows, metadata=None))) as written:
        for name, value in (("ImageWidth", samples.shape[1]), ("BitsPerSample", bits)):
            written.pages[0].tags[name].overwrite(value)
    return file.getvalue()


def whole(samples, kind=np.uint16):
    return np.rint(samples).astype(kind)


def gap(content, levels):
    decoded = np.asarray(decode_image(content), int)[..., :3]
    return np.abs(decoded - np.atleast_3d(levels)).max()


UNDECLARED = {
    **{f"{bits} bits in 16": whole(RAMP * (2**bits - 1)) for bits in (8, 10, 12, 14, 16)},
    "a peak of 256": whole(RAMP * 256),
    "a pedestal": whole(29_000 + RAMP * 2000),
    "32 bits": whole(RAMP * 4e9, np.uint32),
    "signed 8": whole(LEVELS - 128, np.int8),
    "signed 16": whole(RAMP * 4000 - 1000, np.int16),
    "half": RAMP.astype(np.float16),
    "double": RAMP,
    "overshoot": np.float32(RAMP * 1.02),
    "standardised": np.float32((RAMP - 0.13) / 0.31),
    "minus one to one": np.float32(2 * RAMP - 1),
    "decibels": np.float32(RAMP * 70 - 80),
    "tiny": RAMP * 1e-9,
    "not a number": np.where(LEVELS == 1, np.nan, RAMP),
}


@pytest.mark.parametrize("options", [{}, {"byteorder": ">", "compression": "lzw"}])
@pytest.mark.parametrize("name", UNDECLARED)
def test_a_ramp_runs_from_black_to_white(name, options):
    assert gap(tiff(UNDECLARED[name], **options), LEVELS) <= 1


@pytest.mark.parametrize("peak", [4095, 65535])
def test_colour_keeps_its_low_bits_and_its_balance(peak):
    colours = np.dstack([RAMP, RAMP / 2, 1 - RAMP])
    samples, opaque = whole(colours * peak), np.full((16, 16, 1), 65535, np.uint16)
    for content in (
        imagecodecs.png_encode(samples),
        imagecodecs.png_encode(np.dstack([samples, opaque])),
        tiff(samples, photometric="rgb"),
        tiff(np.moveaxis(samples, -1, 0), photometric="rgb", planarconfig="separate"),
        tiff(np.float32(colours), photometric="rgb"),
    ):
        assert gap(content, 255 * colours) <= 1


def test_an_ordinary_16_bit_photo_is_not_stretched():
    levels = LEVELS.clip(30, 220)
    assert gap(encoded(Image.fromarray(whole(levels * 257))), levels) == 0
    assert gap(tiff(np.float32(levels / 255)), levels) == 0
    colours = imagecodecs.png_encode(np.random.default_rng(0).integers(3000, 60_000, (16, 16, 3), np.uint16))
    assert gap(colours, np.asarray(Image.open(io.BytesIO(colours)))) == 0


def test_no_peak_makes_a_jump():
    for peak in (255, 1023, 4095, 16383, 20_000, 32767, 65534):
        assert gap(tiff(whole(RAMP * (peak + 1))), np.asarray(decode_image(tiff(whole(RAMP * peak))))) <= 1
    for peak in (0.25, 0.5, 1, 255, 65535):
        assert gap(tiff(RAMP * peak * 1.001), np.asarray(decode_image(tiff(RAMP * peak)))) <= 1


def test_what_a_file_declares_is_used():
    dim, significant = LEVELS // 5, PngInfo()
    significant.add(b"sBIT", b"\x0c")
    for content in (
        *(packed_tiff(whole(dim / 255 * (2**bits - 1)), bits) for bits in (10, 12, 14)),
        tiff(whole(dim * 4), extratags=[(281, "H", 1, 1020)]),
        tiff(np.float32(dim - 100), extratags=[(340, "f", 1, -100), (341, "f", 1, 155)]),
        b"P5 16 16 1020\n" + whole(dim * 4, ">u2").tobytes(),
        encoded(Image.fromarray(whole(dim * 257)), pnginfo=significant),
    ):
        assert gap(content, dim) <= 1


@pytest.mark.parametrize("samples", [whole(LEVELS, np.uint8), whole(RAMP * 4095), whole(RAMP * 65535), RAMP])
def test_white_is_zero(samples):
    assert gap(tiff(samples, photometric="miniswhite"), 255 - LEVELS) <= 1


def test_a_deep_file_comes_out_upright():
    turned, exif = whole(np.rot90(RAMP) * 4095), Image.Exif()
    exif[274] = 6
    assert gap(tiff(turned, extratags=[(274, "H", 1, 6)]), LEVELS) <= 1
    assert gap(encoded(Image.fromarray(turned), exif=exif), LEVELS) <= 1


def test_the_steps_name_the_scale():
    assert prepare(tiff(whole(RAMP * 4095)), (1, 16, 16), "photo").steps == (
        "scaled its samples from 0 to 4095 into 8 bits",
    )


def test_a_deep_file_that_would_fill_the_memory_is_refused():
    file = io.BytesIO(tiff(RAMP))
    with tifffile.TiffFile(file) as opened:
        for name in ("ImageWidth", "ImageLength"):
            opened.pages.first.tags[name].overwrite(15_000)
    with pytest.raises(InputError, match="125 megapixels"):
        decode_image(file.getvalue())


def test_a_folder_has_one_scale_and_later_files_get_it_too(tmp_path):
    for name, peak in (("bright", 4080), ("dim", 1020)):
        (tmp_path / name).mkdir()
        for number in range(6):
            (tmp_path / name / f"{number}.tif").write_bytes(tiff(whole(np.roll(RAMP, number) * peak)))
    data, notes = read(tmp_path, groups="none")
    scale = data.description.sample_range
    assert (scale, "0 is black, and 4080 is white" in notes) == ((0, 4080), True)
    assert data.training.pixels.amax(dim=(1, 2, 3)).tolist() == [255] * 6 + [64] * 6
    upload = prepare((tmp_path / "dim/0.tif").read_bytes(), (3, 16, 16), "photo", sample_range=scale).image
    assert torch.equal(upload, data.training.pixels[6] / 255)
    assert (
        build_pixel_cache(scan_folder(tmp_path / "dim", SILENT), (3, 16, 16), 1, SILENT, scale).images.pixels.max()
        == 64
    )
    (tmp_path / "dim/float.tif").write_bytes(tiff(RAMP))
    assert "1 of them show almost nothing" in read(tmp_path, groups="none")[1]
