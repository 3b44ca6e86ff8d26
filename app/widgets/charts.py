"""The ordinary charts. Plotly reads a little HTML in its labels, so every name is escaped on the way in."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
import streamlit as st

from app.frontend import html
from gaussviz.detectors.metrics import Detection, Histogram
from gaussviz.jobs.tracking import Snapshot
from gaussviz.reporting.curves import Curve
from gaussviz.store.runs import EpochMetrics

FAMILIAR, STRANGE, GUIDE = "#1b97ac", "#e76300", "#8497a8"
_SYMBOLS = {"●": "circle", "■": "square", "▲": "triangle-up", "◆": "diamond", "▼": "triangle-down"}
_STROKES = {
    "held": (html.OUTCOME_COLOURS["held"], "solid"),
    "rejected": (html.OUTCOME_COLOURS["rejected"], "dash"),
    "fooled": (html.OUTCOME_COLOURS["fooled"], "dot"),
    "wrong": (html.OUTCOME_COLOURS["wrong"], "dashdot"),
    "certified": (html.OUTCOME_COLOURS["held"], "solid"),
    "under attack": (html.OUTCOME_COLOURS["fooled"], "dot"),
    "FGSM": (FAMILIAR, "solid"),
    "PGD L∞": (STRANGE, "dash"),
    "PGD L2": (GUIDE, "dot"),
}


def _plain(text: str) -> str:
    return escape(text, quote=False)


def _figure(traces: Iterable[Any], x: str, y: str, height: int, title: str = "") -> go.Figure:
    figure = go.Figure(list(traces))
    figure.update_layout(
        height=height,
        margin={"l": 0, "r": 8, "t": 52 if title else 28, "b": 0},
        title={"text": _plain(title), "font": {"size": 14}, "y": 1, "yanchor": "top", "pad": {"t": 6}},
        legend={"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        xaxis={"title": {"text": x, "standoff": 12}, "fixedrange": True},
        yaxis={"title": {"text": y, "standoff": 12}, "fixedrange": True},
    )
    return figure


def draw(figure: go.Figure, key: str, **more: Any) -> Any:
    return st.plotly_chart(figure, key=key, config={"displayModeBar": False}, **more)


def curves(lines: Iterable[Curve], x: str, y: str, title: str = "") -> go.Figure:
    traces = (
        go.Scatter(
            x=line.x, y=line.y, name=line.name, line={"color": _STROKES[line.name][0], "dash": _STROKES[line.name][1]}
        )
        for line in lines
    )
    figure = _figure(traces, x, y, 290, title).update_layout(hovermode="x unified")
    return figure.update_yaxes(range=[-0.02, 1.02], tickformat=".0%", hoverformat=".1%")


def risk(lines: Sequence[Curve], now: float, x: str = "share accepted", y: str = "errors among those") -> go.Figure:
    """A curve between its bounds, with a rule where the threshold is `now`."""
    error, high, low = ({"x": line.x, "y": line.y, "name": line.name, "mode": "lines"} for line in lines)
    band = {"line_width": 0, "line_color": FAMILIAR, "showlegend": False}
    traces = (
        go.Scatter(**high, **band),
        go.Scatter(**low, **band, fill="tonexty", fillcolor="rgba(27,151,172,0.18)"),
        go.Scatter(**error, line_color=FAMILIAR, showlegend=False),
    )
    figure = _figure(traces, x, y, 290).update_layout(hovermode="x unified")
    figure.add_vline(now, line={"color": STRANGE, "dash": "dash"}, annotation_text="now", annotation_position="top")
    return figure.update_xaxes(tickformat=".0%").update_yaxes(tickformat=".1%", rangemode="tozero")


def layer_shares(bounds: Mapping[str, float]) -> go.Figure:
    """Bounds multiply, so a layer's share of L is its logarithm."""
    bar = go.Bar(
        x=[math.log10(max(bound, 1e-9)) for bound in bounds.values()],
        y=[_plain(name) for name in bounds],
        text=[f"× {bound:.3f}" for bound in bounds.values()],
        orientation="h",
        textposition="outside",
        constraintext="none",
        marker_color=FAMILIAR,
        hoverinfo="y+text",
    )
    room = 0.4 * (max(0.3, *bar.x) - min(0, *bar.x))  # for the figures beside the bars
    height = max(290, 80 + 17 * len(bounds))
    figure = _figure([bar], "log₁₀ of the layer's bound", "", height).update_yaxes(autorange="reversed", dtick=1)
    return figure.update_xaxes(range=[min(0, *bar.x) - room * (min(bar.x) < 0) - 0.02, max(0.3, *bar.x) + room])


def histogram(counted: Histogram, names: tuple[str, str], x: str, height: int, title: str = "") -> go.Figure:
    bars = (
        go.Bar(
            x=counted.middles,
            y=counts / counts.sum(),
            customdata=counts,
            name=_plain(name),
            marker={
                "color": colour,
                "opacity": 0.65,
                "pattern": {"shape": pattern, "size": 5, "solidity": 0.15, "fillmode": "overlay"},
            },
            hovertemplate="%{customdata:,} near %{x:.3g}<extra></extra>",
        )
        for counts, name, colour, pattern in zip(counted.counts, names, (FAMILIAR, STRANGE), ("", "/"), strict=True)
    )
    figure = _figure(bars, x, "share of the set", height, title).update_layout(
        barmode="overlay", bargap=0.04, showlegend=not title
    )
    return figure.update_yaxes(tickformat=".0%")


def roc(detected: Detection, false_rate: float, true_rate: float) -> go.Figure:
    stride = len(detected.true_positive_rate) // 1000 + 1
    x, y = ([*rates[::stride], 1] for rates in (detected.false_positive_rate, detected.true_positive_rate))
    traces = (
        go.Scatter(x=[0, 1], y=[0, 1], name="chance", mode="lines", line={"color": GUIDE, "dash": "dot"}),
        go.Scatter(x=x, y=y, name="ROC", mode="lines", line={"color": FAMILIAR}),
        go.Scatter(
            x=[false_rate], y=[true_rate], name="threshold", mode="markers", marker={"color": STRANGE, "size": 11}
        ),
    )
    figure = _figure(traces, "familiar images flagged", "strange images caught", 300)
    return figure.update_xaxes(tickformat=".0%", range=[-0.03, 1]).update_yaxes(tickformat=".0%", range=[0, 1.04])


def class_matrix(
    values: Sequence[Sequence[float]], classes: Sequence[str], title: str, *, distances: bool
) -> go.Figure:
    """Stronger colour is nearer, or more often confused. The diagonal is left blank."""
    cells = [[None if k == row else value for k, value in enumerate(line)] for row, line in enumerate(values)]
    heat = go.Heatmap(
        z=cells,
        text=[
            ["" if value is None else f"{value:.1f}" if distances else f"{value}" for value in line] for line in cells
        ],
        texttemplate="%{text}",
        textfont={"color": "#17262f"},
        colorscale=[[0, "#f2f7fb"], [1, "#5ba3e3"]],
        reversescale=distances,
        showscale=False,
        xgap=2,
        ygap=2,
        hoverinfo="skip",
    )
    figure = _figure([heat], *(("class", "class") if distances else ("nearest class", "true class")), 440, title)
    names = {
        "tickvals": list(range(len(classes))),
        "ticktext": [_plain(name) for name in classes],
        "showgrid": False,
        "zeroline": False,
    }
    return figure.update_xaxes(names).update_yaxes(names, autorange="reversed")


def learning(history: Sequence[EpochMetrics], measure: str, y: str) -> go.Figure:
    """The warm start has a line of its own, because its loss is another one."""
    stages = (("softmax warm start", GUIDE, True), ("training", FAMILIAR, False))
    traces = [
        go.Scatter(
            x=[metrics.number for metrics in own],
            y=[getattr(metrics, measure) for metrics in own],
            name=name,
            line_color=colour,
        )
        for name, colour, warm in stages
        if (own := [metrics for metrics in history if metrics.warm == warm])
    ]
    figure = _figure(traces, "epoch", y, 225).update_traces(mode="lines+markers")
    figure.update_layout(showlegend=history[0].warm and measure != "loss").update_xaxes(
        dtick=math.ceil(len(history) / 8)
    )
    if measure == "loss":
        return figure.update_yaxes(rangemode="tozero")
    return figure.update_yaxes(tickformat=".1%", range=[0, 1] if len(history) == 1 else None)


def islands(taken: Snapshot, title: str) -> go.Figure:
    """Validation images and shores at d = 2, with one scale on both axes."""

    def dots(name: str, wanted: int, **marker: Any) -> go.Scatter:
        own = [place for place, label in zip(taken.places, taken.labels, strict=True) if label == wanted]
        x, y = zip(*own, strict=True) if own else ((), ())
        return go.Scatter(x=x, y=y, name=_plain(name), mode="markers", marker=marker, hoverinfo="name")

    traces = [
        dots(name, k, color=html.colour(k), symbol=_SYMBOLS[html.glyph(k)], size=6, opacity=0.8)
        for k, name in enumerate(taken.names)
    ]
    figure = _figure(traces, "feature 1", "feature 2", 390, title)
    shores = [
        {"type": "circle", "x0": x - radius, "x1": x + radius, "y0": y - radius, "y1": y + radius, "layer": "below"}
        | {"line": {"color": html.colour(k), "width": 1.5}, "fillcolor": html.colour(k), "opacity": 0.3}
        for k, ((x, y), radius) in enumerate(zip(taken.centroids, taken.radii, strict=True))
    ]
    figure.update_layout(shapes=shores, showlegend=len(taken.names) <= html.MANY_CLASSES, hoverlabel_namelength=-1)
    return figure.update_yaxes(scaleanchor="x", zeroline=False).update_xaxes(zeroline=False)
