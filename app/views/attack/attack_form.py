"""The controls that make an attack's settings."""

import math

import streamlit as st

from app.frontend import html
from app.state import attack_traces, url_state
from app.state.model_cache import Model
from gaussviz.attacks.base import check_eps, parse_eps
from gaussviz.attacks.defaults import DIGITS
from gaussviz.attacks.geometry import LINF, Ball
from gaussviz.attacks.registry import ATTACKS
from gaussviz.attacks.trace import AttackConfig
from gaussviz.formats import linf_levels
from gaussviz.inference.prediction import Verdicts

MAX_STEPS = 200
NEAREST = "nearest"
OBJECTIVE_TITLES = {"push": "Push away from its class", "pull": "Pull toward another"}
# Where a budget's slider ends, and its step.
_SLIDERS = {"linf": ((0.5, 0.005), (32 / 255, 1 / 255)), "l2": ((6.0, 0.05), (6.0, 0.05))}  # for digits, and photos
_OBJECTIVE_HELP = """**Push** climbs the model's own training loss, as the paper does; it mostly ends rejected.
**Pull** steers for a wrong class, which fools a Gauss network more often."""


def _budget(model: Model, ball: Ball, default: AttackConfig) -> float:
    """Each norm has a budget of its own, because their sizes mean different things."""
    norm, shape = ball.name, model.network.card.shape
    name = {"linf": "eps", "l2": "eps2"}[norm]
    usual = default.eps if ball is default.ball else model.sizes.usual[norm]
    eps = url_state.setting(name, usual, lambda text: check_eps(parse_eps(text), ball, shape))
    end, step = _SLIDERS[norm][model.sizes is not DIGITS]
    levels = f"{linf_levels(ball.l2_reach(eps, math.prod(shape)), math.prod(shape)):.3g}"
    meaning = f"{levels}/255 a pixel" if ball is LINF else f"{levels}/255 a pixel, if even"
    st.slider(f"Budget ε: {meaning}", 0.0, max(end, eps), step=step, format="%.3g", **url_state.bind(name, float(eps)))
    return eps


def controls(model: Model, verdicts: list[Verdicts]) -> AttackConfig:
    """`verdicts` are each model's on the one image; a crowd has none."""
    must_pull, alone = any(verdict.outlier for verdict in verdicts), len(model.classes) == 1
    offered = {name: attack for name, attack in ATTACKS.items() if attack.takes_outliers or not (must_pull or alone)}
    titles = {name: attack.title for name, attack in offered.items()}
    explanation = "\n".join(f"- **{attack.title}** {attack.summary}." for attack in offered.values() if attack.summary)
    default = attack_traces.default_config(model, next(iter(verdicts), None))
    method = url_state.choice(st.selectbox, "Method", "method", titles, default.method, help=explanation)
    attack = offered[method]
    if attack.ball is None:
        html.note(f"Everyday damage, with a step for each severity. {attack.title} {attack.summary}.")
        return AttackConfig(method, math.inf, None, default.objective)
    eps = _budget(model, attack.ball, default)
    if attack.adjustable_steps:
        steps = url_state.number("Steps", "steps", default.steps or model.effort.steps, 1, MAX_STEPS)
    else:  # as much less than its usual as PGD's steps are for a large network
        steps = math.ceil(attack.steps * model.effort.steps / ATTACKS[default.method].steps)
    if alone:
        html.note("It tries to get an outlier accepted, and any other image rejected.")
        return AttackConfig(method, eps, steps, default.objective)
    objectives = OBJECTIVE_TITLES if attack.can_push and not must_pull else {"pull": OBJECTIVE_TITLES["pull"]}
    objective = url_state.choice(
        st.selectbox, "Objective", "objective", objectives, default.objective, help=_OBJECTIVE_HELP
    )
    targets = {NEAREST: "The nearest wrong one"} | {str(k): name for k, name in enumerate(model.classes)}
    usual = NEAREST if default.target is None else str(default.target)
    target = url_state.choice(st.selectbox, "Target class", "target", targets, usual, disabled=objective == "push")
    aimed = objective == "pull" and target != NEAREST
    return AttackConfig(method, eps, steps, objective, int(target) if aimed else None)
