"""Ship the fitted part of five-flowers-hardened, and its test images' features for the map.

The recipe, for a folder with train and test splits of TensorFlow's flower_photos:

    gaussviz train --data flowers --name flowers
    gaussviz harden flowers --name flowers-hard
    python -m tools.ship_hardened flowers-hard
"""

import torch
import typer

import gaussviz
from gaussviz.inference.card_results import held_out_results, outlier_results
from gaussviz.inference.features import familiar_images, score_set
from gaussviz.models import voting
from gaussviz.models.behaviour import behaviour
from gaussviz.store import derived, hub


def main(name: str) -> None:
    model = gaussviz.load(name, "cpu")
    scored, images = score_set(model, model.weights_hash(), model.card.data), familiar_images(model)
    recipe = model.card.recipe | {"script": "tools/ship_hardened.py", "vote": voting.VERSION}
    results = model.card.results | held_out_results(model, "test", scored) | outlier_results(model)
    model.card = model.card.model_copy(update={"recipe": recipe, "results": results})
    hub.write_fitted(hub.HARDENED, model)
    votes = torch.cat([scored.penultimate, scored.undecided[:, None]], dim=1)
    derived.write_features(model.weights_hash(), images, votes, behaviour(model), shipped=True)


if __name__ == "__main__":
    typer.run(main)
