"""What must hold of a network before it is adopted, and of the adopted model before it is saved."""

import torch
from torch import Tensor, nn

from gaussviz.data.images import Split
from gaussviz.errors import InputError
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign.last_layer import LastLayer, same_scores, scores_of, scores_shape, two_sided

_PROBABILITY_TOLERANCE = 5e-3
_COMPARED = (12, 250)  # images of each split: the fewest, for a large network, and the most


def probe(network: nn.Module, inputs: Tensor) -> None:
    """Refuse what would fail later, or silently give wrong results. `inputs` are a few normalised images."""
    network.eval().requires_grad_(False)
    with torch.enable_grad():
        scores = scores_of(network, inputs.clone().requires_grad_())
    if not scores.isfinite().all():
        raise InputError("The network's outputs are not finite numbers.")
    with torch.no_grad():
        if not same_scores(scores, scores_of(network, inputs)):
            raise InputError(
                "The network answers differently each time, even in eval mode: "
                "look for an F.dropout without training=self.training."
            )
        scores_shape(network, inputs[:1])
        if not same_scores(scores[:2], scores_of(network, inputs[:2])):
            raise InputError("The network's answer for an image depends on the others in its batch, even in eval mode.")


def check_gradient(model: Classifier, images: Tensor) -> None:
    with torch.enable_grad():
        features = model.trunk.embed(images := images.to(model.device).clone().requires_grad_())
        try:
            passes = features.requires_grad and torch.autograd.grad(features.sum(), images)[0] is not None
        except RuntimeError as error:
            cause = str(error).partition("\n")[0].partition(":")[0].rstrip(".")
            raise InputError(f"The network's gradient fails, so it could not be attacked: {cause}.") from error
        if not passes:
            raise InputError(
                "No gradient passes through the network, so it could not be attacked: "
                "take no_grad, inference_mode and .detach() out of its forward."
            )


@torch.no_grad()
def check_answers(model: Classifier, original: nn.Module, last: LastLayer, *splits: Split) -> int:
    """Compare classes and probabilities with the untouched network's. Returns on how many images."""
    count, differing = min(max(2 * model.batch, _COMPARED[0]), _COMPARED[1]), 0
    parts = [split.part(slice(count)) for split in splits]
    compared = sum(map(len, parts))
    for batch in (batch for part in parts for batch in part.batches(model.batch, model.device)):
        logits = two_sided(
            last.reading(scores_of(original, model.normalise(batch.images))).nan_to_num(torch.nan, 1e4, -1e4)
        )
        theirs, penultimate = logits.softmax(dim=1), model.trunk.embed(batch.images)
        chosen = model.head(model.map_features(penultimate)).argmax(dim=1, keepdim=True)
        shortfall = theirs.amax(dim=1) - theirs.gather(1, chosen)[:, 0]
        gap = (model.logits(penultimate).softmax(dim=1) - theirs).abs().amax(dim=1)
        differing += int((~(torch.maximum(gap, shortfall) <= _PROBABILITY_TOLERANCE)).sum())
    if differing:
        raise InputError(
            f"The adopted model would answer otherwise than the network on {differing} of {compared} images, "
            "so nothing was saved: the network does more after its last linear layer than a softmax or a temperature."
        )
    return compared
