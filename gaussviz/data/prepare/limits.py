"""How large a file and its picture may be."""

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
