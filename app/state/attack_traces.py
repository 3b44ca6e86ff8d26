"""Recorded attacks, which all visitors share."""

from torch import Tensor

from app.state.model_cache import Model, cached
from app.state.selected_image import SelectedImage
from app.widgets import maps
from gaussviz.attacks.defaults import default_eps
from gaussviz.attacks.registry import DEFAULT_ATTACK, attack_named
from gaussviz.attacks.trace import AttackConfig, AttackTrace, trace_attack
from gaussviz.certificates.registry import proven_against
from gaussviz.inference.predictor import Verdicts
from gaussviz.listener import QUIET, Listener


@cached(24)
def _recording(model: Model, key: str, config: AttackConfig) -> list[AttackTrace]:
    """A box for the trace. It is filled outside the cache, so that the page can show its progress."""
    return []


def of_crowd(
    model: Model, key: str, images: Tensor, labels: Tensor, config: AttackConfig, listener: Listener
) -> AttackTrace:
    if not (box := _recording(model, key, config)):
        box.append(
            trace_attack(model.network, images, labels, config, model.predictor if len(images) == 1 else None, listener)
        )
    return box[0]


def of_one(
    model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig, listener: Listener = QUIET
) -> AttackTrace:
    labels = verdict.presumed_labels(chosen.label_in(model))
    return of_crowd(model, f"{chosen.key} {int(labels)}", chosen.image[None], labels, config, listener)


@cached(256)
def proven_limit(model: Model, image_key: str, label: int, norm: str, eps: float, _image: Tensor) -> str | None:
    """What no attack within this budget can do to the image."""
    return proven_against(model.predictor, _image, label, norm, eps)


def default_config(model: Model) -> AttackConfig:
    eps = default_eps(model.network, attack_named(DEFAULT_ATTACK))
    return AttackConfig(DEFAULT_ATTACK, eps, model.effort.steps, "pull")


def prefetch(model: Model, chosen: SelectedImage, verdict: Verdicts) -> None:
    """Record the usual attack while the visitor is still reading, so that the Attack page opens at once."""
    if model.effort.brisk:
        trace = of_one(model, chosen, verdict, default_config(model))
        maps.exact_map(model, trace.pair(), trace.features[:, 0])
