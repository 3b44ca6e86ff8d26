"""Ship the fitted part of five-flowers-hardened, and its test images' features for the map.

The recipe, for a folder with train and test splits of TensorFlow's flower_photos:

    gaussviz train --data flowers --name flowers
    gaussviz harden flowers --name flowers-hard
    python -m tools.ship_hardened flowers-hard
"""

import typer

import gaussviz
from gaussviz.inference.features import familiar_images, score_set
from gaussviz.models.hashing import tensors_hash
from gaussviz.store import checkpoint, derived, hub


def main(name: str) -> None:
    model = gaussviz.load(name, "cpu")
    weights, published = model.state_dict(), hub.published_voter(model.card)
    recipe = {
        "script": "tools/ship_hardened.py",
        "source": hub.SOURCES[hub.HARDENED],
        "published_sha256": tensors_hash({key: weights[key] for key in published}),
    }
    card = model.card.model_copy(update={"recipe": model.card.recipe | recipe})
    own = {key: value for key, value in weights.items() if key not in (*published, "head.centroids")}
    checkpoint.write(card, own, model.reference, hub.fitted_path(hub.HARDENED), model.seen)
    features = score_set(model, model.weights_hash(), card.data).penultimate
    derived.write_features(model.weights_hash(), familiar_images(model), features, shipped=True)


if __name__ == "__main__":
    typer.run(main)
