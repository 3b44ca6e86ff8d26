"""See when an image classifier can be trusted. Images are float tensors (N, C, H, W) in [0, 1]."""

from gaussviz.adoption.adopt import adopt
from gaussviz.attacks.run import attack
from gaussviz.attacks.worst_case import worst_case
from gaussviz.certificates.registry import certify
from gaussviz.detectors import outlier_score
from gaussviz.errors import InputError
from gaussviz.evaluation.pipeline import evaluate
from gaussviz.inference.predict import predict
from gaussviz.maps.island_map import island_map
from gaussviz.models.catalogue import load

__all__ = [
    "InputError",
    "adopt",
    "attack",
    "certify",
    "evaluate",
    "island_map",
    "load",
    "outlier_score",
    "predict",
    "worst_case",
]
