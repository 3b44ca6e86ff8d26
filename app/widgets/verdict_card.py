"""One image's verdict: the answer, the certified radius, and the bracket."""

import math

from markupsafe import Markup

from app.state.model_cache import Model
from app.state.selected_image import SelectedImage
from app.widgets import html, model_picker
from app.widgets.html import markup
from gaussviz.attacks.bracket import Bracket
from gaussviz.inference.predictor import Verdicts
from gaussviz.reporting.formats import ceiled, confidence_text, floored, linf_levels, picture_radius, ratio_text

TOP_CLASSES = 10


def answer(verdict: Verdicts) -> Markup:
    top = int(verdict.proof.label)
    return Markup("outlier") if verdict.outlier else html.chip(top, verdict.classes[top])


def _figures(verdict: Verdicts) -> Markup:
    radius = verdict.headline_radius()
    return markup(
        '<dl class="gv-stats"><div><dt>Answer</dt><dd data-field="answer">{}</dd></div>'
        '<div><dt>Confidence</dt><dd data-field="confidence">{}</dd></div>'
        '<div><dt>{}</dt><dd data-field="radius">{}</dd></div></dl>',
        answer(verdict),
        confidence_text(float(verdict.log_confidences.max())),
        "Certified to stay one (L2)" if verdict.outlier else "Certified radius (L2)",
        "no proof" if radius is None else floored(radius),
    )


def _meaning(model: Model, chosen: SelectedImage, verdict: Verdicts) -> str:
    radius, tau = verdict.headline_radius(), f"{model.tau:.2g}"
    if verdict.outlier:
        standing = f"No class reaches confidence {tau}; the nearest is {model.classes[verdict.proof.label]}."
    else:
        standing = f"Below {tau} it would be an outlier." if model.has_sea else "Softmax never answers “outlier”."
    if radius is None:
        return f"{standing} This network has a layer without a proven bound, so there is no certificate."
    pictured = picture_radius(radius, chosen.image.numel(), colour=len(chosen.image) > 1)
    effect = "make any class accept it" if verdict.outlier else "change its class"
    return (
        f"{standing} It is proven that no change to the network's input smaller than {floored(radius)} (L2 norm, "
        f"pixels from 0 to 1) can {effect}. That is as much as {pictured}."
    )


def card(model: Model, chosen: SelectedImage, verdict: Verdicts) -> None:
    pictures, origin = (
        [html.figure(html.pixels_url(chosen.image), "What the network sees", 128, crisp=chosen.image.shape[1] < 128)],
        f"labelled {chosen.truth}" if chosen.truth else "no label",
    )
    if chosen.prepared:
        preview = chosen.prepared.preview
        pictures.insert(
            0, html.figure(html.data_url(html.encoded(preview)), "Your image", 128, crisp=max(preview.size) < 128)
        )
        origin = ", ".join(chosen.prepared.steps) or "used pixel for pixel"
    html.show(
        '<div class="gv-card gv-verdict"><div class="gv-row">{}<div class="gv-grow">{}'
        '<p class="gv-note">{}</p><p class="gv-note gv-origin"><b>{}</b>: {}.</p></div></div></div>',
        html.joined(pictures),
        _figures(verdict),
        _meaning(model, chosen, verdict),
        chosen.name,
        origin,
    )


def peers(others: list[Model], chosen: SelectedImage) -> None:
    cards = (
        markup(
            '<div class="gv-card"><p class="gv-note"><b>{}</b> · {}</p>{}</div>',
            model_picker.title(other),
            other.name,
            _figures(other.predictor(chosen.image[None])),
        )
        for other in others
    )
    html.show('<div class="gv-peers">{}</div>', html.joined(cards))


def bracket_bar(found: Bracket) -> None:
    """To scale, so that a tiny proof looks tiny."""
    proven, broken = found.proven, found.broken
    full = 1.25 * broken if broken else 2 * (proven or 1)
    bar = [markup('<span class="gv-unknown"></span>')]
    if proven is not None:
        bar.insert(0, markup('<span class="gv-proven" style="width:{:.2f}%"></span>', 100 * proven / full))
    if broken:
        bar.append(markup('<span class="gv-broken" style="width:20%"></span>'))
    gap = f" The attack is {ratio_text(broken / proven)} times the proven radius." if proven and broken else ""
    html.show(
        '<div class="gv-row gv-card"><div class="gv-grow"><b>How much change can it take?</b>'
        '<div class="gv-bracket">{}</div><div class="gv-bracket-labels"><span><i class="gv-proven"></i>{}</span>'
        '<span><i class="gv-unknown"></i>unknown</span><span><i class="gv-broken"></i>{}</span></div>'
        '<p class="gv-note">The true limit lies in the hatched part. Sizes are L2 norms.{}</p></div>{}</div>',
        html.joined(bar),
        "no proof for this network" if proven is None else markup("proven safe up to <b>{}</b>", floored(proven)),
        markup("this attack breaks it at <b>{}</b>", ceiled(broken)) if broken else "no attack was found",
        gap,
        html.figure(html.pixels_url(found.image), _now(found.after), 84) if broken else "",
    )


def _now(after: Verdicts) -> Markup:
    top = int(after.proof.label)
    return markup("{} {}", "nearest" if after.outlier else "read as", html.chip(top, after.classes[top]))


def class_table(verdict: Verdicts) -> None:
    rows = []
    classes = list(range(len(verdict.classes)))
    if len(classes) > html.MANY_CLASSES:
        classes = verdict.log_confidences[0].topk(TOP_CLASSES).indices.tolist()
    for k in classes:
        name, log_confidence = verdict.classes[k], float(verdict.log_confidences[0, k])
        meter = markup(
            '<span class="gv-meter"><span style="width:{:.1%};background:{}"></span></span>',
            math.exp(log_confidence),
            html.colour(k),
        )
        row = {"Class": html.chip(k, name), "Confidence": confidence_text(log_confidence), "": meter}
        rows.append(
            row if verdict.distances is None else row | {"Distance to centroid": f"{verdict.distances[0, k]:.2f}"}
        )
    html.table(rows)


def radii_table(model: Model, verdict: Verdicts, pixels: int) -> None:
    proof, name = verdict.proof, verdict.classes[verdict.proof.label]
    promises = {f"The nearest class stays {name}": proof.radius}
    if model.has_sea:
        promises |= {
            "It stays on its island": proof.island_radius,
            "No other class accepts it": proof.unfooled_radius,
            "It stays an outlier": proof.outlier_radius,
        }
    html.table(
        [
            {
                "Promise": promise,
                "L2 radius": floored(float(radius)) if radius else "does not apply",
                "In L∞, levels of 255": floored(linf_levels(float(radius), pixels), 2) if radius else "",
            }
            for promise, radius in promises.items()
        ]
    )
