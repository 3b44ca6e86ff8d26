"""The paper's own figures, and its claims put to the test against measured evaluations."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any, Literal, NamedTuple

from gaussviz.attacks.paper import PAPER_ATTACKS
from gaussviz.data.sets import DATA_SETS
from gaussviz.evaluation.results import AccuracyResult, AttackResult, Evaluation, PaperResult
from gaussviz.reporting.formats import floored

# Table 1: accuracy and mean confidence.
TABLE_1 = {
    "mnist-softmax": (0.993, 0.99),
    "mnist-at": (0.990, 0.99),
    "mnist-duq": (0.984, 0.87),
    "mnist-gauss": (0.993, 0.93),
    "cifar10-softmax": (0.944, 0.98),
    "cifar10-gauss-plain": (0.943, 0.91),
}
# Table 2: the share of images fooled, and their mean confidence.
TABLE_2 = {
    "mnist-softmax": {"cw": (0.39, 0.81), "fgsm": (0.12, 0.75), "pgd-linf": (0.23, 0.80), "pgd-l2": (0.01, 0.54)},
    "mnist-at": {"cw": (0.11, 0.83), "fgsm": (0.03, 0.78), "pgd-linf": (0.04, 0.83), "pgd-l2": (0.00, 0.62)},
    "mnist-duq": {"cw": (0.20, 0.69), "fgsm": (0.38, 0.67), "pgd-linf": (0.92, 0.91), "pgd-l2": (0.00, 0.22)},
    "mnist-gauss": {"cw": (0.02, 0.12), "fgsm": (0.04, 0.44), "pgd-linf": (0.20, 0.52), "pgd-l2": (0.00, 0.00)},
    "cifar10-softmax": {"cw": (0.93, 0.84), "fgsm": (0.76, 0.84), "pgd-linf": (0.93, 1.00), "pgd-l2": (0.40, 0.96)},
    "cifar10-gauss-plain": {"cw": (0.09, 0.44), "fgsm": (0.43, 0.66), "pgd-linf": (0.88, 0.72), "pgd-l2": (0.21, 0.89)},
}

_ONE_RUN = "Each model is one training run, and robustness varies widely with the recipe."
_AUTHORS_WEIGHTS = (
    "On the authors' own MNIST weights, which are not part of this project, the quick search at L∞ 0.1 "
    "fools the Gauss network more often than softmax: 38.9% against 26.5%."
)

Status = Literal["Holds", "Partly", "Unclear", "Fails"]
Finding = tuple[Status, str]


class Claim(NamedTuple):
    claim: str
    status: Status
    evidence: str
    data: str  # the key of the data set that it was tested on
    models: tuple[str, ...]


class _Measured(NamedTuple):
    """An evaluation that has every stage that a claim may need."""

    whole: Evaluation
    clean: AccuracyResult
    paper: PaperResult


def _status(holds: bool) -> Status:
    return "Holds" if holds else "Fails"


def _fooled_less(ours: AttackResult, theirs: AttackResult) -> Status:
    """Unclear where the 95% intervals overlap."""
    (our_low, our_high), (their_low, their_high) = ours.fooled.interval, theirs.fooled.interval
    return "Holds" if our_high < their_low else "Fails" if their_high < our_low else "Unclear"


def _compare(
    gauss: Mapping[str, AttackResult], other: Mapping[str, AttackResult], titles: Mapping[str, str]
) -> Finding:
    statuses = {_fooled_less(gauss[name], other[name]) for name in titles}
    evidence = "; ".join(
        f"{title}: {gauss[name].fooled.count} against {other[name].fooled.count}" for name, title in titles.items()
    )
    status = statuses.pop() if len(statuses) == 1 else "Partly" if "Holds" in statuses else "Fails"
    totals = " and ".join(dict.fromkeys(f"{runs['fgsm'].fooled.total:,}" for runs in (gauss, other)))
    return status, f"Fooled, of {totals} images. {evidence}."


def _accuracy(gauss: _Measured, softmax: _Measured) -> Finding:
    assert gauss.clean.correct
    assert softmax.clean.correct
    ours, theirs = gauss.clean.correct.share, softmax.clean.correct.share
    return _status(ours >= theirs - 0.005), f"{ours:.2%} against {theirs:.2%}; half a point counts as a match."


def _modesty(gauss: _Measured, softmax: _Measured) -> Finding:
    ours, theirs = gauss.clean, softmax.clean
    return _status(ours.mean_confidence < theirs.mean_confidence), (
        f"Mean confidence {ours.mean_confidence:.2f} against {theirs.mean_confidence:.2f}. "
        f"Calibration error is {ours.calibration_error:.3f} against {theirs.calibration_error:.3f}."
    )


def _protocol(gauss: _Measured, softmax: _Measured) -> Finding:
    titles = {name: attack.title for name, attack in PAPER_ATTACKS.items()}
    return _compare(gauss.paper.protocol, softmax.paper.protocol, titles)


def _worst_case(gauss: _Measured, softmax: _Measured) -> Finding:
    status, evidence = _compare(gauss.paper.worst, softmax.paper.worst, {"pgd-linf": "Worst case at L∞ 0.1"})
    ours, theirs = (run.paper.worst["pgd-linf"].held for run in (gauss, softmax))
    return "Partly" if status == "Holds" and ours.share < theirs.share else status, (
        f"{evidence} Still accepted by their own class: {ours.count} against {theirs.count}."
    )


def _protocol_suffices(gauss: _Measured) -> Finding:
    protocol, worst = gauss.paper.protocol["pgd-linf"], gauss.paper.worst["pgd-linf"]
    return _status(_fooled_less(protocol, worst) != "Holds"), (
        f"At L∞ 0.1 its PGD fools {protocol.fooled.count} of {protocol.fooled.total:,} images, and pushes "
        f"{protocol.rejected.count} out to sea. Steering for wrong islands fools {worst.fooled.count}."
    )


def _timid_mistakes(gauss: _Measured, softmax: _Measured) -> Finding:
    ours, theirs = gauss.paper.worst["pgd-linf"], softmax.paper.worst["pgd-linf"]
    our_mean, their_mean = ours.mean_confidence or 0, theirs.mean_confidence or 0
    return _status(our_mean < their_mean), (
        f"In the worst case at L∞ 0.1, mean confidence {our_mean:.2f} against {their_mean:.2f}; "
        f"{ours.confident} against {theirs.confident} images are fooled with confidence above 0.5."
    )


def _beats_training(gauss: _Measured, adversarial: _Measured) -> Finding:
    status, evidence = _compare(gauss.paper.protocol, adversarial.paper.protocol, {"cw": "C&W", "fgsm": "FGSM"})
    ours, theirs = (run.paper.worst["fgsm"].fooled.count for run in (gauss, adversarial))
    return status, f"{evidence} In the worst case at L∞ 0.1: {ours} against {theirs}."


def _half_separates(gauss: _Measured) -> Finding:
    familiar, attacked = gauss.clean.confident.share, gauss.paper.attacked_outliers
    other = gauss.whole.outliers.get(DATA_SETS[gauss.whole.data].outliers["other"])
    if other is None:
        return "Unclear", "The strange images have not been measured."
    return _status(familiar > 0.5 > other.confident.share), (
        f"Above 0.5: {familiar:.1%} of {gauss.whole.title}; {other.confident.share:.1%} of {other.title}; "
        f"{attacked.confident.share:.1%} of {attacked.title}."
    )


def _theorem_one(softmax: _Measured) -> Finding:
    agreeing, count = softmax.clean.nearest_centroid_agrees or 0, softmax.clean.rejected.total
    return _status(agreeing == count), f"With its sign slip mended, {agreeing:,} of {count:,} decisions agree."


def _theorem_two(gauss: _Measured) -> Finding:
    proofs = gauss.whole.certificates
    if proofs is None or (gap := proofs.median_attack_over_radius) is None:
        return "Unclear", "No image has both a certificate and an attack."
    return "Holds" if gap < 10 else "Partly", (
        f"The proof is sound. The median certified radius is {floored(proofs.median_radius, 2)} in L2, and "
        f"the smallest attacks found are {gap:,.0f} times larger; within 10 times would count as useful."
    )


def _near_means_confused(gauss: _Measured) -> Finding:
    matrices = gauss.clean.matrices
    if matrices is None or (apart := matrices.centroid_distances) is None:
        return "Unclear", "The model has no centroids."
    confusions, names = matrices.confusions, gauss.whole.names_of(matrices)
    pairs = sorted(combinations(range(len(apart)), 2), key=lambda pair: apart[pair[0]][pair[1]])
    confused = max(pairs, key=lambda pair: confusions[pair[0]][pair[1]] + confusions[pair[1]][pair[0]])
    nearest, mixed = (" and ".join(names[k] for k in pair) for pair in (pairs[0], confused))
    rank = pairs.index(confused) + 1
    return "Holds" if rank == 1 else "Partly" if rank <= len(pairs) / 4 else "Fails", (
        f"The nearest centroids are {nearest}. Test images of {mixed} are confused most; "
        f"that pair ranks {rank} of {len(pairs)} by nearness."
    )


_ON_MNIST, _ON_CIFAR = ("mnist-gauss", "mnist-softmax"), ("cifar10-gauss-plain", "cifar10-softmax")
_HALF = "A confidence of 0.5 separates most strange images from most familiar ones"
# By data set: each claim, the models that it is tested on, and its test.
_CLAIMS: dict[str, list[tuple[str, tuple[str, ...], Any]]] = {
    "mnist": [
        ("Gauss networks are as accurate as softmax", _ON_MNIST, _accuracy),
        ("They are less confident", _ON_MNIST, _modesty),
        ("They are fooled less than softmax by the paper's four attacks", _ON_MNIST, _protocol),
        ("Those attacks show how often they can be fooled", _ON_MNIST[:1], _protocol_suffices),
        ("They are more robust than softmax in the worst case too", _ON_MNIST, _worst_case),
        ("When fooled, they are less sure of it", _ON_MNIST, _timid_mistakes),
        ("They beat adversarial training under C&W and FGSM", ("mnist-gauss", "mnist-at"), _beats_training),
        ("Softmax is a nearest-centroid classifier (Theorem 1)", _ON_MNIST[1:], _theorem_one),
        ("Gauss confidence gives a robustness certificate (Theorem 2)", _ON_MNIST[:1], _theorem_two),
        ("The classes with the nearest centroids are the ones confused", _ON_MNIST[:1], _near_means_confused),
    ],
    "fashion": [(_HALF, ("fashion-gauss-plain",), _half_separates)],
    "cifar10": [
        ("Gauss networks are as accurate as softmax", _ON_CIFAR, _accuracy),
        ("They are fooled less than softmax by the paper's four attacks", _ON_CIFAR, _protocol),
        ("They are more robust than softmax in the worst case too", _ON_CIFAR, _worst_case),
        (_HALF, _ON_CIFAR[:1], _half_separates),
    ],
}


def models_tested(data: str) -> list[str]:
    """The models on which a data set's claims are judged."""
    return list(dict.fromkeys(name for _, names, _ in _CLAIMS.get(data, ()) for name in names))


def claims(evaluations: Mapping[str, Evaluation]) -> Iterator[Claim]:
    """Each of the paper's claims that these evaluations, by model name, can test."""
    for data, listed in _CLAIMS.items():
        measured = {
            name: _Measured(each, each.accuracy, each.paper)
            for name, each in evaluations.items()
            if each.data == data and each.accuracy and each.paper
        }
        for claim, needed, test in listed:
            if all(name in measured for name in needed):
                status, evidence = test(*(measured[name] for name in needed))
                yield Claim(claim, status, evidence, data, needed)


def caveat(data: str) -> str:
    """What must be said beside a data set's claims."""
    return f"{_ONE_RUN} {_AUTHORS_WEIGHTS}" if data == "mnist" else _ONE_RUN
