"""Groups of images that are not independent: those with the same id, exact copies, and near copies.

Every interval and promise takes its images for independent draws, so a group stays on one side of each split and counts
once.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gaussviz.data.images import UNGROUPED, Split, image_hashes
from gaussviz.data.near_copies import near_copies, sketches_of


def id_hashes(ids: Sequence[str]) -> Tensor | None:
    """(N,) int64, with 0 for an empty id. None if all are empty."""
    if not any(ids):
        return None
    digests = (hashlib.sha256(each.encode(errors="replace")).digest()[:8] if each else bytes(8) for each in ids)
    return torch.from_numpy(np.frombuffer(b"".join(digests), "<i8").copy())


def merged(*numberings: Tensor) -> Tensor:
    """(N,): the first image of each group, where images that share any one of these numbers are joined."""
    from scipy.sparse import coo_matrix  # slow to import
    from scipy.sparse.csgraph import connected_components

    count = len(numberings[0])
    firsts = np.concatenate([_first_alike(each.numpy()) for each in numberings])
    links = coo_matrix((np.ones(len(firsts)), (np.arange(len(firsts)) % count, firsts)), (count, count))
    return torch.from_numpy(_first_alike(connected_components(links, directed=False)[1]))


def _first_alike(numbers: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    return first[inverse]


def grouped(images: Split) -> Split:
    """The same images, whose `groups` have been found. They do not depend on the images' order."""
    if images.grouping.numbers is not None or images.grouping.setting == UNGROUPED or not len(images):
        return images
    ordered = images.part(images.rows.argsort())
    by_id = torch.where(ordered.ids == 0, torch.arange(len(images)), ordered.ids)
    first = merged(near_copies(sketches_of(ordered)), image_hashes(ordered), by_id)
    numbers = torch.arange(len(images.pixels)).index_put((ordered.rows,), ordered.rows[first])
    return replace(images, grouping=replace(images.grouping, numbers=numbers))
