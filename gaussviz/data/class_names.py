"""Telling classes' names apart, and reading them loosely."""

from collections import Counter
from collections.abc import Sequence


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """With its index after each name that two classes share, as ImageNet's two cranes do."""
    counts = Counter(names)
    return tuple(f"{name} ({k})" if counts[name] > 1 else name for k, name in enumerate(names))


def loosely(name: str) -> str:
    """The same for names that differ only in case, or in underscores for spaces."""
    return name.casefold().replace("_", " ")
