"""Randomised smoothing beside ART's, with the same ResNet-18, noise and draws; and a hardened model's first radius."""

import timm
import torch
from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing
from torch import nn

import gaussviz
from benchmarks.timing import race, report
from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.noise_level import NoiseLevel
from gaussviz.inference.prediction import Predictor
from gaussviz.listener import SILENT
from gaussviz.models.noise import resized
from gaussviz.store.samples import image_set

SIGMA, DRAWS, PICKING = 0.06, 100, 16


def main(runs: int) -> None:
    found = image_set("photos", (3, 224, 224))
    assert found
    photos, network = found.images.take().images, timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model = gaussviz.adopt("resnet18.a1_in1k", (photos, ["photo"] * len(photos)), listener=SILENT)  # type: ignore[arg-type]
    plain, device = nn.Sequential(model.normalise, network.to(model.device)).eval(), model.device.type
    theirs = PyTorchRandomizedSmoothing(
        plain,
        nn.CrossEntropyLoss(),
        model.card.shape,
        len(model.classes),
        device_type="gpu" if device == "cuda" else "cpu",
        sample_size=PICKING,
        scale=SIGMA,
        alpha=ALPHA,
    )
    predictor, noise = Predictor(model), NoiseLevel(sigma=SIGMA).noise(model)
    contestants = {
        "gaussviz": lambda: next(Smoothing().looks(predictor, noise, photos[0], StoppingRule((DRAWS,)))).radius,
        "ART": lambda: float(theirs.certify(photos[:1].numpy(), DRAWS)[1][0]),
    }
    title, times = f"Smoothing a ResNet-18 with {DRAWS} draws", race(contestants, runs)
    for name, (seconds, radius) in times.items():
        report(f"{title}, {name}", f"{seconds:.2f} s, radius {radius:.3f}")
    report(title, f"{times['ART'].seconds / times['gaussviz'].seconds:.1f} times as fast as ART")

    hardened = Predictor(gaussviz.load("five-flowers-hardened"))
    photo = resized(photos[:1], hardened.model.card.shape[1:]).clamp(0, 1)
    with torch.no_grad():
        ((seconds, radius),) = race({"": lambda: hardened(photo).headline_radius()}, runs).values()
    report("A verdict and a first radius from five-flowers-hardened", f"{seconds:.2f} s, radius {radius:.3f}")
