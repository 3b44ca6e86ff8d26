"""The only code that touches the models folder: checkpoints, sample images, results and run records."""

from pathlib import Path

import platformdirs

from gaussviz.filesystem import ROOT, configured_folder

SHIPPED = ROOT / "checkpoints"


def models_folder() -> Path:
    """The user's own checkpoints, and what is derived from them."""
    return configured_folder("GAUSSVIZ_MODELS", platformdirs.user_data_path("gaussviz") / "models")
