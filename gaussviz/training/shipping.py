"""Writes files that ship beside the checkpoints. `make derived` and `make imagenet-gauss` run it.

Without an argument, these are the training features of the shipped checkpoints that hold none. Given a hub model's
adopted checkpoint, they are its fitted part and its default noise for smoothing.
"""

import sys
import tempfile
from pathlib import Path

from gaussviz.certificates.noise import ship_noise_level
from gaussviz.data.sets import training_data
from gaussviz.models import hub
from gaussviz.models.catalogue import load
from gaussviz.models.checkpoint import SUFFIX
from gaussviz.storage import SHIPPED
from gaussviz.training.run import reference_of


def ship_references() -> None:
    for path in sorted(SHIPPED.glob(f"*{SUFFIX}")):
        if (model := load(path)).reference is None:
            reference_of(model, training_data(model.card.data).training).ship(model.weights_hash())


def ship_hub_model(adopted: Path) -> None:
    hub.ship_fitted_part(adopted.stem, adopted)
    with tempfile.TemporaryDirectory() as folder:
        for name in (name for name, source in hub.SOURCES.items() if source == hub.SOURCES[adopted.stem]):
            hub.fetch(name, path := Path(folder, f"{name}{SUFFIX}"))
            ship_noise_level(load(path), twin=load(adopted))


if __name__ == "__main__":
    ship_hub_model(Path(sys.argv[1])) if sys.argv[1:] else ship_references()
