"""One image's cards: the verdict with its radii, the bracket in each norm, and a smoothing radius on request."""

import math
from collections.abc import Iterable, Mapping

from markupsafe import Markup

from app.frontend import html
from app.frontend.html import markup
from app.state.model_cache import Model
from app.state.proofs import Proofs
from app.state.selected_image import SelectedImage
from app.widgets import model_picker
from gaussviz.attacks.bracket import Bracket
from gaussviz.certificates.confidence import ALPHA
from gaussviz.certificates.pictured import change_of_size
from gaussviz.certificates.proof import NORMS, Proof
from gaussviz.certificates.registry import CERTIFIERS
from gaussviz.formats import ceiled, confidence_text, floored, picture_radius, ratio_text
from gaussviz.inference.prediction import Verdicts

TOP_CLASSES = 10
_RADIUS_FIELDS = {"l2": "radius", "linf": "linf-radius"}


def answer(verdict: Verdicts) -> Markup:
    top = int(verdict.label)
    return (
        Markup("undecided" if verdict.undecided else "outlier")
        if verdict.outlier
        else html.chip(top, verdict.classes[top])
    )


def figure(field: str, title: str, value: str, remark: str = "") -> Markup:
    """One of a `gv-stats` list."""
    template = '<div><dt>{}</dt><dd data-field="{}">{}</dd><dd class="gv-remark">{}</dd></div>'
    return markup(template, title, field, value, remark)


def _radius(verdict: Verdicts, norm: str, proof: Proof | None) -> Markup:
    stays_one = verdict.outlier and not verdict.undecided
    title = f"Certified to stay one ({NORMS[norm]})" if stays_one else f"Certified radius ({NORMS[norm]})"
    if verdict.undecided:
        return figure(_RADIUS_FIELDS[norm], title, "none")
    if proof is None:
        return figure(_RADIUS_FIELDS[norm], title, "…", "being proven")
    if (radius := proof.headline(bool(verdict.outlier))) is None:
        return figure(_RADIUS_FIELDS[norm], title, "no proof")
    remark = f"by {CERTIFIERS[proof.method].title}"
    if proof.sigma is not None:
        remark = f"with probability {proof.probability:.1%}, from {proof.draws} noisy copies"
        remark += "; still growing" * proof.growing
    return figure(_RADIUS_FIELDS[norm], title, floored(radius), remark)


def _figures(verdict: Verdicts, proofs: Proofs | None, norms: Iterable[str] = NORMS) -> Markup:
    figures = [
        figure("answer", "Answer", answer(verdict)),
        figure("confidence", "Confidence", confidence_text(float(verdict.log_confidences.max()))),
    ]
    if verdict.own_probability is not None:
        own = confidence_text(float(verdict.own_probability.log()))
        figures.append(figure("own-probability", "The network's own probability", own, "its softmax, which has no sea"))
    if proofs is None or proofs["l2"].headline(bool(verdict.outlier)) is not None:
        figures += [_radius(verdict, norm, proofs[norm] if proofs else None) for norm in norms]
    else:
        figures.append(_radius(verdict, "l2", proofs["l2"]))
    return markup('<dl class="gv-stats">{}</dl>', html.joined(figures))


def _standing(model: Model, verdict: Verdicts) -> str:
    if verdict.undecided:
        nearest = model.classes[verdict.label]
        return (
            f"Its noisy copies do not agree clearly enough, so it counts as an outlier; the nearest class is {nearest}."
        )
    if verdict.outlier:
        return f"No class reaches confidence {model.tau:.2g}; the nearest is {model.classes[verdict.label]}."
    if model.has_sea:
        return f"Below confidence {model.tau:.2g} it would be an outlier."
    return "Softmax never answers “outlier”."


def _meaning(chosen: SelectedImage, verdict: Verdicts, proofs: Proofs) -> str:
    l2, linf = (proofs[norm].headline(bool(verdict.outlier)) for norm in ("l2", "linf"))
    if verdict.undecided:
        return ""
    if not proofs["l2"].proven:
        return (
            "This network has a layer without a proven bound, so it has no certificate. Smoothing, below, needs none."
        )
    if l2 is None or linf is None:
        return "An adopted network's class can be certified, but not that an image stays an outlier."
    if verdict.voted and not l2:
        return "Its noisy copies do not agree clearly enough on that, so nothing is proven."
    pictured = picture_radius(l2, chosen.image.numel(), colour=len(chosen.image) > 1, linf=linf)
    effect = "make any class accept it" if verdict.outlier else "change its class"
    if verdict.voted and not verdict.outlier:
        effect = "get it another answer, except “undecided”"
    chance = f", with probability {proofs['l2'].probability:.1%}," if verdict.voted else ""
    return (
        f"It is proven{chance} that no change to the network's input smaller than either radius can {effect}. "
        f"Pixels run from 0 to 1, so that covers {pictured}."
    )


def _change(chosen: SelectedImage, verdict: Verdicts, proofs: Proofs | None) -> Markup:
    """A photo's radius is hard to picture from a number."""
    if not (verdict.voted and proofs and (radius := proofs["l2"].headline(bool(verdict.outlier)))):
        return Markup()
    change = change_of_size(chosen.image, radius)
    return markup(
        '<div class="gv-row" data-field="change">{}{}<p class="gv-note gv-grow">A change of that size, enlarged: '
        "{} × {} pixels in the middle, each moved by {} grey levels.</p></div>",
        html.figure(html.pixels_url(change.before), "As it is", 72),
        html.figure(html.pixels_url(change.after), "Changed", 72),
        change.side,
        change.side,
        floored(255 * change.amount, 2),
    )


def card(model: Model, chosen: SelectedImage, verdict: Verdicts, proofs: Proofs | None) -> None:
    """Without `proofs`, their places say that they are coming."""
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
        '<p class="gv-note">{}</p>{}<p class="gv-note gv-origin"><b>{}</b>: {}.</p></div></div></div>',
        html.joined(pictures),
        _figures(verdict, proofs),
        f"{_standing(model, verdict)} {_meaning(chosen, verdict, proofs) if proofs else ''}",
        _change(chosen, verdict, proofs),
        chosen.name,
        origin,
    )


def peers(others: Mapping[Model, Proof | None], chosen: SelectedImage) -> None:
    """Other models' answers, each with its L2 proof."""
    cards = (
        markup(
            '<div class="gv-card"><p class="gv-note"><b>{}</b> · {}</p>{}</div>',
            model_picker.title(other),
            other.name,
            _figures(other.predictor(chosen.image[None]), {"l2": proof} if proof else None, ["l2"]),
        )
        for other, proof in others.items()
    )
    html.show('<div class="gv-peers">{}</div>', html.joined(cards))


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


def radii_table(model: Model, verdict: Verdicts, proofs: Proofs) -> None:
    promises = {"radius": f"The nearest class stays {verdict.classes[verdict.label]}"}
    if model.has_sea and proofs["l2"].shores:
        shore = (
            {"outlier_radius": "It stays an outlier"}
            if verdict.outlier
            else {"island_radius": "It stays on its island"}
        )
        promises |= shore | {"unfooled_radius": "No other class accepts it"}
    html.table(
        [
            {"Promise": words}
            | {f"{NORMS[norm]} radius": floored(float(getattr(proof, promise))) for norm, proof in proofs.items()}
            for promise, words in promises.items()
        ]
    )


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
    chance = f", with probability {1 - ALPHA:.1%}" if found.after.voted else ""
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
        "no proof" if proven is None else markup("proven safe up to <b>{}</b>{}", floored(proven), chance),
        markup("this attack breaks it at <b>{}</b>", ceiled(broken)) if broken else "no attack was found",
        html.figure(html.pixels_url(found.image), _now(found.after), 64) if broken else "",
    )


def brackets_card(brackets: list[Bracket]) -> None:
    html.show(
        '<div class="gv-card"><b>How much change can it take?</b> '
        '<span class="gv-note">The true limit lies in the hatched part.</span>{}</div>',
        html.joined(map(_side, brackets)),
    )


def waiting_for_brackets() -> None:
    """As tall as the card that replaces it, so that the page below stays where it is."""
    html.show(
        '<div class="gv-card gv-bracket-waiting"><b>How much change can it take?</b>'
        '<p class="gv-note" role="status">Searching for the best proof and the smallest attack…</p></div>'
    )
