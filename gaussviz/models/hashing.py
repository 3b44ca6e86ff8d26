"""Naming tensors by their content."""

import hashlib
import threading
from collections.abc import Mapping
from typing import Any

import torch
from cachetools import LRUCache, cached
from torch import Tensor


def tensors_hash(tensors: Mapping[str, Tensor]) -> str:
    """SHA-256 over the names, shapes and every byte of the tensors."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def cached_by_content(entries: int) -> Any:
    """Remembers a function's results. A tensor among its arguments counts by its values, which may change in place."""

    def key(*arguments: Any) -> tuple[Any, ...]:
        return tuple((tensors_hash({"": item}), item.device) if torch.is_tensor(item) else item for item in arguments)

    return cached(LRUCache(entries), key=key, lock=threading.Lock())
