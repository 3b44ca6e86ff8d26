"""The figures that the paper prints."""

from typing import NamedTuple

_METHODS = ("softmax", "at", "duq", "gauss")


class Published(NamedTuple):
    accuracy: float | None = None
    confidence: float | None = None  # the mean
    attacks: dict[str, tuple[float, float]] = {}  # the share of images fooled, and their mean confidence


def _row(accuracy: float, confidence: float, *attacks: tuple[float, float]) -> Published:
    return Published(accuracy, confidence, dict(zip(("cw", "fgsm", "pgd-linf", "pgd-l2"), attacks, strict=False)))


# Its Tables 1 and 2, by the name of the model that stands for each row.
ROWS = {
    "paper-mnist-softmax": _row(0.993, 0.99, (0.39, 0.81), (0.12, 0.75), (0.23, 0.80), (0.01, 0.54)),
    "paper-mnist-at": _row(0.990, 0.99, (0.11, 0.83), (0.03, 0.78), (0.04, 0.83), (0.00, 0.62)),
    "paper-mnist-duq": _row(0.984, 0.87, (0.20, 0.69), (0.38, 0.67), (0.92, 0.91), (0.00, 0.22)),
    "paper-mnist-gauss": _row(0.993, 0.93, (0.02, 0.12), (0.04, 0.44), (0.20, 0.52), (0.00, 0.00)),
    "cifar10-softmax": _row(0.944, 0.98, (0.93, 0.84), (0.76, 0.84), (0.93, 1.00), (0.40, 0.96)),
    "cifar10-at": _row(0.797, 0.63, (0.81, 0.63), (0.59, 0.44), (0.78, 0.70), (0.03, 0.36)),
    "cifar10-duq": _row(0.943, 0.94, (0.97, 0.73), (0.00, 0.00), (0.26, 0.67), (0.44, 0.89)),
    "cifar10-gauss-plain": _row(0.943, 0.91, (0.09, 0.44), (0.43, 0.66), (0.88, 0.72), (0.21, 0.89)),
    "cifar100-softmax": _row(0.764, 0.86),
    "cifar100-at": _row(0.568, 0.50),
    "cifar100-duq": _row(0.026, 0.35),
    "cifar100-gauss": _row(0.758, 0.64),
}


# The test images that the rows are about, and other models that may stand beside one of them.
_MODELS = {
    "mnist": {f"{start}mnist-{each}": f"paper-mnist-{each}" for start in ("", "paper-") for each in _METHODS},
    "cifar10": {
        f"{start}cifar10-{each}": f"cifar10-{each}"
        for start in ("", "paper-")
        for each in (*_METHODS[:3], "gauss-plain")
    },
    "cifar100": {f"{start}cifar100-{each}": f"cifar100-{each}" for start in ("", "paper-") for each in _METHODS},
}
_MODELS["cifar100-sorted"] = _MODELS["cifar100"]


def published(name: str, data: str) -> Published:
    """The figures to set beside this model's on these test images, if any."""
    return ROWS.get(_MODELS.get(data, {}).get(name, ""), Published())
