"""Numbers in words a person can picture. A certified figure is always rounded against us."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from statistics import NormalDist, median_low
from typing import Any

_Z = NormalDist().inv_cdf(0.975)


def floored(value: float, digits: int = 3) -> str:
    """`value` cut, never rounded up, to `digits` significant digits."""
    cut = Context(digits, ROUND_FLOOR).create_decimal(Decimal(repr(value))).normalize()
    return f"{cut:e}" if 0 < value < 1e-5 else f"{cut:f}"


def _large(value: Decimal) -> str:
    return f"{value:e}".replace("e+", "e")


def stretch_text(lipschitz: float) -> str:
    """L, which runs from 1 to beyond billions. It is an upper bound, so it is rounded up."""
    exact = Decimal(repr(lipschitz))
    if lipschitz < 1e6:
        return f"{exact.quantize(Decimal('0.001'), ROUND_CEILING):,f}"
    return _large(Context(3, ROUND_CEILING).create_decimal(exact))


def ceiled(value: float, digits: int = 3) -> str:
    """`value` rounded up, for the size of an attack."""
    return f"{Context(digits, ROUND_CEILING).create_decimal(Decimal(repr(value))).normalize():f}"


def ratio_text(ratio: float) -> str:
    if ratio < 1e6:
        return f"{ratio:.2f}" if ratio < 20 else f"{ratio:,.0f}"
    return _large(Context(2).create_decimal(ratio))


def size_text(size: float) -> str:
    """A budget or radius as people write it: 0.1, or 8/255."""
    in_levels = math.isclose(255 * size, round(255 * size), rel_tol=1e-6) and not math.isclose(size, round(size, 3))
    return f"{round(255 * size)}/255" if in_levels else f"{size:g}"


def linf_levels(radius: float, pixels: int) -> float:
    """What an L2 radius promises when every pixel may change, in grey levels."""
    return 255 * radius / math.sqrt(pixels)


def confidence_text(confidence: float) -> str:
    """Cut to three decimals and never rounded up, so that a rejected image's does not read as the threshold."""
    return f"{math.floor(1000 * confidence + 1e-6) / 1000:.3f}" if confidence >= 0.001 else "under 0.001"


def threshold_text(tau: float) -> str:
    """Rounded up, for the same reason."""
    return ceiled(round(tau, 9))


def counted(count: float, noun: str = "image") -> str:
    """Such as "1 image" and "1,200 images"."""
    return f"{count:,.0f} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def picture_radius(radius: float, pixels: int, colour: bool = False, linf: float = 0) -> str:
    """What an L2 change of this size looks like on an image of so many values. `linf` is an L∞ radius beside it."""
    unit, levels = ("colour value", "levels") if colour else ("pixel", "grey levels")
    if radius >= 1:
        flips = math.floor(radius**2)
        few = f"{flips} {unit}{'s' if flips > 1 else ''} turned from {'off to full' if colour else 'black to white'}"
    else:
        few = f"one {unit} changed by {floored(255 * radius, 2)} of its 255 {levels}"
    return f"{few}, or every {unit} changed by {floored(max(linf_levels(radius, pixels), 255 * linf), 2)} {levels}"


def interval(count: int, total: int) -> tuple[float, float]:
    """The 95% Wilson interval of a share. SciPy has it too, but takes a second to import."""
    middle, spread = count + _Z**2 / 2, _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    low, high = ((middle + side * spread) / (total + _Z**2) for side in (-1, 1))
    return low if count else 0.0, high if count < total else 1.0


def percent(count: int, total: int, *, proven: bool = False) -> str:
    """With as many decimals as the total bears out. A `proven` share is rounded down."""
    decimals = 2 if total > 1000 else 1
    scale = 100 * 10**decimals
    return f"{count * scale // total / scale if proven else count / total:.{decimals}%}"


def left_out_as(count: int, reason: str) -> str:
    return f"{counted(count)} {'was left out, as it' if count == 1 else 'were left out, as each'} {reason}."


def duration_text(seconds: float) -> str:
    if seconds < 55:
        return f"about {5 * max(1, math.ceil(seconds / 5))} seconds"
    return f"about {counted(round(seconds / 60), 'minute')}" if seconds < 5400 else f"about {seconds / 3600:.1f} hours"


def listed(names: Sequence[str], most: int) -> str:
    """The first few, and how many more there are."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


@dataclass(frozen=True)
class Spread:
    """One figure from several runs. It is formatted as "23 (20–31)": the median, and the range if there is one."""

    values: Sequence[Any]  # numbers, or words

    def __format__(self, form: str) -> str:
        if isinstance(self.values[0], str):
            return " / ".join(dict.fromkeys(self.values))
        low, middle, high = (format(pick(self.values), form) for pick in (min, median_low, max))
        return middle if low == high else f"{middle} ({low.removesuffix('%')}–{high})"
