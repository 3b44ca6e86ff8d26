"""A whole run: join the other processes, train and measure."""

from pathlib import Path

import torch

from gaussviz.data.split import Split, TrainingData
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier
from gaussviz.training import distributed
from gaussviz.training.loop import train
from gaussviz.training.recipes import Recipe


def _shares(model: Classifier, split: Split) -> tuple[float, float]:
    """Of the images whose nearest class is right, and of those at sea."""
    scores = model.scores_all(distributed.features(model, split)).cpu()
    return int((scores.argmax(dim=1) == split.labels).sum()) / len(split), int(model.is_outlier(scores).sum()) / len(
        split
    )


def measure(model: Classifier, data: TrainingData) -> None:
    """Write the results on the model's card."""
    (validated, _), (tested, rejected) = _shares(model, data.validation), _shares(model, data.test)
    results = {
        "validation_accuracy": validated,
        "test_accuracy": tested,
        "test_rejected": rejected,
        "test_images": len(data.test),
    }
    model.card = model.card.model_copy(update={"results": results})


def progress_file(checkpoint: Path) -> Path:
    """Until a run's model is saved, its progress is kept beside where that will be."""
    return checkpoint.with_suffix(".progress")


def run(recipe: Recipe, data: TrainingData, progress: Path, device: torch.device, listener: Listener) -> Classifier:
    with distributed.process_group(device) as own_device:
        model = train(recipe, data, own_device, listener, progress)
        measure(model, data)
    return model
