"""A whole run: fetch the data, train, measure, and save the checkpoint."""

from collections.abc import Callable
from pathlib import Path

import torch

from gaussviz.data.sets import Labelled, evaluation_split, training_splits
from gaussviz.models.checkpoint import save
from gaussviz.models.classifier import Classifier
from gaussviz.training.loop import Epoch, train
from gaussviz.training.recipes import Recipe


def _accuracy(model: Classifier, split: Labelled) -> float:
    labels = model.head(model.embed_all(split.images)).argmax(dim=1).cpu()
    return int((labels == split.labels).sum()) / len(labels)


def run(recipe: Recipe, path: Path, device: torch.device, report: Callable[[Epoch], None]) -> Classifier:
    """Train into `path`. Until the run ends, its progress is kept beside that file."""
    training, validation = training_splits(recipe.data)
    progress_file = path.with_suffix(".progress")
    model = train(recipe, training, validation, device, report, progress_file)
    results = {
        "validation_accuracy": _accuracy(model, validation),
        "test_accuracy": _accuracy(model, evaluation_split(recipe.data)),
    }
    model.card = model.card.model_copy(update={"results": results})
    save(model, path)
    progress_file.unlink()
    return model
