"""The figures of docs/harden.md: `python -m tools.hardening_figures MODEL --others FOLDER`.

Radii are L2 for a photo of side 224. Test images are taken from each class in turn.
"""

from itertools import takewhile
from pathlib import Path

import torch
import typer
from torch import Tensor

import gaussviz
from gaussviz.certificates.by_smoothing import MOST_DRAWS, looks_at
from gaussviz.certificates.confidence import StoppingRule
from gaussviz.certificates.noise_level import NoiseLevel
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import Split, spread_over_classes
from gaussviz.formats import percent
from gaussviz.inference.features import familiar_images
from gaussviz.inference.user_images import images_for
from gaussviz.models.classifier import Classifier
from gaussviz.models.noise import Noise, stretch


def _proven(model: Classifier, noise: Noise, images: Split, radius: float, draws: int, *, at_sea: bool) -> list[bool]:
    """For each image, whether it is proven to be an outlier, or else to be accepted by its own class."""
    prover, own = Prover(model), radius * stretch((224, 224), model.card.shape[1:])
    rule = StoppingRule.doubling(draws, own / noise.sigma)

    def holds(image: Tensor, label: Tensor) -> bool:
        looks = looks_at(prover, noise, image, rule)
        wanted = takewhile(lambda look: look.at_sea == at_sea and (at_sea or look.label == label), looks)
        return any(look.radius > own for look in wanted)

    return list(map(holds, *images.take()))


def _say(title: str, marked: list[bool]) -> None:
    print(f"{title}: {percent(sum(marked), len(marked), proven=True)} of {len(marked)}", flush=True)


def main(
    name: str,
    radius: float = 0.5,
    images: int = 100,
    draws: int = MOST_DRAWS,
    original: str | None = None,
    others: Path | None = None,
    outliers: int = 50,
    smoothed: int = 30,
) -> None:
    """ORIGINAL is smoothed plainly, with the same noise. OTHERS is a folder of photos that should be outliers."""
    model = gaussviz.load(name)
    assert model.noise is not None
    test = familiar_images(model).images
    test = test.part(spread_over_classes(test.labels)[:images])

    def certified(title: str, each: Classifier, noise: Noise, count: int) -> None:
        _say(title, _proven(each, noise, test.part(slice(count)), radius, draws, at_sea=False))

    certified(f"Right, accepted and certified at {radius:g}", model, model.noise, images)
    if others:
        strange = images_for(model, others, labelled=False).images.part(slice(outliers))
        found = _proven(model, model.noise, strange, radius, draws, at_sea=True)
        _say(f"Other photos proven to be outliers at {radius:g}", found)
    if original:
        plain = gaussviz.load(original)
        certified(
            "The original under plain smoothing", plain, NoiseLevel(sigma=model.noise.sigma).noise(plain), smoothed
        )


if __name__ == "__main__":
    with torch.no_grad():
        typer.run(main)
