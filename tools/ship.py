"""Writes what ships beside the checkpoints: `python -m tools.ship --help`. The Makefile has its usual calls."""

import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import safetensors.torch
import typer

from gaussviz.certificates import noise_level
from gaussviz.cli.console import listening
from gaussviz.data.sets import ships, training_data
from gaussviz.evaluation.pipeline import EvaluateOptions, evaluate_in_stages
from gaussviz.evaluation.stages import STAGES
from gaussviz.filesystem import write_atomically
from gaussviz.inference.features import images_of, score_image_set, score_set, usual_outlier_sets
from gaussviz.maps import overview
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash
from gaussviz.store import SHIPPED, checkpoint, derived, hub
from gaussviz.store.catalogue import RUNS, load
from gaussviz.store.results import read_entries, save_entry
from gaussviz.training.pipeline import reference_of

_MOST_FEATURES = 32  # of an image; with more, the outlier sets would make the package too large
cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@contextmanager
def _empty_models_folder() -> Iterator[Path]:
    """So that nothing of the maintainer's own is shipped."""
    with TemporaryDirectory() as folder, patch.dict(os.environ, GAUSSVIZ_MODELS=folder):
        yield Path(folder)


def _without_pictures(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: "" if key == "png" else _without_pictures(item) for key, item in value.items()}
    return [_without_pictures(item) for item in value] if isinstance(value, list) else value


def _ship_noise_level(model: Classifier, level: noise_level.NoiseLevel) -> None:
    derived.write(
        model.weights_hash(), noise_level.stored_as(model, None), level.model_dump_json().encode(), shipped=True
    )


def _sets_to_ship(model: Classifier) -> list[str]:
    outliers = usual_outlier_sets(model.card).values() if model.penultimate_dim <= _MOST_FEATURES else ()
    return [model.card.data, *outliers]


def _ship_features(model: Classifier) -> None:
    weights_hash = model.weights_hash()
    for key in _sets_to_ship(model):
        if (images := images_of(model, key)) and (found := derived.read_features(weights_hash, key, images)):
            derived.write_features(weights_hash, images, found[0], shipped=True)


def publish(model: Classifier) -> None:
    """Copy the model's results, features and overview from the models folder."""
    weights_hash, card = model.weights_hash(), model.card
    for stage in STAGES:
        for entry in read_entries(weights_hash, stage):
            result = entry.result if ships(card.data) else _without_pictures(entry.result)
            save_entry(weights_hash, stage, entry.model_copy(update={"result": result}), shipped=True)
    _ship_features(model)
    if layout := derived.read(weights_hash, overview.KIND):
        derived.write(weights_hash, overview.KIND, layout, shipped=True)


@cli.command()
def results(checkpoints: list[Path], only: str | None = None) -> None:
    """Evaluate each checkpoint afresh, in full or in `only` these stages, and ship what is derived from it."""
    options = EvaluateOptions(only=only, full=only is None, recompute=True)
    for path in checkpoints:
        with _empty_models_folder(), listening() as listener:
            model = load(path)
            if "smoothing" in options.stages():
                _ship_noise_level(model, noise_level.best_noise_level(model, listener))
            deque(evaluate_in_stages(model, options, listener), maxlen=0)
            scored = score_set(model, model.weights_hash(), model.card.data)
            if only is None and overview.has_use(scored.features):
                overview.build_layout(scored.features, model.weights_hash())
            publish(model)


@cli.command()
def features(checkpoints: list[Path]) -> None:
    """Ship only the features from which each checkpoint's maps are drawn where its images are missing."""
    for path in checkpoints:
        with _empty_models_folder(), listening() as listener:
            model = load(path)
            for key in _sets_to_ship(model):
                score_image_set(model, model.weights_hash(), key, images_of(model, key), listener, renew=True)
            _ship_features(model)


@cli.command()
def references() -> None:
    """Ship the training features of the checkpoints that hold none."""
    for path in sorted(SHIPPED.glob(f"*{checkpoint.SUFFIX}")):
        if (model := load(path)).reference is None:
            tensors = reference_of(model, training_data(model.card.data).training).tensors()
            derived.write(model.weights_hash(), checkpoint.REFERENCE, safetensors.torch.save(tensors), shipped=True)


@cli.command()
def cards(checkpoints: list[Path]) -> None:
    """Ship runs without their weights. Each is called RECIPE or RECIPE-seedN."""
    for path in checkpoints:
        card, weights_hash = checkpoint.read_card(path)
        fields = {"weights_sha256": weights_hash, "card": card.model_dump(mode="json")}
        write_atomically(RUNS / f"{path.stem}.json", json.dumps(fields, indent=1).encode() + b"\n")


@cli.command()
def fitted(adopted: Path) -> None:
    """Ship a hub model's islands and its noise for smoothing, from an adopted checkpoint that has its name."""
    (card, weights, reference), source = checkpoint.read_tensors(adopted), hub.SOURCES[adopted.stem]
    published = hub.published_part(weights)
    recipe = card.recipe | {"source": source, "published_sha256": tensors_hash(published)}
    own = {key: value for key, value in weights.items() if key not in (*published, "head.centroids")}
    checkpoint.write(
        card.model_copy(update=hub.DATA | {"recipe": recipe}), own, reference, hub.fitted_path(adopted.stem)
    )
    level = noise_level.best_noise_level(load(adopted))  # only the adopted one has validation images
    with _empty_models_folder():
        for name in (name for name, other in hub.SOURCES.items() if other == source):
            _ship_noise_level(load(name), level)


if __name__ == "__main__":
    cli()
