"""Ship the fitted part of five-flowers-hardened, and its test images' features for the map.

The recipe, for a folder with train and test splits of TensorFlow's flower_photos:

    gaussviz train --data flowers --name flowers
    gaussviz harden flowers --name flowers-hard
    python -m tools.ship_hardened flowers-hard
"""

import typer

import gaussviz
from gaussviz.inference.features import familiar_images, score_set
from gaussviz.store import derived, hub


def main(name: str) -> None:
    model = gaussviz.load(name, "cpu")
    model.card = model.card.model_copy(update={"recipe": model.card.recipe | {"script": "tools/ship_hardened.py"}})
    hub.write_fitted(hub.HARDENED, model)
    features = score_set(model, model.weights_hash(), model.card.data).penultimate
    derived.write_features(model.weights_hash(), familiar_images(model), features, shipped=True)


if __name__ == "__main__":
    typer.run(main)
