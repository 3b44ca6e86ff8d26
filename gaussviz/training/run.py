"""A whole run: join the team, train and measure."""

from pathlib import Path

import torch

from gaussviz.data.split import Split, TrainingData
from gaussviz.models.classifier import Classifier
from gaussviz.training import team
from gaussviz.training.loop import Watcher, train
from gaussviz.training.recipes import Recipe


def _accuracy(model: Classifier, split: Split) -> float:
    labels = model.scores_all(team.features(model, split)).argmax(dim=1).cpu()
    return int((labels == split.labels).sum()) / len(labels)


def measure(model: Classifier, data: TrainingData) -> None:
    """Write the accuracies on the model's card."""
    results = {"validation_accuracy": _accuracy(model, data.validation), "test_accuracy": _accuracy(model, data.test)}
    model.card = model.card.model_copy(update={"results": model.card.results | results})


def progress_file(checkpoint: Path) -> Path:
    """Until a run's model is saved, its progress is kept beside where that will be."""
    return checkpoint.with_suffix(".progress")


def run(recipe: Recipe, data: TrainingData, progress: Path, device: torch.device, watcher: Watcher) -> Classifier:
    with team.formed(device) as own_device:
        model = train(recipe, data, own_device, watcher, progress)
        measure(model, data)
    return model
