"""See when an image classifier can be trusted. Images are float tensors (N, C, H, W) in [0, 1]."""

from gaussviz.analysis.chart import island_map
from gaussviz.attacks.stepping import attack
from gaussviz.attacks.worst import worst_case
from gaussviz.certificates.radii import certify
from gaussviz.errors import InputError
from gaussviz.models.catalogue import load
from gaussviz.models.classifier import outlier_score
from gaussviz.training.adoption import adopt

__all__ = ["InputError", "adopt", "attack", "certify", "island_map", "load", "outlier_score", "worst_case"]
