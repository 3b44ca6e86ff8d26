"""Finding held-out images that are copies of training images."""

import hashlib

from gaussviz.data.split import Split, TrainingData
from gaussviz.listener import Listener


def _fingerprints(images: Split) -> dict[int, bytes]:
    """By row, and read in the rows' order, which is quickest for a mapped file."""
    pixels = images.pixels.numpy()
    return {row: hashlib.sha256(pixels[row].tobytes()).digest() for row in sorted(images.rows.tolist())}


def find_copies(training: Split, *held_out: Split) -> list[dict[int, int]]:
    """For each held-out split: the row of every copy in it, with the row of the training image that it copies.

    A copy has the same pixels at the network's size, whatever its name and format.
    """
    originals = {fingerprint: row for row, fingerprint in _fingerprints(training).items()}
    return [
        {row: originals[found] for row, found in _fingerprints(images).items() if found in originals}
        for images in held_out
    ]


def point_out_copies(data: TrainingData, listener: Listener) -> int:
    """How many test images are copies. Validation images count as training images here, as they set the shore."""
    validation, test = find_copies(data.training, data.validation, data.test)
    test = find_copies(data.validation, data.test)[0] | test
    for name, copies, total in (("test", test, len(data.test)), ("validation", validation, len(data.validation))):
        if copies:
            copy, original = (data.files[row] if data.files else f"image {row}" for row in min(copies.items()))
            listener.note(
                f"{len(copies):,} of the {total:,} {name} images are copies of training images, "
                f"which flatters the {name} figures: {copy}, for one, is a copy of {original}."
            )
    return len(test)
