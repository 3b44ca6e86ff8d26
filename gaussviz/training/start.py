"""The network that training starts from."""

import torch
import torch.nn.functional as F
from torch import nn

from gaussviz.data.split import Split, TrainingData
from gaussviz.models import pretrained
from gaussviz.models.catalogue import load, locate
from gaussviz.models.checkpoint import read_card
from gaussviz.models.classifier import Classifier
from gaussviz.training.recipes import Recipe

_MEASURED_VALUES = 2**24  # of pixels, for the input's statistics


def continues_a_model(recipe: Recipe) -> bool:
    """Whether the recipe starts from a model of its very own architecture, whose head then needs no setting up."""
    return recipe.start is not None and read_card(locate(recipe.start))[0].architecture == recipe.architecture


@torch.no_grad()
def starting_model(recipe: Recipe, data: TrainingData) -> Classifier:
    """On the CPU. Draws on the global random state."""
    architecture = recipe.architecture
    network = pretrained.download_network(architecture) if recipe.pretrained else None
    model = Classifier(recipe.card(data.description), network)
    if recipe.start:
        own, earlier = model.state_dict(), load(recipe.start, "cpu").state_dict()
        fitting = {name: value for name, value in earlier.items() if name in own and own[name].shape == value.shape}
        model.load_state_dict(fitting, strict=False)
    elif recipe.pretrained:
        input_spec = pretrained.input_spec(architecture.backbone, architecture.name)
        model.normalise.set(input_spec.mean, input_spec.std)
    elif architecture.backbone not in ("lenet", "lipschitz"):
        _fit_to_pixels(model, data.training, recipe.whitening_floor)
    for name in (*recipe.frozen, "whiten") if architecture.backbone == "compact" else recipe.frozen:
        model.backbone.get_submodule(name).requires_grad_(False)
    return model


def _fit_to_pixels(model: Classifier, training: Split, floor: float) -> None:
    images = training.at_most(max(1, _MEASURED_VALUES // training.pixels[0].numel())).take().images
    model.normalise.set(images.mean(dim=(0, 2, 3)), images.std(dim=(0, 2, 3)).clamp(min=0.01))
    if model.card.architecture.backbone != "compact":
        return
    whiten, *others = (layer for layer in model.backbone.modules() if isinstance(layer, nn.Conv2d))
    patches = F.unfold(model.normalise(images), whiten.kernel_size).transpose(0, 1).flatten(1)
    variances, axes = torch.linalg.eigh(patches @ patches.T / patches.shape[1])
    filters = (axes / (variances.clamp(min=0) + floor).sqrt()).T
    whiten.weight.copy_(torch.cat([filters, -filters]).view_as(whiten.weight))  # both signs, so GELU loses nothing
    for layer in others:  # each starts by passing its input on, as far as it has the channels
        nn.init.dirac_(layer.weight[: layer.in_channels])
