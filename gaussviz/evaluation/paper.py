"""The paper's own figures, and its claims put to the test against measured evaluations."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from statistics import median
from typing import Literal, NamedTuple

from gaussviz.attacks.outcomes import Outcome
from gaussviz.attacks.paper import PAPER_ATTACKS
from gaussviz.data.image_sets import title
from gaussviz.evaluation.results import Attacked, Evaluation
from gaussviz.reporting.formats import floored, interval

# Table 1: accuracy and mean confidence.
TABLE_1 = {
    "mnist-softmax": (0.993, 0.99),
    "mnist-at": (0.990, 0.99),
    "mnist-duq": (0.984, 0.87),
    "mnist-gauss": (0.993, 0.93),
    "cifar10-softmax": (0.944, 0.98),
    "cifar10-gauss": (0.943, 0.91),
}
# Table 2: the share of images fooled, and their mean confidence.
TABLE_2 = {
    "mnist-softmax": {"cw": (0.39, 0.81), "fgsm": (0.12, 0.75), "pgd-linf": (0.23, 0.80), "pgd-l2": (0.01, 0.54)},
    "mnist-at": {"cw": (0.11, 0.83), "fgsm": (0.03, 0.78), "pgd-linf": (0.04, 0.83), "pgd-l2": (0.00, 0.62)},
    "mnist-duq": {"cw": (0.20, 0.69), "fgsm": (0.38, 0.67), "pgd-linf": (0.92, 0.91), "pgd-l2": (0.00, 0.22)},
    "mnist-gauss": {"cw": (0.02, 0.12), "fgsm": (0.04, 0.44), "pgd-linf": (0.20, 0.52), "pgd-l2": (0.00, 0.00)},
    "cifar10-softmax": {"cw": (0.93, 0.84), "fgsm": (0.76, 0.84), "pgd-linf": (0.93, 1.00), "pgd-l2": (0.40, 0.96)},
    "cifar10-gauss": {"cw": (0.09, 0.44), "fgsm": (0.43, 0.66), "pgd-linf": (0.88, 0.72), "pgd-l2": (0.21, 0.89)},
}

CAVEAT = (
    "Each model is one training run, and robustness varies widely with the recipe. On the authors' own MNIST weights, "
    "which are not part of this project, an earlier worst-case search at L∞ 0.1 fooled the Gauss network more often "
    "than softmax: 33.1% against 24.4%."
)

Status = Literal["Holds", "Partly", "Unclear", "Fails"]
Finding = tuple[Status, str]


class Claim(NamedTuple):
    claim: str
    status: Status
    evidence: str


def attack_gap(evaluation: Evaluation) -> tuple[float, float] | None:
    """The median size of the smallest attack found, and its median ratio to the certified radius."""
    measured = evaluation.certificates
    pairs = [(size, radius) for size, radius in zip(measured.smallest_attacks, measured.radii, strict=True) if size]
    ratios = [size / radius for size, radius in pairs if radius]
    return (median(size for size, _ in pairs), median(ratios)) if ratios else None


def _status(holds: bool) -> Status:
    return "Holds" if holds else "Fails"


def _fooled_less(ours: Attacked, theirs: Attacked) -> Status:
    """Unclear where the 95% intervals overlap."""
    (our_low, our_high), (their_low, their_high) = (interval(run.total(), run.count) for run in (ours, theirs))
    return "Holds" if our_high < their_low else "Fails" if their_high < our_low else "Unclear"


def _compare(gauss: Mapping[str, Attacked], other: Mapping[str, Attacked], titles: Mapping[str, str]) -> Finding:
    statuses = {_fooled_less(gauss[name], other[name]) for name in titles}
    evidence = "; ".join(
        f"{title}: {gauss[name].total()} against {other[name].total()}" for name, title in titles.items()
    )
    status = statuses.pop() if len(statuses) == 1 else "Partly" if "Holds" in statuses else "Fails"
    return status, f"Fooled, of {gauss['fgsm'].count:,} images. {evidence}."


def _accuracy(gauss: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = (run.clean.correct / run.clean.count for run in (gauss, softmax))
    return _status(ours >= theirs - 0.005), f"{ours:.2%} against {theirs:.2%}; half a point counts as a match."


def _modesty(gauss: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = gauss.clean, softmax.clean
    return _status(ours.mean_confidence < theirs.mean_confidence), (
        f"Mean confidence {ours.mean_confidence:.2f} against {theirs.mean_confidence:.2f}. "
        f"Calibration error is {ours.calibration_error:.3f} against {theirs.calibration_error:.3f}."
    )


def _protocol(gauss: Evaluation, softmax: Evaluation) -> Finding:
    return _compare(gauss.protocol, softmax.protocol, {name: method.title for name, method in PAPER_ATTACKS.items()})


def _worst_case(gauss: Evaluation, softmax: Evaluation) -> Finding:
    status, evidence = _compare(gauss.worst, softmax.worst, {"pgd-linf": "Worst case at L∞ 0.1"})
    ours, theirs = (run.worst["pgd-linf"].total(Outcome.HELD) for run in (gauss, softmax))
    return "Partly" if status == "Holds" and ours < theirs else status, (
        f"{evidence} Still accepted by their own class: {ours} against {theirs}."
    )


def _protocol_suffices(gauss: Evaluation) -> Finding:
    protocol, worst = gauss.protocol["pgd-linf"], gauss.worst["pgd-linf"]
    return _status(_fooled_less(protocol, worst) != "Holds"), (
        f"At L∞ 0.1 its PGD fools {protocol.total()} of {protocol.count:,} images, and pushes "
        f"{protocol.total(Outcome.REJECTED)} out to sea. Steering for wrong islands fools {worst.total()}."
    )


def _timid_mistakes(gauss: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = gauss.worst["pgd-linf"], softmax.worst["pgd-linf"]
    our_mean, their_mean = ours.mean_confidence or 0, theirs.mean_confidence or 0
    return _status(our_mean < their_mean), (
        f"In the worst case at L∞ 0.1, mean confidence {our_mean:.2f} against {their_mean:.2f}; "
        f"{ours.confident} against {theirs.confident} images are fooled with confidence above 0.5."
    )


def _beats_training(gauss: Evaluation, adversarial: Evaluation) -> Finding:
    status, evidence = _compare(gauss.protocol, adversarial.protocol, {"cw": "C&W", "fgsm": "FGSM"})
    ours, theirs = (run.worst["fgsm"].total() for run in (gauss, adversarial))
    return status, f"{evidence} In the worst case at L∞ 0.1: {ours} against {theirs}."


def _half_separates(gauss: Evaluation) -> Finding:
    familiar = gauss.clean.confident / gauss.clean.count
    other, attacked = gauss.strangers["other"], gauss.strangers["disguised"]
    return _status(familiar > 0.5 > other.confident / other.count), (
        f"Above 0.5: {familiar:.1%} of {title(gauss.data)}; {other.confident / other.count:.1%} of {other.title}; "
        f"{attacked.confident / attacked.count:.1%} of {attacked.title}."
    )


def _theorem_one(softmax: Evaluation) -> Finding:
    agreeing, count = softmax.clean.nearest_centroid_agrees or 0, softmax.clean.count
    return _status(agreeing == count), f"With its sign slip mended, {agreeing:,} of {count:,} decisions agree."


def _theorem_two(gauss: Evaluation) -> Finding:
    gap = attack_gap(gauss)
    if gap is None:
        return "Unclear", "No image has both a certificate and an attack."
    return "Holds" if gap[1] < 10 else "Partly", (
        f"The proof is sound. The median certified radius is {floored(gauss.certificates.median_radius, 2)} in L2, and "
        f"the smallest attacks found are {gap[1]:,.0f} times larger; within 10 times would count as useful."
    )


def _near_means_confused(gauss: Evaluation) -> Finding:
    apart, confusions = gauss.clean.centroid_distances, gauss.clean.confusions
    assert apart
    pairs = sorted(combinations(range(len(apart)), 2), key=lambda pair: apart[pair[0]][pair[1]])
    confused = max(pairs, key=lambda pair: confusions[pair[0]][pair[1]] + confusions[pair[1]][pair[0]])
    nearest, mixed = (" and ".join(gauss.classes[k] for k in pair) for pair in (pairs[0], confused))
    rank = pairs.index(confused) + 1
    return "Holds" if rank == 1 else "Partly" if rank <= len(pairs) / 4 else "Fails", (
        f"The nearest centroids are {nearest}. Test images of {mixed} are confused most; "
        f"that pair ranks {rank} of {len(pairs)} by nearness."
    )


_AGAINST_SOFTMAX = ("mnist-gauss", "mnist-softmax")
_ON_CIFAR = ("cifar10-gauss", "cifar10-softmax")
_CLAIMS: list[tuple[str, tuple[str, ...], Callable[..., Finding]]] = [
    ("Gauss networks are as accurate as softmax", _AGAINST_SOFTMAX, _accuracy),
    ("They are less confident", _AGAINST_SOFTMAX, _modesty),
    ("They are fooled less than softmax by the paper's four attacks", _AGAINST_SOFTMAX, _protocol),
    ("Those attacks show how often they can be fooled", ("mnist-gauss",), _protocol_suffices),
    ("They are more robust than softmax in the worst case too", _AGAINST_SOFTMAX, _worst_case),
    ("When fooled, they are less sure of it", _AGAINST_SOFTMAX, _timid_mistakes),
    ("They beat adversarial training under C&W and FGSM", ("mnist-gauss", "mnist-at"), _beats_training),
    ("A confidence of 0.5 separates most strange images from most familiar ones", ("fashion-gauss",), _half_separates),
    ("Softmax is a nearest-centroid classifier (Theorem 1)", ("mnist-softmax",), _theorem_one),
    ("Gauss confidence gives a robustness certificate (Theorem 2)", ("mnist-gauss",), _theorem_two),
    ("The classes with the nearest centroids are the ones confused", ("mnist-gauss",), _near_means_confused),
    ("On CIFAR-10, Gauss networks are as accurate as softmax", _ON_CIFAR, _accuracy),
    ("On CIFAR-10, they are fooled less by the paper's four attacks", _ON_CIFAR, _protocol),
    ("On CIFAR-10, they are more robust in the worst case too", _ON_CIFAR, _worst_case),
    ("On CIFAR-10, a confidence of 0.5 separates strange from familiar", ("cifar10-gauss",), _half_separates),
]


def claims(evaluations: Mapping[str, Evaluation]) -> Iterator[Claim]:
    """Each of the paper's claims that these evaluations, by model name, can test."""
    for claim, needed, test in _CLAIMS:
        if all(name in evaluations for name in needed):
            yield Claim(claim, *test(*(evaluations[name] for name in needed)))
