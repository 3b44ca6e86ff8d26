"""Inspect's proofs."""

from playwright.sync_api import expect

import gaussviz
from gaussviz.formats import floored
from tests.browser.actions import choose, field, settled


def test_an_ordinary_network_gets_its_best_radii_a_bracket_in_each_norm_and_smoothing(visit, gauss, digits):
    page, image = visit("/inspect?model=mnist-gauss&image=mnist-0"), digits.images[:1]
    for norm, name in {"l2": "radius", "linf": "linf-radius"}.items():
        radius = floored(gaussviz.certify(gauss, image, norm, "best").radius.item())
        expect(field(page, name)).to_have_text(radius)
        side = page.locator(f".gv-bracket-side[data-norm={norm}]")
        expect(side).to_contain_text(f"proven safe up to {radius}")
        expect(side).to_contain_text("this attack breaks it")
    expect(page.locator(".gv-verdict")).to_contain_text("by linear bounds")

    settled(page)
    page.get_by_role("button", name="Find a radius by randomised smoothing").click()
    card, proof = page.locator(".gv-smoothed"), gaussviz.certify(gauss, image, method="smoothing")
    expect(card.locator("[data-field=smoothed-l2]")).to_have_text(floored(proof.radius.item()))
    expect(card.locator("[data-field=smoothed-answer]")).to_contain_text("7")
    for words in ("with probability 99.9%", f"σ = {proof.sigma}", "accuracy on"):
        expect(card).to_contain_text(words)
    choose(page, "Noise", "Noise of σ = 0.06")
    expect(card).to_have_count(0)
