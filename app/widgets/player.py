"""A recorded attack, packed for the player."""

import math
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from app.widgets import html
from app.widgets.maps import Map, numbers
from gaussviz.attacks.outcomes import Outcome, tally
from gaussviz.attacks.trace import AttackConfig, AttackTrace
from gaussviz.data.split import NO_CLASS
from gaussviz.maps.field import bulk
from gaussviz.reporting.formats import confidence_text

LIGHTER, DARKER = np.array([255, 169, 14]), np.array([63, 144, 218])
_CHANGE_SIDE = 128
_CURVES = 3  # of a model with many classes


def _lane(shown: Map, trace: AttackTrace, places: Tensor, **overlay: Any) -> dict[str, Any]:
    return {
        "title": shown.model.name,
        "map": shown.payload(faint=True, **overlay),
        "places": numbers(places),
        "outcomes": trace.outcomes.tolist(),
    }


def crowd(shown: Map, trace: AttackTrace) -> dict[str, Any]:
    places = shown.place(trace.features, trace.log_confidences)
    lane = _lane(shown, trace, places, focus=bulk(places.flatten(0, 1)).tolist())
    return lane | {"counts": [tally(frame) for frame in trace.outcomes]}


def _change_url(change: Tensor) -> str:
    """A change (C, H, W) from −1 to 1, on grey; or, for one channel, orange for lighter and blue for darker."""
    if len(change) > 1:
        return html.pixels_url(0.5 + change / 2, _CHANGE_SIDE)
    values = change[0].clamp(-1, 1).numpy()[..., None]
    pixels = np.abs(values) * np.where(values > 0, LIGHTER, DARKER)
    return html.data_url(html.encoded(Image.fromarray(pixels.astype(np.uint8))))


def _verdict(outcome: Outcome, classless: bool, true: bool) -> str:
    if outcome == Outcome.FOOLED and true:
        return "Put right"
    return "Outlier" if classless and outcome == Outcome.REJECTED else outcome.name.title()


def single(shown: Map, trace: AttackTrace, config: AttackConfig, radius: float, truth: int | None) -> dict[str, Any]:
    """`radius` is the image's certified one. An image that starts out misread may be pulled onto its `truth`."""
    model, images = shown.model, trace.first_images
    places, scores = shown.place(trace.features, trace.log_confidences), trace.log_confidences[:, 0]
    changes = images - images[0]
    magnification = math.floor(1 / float(changes.abs().max()) + 1e-3) if changes.any() else 1
    classless = bool(trace.labels[0] == NO_CLASS)
    frames = [
        {
            "image": html.pixels_url(image),
            "change": _change_url(change * magnification),
            "size": f"{config.ball.symbol} size {size:.3g}",
            "top": int(row.argmax()),
            "confidence": confidence_text(float(row.max())),
            "verdict": _verdict(Outcome(outcome), classless, int(row.argmax()) == truth),
        }
        for image, change, size, row, outcome in zip(
            images, changes, config.ball.size(changes), scores, trace.outcomes[:, 0].tolist(), strict=True
        )
    ]
    charted = list(range(len(model.classes)))
    if len(charted) > html.MANY_CLASSES:
        charted = list({*trace.pair(), *scores.amax(dim=0).topk(_CURVES).indices.tolist()})
    left = trace.left_island(model.network.head.log_tau) if model.has_sea else None
    landed = trace.fooled()
    moments = (("■", "leaves its island", left), ("◆", str(frames[landed or 0]["verdict"]).lower(), landed))
    events = sorted((step, glyph, what) for glyph, what, step in moments if step)
    reach = config.ball.l2_reach(config.eps, images[0].numel())
    discs = shown.disc(places[0, 0], reach, "leash", "leash:")
    discs += shown.disc(places[0, 0], radius, "certified", "certified:")
    return _lane(shown, trace, places, focus=numbers(places[:, 0]), discs=discs) | {
        "classes": [{"name": name, "colour": shown.colour(k)} for k, name in enumerate(model.classes)],
        "curves": [{"owner": k, "values": numbers(scores[:, k].exp(), 6)} for k in charted],
        "tau": model.tau if model.has_sea else None,
        "frames": frames,
        "magnification": magnification,
        "events": [{"glyph": glyph, "label": f"{what}, step {step}", "step": step} for step, glyph, what in events],
    }
