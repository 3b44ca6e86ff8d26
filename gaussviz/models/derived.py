"""Files that are derived from weights carry the weights' hash in their name, so they can never be stale."""

from pathlib import Path
from urllib.parse import quote

from gaussviz.storage import SHIPPED, models_folder


def derived_path(weights_hash: str, kind: str, *, shipped: bool = False) -> Path:
    """Where to write this `kind` of file: in the user's models folder, or among the shipped checkpoints."""
    return (SHIPPED if shipped else models_folder()) / "derived" / f"{weights_hash[:16]}-{quote(kind, safe='')[-200:]}"


def find_derived(weights_hash: str, kind: str) -> Path | None:
    """The user's file if there is one, else the shipped one."""
    paths = (derived_path(weights_hash, kind, shipped=shipped) for shipped in (False, True))
    return next((path for path in paths if path.is_file()), None)
