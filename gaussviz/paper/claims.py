"""The paper's claims, each judged on every seed of the shipped runs."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gaussviz.formats import Spread
from gaussviz.paper import claim_tests
from gaussviz.paper.claim_tests import Finding, NotMeasuredError, Status
from gaussviz.results import Evaluation

HOW_TO_READ = (
    "The figures of a claim's subject come first. Over several seeds, a figure is the median with its range, and "
    "“Holds” needs every seed to agree. “Unclear” means that the 95% intervals overlap, or that the seeds disagree."
)


class Claim(NamedTuple):
    claim: str
    status: Status
    evidence: str
    data: str  # the key of the data set that it was tested on
    seeds: dict[str, int]  # how many runs of each model it was tested on


class _Trial(NamedTuple):
    claim: str
    models: tuple[str, ...]
    test: Callable[..., Finding]  # of one run of each


_ACCURATE = "Gauss networks are as accurate as softmax"
_MODEST = "They are less confident"
_PROTOCOL = "They are fooled less than softmax by the paper's four attacks"
_SUFFICES = "Those attacks show how often they can be fooled"
_WORST = "They are more robust than softmax in the worst case too"
_TRAINING = "They beat adversarial training under C&W and FGSM"
_HALF = "A confidence of 0.5 separates most strange images from most familiar ones"
_MNIST = ("paper-mnist-gauss", "paper-mnist-softmax")
_CIFAR10, _CIFAR100 = ("cifar10-gauss-plain", "cifar10-softmax"), ("cifar100-gauss", "cifar100-softmax")
CLAIMS: dict[str, list[_Trial]] = {
    "mnist": [
        _Trial(_ACCURATE, _MNIST, claim_tests.as_accurate),
        _Trial(_MODEST, _MNIST, claim_tests.less_confident),
        _Trial(_PROTOCOL, _MNIST, claim_tests.fooled_less_by_protocol),
        _Trial(_SUFFICES, _MNIST[:1], claim_tests.protocol_suffices),
        _Trial(_WORST, _MNIST, claim_tests.fooled_less_at_worst),
        _Trial("When fooled, they are less sure of it", _MNIST, claim_tests.timid_mistakes),
        _Trial(_TRAINING, (_MNIST[0], "paper-mnist-at"), claim_tests.beats_adversarial_training),
        _Trial("Softmax is a nearest-centroid classifier (Theorem 1)", _MNIST[1:], claim_tests.theorem_one),
        _Trial("Gauss confidence gives a robustness certificate (Theorem 2)", _MNIST[:1], claim_tests.theorem_two),
        _Trial(
            "The classes with the nearest centroids are the ones confused", _MNIST[:1], claim_tests.near_means_confused
        ),
    ],
    "fashion": [_Trial(_HALF, ("paper-fashion-gauss",), claim_tests.half_separates)],
    "cifar10": [
        _Trial(_ACCURATE, _CIFAR10, claim_tests.as_accurate),
        _Trial(_PROTOCOL, _CIFAR10, claim_tests.fooled_less_by_protocol),
        _Trial(_SUFFICES, _CIFAR10[:1], claim_tests.protocol_suffices),
        _Trial(_WORST, _CIFAR10, claim_tests.fooled_less_at_worst),
        _Trial(_TRAINING, (_CIFAR10[0], "cifar10-at"), claim_tests.beats_adversarial_training),
        _Trial(_HALF, _CIFAR10[:1], claim_tests.half_separates),
        _Trial("DUQ is fooled more by smaller budgets", ("cifar10-duq",), claim_tests.fooled_more_by_less),
    ],
    "cifar100-sorted": [
        _Trial(
            "Gauss networks are nearly as accurate as softmax", _CIFAR100, partial(claim_tests.as_accurate, match=0.01)
        ),
        _Trial("DUQ fails with many classes", ("cifar100-duq", _CIFAR100[1]), claim_tests.collapses),
    ],
}
_OWN_RECIPES = "These are the paper's own network and schedule."
_COMPACT = (
    "These are compact networks with the paper's losses, not its ResNet-18. The Gauss and DUQ networks start from "
    "a finished softmax network, so they are not independent of it."
)
_BASIS = {
    "mnist": _OWN_RECIPES,
    "fashion": _OWN_RECIPES,
    "cifar10": _COMPACT,
    "cifar100-sorted": f"{_COMPACT} Unlike the paper's, this Gauss network keeps its centroids fixed.",
}


def _over_seeds(found: Sequence[Finding]) -> tuple[Status, str]:
    statuses = Counter(finding.status for finding in found)
    evidence = found[0].sentence.format(*map(Spread, zip(*(finding.figures for finding in found), strict=True)))
    if len(statuses) == 1:
        return found[0].status, evidence
    votes = ", ".join(f"{status} {count}" for status, count in statuses.most_common())
    return "Partly" if statuses.keys() == {"Holds", "Partly"} else "Unclear", f"{evidence} By seed: {votes}."


def judged(data: str, runs: Mapping[str, Sequence[Evaluation]]) -> Iterator[Claim]:
    """Those of a data set's claims that these runs can test. Seed meets seed, and a lone run meets every seed."""
    for claim, names, test in CLAIMS.get(data, ()):
        seeds = {name: len(runs.get(name, ())) for name in names}
        if all(seeds.values()):
            with suppress(NotMeasuredError):
                rounds = ([runs[name][seed % seeds[name]] for name in names] for seed in range(max(seeds.values())))
                yield Claim(claim, *_over_seeds([test(*each) for each in rounds]), data, seeds)


def tested_on(listed: Sequence[Claim]) -> str:
    """What must be said beside one data set's claims."""
    seeds = {name: count for claim in listed for name, count in claim.seeds.items()}
    models = ", ".join(f"{name} ({f'{count} seeds' if count > 1 else 'one run'})" for name, count in seeds.items())
    return f"Tested on {models}. {_BASIS[listed[0].data]}"
