"""How a network's images are resized and normalised: finding that out from labelled ones, and saying it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.data.images import Split
from gaussviz.data.prepare.library_transform import Crop, LibraryTransform
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources import Source
from gaussviz.data.sources.pixel_cache import PixelCache, refitted, sides_of_some
from gaussviz.errors import Message, Setting, settings
from gaussviz.listener import Listener
from gaussviz.models.foreign.library import InputSpec

_MODES = {"crop": "center", "squash": "squash", "pad": "border"}  # each `resize`, and its `crop_mode`
RESIZES = tuple(_MODES)
RESIZE_WORDS = {"crop": "cropped to their centre", "squash": "squashed whole", "pad": "padded to fit"}
_TRIED = (128, 400)  # images: the fewest, for a large network, and the most
_SCREENED = 12  # wrong images, and as many right ones, on which every candidate is tried first
_FINALISTS = 3
_CLEARLY = 2.5  # standard errors of a sign test: 7 images won and none lost, or 15 and 3
_MUCH_CUT = 0.2  # of an image, beyond any margin


def resize_of(crop: Crop) -> str:
    mode = crop.crop_mode if isinstance(crop, LibraryTransform) else "center"
    return next(resize for resize in RESIZES if _MODES[resize] == mode)


def resized_by(resize: str, share: float = 1) -> LibraryTransform:
    """As torchvision's Resize and CenterCrop do it by default."""
    return LibraryTransform.model_validate({"library": "torchvision", "crop_pct": share, "crop_mode": _MODES[resize]})


def own_resize(resize: str) -> LibraryTransform:
    """For a model that is trained here."""
    mode = _MODES[resize]
    return LibraryTransform.model_validate(
        {"library": "gaussviz", "crop_pct": 1, "crop_mode": mode, "interpolation": "bicubic"}
    )


def share_cut(sides: list[tuple[int, int]], shape: tuple[int, ...]) -> float:
    """Of a typical image with these `sides`, by a crop to the proportions of `shape` (..., H, W)."""
    ratios = torch.tensor([height * shape[-1] / (width * shape[-2]) for height, width in sides] or [1.0])
    return float(1 - torch.minimum(ratios, 1 / ratios).median())


def clearly_better(after: Tensor, before: Tensor, errors: float) -> bool:
    """In a sign test, by so many standard `errors`. Both are (N,), and say which images came out right."""
    won, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return won - lost > errors * math.sqrt(won + lost)


def _numbers(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:.4g}" for value in (values if len(set(values)) > 1 else values[:1]))


def in_words(spec: InputSpec) -> str:
    share = spec.crop.crop_pct if isinstance(spec.crop, LibraryTransform) else spec.crop
    margin = f" ({share:.1%} of a side)" if share < 1 else ""
    plain = set(spec.mean) == {0} and set(spec.std) == {1}
    levels = "pixels from 0 to 1" if plain else f"mean {_numbers(spec.mean)} and std {_numbers(spec.std)}"
    return f"images of {' × '.join(map(str, spec.shape))}, {RESIZE_WORDS[resize_of(spec.crop)]}{margin}, with {levels}"


class Unsaid(NamedTuple):
    """What neither the user nor the network's publisher has said, so that it may be tried."""

    resize: bool
    levels: bool
    size: bool
    other_shape: Shape | None = None  # the images' own, where the network takes that too


def say_what_is_used(spec: InputSpec, unsaid: Unsaid, source: Source, listener: Listener) -> None:
    left_out = {"size": unsaid.size, "resize": unsaid.resize, "mean": unsaid.levels, "std": unsaid.levels}
    options = settings([name for name in left_out if left_out[name]], "or")
    remedy = Message(": if it was trained on others, give ", options) if options else ""
    listener.note(Message(f"The network gets {in_words(spec)}", remedy, "."))
    cropped = unsaid.resize and resize_of(spec.crop) == "crop"
    if cropped and (cut := share_cut(sides_of_some(source), spec.shape)) > _MUCH_CUT:
        cause = f"Cropping cuts off {cut:.0%} of a typical image: if the network was trained on whole ones, "
        listener.note(Message(cause, "as with Resize((H, W)), give ", Setting("resize", "squash"), "."))


@dataclass
class Trial:
    """A few training images, and which of them a network gets right."""

    answer: Callable[[Tensor], Tensor]  # normalised images → their classes
    source: Source
    found: PixelCache
    images: Split  # as `usual` makes them, with labels that number the network's outputs
    usual: InputSpec
    _pixels: dict[tuple[Shape, Crop], dict[int, Tensor]] = field(default_factory=dict)  # of one framing, by position
    _right: dict[InputSpec, dict[int, bool]] = field(default_factory=dict)

    @staticmethod
    def size(batch: int) -> int:
        return min(max(4 * batch, _TRIED[0]), _TRIED[1])

    def pixels(self, spec: InputSpec, positions: list[int]) -> Tensor:
        if (framing := (spec.shape, spec.crop)) == (self.usual.shape, self.usual.crop):
            return self.images.take(torch.tensor(positions)).images
        self._pixels = {framing: (kept := self._pixels.get(framing, {}))}
        if new := [position for position in positions if position not in kept]:
            kept |= dict(zip(new, refitted(self.source, self.found, self.images.rows[new], *framing), strict=True))
        return torch.stack([kept[position] for position in positions])

    def right(self, spec: InputSpec, positions: list[int] | None = None) -> Tensor:
        """(N,), by default for all the images."""
        positions = list(range(len(self.images))) if positions is None else positions
        known = self._right.setdefault(spec, {})
        if new := [position for position in positions if position not in known]:
            answers = self.answer(spec.normalised(self.pixels(spec, new)))
            known |= dict(zip(new, (answers == self.images.labels[new]).tolist(), strict=True))
        return torch.tensor([known[position] for position in positions])

    def best(self, start: InputSpec, candidates: Iterator[InputSpec]) -> InputSpec:
        """`start`, unless a candidate is clearly better. Of equals the first is taken, so the usual ones come first."""
        before = self.right(start)
        if not clearly_better(torch.ones_like(before), before, _CLEARLY):
            return start
        wrong, right = (marked.nonzero()[:_SCREENED, 0].tolist() for marked in (~before, before))
        gains = {spec: int(self.right(spec, wrong + right).sum()) - len(right) for spec in candidates}
        finalists = sorted((spec for spec in gains if gains[spec] >= len(wrong) / 3), key=lambda spec: -gains[spec])
        better = [spec for spec in finalists[:_FINALISTS] if clearly_better(self.right(spec), before, _CLEARLY)]
        return max(better, key=lambda spec: int(self.right(spec).sum()), default=start)


def _levels(trial: Trial, spec: InputSpec) -> Iterator[InputSpec]:
    """None; ImageNet's; −1 to 1; the images' own, as for MNIST and CIFAR; and 0 to 255."""
    pixels = trial.pixels(spec, list(range(len(trial.images))))
    own = [tuple(round(value, 3) for value in part.tolist()) for part in torch.std_mean(pixels, dim=(0, 2, 3))[::-1]]
    imagenet = InputSpec().with_channels(spec.shape[0])
    for mean, std in (((0,), (1,)), (imagenet.mean, imagenet.std), ((0.5,), (0.5,)), own, ((0,), (1 / 255,))):
        if all(std):
            yield replace(spec, mean=mean, std=std)


def _framings(spec: InputSpec) -> Iterator[InputSpec]:
    for crop in (*map(resized_by, ("squash", "crop")), resized_by("crop", 0.875), resized_by("pad")):
        yield replace(spec, crop=crop)


def _sizes(spec: InputSpec, shape: Shape, levels: bool) -> Iterator[InputSpec]:
    """A module of timm's knows the size that it was published for, and not the one that it was trained at since."""
    yield (resized := replace(spec, shape=shape, crop=1))
    if levels:
        yield replace(resized, mean=(0,), std=(1,))


def best_input(trial: Trial, unsaid: Unsaid, listener: Listener) -> InputSpec:
    """One thing is changed at a time, and only where that is clearly better. The normalisation matters most."""
    listener.stage("Checking how the images are prepared", 0)
    start = trial.usual
    if unsaid.other_shape:
        start = trial.best(start, _sizes(start, unsaid.other_shape, unsaid.levels))
    best = trial.best(start, _levels(trial, start)) if unsaid.levels else start
    if unsaid.resize and (framed := trial.best(best, _framings(best))) != best:
        best = framed
        if unsaid.levels:  # they were chosen on the wrong pixels
            again = trial.best(start := replace(start, crop=framed.crop), _levels(trial, start))
            best = framed if clearly_better(trial.right(framed), trial.right(again), 0) else again
    if best != trial.usual:
        before, after = (int(trial.right(spec).sum()) for spec in (trial.usual, best))
        listener.note(
            f"Of {len(trial.images)} training images the network gets {before} right as {in_words(trial.usual)}, "
            f"and {after} as {in_words(best)}, so that is used."
        )
    return best
