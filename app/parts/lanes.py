"""A recorded attack, packed for the player."""

import math
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from app import look
from app.maps import Map, numbers
from gaussviz.analysis.field import bulk
from gaussviz.analysis.journey import Journey, Plan
from gaussviz.analysis.wording import confidence_text
from gaussviz.attacks.outcomes import STRANGER, Outcome, tally

LIGHTER, DARKER = np.array([255, 169, 14]), np.array([63, 144, 218])
_CHANGE_SIDE = 128
_CURVES = 3  # of a model with many classes


def _lane(shown: Map, journey: Journey, places: Tensor, **overlay: Any) -> dict[str, Any]:
    return {
        "title": shown.model.name,
        "map": shown.payload(faint=True, **overlay),
        "places": numbers(places),
        "outcomes": journey.outcomes.tolist(),
    }


def crowd(shown: Map, journey: Journey) -> dict[str, Any]:
    places = shown.place(journey.features, journey.log_confidences)
    lane = _lane(shown, journey, places, focus=bulk(places.flatten(0, 1)).tolist())
    return lane | {"counts": [tally(frame) for frame in journey.outcomes]}


def _change_url(change: Tensor) -> str:
    """A change (C, H, W) from −1 to 1, on grey; or, for one channel, orange for lighter and blue for darker."""
    if len(change) > 1:
        return look.pixels_url(0.5 + change / 2, _CHANGE_SIDE)
    values = change[0].clamp(-1, 1).numpy()[..., None]
    pixels = np.abs(values) * np.where(values > 0, LIGHTER, DARKER)
    return look.data_url(look.encoded(Image.fromarray(pixels.astype(np.uint8))))


def _verdict(outcome: Outcome, stranger: bool, true: bool) -> str:
    if outcome == Outcome.FOOLED and true:
        return "Put right"
    return "Outlier" if stranger and outcome == Outcome.REJECTED else outcome.name.title()


def single(shown: Map, journey: Journey, plan: Plan, radius: float, truth: int | None) -> dict[str, Any]:
    """`radius` is the image's certified one. An image that starts out misread may be pulled onto its `truth`."""
    model, images = shown.model, journey.first_images
    places, scores = shown.place(journey.features, journey.log_confidences), journey.log_confidences[:, 0]
    changes = images - images[0]
    magnification = math.floor(1 / float(changes.abs().max()) + 1e-3) if changes.any() else 1
    stranger = bool(journey.labels[0] == STRANGER)
    frames = [
        {
            "image": look.pixels_url(image),
            "change": _change_url(change * magnification),
            "size": f"{plan.ball.symbol} size {size:.3g}",
            "top": int(row.argmax()),
            "confidence": confidence_text(float(row.max())),
            "verdict": _verdict(Outcome(outcome), stranger, int(row.argmax()) == truth),
        }
        for image, change, size, row, outcome in zip(
            images, changes, plan.ball.size(changes), scores, journey.outcomes[:, 0].tolist(), strict=True
        )
    ]
    charted = list(range(len(model.classes)))
    if len(charted) > look.MANY_CLASSES:
        charted = list({*journey.pair(), *scores.amax(dim=0).topk(_CURVES).indices.tolist()})
    left = journey.left_island(model.network.head.log_tau) if model.has_sea else None
    landed = journey.fooled()
    moments = (("■", "leaves its island", left), ("◆", str(frames[landed or 0]["verdict"]).lower(), landed))
    events = sorted((step, glyph, what) for glyph, what, step in moments if step)
    reach = plan.ball.l2_reach(plan.eps, images[0].numel())
    discs = shown.disc(places[0, 0], reach, "leash", "leash:")
    discs += shown.disc(places[0, 0], radius, "certified", "certified:")
    return _lane(shown, journey, places, focus=numbers(places[:, 0]), discs=discs) | {
        "classes": [{"name": name, "colour": shown.colour(k)} for k, name in enumerate(model.classes)],
        "curves": [{"owner": k, "values": numbers(scores[:, k].exp(), 6)} for k in charted],
        "tau": model.tau if model.has_sea else None,
        "frames": frames,
        "magnification": magnification,
        "events": [{"glyph": glyph, "label": f"{what}, step {step}", "step": step} for step, glyph, what in events],
    }
