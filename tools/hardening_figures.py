"""A row of the manual's table of hardened models: `python -m tools.hardening_figures TITLE MODEL ORIGINAL`.

Radii are in L2 at the model's own input size. Test images are taken from each class in turn.
"""

from pathlib import Path

import torch
import typer
from torch import Tensor

import gaussviz
from benchmarks import figures
from gaussviz.certificates.noise_level import NoiseLevel
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import smoothing_for
from gaussviz.data.images import spread_over_classes
from gaussviz.inference.features import familiar_images, score_set
from gaussviz.inference.user_images import images_for
from gaussviz.models.classifier import Classifier
from gaussviz.models.noise import Noise
from gaussviz.models.smoothed import as_smoothed
from gaussviz.models.voting import SEA


def _proven(model: Classifier, noise: Noise, radius: float, images: Tensor, answers: Tensor) -> tuple[int, int]:
    """So many of so many images are proven to keep their `answers`."""
    smoothing, prover = smoothing_for(model, radius=radius), Prover(model)
    pairs = zip(images, answers.tolist(), strict=True)
    return sum(smoothing.reaches_radius(prover, noise, *pair) for pair in pairs), len(images)


def _answers(model: Classifier) -> dict[str, int]:
    scored = score_set(model, model.weights_hash(), model.card.data)
    right = scored.predicted == scored.labels
    counts = {
        "right": right,
        "held": right & ~scored.outlier,
        "rejected": scored.outlier,
        "undecided": scored.undecided,
    }
    return {name: int(flags.sum()) for name, flags in counts.items()} | {"images": len(scored)}


def main(
    title: str, name: str, original: str, images: int = 100, others: Path | None = None, outliers: int = 50
) -> None:
    """ORIGINAL is smoothed plainly, with the same noise. OTHERS is a folder of photos that should be outliers."""
    model, plain = as_smoothed(gaussviz.load(name)), gaussviz.load(original)
    test, radius = familiar_images(model).images, model.hardening.radius
    sample = test.take(spread_over_classes(test.labels)[:images])
    found = {"radius": radius, "side": model.card.shape[1], "hardened": _answers(model), "original": _answers(plain)}
    found["certified"] = _proven(model, model.noise, radius, *sample)
    found["plain_smoothing"] = _proven(plain, NoiseLevel(sigma=model.noise.sigma).noise(plain), radius, *sample)
    if others:
        strange = images_for(model, others, labelled=False).images.take(slice(outliers)).images
        found["outliers"] = _proven(model, model.noise, radius, strange, torch.full((len(strange),), SEA))
    figures.record("hardening", title, found)


if __name__ == "__main__":
    with torch.no_grad():
        typer.run(main)
