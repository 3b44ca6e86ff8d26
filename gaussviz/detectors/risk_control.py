"""A threshold that promises an error rate among the images that it accepts (Learn then Test; Angelopoulos et al. 2021).

Each of a fixed grid of thresholds gets an exact binomial test. The 5% chance of a false promise is shared among a few
starting points, and a test that passes hands its share on to the next threshold (Wiens's fallback procedure, 2003).
Nothing is assumed about how errors depend on the score.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

DOUBT = 0.05
_GRID = np.geomspace(1e-6, 1e4, 2400)  # of outlier scores, 1% apart
_MOST_STARTS = 4
_SPARE = 1.15  # a start is put where this many more images are expected than it needs
_CURVE_POINTS = 60


def lower_bound(count: ArrayLike, total: ArrayLike) -> NDArray[np.float64]:
    """Of a share: one-sided at 95%, and exact (Clopper and Pearson)."""
    from scipy.special import betaincinv  # slow to import

    return np.where(np.greater(count, 0), betaincinv(count, np.subtract(total, count) + 1, DOUBT), 0)


def upper_bound(count: ArrayLike, total: ArrayLike) -> NDArray[np.float64]:
    return 1 - lower_bound(np.subtract(total, count), total)


def fewest_images(error: float, doubt: float = DOUBT) -> int:
    """That must be accepted, all of them rightly, to promise this error rate."""
    return math.ceil(math.log(doubt) / math.log1p(-error))


def _shares_of_doubt(guide: NDArray, count: int, error: float) -> NDArray:
    """For each threshold. Starts run from where just enough of `count` images are expected, to where most are."""
    starts = max(n for n in range(1, _MOST_STARTS + 1) if n == 1 or n * fewest_images(error, DOUBT / n) <= count)
    least = _SPARE * fewest_images(error, DOUBT / starts) / count
    levels = np.geomspace(least, max(least, 0.85), starts).clip(max=1)
    positions = _GRID.searchsorted(np.quantile(guide, levels)).clip(max=len(_GRID) - 1)
    return np.bincount(positions, minlength=len(_GRID)) * DOUBT / starts


def promising_threshold(scores: ArrayLike, wrong: ArrayLike, error: float, guide: ArrayLike) -> float | None:
    """The score up to which images may be accepted, so that at most `error` of those are wrong; None if there is none.

    scores, wrong: (N,), of images that nothing was fitted to.
    guide: the scores of any other familiar images. They only say where to start testing, and need no labels.
    """
    from scipy.special import bdtr

    order = np.asarray(scores).argsort()
    accepted = np.asarray(scores)[order].searchsorted(_GRID, side="right")
    errors = np.append(0, np.asarray(wrong)[order].cumsum())[accepted]
    best, most, level = None, 0, 0.0
    shares, chances = _shares_of_doubt(np.asarray(guide), len(order), error), bdtr(errors, accepted, error)
    for threshold, count, share, chance in zip(_GRID.tolist(), accepted, shares, chances, strict=True):
        level += share
        if not level or chance > level:
            level = 0
        elif count > most:
            best, most = threshold, count
    return best


def least_promise(scores: ArrayLike, wrong: ArrayLike, guide: ArrayLike, above: float) -> float | None:
    """About the lowest error rate `above` this one that these images can promise."""
    rates = (math.ceil(rate * 1000) / 1000 for rate in np.geomspace(above * 1.02, 0.9, 80))
    return next((rate for rate in rates if promising_threshold(scores, wrong, rate, guide)), None)


class RiskPoint(NamedTuple):
    accepted: float  # the share of the images
    error: float  # among those
    low: float  # its one-sided 95% bounds, for this point alone
    high: float


def risk_curve(scores: ArrayLike, wrong: ArrayLike) -> list[RiskPoint]:
    """The error among the least strange images, as more and more of them are accepted."""
    errors = np.asarray(wrong)[np.argsort(scores, kind="stable")].cumsum()
    counts = np.unique(np.linspace(0, len(errors), _CURVE_POINTS + 1).round().astype(int))[1:]
    found = errors[counts - 1]
    columns = counts / len(errors), found / counts, lower_bound(found, counts), upper_bound(found, counts)
    return [RiskPoint(*row) for row in np.column_stack(columns).round(5).tolist()]


def allowed_misses(count: int, miss: float) -> int:
    """How many of so many faulty images may pass, if at most `miss` of all such is to; −1 if even none is too many.

    A threshold just under the next one's score keeps that with 95% confidence (a tolerance limit; Wilks 1941).
    """
    from scipy.special import bdtr

    return int((bdtr(np.arange(count + 1), count, miss) <= DOUBT).sum()) - 1


class MissPoint(NamedTuple):
    false_alarms: float  # the share of the normal images that is not accepted as such
    missed: float  # the share of the others that is
    low: float  # its one-sided 95% bounds, for this point alone
    high: float


def miss_curve(normal: ArrayLike, others: ArrayLike) -> list[MissPoint]:
    """From outlier scores, which are infinite for an image whose nearest class is not the normal one."""
    good, bad = np.sort(normal), np.sort(others)
    limits = np.unique(np.concatenate([[-np.inf], good[np.isfinite(good)], bad[np.isfinite(bad)]]))
    limits = limits[np.unique(np.linspace(0, len(limits) - 1, 3 * _CURVE_POINTS).round().astype(int))]
    missed = bad.searchsorted(limits, side="right")
    alarms = 1 - good.searchsorted(limits, side="right") / len(good)
    columns = alarms, missed / len(bad), lower_bound(missed, len(bad)), upper_bound(missed, len(bad))
    return [MissPoint(*row) for row in np.column_stack(columns).round(5).tolist()]
