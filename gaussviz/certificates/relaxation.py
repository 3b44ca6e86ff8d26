"""Linear bound propagation (CROWN; Zhang et al. 2018) round one image. docs/certificates.md explains it.

Everything is a *move*: a value's difference from what it is for the image itself, so biases drop out. Each layer
is a map (C, H, W), a dense layer is a convolution whose kernel covers its input, and ReLU and max-pooling are both
the maximum of a few candidates.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.certificates.intervals import Interval
from gaussviz.certificates.lipschitz import overlap
from gaussviz.certificates.steps import Convolution, Maximum, Patches, Scale, Step, Window, total

_WORK = 2e8  # coefficients that one relaxation may go through to narrow its layers; the rest keep their intervals
_VALUES_AT_ONCE = 2**20
_FIRST_ROWS = 16
_NEVER = -1e30  # padding, which is never the maximum


class Linearised(Protocol):
    def backward(self, outputs: Patches) -> tuple[Tensor, Tensor | float]:
        """Parts (C, kh, kw, h, w, R) of functions of the layer's input, and offsets (R,), that bound `outputs`."""


@dataclass(frozen=True)
class Level:
    """One layer's moves."""

    moves: Interval  # (C, H, W)
    reach: float  # a bound on their L2 norm, which may be infinite
    window: Window
    linearised: Linearised | None = None  # None for the image
    bends: bool = True  # whether its intervals can say more than the layers before it

    @property
    def sides(self) -> tuple[int, int]:
        return self.moves.lower.shape[1], self.moves.lower.shape[2]

    def largest(self, patches: Patches) -> Tensor:
        """(R,): a bound on each function, from the intervals or from the ball over the values that can help it."""
        coefficients = patches.coefficients
        terms = (coefficients * patches.under(self.moves.upper)).maximum(coefficients * patches.under(self.moves.lower))
        if math.isinf(self.reach):
            return total(terms)
        return total(terms).minimum(self.reach * total((coefficients * terms.sign()).square_()).sqrt())


class Envelope(NamedTuple):
    """A maximum over some of each window's K values: lower · move ≤ its move ≤ upper · move + offset."""

    value: Tensor  # (C, H, W), for the image itself
    moves: Interval  # (C, H, W)
    lower: Tensor  # (C, K, H, W)
    upper: Tensor
    offset: Tensor  # (C, H, W)


@dataclass(frozen=True)
class _Relaxed:
    envelope: Envelope
    window: Window
    excess: Tensor | None  # (C, H, W): the upper line is also passed by at most Σ excess · t, for some ‖t‖ ≤ 1

    def backward(self, outputs: Patches) -> tuple[Tensor, Tensor]:
        rising, falling = outputs.coefficients.clamp(min=0), outputs.coefficients.clamp(max=0)
        parts = rising[:, None] * outputs.under(self.envelope.upper)
        parts.addcmul_(falling[:, None], outputs.under(self.envelope.lower))
        offset = total(rising * outputs.under(self.envelope.offset))
        if self.excess is not None:
            offset = offset.minimum(total((rising * outputs.under(self.excess)).square_()).sqrt())
        return parts.unflatten(1, self.window.kernel), offset


def _windows(values: Tensor, step: Maximum, padding: float) -> Tensor:
    """(C, H, W) → (C, K, H', W')."""
    (top, left), (tall, wide), (down, across) = step.window.padding, step.window.kernel, step.window.stride
    padded = F.pad(values, (left, left + across, top, top + down), value=padding)
    windows = padded.unfold(1, tall, down).unfold(2, wide, across)[:, : step.sides[0], : step.sides[1]]
    return windows.flatten(3).movedim(3, 1)


def _range(form: Tensor, moves: Interval) -> Interval:
    """Of a linear function (C, K, H, W) of each window."""
    ends = form * moves.lower, form * moves.upper
    return Interval(torch.minimum(*ends).sum(dim=1), torch.maximum(*ends).sum(dim=1))


class Relaxation:
    """Linear bounds on a network for all images within `eps` of one."""

    def __init__(self, steps: list[Step], image: Tensor, eps: float, ball: bool) -> None:
        """`ball` says that `eps` is an L2 norm, and not L∞."""
        box = Interval.around(image, eps)
        self._levels = [Level(Interval(box.lower - image, box.upper - image), eps if ball else math.inf, Window())]
        self._work, self._widest = 0.0, 1
        self._allowance = _WORK / max(1, sum(isinstance(step, Maximum) for step in steps))
        for step in steps:
            self._levels.append(self._relax(step) if isinstance(step, Maximum) else self._pass(step))

    def largest(self, rows: Tensor) -> Tensor:
        """(R,): at least the largest value of each row (R, d) times the features' move."""
        shape = self._levels[-1].moves.lower.shape
        parts = (self._largest(Patches.whole(rows[part].T.reshape(*shape, -1))) for part in self._pieces(len(rows)))
        return torch.cat(list(parts))

    def _pieces(self, count: int) -> Iterator[slice]:
        """A few rows first, which show how many fit in the processor's cache."""
        first, size, self._widest = 0, _FIRST_ROWS, 1
        while first < count:
            yield slice(first, first + size)
            first, size = first + size, max(_FIRST_ROWS, _VALUES_AT_ONCE // self._widest)

    def _largest(self, patches: Patches) -> Tensor:
        """(R,), for functions of the newest level. Every level on the way back gives a bound, and the best counts."""
        offset: Any = 0.0
        bounds = []
        for depth, level in reversed(list(enumerate(self._levels))):
            if level.bends:
                bounds.append(offset + level.largest(patches))
            if level.linearised:
                parts, more = level.linearised.backward(patches)
                offset, self._widest = offset + more, max(self._widest, parts[..., 0].numel())
                self._work += parts.numel() * (1 + len(patches.coefficients) / 64 * (not level.bends))
                patches = Patches.behind(parts, patches.top, patches.left, level.window, self._levels[depth - 1].sides)
        return torch.stack(bounds).amin(dim=0)

    def _pass(self, step: Convolution | Scale) -> Level:
        before = self._levels[-1]
        reach = before.reach * step.stretch if math.isfinite(before.reach) else math.inf
        return Level(step.moves(before.moves, before.reach), reach, step.window, step, bends=False)

    def _relax(self, step: Maximum) -> Level:
        """Take the candidates two at a time, as max(a, b) = a + relu(b − a), until one is left."""
        values = _windows(step.inputs, step, _NEVER)
        moves = Interval(*(_windows(end, step, 0) for end in self._levels[-1].moves))
        forms = [form.expand_as(values) for form in step.candidates]
        zero = torch.zeros_like(values[:, 0])
        candidates = [Envelope((form * values).sum(dim=1), _range(form, moves), form, form, zero) for form in forms]
        floor = torch.stack([each.value + each.moves.lower for each in candidates]).amax(dim=0)
        queue = list(candidates)
        while len(queue) > 1:
            pairs = zip(queue[::2], queue[1::2], strict=False)
            queue = [self._merge(step, *two, moves, floor) for two in pairs] + queue[len(queue) // 2 * 2 :]
        reach = self._levels[-1].reach * math.sqrt(overlap(step.window.kernel, step.window.stride))
        excess = reach * _steepest_excess(queue[0], candidates) if math.isfinite(reach) else None
        return Level(queue[0].moves, reach, step.window, _Relaxed(queue[0], step.window, excess))

    def _merge(self, step: Maximum, a: Envelope, b: Envelope, moves: Interval, floor: Tensor) -> Envelope:
        """The envelope of max(a, b). Where both are always below `floor`, another candidate wins anyway."""
        lead = b.value - a.value
        forms, offsets = (b.upper - a.lower, a.upper - b.lower), (b.offset, a.offset)
        gains = torch.stack([b.moves.upper - a.moves.lower, a.moves.upper - b.moves.lower])  # of b on a, and of a on b
        gains = gains.minimum(torch.stack([_range(form, moves).upper for form in forms]) + torch.stack(offsets))
        matters = torch.maximum(a.value + a.moves.upper, b.value + b.moves.upper) > floor
        self._narrow(step, gains, torch.stack(forms), torch.stack(offsets), _chord(lead, gains)[1] * matters)
        slope, offset = _chord(lead, gains)
        value, ahead = torch.maximum(a.value, b.value), ((lead.sign() + 1) / 2)[:, None]
        a_moves = a.moves.intersect(Interval(b.moves.lower - gains[0], b.moves.upper + gains[1]))
        b_moves = b.moves.intersect(Interval(a.moves.lower - gains[1], a.moves.upper + gains[0]))
        ends = (
            torch.maximum(x + (a.value - value), y + (b.value - value)) for x, y in zip(a_moves, b_moves, strict=True)
        )
        lower, upper = a.lower.lerp(b.lower, ahead), a.upper.lerp(b.upper, slope[:, None])
        return Envelope(value, Interval(*ends), lower, upper, a.offset.lerp(b.offset, slope) + offset)

    def _narrow(self, step: Maximum, gains: Tensor, forms: Tensor, offsets: Tensor, looseness: Tensor) -> None:
        """Lower `gains` (2, C, H, W) in place by going back to the image, loosest first, while the work allows."""
        order = looseness.flatten().argsort(descending=True, stable=True)[: int((looseness > 0).sum())]
        limit = self._work + self._allowance / (len(step.candidates) - 1)
        for part in self._pieces(2 * len(order)):
            rows = torch.arange(part.start, min(part.stop, 2 * len(order)), device=order.device)
            side, place, (height, width) = rows % 2, order[rows // 2], step.sides
            channel, top, left = place // (height * width), place // width % height, place % width
            parts = forms.new_zeros(*forms.shape[1:3], len(rows))
            parts[channel, :, rows - part.start] = forms[side, channel, :, top, left]
            parts = parts.view(len(parts), *step.window.kernel, 1, 1, -1)
            found = self._largest(Patches.behind(parts, top, left, step.window, self._levels[-1].sides))
            at = (side, channel, top, left)
            gains[at] = gains[at].minimum(found + offsets[at])
            if self._work > limit:
                return


def _chord(lead: Tensor, gains: Tensor) -> tuple[Tensor, Tensor]:
    """The line above relu(lead + move), for a move from −gains[1] to gains[0]: its slope, and its gap at no move."""
    above, below = (lead + gains[0]).clamp(min=0), (gains[1] - lead).clamp(min=0)
    undecided = (above > 0) & (below > 0)
    slope = torch.where(undecided, above / (above + below), (above > 0).to(lead))
    return slope, torch.where(undecided, slope * (below + lead) - lead.clamp(min=0), 0).clamp(min=0)


def _steepest_excess(envelope: Envelope, candidates: list[Envelope]) -> Tensor:
    """(C, H, W): the most by which the maximum passes upper · move, for each unit of its window's L2 move.

    A candidate that starts g behind passes it by at most ‖its form − upper‖ t − g after a move of t, and never by
    more than the offset. The ratio to t is largest where those two meet.
    """
    offset = envelope.offset
    rates = (
        (each.upper - envelope.upper).norm(dim=1) * offset / (offset + (envelope.value - each.value)).clamp(min=1e-300)
        for each in candidates
    )
    return torch.stack(list(rates)).amax(dim=0)
