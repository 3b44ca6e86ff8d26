"""What a network of the user's own code computes. Its weights do not settle that, so stored figures depend on this."""

import hashlib
import inspect
from contextlib import suppress

import torch
import torch.nn.functional as F

from gaussviz.models.classifier import Classifier
from gaussviz.models.voting import VERSION

_MIXTURES, _STEPS = 8, 2000  # of the features, each rounded to so many steps of the largest


def behaviour(model: Classifier) -> str:
    """A digest of its features for a few fixed images, and of the files that define its layers. Empty for our own.

    A smoothed classifier's also names its vote, so that nothing stored under another rule is used.
    The features show a change wherever it was made, and the files show one that only other images would bring out.
    """
    vote = VERSION if model.traits.smoothed else ""
    if not model.traits.own_code:
        return vote
    rng, (channels, *sides) = torch.Generator().manual_seed(0), model.card.shape
    probes = [F.interpolate(torch.rand(1, channels, n, n, generator=rng), sides, mode="bilinear") for n in (1, 4, 64)]
    features = model.trunk.embed_all(torch.cat(probes)).cpu().double().flatten().nan_to_num()
    mixed = torch.randn(_MIXTURES, len(features), generator=rng).double() @ features
    largest = float(mixed.abs().max().clamp(min=1e-30))
    digest = hashlib.sha256(f"{largest:.3g} {(_STEPS * mixed / largest).round().long().tolist()}".encode())
    kinds = {type(layer).__module__: type(layer) for layer in model.modules()}
    for name in sorted(name for name in kinds if name.partition(".")[0] not in ("torch", "gaussviz")):
        with suppress(OSError, TypeError):  # a notebook has no file
            digest.update(inspect.getsource(inspect.getmodule(kinds[name]) or kinds[name]).encode())
    return vote + digest.hexdigest()[:16]
