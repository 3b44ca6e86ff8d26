"""A whole run: join the other processes, train and measure."""

from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data.split import Split, TrainingData
from gaussviz.inference.card_results import measure
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.reference import Reference
from gaussviz.training import distributed
from gaussviz.training.loop import train
from gaussviz.training.recipes import Recipe


def reference_of(model: Classifier, training: Split) -> Reference:
    sample = training.at_most(Reference.capacity(model.penultimate_dim))
    return Reference.of(distributed.features(model, sample), sample.labels)


def finish(model: Classifier, data: TrainingData, listener: Listener) -> Tensor:
    """Keep what detectors need of the training images, and write the results on the card. Gives the test features."""
    listener.stage("Measuring", 0)
    model.reference = reference_of(model, data.training)
    validation, test = (distributed.features(model, split) for split in (data.validation, data.test))
    measure(model, data, validation, test, listener)
    return test


def run(
    recipe: Recipe, data: TrainingData, progress: Path, device: torch.device, listener: Listener
) -> tuple[Classifier, Tensor]:
    """The model, and its test images' features."""
    with distributed.process_group(device) as own_device:
        model = train(recipe, data, own_device, listener, progress)
        return model, finish(model, data, listener)
