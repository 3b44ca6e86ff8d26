"""Files that are derived from weights carry the weights' hash in their name, so they can never be stale.

The user's lie in the models folder. Those of the shipped models lie beside them, and only `tools.ship` writes there.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gaussviz.data.images import ImageSet
from gaussviz.filesystem import write_atomically
from gaussviz.store import SHIPPED, models_folder


def derived_path(weights_hash: str, kind: str, *, shipped: bool = False) -> Path:
    return (SHIPPED if shipped else models_folder()) / "derived" / f"{weights_hash[:16]}-{quote(kind, safe='')[-200:]}"


def _existing(weights_hash: str, kind: str) -> Iterator[Path]:
    """The user's file first."""
    return filter(Path.is_file, (derived_path(weights_hash, kind, shipped=shipped) for shipped in (False, True)))


def read(weights_hash: str, kind: str) -> bytes | None:
    return next(map(Path.read_bytes, _existing(weights_hash, kind)), None)


def write(weights_hash: str, kind: str, content: bytes, *, shipped: bool = False) -> None:
    write_atomically(derived_path(weights_hash, kind, shipped=shipped), content)


def discard(weights_hash: str) -> None:
    """All the user's files of these weights."""
    start = derived_path(weights_hash, "")
    for file in start.parent.glob("*"):
        if file.name.startswith(start.name):
            with suppress(OSError):  # Windows keeps a file that is still mapped
                file.unlink()


def has_features(weights_hash: str, key: str) -> bool:
    return any(_existing(weights_hash, f"{key}.safetensors"))


def read_features(
    weights_hash: str, key: str, images: ImageSet | None, behaviour: str = ""
) -> tuple[Tensor, Tensor] | None:
    """A set's penultimate features and its labels, unless they were made from other pixels, or by other code."""
    for path in _existing(weights_hash, f"{key}.safetensors"):
        with suppress(OSError, SafetensorError), safe_open(path, "pt") as file:
            made_from = file.metadata()["images"], file.metadata().get("behaviour", "")
            if made_from[1] == behaviour and (images is None or made_from[0] == images.digest):
                features = file.get_tensor("features") * float(file.metadata().get("unit", 1))
                return features, images.images.labels if images else file.get_tensor("labels").long()
    return None


def write_features(
    weights_hash: str, images: ImageSet, features: Tensor, behaviour: str = "", *, shipped: bool = False
) -> None:
    """Shipped features are 16-bit multiples of a unit: half the size of float32, and far finer than float16."""
    tensors, metadata = {"features": features, "labels": images.images.labels.int()}, {"images": images.digest}
    metadata |= {"behaviour": behaviour} if behaviour else {}
    if shipped:
        unit = float(features.abs().max()) / torch.iinfo(torch.int16).max
        tensors = {"features": (features / unit).round().short(), "labels": images.images.labels.short()}
        metadata["unit"] = repr(unit)
    with suppress(OSError):  # the folder may be read-only, and features can be extracted again
        write(weights_hash, f"{images.key}.safetensors", safetensors.torch.save(tensors, metadata), shipped=shipped)
