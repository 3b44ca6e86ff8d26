"""Attack: step an image, or a crowd, across the islands."""

import math
from dataclasses import replace

import streamlit as st

from app.frontend import html
from app.frontend.payloads import Recording
from app.state import attack_traces, proofs, selected_image, url_state
from app.state.model_cache import Model
from app.state.selected_image import SelectedImage
from app.views.attack import attack_form
from app.widgets import attack_player, image_sources, map_panel, model_picker
from app.widgets.map_data import Map, budget_text
from gaussviz.attacks.trace import AttackConfig
from gaussviz.certificates.proof import NORMS
from gaussviz.formats import floored, stretch_text
from gaussviz.inference.prediction import Verdicts
from gaussviz.maps.projections import ExactView

MODES = {"one": "One image", "crowd": "Crowd"}
ALONE = "none"
_LIMITS = {
    "held": "it stays accepted and keeps its class",
    "class": "its nearest class cannot change, though it may be rejected",
    "unfooled": "no other class can accept it, though it may be rejected",
    "outlier": "it stays an outlier",
}


def show() -> None:
    model = model_picker.page_top(
        "Attack",
        "An attack, or everyday damage, changes the pixels step by step. Press Play or → to watch the point move.",
        "mnist-gauss-2d",
    )
    panel, picture = st.columns([1, 4.2], gap="medium")
    notices, stage = picture.container(gap="xsmall"), picture.container()
    with panel:
        mode = url_state.choice(
            url_state.segments, "Attack", "mode", MODES, label_visibility="collapsed", width="stretch"
        )
        crowded, controls = mode == "crowd", st.container()
        racers = [model, *_rival(model)]
        view = map_panel.chosen_view(racers, "crowd_view" if crowded else "trail_view")
        if not crowded:
            image_sources.random_buttons(model)
        expert = st.container()
    with notices:
        chosen = selected_image.current(model)
    verdicts = [] if crowded else [proofs.verdict(racer, chosen) for racer in racers]
    with controls:
        config = attack_form.controls(model, verdicts)
    with expert:
        size, config = _expert(model, config, crowded)
    if crowded and model.images(model.data) is None:
        with stage:
            _without_crowd(model, view)
        return
    with notices:
        if crowded:
            runs = [attack_player.crowd(racer, config, size, view, model) for racer in racers]
        else:
            _say_what_is_proven(model, chosen, verdicts[0], config)
            runs = []
            for racer, said in zip(racers, verdicts, strict=True):
                _forewarn(racer, chosen, said, config)
                runs.append(attack_player.single(racer, chosen, said, config, view))
    url_state.publish()
    identity = repr((chosen.key, config, crowded, size, view, [racer.key for racer in racers]))
    with stage:
        attack_player.play(
            runs,
            identity,
            config,
            lambda chart, shown: _crowd_footnote(shown, config) if crowded else _image_footnote(chosen, chart, config),
        )
    if not crowded and not config.is_damage:
        with notices:  # last, as a large network's proof takes longer than its first steps
            for racer, said in zip(racers, verdicts, strict=True):
                _judge_budget(racer, chosen, said, config)


def _rival(model: Model) -> list[Model]:
    if not (offered := model_picker.relatives(model)):
        return []
    options = {ALONE: "No other model"} | {name: name for name in offered}
    name = url_state.choice(st.selectbox, "Race against", "rival", options)
    return [] if name == ALONE else model_picker.open_all([offered[name]])


def _expert(model: Model, config: AttackConfig, crowded: bool) -> tuple[int, AttackConfig]:
    """The crowd's size, and `config` with its step size and seed."""
    if config.is_damage and not crowded:
        return 1, config
    with st.popover("Expert", icon=":material/tune:"):
        size = url_state.number(
            "Images in a crowd", "crowd", model.effort.crowd, 10, 1000, step=10, disabled=not crowded
        )
        if config.is_damage:
            return size, config
        stride = url_state.number(
            "Step size, in % of ε", "stride", 0, 0, 100, help="0 stands for 2.5 ε divided by the steps."
        )
        seed = url_state.number("Seed of a random start", "seed", 0, 0, 10**6, help="0 starts from the image itself.")
    return size, replace(config, step_size=stride / 100 * config.eps if stride else None, seed=seed or None)


def _without_crowd(model: Model, view: str) -> None:
    html.notice(
        f"A crowd is made of the test images of {model.title(model.data)}, which are not on this computer. "
        "“One image” works without them, on a sample photo or one of your own."
    )
    map_panel.show_map("map", map_panel.choose_map(model, view), "max(400px, 100vh - 340px)")


def _say_what_is_proven(model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig) -> None:
    """Of a model that is built to be certified, where the budget goes beyond its proof."""
    if config.is_damage or verdict.outlier or not model.is_certified:
        return
    norm = model.network.card.norms[-1]
    proof = proofs.quick(chosen, verdict)[norm] if verdict.voted else proofs.best(model, chosen, norm)
    reach = config.eps if config.ball.name == norm else config.ball.l2_reach(config.eps, chosen.image.numel())
    if (radius := proof.headline(outlier=False)) and radius < reach:
        chance = f", with probability {proof.probability:.1%}" if verdict.voted else ""
        beyond = f"allows up to {budget_text(reach)}" if math.isfinite(reach) else "is not limited to that"
        html.notice(
            f"It is proven{chance} that no change smaller than {NORMS[norm]} {floored(radius)} gives this "
            f"image another "
            f"class. This attack {beyond}, so it may succeed.",
            "proof",
        )


def _forewarn(model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig) -> None:
    """Whatever is known before the first step."""
    label = int(verdict.presumed_labels())
    if label == config.target:
        html.notice(
            f"{model.name} reads this image as {model.classes[label]} already, so the attack only strengthens that."
        )
    if not verdict.outlier and chosen.truth not in (None, model.classes[label]):
        html.notice(
            f"{model.name} is wrong from the start: the label is {chosen.truth}. "
            "“Held” means that it keeps its own answer."
        )


def _judge_budget(model: Model, chosen: SelectedImage, verdict: Verdicts, config: AttackConfig) -> None:
    label, ball = int(verdict.presumed_labels()), config.ball
    if limit := attack_traces.proven_limit(model, chosen.key, label, ball.name, config.eps, chosen.image):
        size = f"an {ball.symbol} change of {config.eps:.4g}"
        html.notice(f"This budget is provably too small for {model.name}: within {size}, {_LIMITS[limit]}.", "proof")
    elif 0 < config.eps < 1 / 255:
        html.notice("This budget is less than one grey level, so an 8-bit image cannot change at all.")


def _crowd_footnote(recording: Recording, config: AttackConfig) -> str:
    sentences = [
        "An image is held if its own class accepts it, rejected if none does, and fooled if a wrong class does."
    ]
    if not config.is_damage:
        sentences.append("These counts are this one attack's; the Compare page has the worst case.")
    if recording["detail"]["kind"] == "crowd" and any(recording["detail"]["faint"]):
        sentences.insert(0, "Images of the other classes are drawn faintly, and are counted too.")
    return " ".join(sentences)


def _image_footnote(chosen: SelectedImage, chart: Map, config: AttackConfig) -> str:
    sentences = [f"The image is {chosen.name}, and each step is judged as an 8-bit file."]
    if len(chosen.image) == 1:
        sentences.append("In the change, orange is lighter and blue darker.")
    if config.is_damage or (lipschitz := chart.model.predictor.lipschitz) >= attack_player.USEFUL_LEASH:
        return " ".join(sentences)
    allowed = f"The budget allows an L2 change of {budget_text(config.ball.l2_reach(config.eps, chosen.image.numel()))}"
    if isinstance(chart.view, ExactView):
        leash = f"which moves the point at most L = {stretch_text(lipschitz)} times as far: that is the dashed leash"
        return " ".join([*sentences, f"{allowed}, {leash}."])
    return " ".join([*sentences, f"{allowed}, and the two-island view shows how far that can move the point."])
