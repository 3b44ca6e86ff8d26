"""The tests behind the paper's claims. Each takes one run of every model that it compares, the subject first."""

from collections.abc import Mapping
from itertools import combinations
from typing import Literal, NamedTuple, TypeVar

from gaussviz.data.sets import DATA_SETS
from gaussviz.paper.protocol import PAPER_ATTACKS, PAPER_EPS
from gaussviz.results import AttackResult, Evaluation, Share

T = TypeVar("T")
Status = Literal["Holds", "Partly", "Unclear", "Fails"]


class Finding(NamedTuple):
    """The figures stay apart from the sentence, so that several seeds' can be told as one."""

    status: Status
    sentence: str  # for str.format
    figures: tuple[float | str, ...]


class NotMeasuredError(Exception):
    """An evaluation lacks a stage that a test needs."""


def _measured(result: T | None) -> T:
    if result is None:
        raise NotMeasuredError
    return result


def _correct(run: Evaluation) -> float:
    return _measured(_measured(run.accuracy).correct).share


def _protocol(run: Evaluation) -> dict[str, AttackResult]:
    return _measured(run.paper).protocol


def _worst(run: Evaluation) -> AttackResult:
    return _measured(_measured(run.paper).worst.get("pgd-linf"))


def _status(holds: bool) -> Status:
    return "Holds" if holds else "Fails"


def _is_less(ours: Share, theirs: Share) -> Status:
    """Unclear where the 95% intervals overlap."""
    (our_low, our_high), (their_low, their_high) = ours.interval, theirs.interval
    return "Holds" if our_high < their_low else "Fails" if their_high < our_low else "Unclear"


def _fooled_less(pairs: Mapping[str, tuple[AttackResult, AttackResult]]) -> Finding:
    """Whether the first of each titled pair is fooled less than the second."""
    statuses = {_is_less(ours.fooled, theirs.fooled) for ours, theirs in pairs.values()}
    status = statuses.pop() if len(statuses) == 1 else "Partly" if "Holds" in statuses else "Fails"
    runs = [run for pair in pairs.values() for run in pair]
    totals = " and ".join(dict.fromkeys(f"{run.fooled.total:,}" for run in runs))
    sentence = "; ".join(f"{title}: {{}} against {{}}" for title in pairs)
    return Finding(status, f"Fooled, of {{}} images. {sentence}.", (totals, *(run.fooled.count for run in runs)))


def _extended(finding: Finding, sentence: str, *figures: float) -> Finding:
    return Finding(finding.status, f"{finding.sentence} {sentence}", (*finding.figures, *figures))


def as_accurate(gauss: Evaluation, softmax: Evaluation, match: float = 0.005) -> Finding:
    ours, theirs = _correct(gauss), _correct(softmax)
    sentence = "{:.2%} against {:.2%}; a gap of up to {:.1%} counts as a match."
    return Finding(_status(ours >= theirs - match), sentence, (ours, theirs, match))


def less_confident(gauss: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = _measured(gauss.accuracy), _measured(softmax.accuracy)
    return Finding(
        _status(ours.mean_confidence < theirs.mean_confidence),
        "Mean confidence {:.2f} against {:.2f}. Calibration error is {:.3f} against {:.3f}.",
        (ours.mean_confidence, theirs.mean_confidence, *(_measured(each.calibration_error) for each in (ours, theirs))),
    )


def _by_protocol(ours: Evaluation, theirs: Evaluation, *names: str) -> Finding:
    return _fooled_less({PAPER_ATTACKS[name].title: (_protocol(ours)[name], _protocol(theirs)[name]) for name in names})


def fooled_less_by_protocol(gauss: Evaluation, softmax: Evaluation) -> Finding:
    return _by_protocol(gauss, softmax, *PAPER_ATTACKS)


def fooled_less_at_worst(gauss: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = _worst(gauss), _worst(softmax)
    finding = _fooled_less({"Worst case at L∞ 0.1": (ours, theirs)})
    if finding.status == "Holds" and ours.held.share < theirs.held.share:
        finding = finding._replace(status="Partly")
    return _extended(finding, "Still accepted by their own class: {} against {}.", ours.held.count, theirs.held.count)


def protocol_suffices(gauss: Evaluation) -> Finding:
    protocol, worst = _protocol(gauss)["pgd-linf"], _worst(gauss)
    return Finding(
        _status(_is_less(protocol.fooled, worst.fooled) != "Holds"),
        "At L∞ 0.1 its PGD fools {} of {:,} images, and gets {} rejected. Steering for a wrong class fools {}.",
        (protocol.fooled.count, protocol.fooled.total, protocol.rejected.count, worst.fooled.count),
    )


def timid_mistakes(gauss: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = _worst(gauss), _worst(softmax)
    our_mean, their_mean = ours.mean_confidence or 0, theirs.mean_confidence or 0
    return Finding(
        _status(our_mean < their_mean),
        "In the worst case at L∞ 0.1, mean confidence {:.2f} against {:.2f}; "
        "{} against {} images are fooled with confidence above 0.5.",
        (our_mean, their_mean, ours.confident, theirs.confident),
    )


def beats_adversarial_training(gauss: Evaluation, adversarial: Evaluation) -> Finding:
    worst = (_worst(run).fooled.count for run in (gauss, adversarial))
    return _extended(
        _by_protocol(gauss, adversarial, "cw", "fgsm"), "In the worst case at L∞ 0.1: {} against {}.", *worst
    )


def half_separates(gauss: Evaluation) -> Finding:
    familiar, attacked = _measured(gauss.accuracy).confident.share, _measured(gauss.paper).attacked_outliers
    other = _measured(gauss.outliers.get(DATA_SETS[gauss.data].outliers["other"]))
    return Finding(
        _status(familiar > 0.5 > other.confident.share),
        "Above 0.5: {:.1%} of {}; {:.1%} of {}; {:.1%} of {}.",
        (familiar, gauss.title, other.confident.share, other.title, attacked.confident.share, attacked.title),
    )


def theorem_one(softmax: Evaluation) -> Finding:
    clean = _measured(softmax.accuracy)
    agreeing, count = clean.nearest_centroid_agrees or 0, clean.rejected.total
    sentence = "With its sign slip mended, {:,} of {:,} decisions agree."
    return Finding(_status(agreeing == count), sentence, (agreeing, count))


def theorem_two(gauss: Evaluation) -> Finding:
    proofs = _measured(gauss.certificates)
    gap = _measured(proofs.lipschitz_gap)
    return Finding(
        "Holds" if gap < 10 else "Partly",
        "The proof is sound. In the median of {:,} images, the smallest attack found is {:,.0f} times as large as the "
        "radius that it proves; within 10 times would count as useful.",
        (len(proofs.smallest_attacks), gap),
    )


def near_means_confused(gauss: Evaluation) -> Finding:
    matrices = _measured(_measured(gauss.accuracy).matrices)
    apart, confusions, names = (
        _measured(matrices.centroid_distances),
        matrices.confusions,
        matrices.named(gauss.classes),
    )
    pairs = sorted(combinations(range(len(apart)), 2), key=lambda pair: apart[pair[0]][pair[1]])
    confused = max(pairs, key=lambda pair: confusions[pair[0]][pair[1]] + confusions[pair[1]][pair[0]])
    rank = pairs.index(confused) + 1
    return Finding(
        "Holds" if rank == 1 else "Partly" if rank <= len(pairs) / 4 else "Fails",
        "The nearest centroids are {}. Test images of {} are confused most; that pair ranks {} of {} by nearness.",
        (*(" and ".join(names[k] for k in pair) for pair in (pairs[0], confused)), rank, len(pairs)),
    )


def fooled_more_by_less(duq: Evaluation) -> Finding:
    """The paper's budget, against whichever smaller one fools most."""
    pairs = {}
    for name in ("fgsm", "pgd-linf"):
        smaller = [run for run in duq.paper_sweep_of(name) if (run.eps or 0) < PAPER_EPS]
        most = _measured(max(smaller, key=lambda run: run.fooled.count, default=None))
        pairs[f"{most.title} at {PAPER_EPS:g} and at {most.eps:g}"] = _protocol(duq)[name], most
    worst = _worst(duq).fooled.count
    return _extended(_fooled_less(pairs), "The worst case at 0.1, which may use any smaller change, fools {}.", worst)


def collapses(duq: Evaluation, softmax: Evaluation) -> Finding:
    ours, theirs = _correct(duq), _correct(softmax)
    return Finding(
        "Holds" if ours < theirs / 2 else "Partly" if ours < theirs - 0.05 else "Fails",
        "Accuracy {:.2%} against softmax's {:.2%}; under half of that counts as failing, and 5 points less as partly.",
        (ours, theirs),
    )
