"""Inspect's first screen, its proofs, and the ways to bring an image."""

from playwright.sync_api import expect

import gaussviz
from gaussviz.formats import floored
from tests.browser.actions import choose, field, painted, settled, show_part


def test_an_ordinary_network_gets_its_best_radii_a_bracket_in_each_norm_and_smoothing(visit, gauss, digits):
    page, image = visit("/inspect?model=mnist-gauss&image=mnist-0&more=proofs"), digits.images[:1]
    for norm, name in {"l2": "radius", "linf": "linf-radius"}.items():
        radius = floored(gaussviz.certify(gauss, image, norm, "best").radius.item())
        expect(page.locator(f".gv-radii [data-field={name}]")).to_have_text(radius)
        side = page.locator(f".gv-bracket-side[data-norm={norm}]")
        expect(side).to_contain_text(f"proven safe up to {radius}")
        expect(side).to_contain_text("this attack breaks it")
    expect(page.locator(".gv-radii")).to_contain_text("by linear bounds")

    show_part(page, "Smoothing")
    page.get_by_role("button", name="Find a radius by randomised smoothing").click()
    card, proof = page.locator(".gv-smoothed"), gaussviz.certify(gauss, image, method="smoothing")
    expect(card.locator("[data-field=smoothed-l2]")).to_have_text(floored(proof.radius.item()))
    expect(card.locator("[data-field=smoothed-answer]")).to_contain_text("7")
    for words in ("with probability 99.9%", f"σ = {proof.sigma}", "accuracy on"):
        expect(card).to_contain_text(words)
    choose(page, "Noise", "Noise of σ = 0.06")
    expect(card).to_have_count(0)


def test_the_first_screen_has_one_answer_and_an_image_is_not_its_own_neighbour(visit):
    page = visit("/inspect")
    page.set_viewport_size({"width": 1280, "height": 720})
    painted(page)
    for part in (page.locator(".gv-verdict"), page.locator(".gv-map")):
        expect(part).to_be_in_viewport(ratio=0.99)
    expect(page.locator("[data-field$=radius]")).to_have_count(1)
    expect(field(page, "reason")).to_contain_text("Accepted as 7, because")
    expect(page.get_by_text("Lipschitz")).to_have_count(0)
    show_part(page, "Every class")
    expect(page.get_by_text("Nearest test images")).to_be_visible()
    settled(page)
    distances = [float(text.split()[-1]) for text in page.locator(".gv-gallery figcaption").all_inner_texts()]
    assert len(distances) == 6
    assert min(distances) > 0


def test_an_outlier_is_one_and_a_zoomed_map_goes_to_its_pin(visit):
    page = visit("/inspect?model=mnist-gauss")
    painted(page)
    of_map = page.locator(".gv-root:has(> .gv-map)").evaluate
    of_map("({ mounted: { map } }) => map.zoom(30, ...map.viewport.toScreen(map.data.overlay.focus[0]))")
    page.get_by_role("tab", name="Samples").click()
    for _ in range(4):  # this model accepts a quarter of the garments
        settled(page)
        before = page.url.partition("#")[0]
        page.get_by_role("button", name="An outlier").click()
        page.wait_for_url(lambda url, before=before: url.partition("#")[0] != before)
        settled(page)
        expect(field(page, "answer")).to_have_text("outlier")
    assert of_map(
        "({ mounted: { map } }) => map.viewport.zoom > 20 && map.viewport.contains(map.data.overlay.focus[0])"
    )


def test_the_camera_gives_an_image(visit):
    page = visit("/inspect?model=cifar10-gauss")
    settled(page)
    expect(page.locator("video")).to_have_count(0)
    page.get_by_role("tab", name="Camera").click()
    page.wait_for_function("document.querySelector('video')?.readyState > 1")
    page.get_by_role("button", name="Take Photo").click()
    expect(page.locator(".gv-origin")).to_contain_text("Your photo")
