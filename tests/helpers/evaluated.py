"""A small model of a user's own, saved with its test images, for evaluations that take a moment."""

import torch

from gaussviz.data.sources import open_source
from gaussviz.data.sources.splitting import folder_data
from gaussviz.listener import SILENT
from gaussviz.store.catalogue import user_path
from gaussviz.store.checkpoint import save
from gaussviz.store.samples import save_samples
from tests.helpers.standins import untrained
from tests.helpers.trees import plant


def colour_model(folder, name="mine", **card):
    """It tells the three colours of `plant` apart, and has 12 test images. Its classes are blue, green and red."""
    data = folder_data(open_source(plant(folder), SILENT), (3, 12, 12), 1.0, SILENT)
    model = untrained(shape=(3, 12, 12))
    model.card = model.card.model_copy(update=vars(data.description) | card)
    for layer in model.backbone:
        if hasattr(layer, "weight"):
            layer.weight.mul_(3)
    images, labels = data.training.take()
    features = model.embed_all(images)
    model.head.centroids.copy_(torch.stack([features[labels == k].mean(dim=0) for k in range(3)]))
    model.head.gamma.fill_(0.3 / (features - model.head.centroids[labels]).square().sum(dim=1).max())
    save_samples(data)
    save(model, user_path(name))
    return model
