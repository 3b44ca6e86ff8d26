"""One image's cards: the verdict with its radii, the bracket in each norm, and a smoothing radius on request."""

import math
from collections.abc import Mapping

from markupsafe import Markup
from torch import Tensor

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
from gaussviz.formats import ceiled, confidence_text, floored, picture_radius, ratio_text, threshold_text
from gaussviz.hardening.fitting import can_harden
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


def _radius(verdict: Verdicts, norm: str, proof: Proof | None, *, by_what: bool) -> Markup:
    stays_one, field = verdict.outlier and not verdict.undecided, _RADIUS_FIELDS[norm]
    title = f"Proven to stay an outlier ({NORMS[norm]})" if stays_one else f"Certified radius ({NORMS[norm]})"
    if verdict.undecided:
        return figure(field, title, "none")
    if proof is None:
        return figure(field, title, "…", "being proven")
    if (radius := proof.headline(bool(verdict.outlier))) is None:
        return figure(field, f"Certified radius ({NORMS[norm]})", "no proof")
    remark = f"by {CERTIFIERS[proof.method].title}" * by_what
    if proof.sigma is not None:
        remark = f"with probability {proof.probability:.1%}, from {proof.draws} noisy copies"
        remark += "; still growing" * proof.growing
    return figure(field, title, floored(radius), remark)


def _figures(verdict: Verdicts, norm: str, proof: Proof | None) -> Markup:
    return markup(
        '<dl class="gv-stats">{}{}{}</dl>',
        figure("answer", "Answer", answer(verdict)),
        figure("confidence", "Confidence", confidence_text(float(verdict.log_confidences.max().exp()))),
        _radius(verdict, norm, proof, by_what=False),
    )


def _standing(model: Model, verdict: Verdicts) -> str:
    threshold = threshold_text(model.tau)
    if verdict.undecided:
        return "A split vote counts as an outlier."
    if verdict.outlier:
        return f"No class reaches confidence {threshold}; the nearest is {model.classes[verdict.label]}."
    if model.has_sea:
        return f"Below confidence {threshold} it would be an outlier. Confidence is a closeness, not a probability."
    return "Softmax never answers “outlier”."


def _meaning(model: Model, chosen: SelectedImage, verdict: Verdicts, proof: Proof) -> str:
    radius = proof.headline(bool(verdict.outlier))
    if verdict.undecided:
        return ""
    if not proof.proven:
        hardened = " Hardening makes a copy that has one." * can_harden(model.network.card)
        return f"This network has no proof.{hardened}"
    if radius is None:
        return "An adopted network's class can be certified, but not that an image stays an outlier."
    if verdict.voted and not radius:
        return "Its noisy copies do not agree clearly enough on that, so nothing is proven."
    if proof.norm == "linf":
        pictured = f"every pixel changed by {floored(255 * radius, 2)} of its 255 levels"
    else:
        pictured = picture_radius(radius, chosen.image.numel(), colour=len(chosen.image) > 1)
    effect = "make any class accept it" if verdict.outlier else "change its class"
    if verdict.voted and not verdict.outlier:
        effect = "get it another answer, except “undecided”"
    chance = f", with probability {proof.probability:.1%}," if verdict.voted else ""
    return f"It is proven{chance} that no change smaller than this radius can {effect}. That covers {pictured}."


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


def card(
    model: Model, chosen: SelectedImage, verdict: Verdicts, proofs: Proofs | None, reason: str, spots: Tensor | None
) -> None:
    """With one radius, in the norm that the model was built for. Without `proofs`, it says that one is coming."""
    norm, origin = model.network.card.norms[-1], f"labelled {chosen.truth}" if chosen.truth else "no label"
    pictures = [
        html.figure(html.pixels_url(chosen.image), "The network's input", 112, crisp=chosen.image.shape[1] < 112)
    ]
    if chosen.prepared:
        preview = chosen.prepared.preview
        pictures.insert(
            0, html.figure(html.data_url(html.encoded(preview)), "Your image", 112, crisp=max(preview.size) < 112)
        )
        origin = ", ".join(chosen.prepared.steps) or "used pixel for pixel"
    if spots is not None:
        pictures[-1] = html.figure(html.pixels_url(spots), "Its strangest spots", 112, crisp=False)
    html.show(
        '<div class="gv-card gv-verdict"><div class="gv-row">{}<p class="gv-note gv-origin"><b>{}</b>: {}.</p></div>{}'
        '<p data-field="reason">{}</p><p class="gv-note">{}</p><p class="gv-note">{}</p></div>',
        html.joined(pictures),
        chosen.name,
        origin,
        _figures(verdict, norm, proofs[norm] if proofs else None),
        reason,
        _meaning(model, chosen, verdict, proofs[norm]) if proofs else "",
        _standing(model, verdict),
    )


def radii(chosen: SelectedImage, verdict: Verdicts, proofs: Proofs) -> None:
    """In each norm, with the proof that gave it."""
    figures = html.joined(_radius(verdict, norm, proof, by_what=True) for norm, proof in proofs.items())
    change = _change(chosen, verdict, proofs)
    html.show('<div class="gv-card gv-radii"><dl class="gv-stats">{}</dl>{}</div>', figures, change)


def peers(others: Mapping[Model, Proof], chosen: SelectedImage) -> None:
    """Other models' answers, each with its L2 proof."""
    cards = (
        markup(
            '<div class="gv-card"><p class="gv-note"><b>{}</b> · {}</p>{}</div>',
            model_picker.title(other),
            other.name,
            _figures(other.predictor(chosen.image[None]), "l2", proof),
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
        row = {"Class": html.chip(k, name), "Confidence": confidence_text(math.exp(log_confidence)), "": meter}
        rows.append(
            row if verdict.distances is None else row | {"Distance to centroid": f"{verdict.distances[0, k]:.2f}"}
        )
    html.table(rows)
    if verdict.own_probability is not None:
        own = confidence_text(float(verdict.own_probability))
        html.note(f"The network's own softmax gives its answer a probability of {own}. That never rejects an image.")


def radii_table(model: Model, verdict: Verdicts, proofs: Proofs) -> None:
    promises = {"radius": f"The nearest class stays {verdict.classes[verdict.label]}"}
    if model.has_sea and proofs["l2"].shores:
        shore = {"outlier_radius": "It stays an outlier"} if verdict.outlier else {"island_radius": "It stays accepted"}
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
