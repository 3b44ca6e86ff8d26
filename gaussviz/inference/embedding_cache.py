"""A frozen backbone's features of decoded files, kept beside their pixels so that the next command need not embed them.

They go when those pixels do. Models that share a backbone share them too.
"""

from collections.abc import Callable

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from gaussviz.data.images import Split
from gaussviz.data.sources.pixel_cache import file_beside
from gaussviz.inference.rough import is_frozen_photo_model
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash

_FEWEST = 32  # images; for fewer, hashing the weights takes about as long as it saves


def remembered(model: Classifier, images: Split, extract: Callable[[Split], Tensor]) -> Tensor:
    """The features (N, d) on the CPU. `extract` is asked only for those that are not kept, and all may be rough."""
    keeps = is_frozen_photo_model(model) and not model.traits.own_code and model.islands is not None
    if not keeps or len(images) < _FEWEST or (pixels := file_beside(images.pixels)) is None:
        return extract(images)
    trunk = tensors_hash(model.layers.state_dict() | model.normalise.state_dict(prefix="normalise."))
    path, shape = pixels.with_suffix(f".{trunk[:16]}.features"), (len(images.pixels), 1 + model.penultimate_dim)
    with FileLock(pixels.with_name("lock")):
        if not pixels.exists():
            return extract(images)
        kept = torch.from_numpy(np.memmap(path, np.float32, "r+" if path.exists() else "w+", shape=shape))
    if len(missing := images.part(kept[images.rows, 0] == 0)):
        kept[missing.rows, 1:] = extract(missing)
        kept[missing.rows, 0] = 1  # only now, so that an interrupted run leaves nothing half written
    return kept[images.rows, 1:]
