"""The archipelago in a browser: what is drawn, and the ways to move about it and to take it away."""

import io
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import gaussviz
from gaussviz.maps.archipelago import archipelago
from tests.browser.actions import downloaded, painted, to_the_end


def of_map(page, expression):
    return page.locator(".gv-root:has(> .gv-map)").evaluate(f"({{ mounted: {{ map }} }}) => {expression}")


def test_zooming_in_shows_pictures_that_neither_touch_nor_leave_their_island(visit, gauss, digits):
    page = visit("/?model=mnist-gauss")
    painted(page)
    expect(page.get_by_text("Exact: an image is on an island when that class accepts it")).to_be_visible()
    assert of_map(page, "map.points.pictures") == []
    of_map(page, "map.zoom(4, ...map.viewport.toScreen(map.loaded.base.chart.centres[7]))")
    page.wait_for_function("document.querySelector('.gv-root:has(> .gv-map)').mounted.map.points.pictures.length > 100")
    drawn = np.array(of_map(page, "map.points.pictures.map((p) => [p.x, p.y, p.radius, p.index])"))
    at, radii = drawn[:, :2], drawn[:, 2]
    assert (np.linalg.norm(at[:, None] - at, axis=2) + 999 * np.eye(len(at)) >= radii + radii[:, None]).all()
    middle = of_map(page, "map.viewport.toScreen(map.loaded.base.chart.centres[7])")
    shore = of_map(page, "map.loaded.base.chart.radii[7] * map.viewport.camera.scale")
    label, _, outlier = gaussviz.predict(gauss, digits.images[drawn[:, 3].astype(int)])
    assert (np.linalg.norm(at - middle, axis=1) < shore).tolist() == ((label == 7) & ~outlier).tolist()

    png = Image.open(io.BytesIO(downloaded(page, page.get_by_role("button", name="Save the map as PNG"))))
    assert png.width == 3 * of_map(page, "map.viewport.width")
    svg = ElementTree.fromstring(downloaded(page, page.get_by_role("button", name="Save the map as SVG")))
    assert len(svg.findall("{*}image")) == len(drawn)
    assert png.height > 3 * of_map(page, "map.viewport.height")
    assert {"chosen image", "●", "◆"} <= {text.text for text in svg.findall("{*}text")}  # the last two are the legend's
    for box in of_map(page, "map.overlayLabels"):
        apart = np.maximum(np.abs(at - [box["x"], box["y"]]) - [box["half"], 6], 0)
        assert (np.linalg.norm(apart, axis=1) >= radii).all()


def test_a_class_is_found_by_name_and_a_pinch_zooms(visit):
    page, tiger = visit("/?model=cifar100-gauss"), gaussviz.load("cifar100-gauss").classes.index("tiger")
    painted(page)
    assert of_map(page, "map.loaded.base.test_set.places.length") == 10_000  # without the data set
    box, touch = page.locator(".gv-sea").bounding_box(), page.context.new_cdp_session(page)
    for kind, apart in (("touchStart", 40), ("touchMove", 70), ("touchMove", 120), ("touchEnd", 0)):
        fingers = [{"x": box["x"] + 400 + side * apart, "y": box["y"] + 300} for side in (-1, 1) if apart]
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "3.00")

    page.get_by_label("Find a class").fill("Tig")
    centre = of_map(page, f"map.loaded.base.chart.centres[{tiger}]")
    assert of_map(page, "[map.viewport.camera.x, map.viewport.camera.y]") == pytest.approx(centre)


def test_an_attack_ends_on_the_island_that_accepts_it(visit):
    page = visit("/attack?model=mnist-gauss&target=3&eps=0.3")
    expect(to_the_end(page)).to_contain_text("Fooledread as ◆3")
    place = [float(value) for value in page.locator(".gv-playback").get_attribute("data-place").split(",")]
    chart = archipelago(gaussviz.load("mnist-gauss"))
    assert np.linalg.norm(place - chart.centres[3]) < chart.radii[3]
