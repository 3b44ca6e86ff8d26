"""The bracket in each norm: proven safe up to here, unknown, broken from there on."""

from markupsafe import Markup

from app.widgets import html
from app.widgets.html import markup
from gaussviz.attacks.bracket import Bracket
from gaussviz.inference.predictor import Verdicts
from gaussviz.reporting.formats import ceiled, floored, ratio_text


def _now(after: Verdicts) -> Markup:
    top = int(after.label)
    return markup("{} {}", "nearest" if after.outlier else "read as", html.chip(top, after.classes[top]))


def _side(found: Bracket) -> Markup:
    """To scale, so that a tiny proof looks tiny."""
    proven, broken = found.proven, found.broken
    full = 1.25 * broken if broken else 2 * (proven or 1)
    bar = [markup('<span class="gv-unknown"></span>')]
    if proven is not None:
        bar.insert(0, markup('<span class="gv-proven" style="width:{:.2f}%"></span>', 100 * proven / full))
    if broken:
        bar.append(markup('<span class="gv-broken" style="width:20%"></span>'))
    gap = f" The attack is {ratio_text(broken / proven)} times the proven radius." if proven and broken else ""
    return markup(
        '<div class="gv-row gv-bracket-side" data-norm="{}"><div class="gv-grow">'
        '<p class="gv-note"><b>{}</b> measures {}.{}</p><div class="gv-bracket">{}</div>'
        '<div class="gv-bracket-labels"><span><i class="gv-proven"></i>{}</span>'
        '<span><i class="gv-unknown"></i>unknown</span><span><i class="gv-broken"></i>{}</span></div></div>{}</div>',
        found.ball.name,
        found.ball.symbol,
        found.ball.limits,
        gap,
        html.joined(bar),
        "no proof" if proven is None else markup("proven safe up to <b>{}</b>", floored(proven)),
        markup("this attack breaks it at <b>{}</b>", ceiled(broken)) if broken else "no attack was found",
        html.figure(html.pixels_url(found.image), _now(found.after), 64) if broken else "",
    )


def show(brackets: list[Bracket]) -> None:
    html.show(
        '<div class="gv-card"><b>How much change can it take?</b> '
        '<span class="gv-note">The true limit lies in the hatched part.</span>{}</div>',
        html.joined(map(_side, brackets)),
    )


def waiting() -> None:
    """As tall as the card that replaces it, so that the page below stays where it is."""
    html.show(
        '<div class="gv-card gv-bracket-waiting"><b>How much change can it take?</b>'
        '<p class="gv-note" role="status">Searching for the best proof and the smallest attack…</p></div>'
    )
