"""The controls that make an attack's plan."""

import math

import streamlit as st

from app.state import attack_traces, url_state
from app.state.model_cache import Model
from gaussviz.attacks.geometry import LINF, Ball
from gaussviz.attacks.settings import METHODS, OBJECTIVES, check_eps, parse_eps
from gaussviz.attacks.trace import AttackConfig
from gaussviz.reporting.formats import linf_levels

MAX_STEPS = 200
NEAREST = "nearest"
_METHOD_HELP = """**FGSM** takes one step along the gradient's sign. **PGD** takes many small ones.
**L∞** limits the change to each pixel, and **L2** the length of the whole change.
**C&W** searches for the smallest change, and shows only its result."""
_OBJECTIVE_HELP = """**Push** climbs the model's own training loss, as the paper does; it mostly ends at sea.
**Pull** steers for a wrong island, which fools a Gauss network more often."""


def _budget(model: Model, ball: Ball) -> float:
    """Each norm has a budget of its own, because their sizes mean different things."""
    norm, shape = "linf" if ball is LINF else "l2", model.network.card.shape
    name = {"linf": "eps", "l2": "eps2"}[norm]
    eps = url_state.setting(name, model.sizes.usual[norm], lambda text: check_eps(parse_eps(text), ball, shape))
    end, step = model.sizes.sliders[norm]
    levels = f"{linf_levels(ball.l2_reach(eps, math.prod(shape)), math.prod(shape)):.3g}"
    meaning = f"{levels}/255 a pixel" if ball is LINF else f"{levels}/255 a pixel, if even"
    st.slider(f"Budget ε: {meaning}", 0.0, max(end, eps), step=step, format="%.3g", **url_state.bind(name, float(eps)))
    return eps


def controls(model: Model, *, must_pull: bool) -> AttackConfig:
    """`must_pull` where some image has no island to be pushed off."""
    titles = {name: method.title for name, method in METHODS.items() if not (must_pull and name == "cw")}
    default = attack_traces.default_config(model)
    left, right = st.columns([1.3, 1])
    method = url_state.choice(left.selectbox, "Method", "method", titles, default.method, help=_METHOD_HELP)
    stepped = method.startswith("pgd")
    with right:
        steps = url_state.number("Steps", "steps", model.effort.steps, 1, MAX_STEPS, disabled=not stepped)
    eps = _budget(model, METHODS[method].ball)
    offered = {"pull": OBJECTIVES["pull"]} if must_pull or method == "cw" else OBJECTIVES
    objective = url_state.choice(
        st.selectbox, "Objective", "objective", offered, default.objective, help=_OBJECTIVE_HELP
    )
    targets = {NEAREST: "The nearest wrong one"} | {str(k): name for k, name in enumerate(model.classes)}
    target = url_state.choice(st.selectbox, "Target class", "target", targets, disabled=objective == "push")
    aimed = objective == "pull" and target != NEAREST
    usual = round(2.5 * model.effort.steps) if method == "cw" else None
    return AttackConfig(method, eps, steps if stepped else usual, objective, int(target) if aimed else None)
