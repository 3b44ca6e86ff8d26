"""Addresses, Back and the keyboard."""

import re
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

from tests.browser.actions import choose, painted, pixel_of, settled


def test_one_press_of_back_returns_to_the_page_as_it_was(visit):
    page = visit("/islands?model=mnist5-gauss-2d")
    painted(page)
    entries = page.evaluate("history.length")
    page.get_by_text("Overlay outliers").click()
    expect(page).to_have_url(re.compile(r"/islands\?model=mnist5-gauss-2d&strangers=1$"))
    page.get_by_role("button", name="Zoom in").click()
    assert page.evaluate("history.length") == entries
    address = page.url

    def is_as_it_was():
        expect(page.locator(".gv-heading")).to_contain_text("Islands of confidence")
        expect(page.locator(".gv-map .gv-legend")).to_contain_text("× Fashion-MNIST")
        expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.50")
        settled(page)
        assert (page.url, page.get_by_role("combobox", name="Model").input_value()) == (address, "mnist5-gauss-2d")

    page.get_by_role("link", name="Attack").click()
    expect(page.locator(".gv-status")).to_be_visible()
    settled(page)
    choose(page, "Model", "mnist5-softmax-2d")
    expect(page).to_have_url(re.compile(r"/attack\?model=mnist5-softmax-2d$"))
    page.go_back()
    is_as_it_was()
    page.go_forward()
    expect(page.locator(".gv-status")).to_be_visible()
    expect(page).to_have_url(re.compile(r"/attack\?model=mnist5-softmax-2d$"))
    page.go_back()
    is_as_it_was()

    x, y = next(at for index in range(50) if min(at := pixel_of(page, index)) > 50 and max(at) < 600)
    page.locator(".gv-sea > canvas").last.click(position={"x": x, "y": y})
    page.locator(".gv-popup").get_by_role("button", name="Inspect").click()
    expect(page).to_have_url(re.compile(r"/inspect\?model=mnist5-gauss-2d&image=mnist5-\d+$"))
    page.go_back()
    is_as_it_was()


def test_the_arrow_keys_step_after_a_setting_was_changed(visit):
    page = visit("/attack?steps=5")
    painted(page)
    budget, counter = page.get_by_role("slider", name=re.compile("Budget")), page.locator(".gv-transport output")
    box = page.get_by_test_id("stSlider").bounding_box()
    page.mouse.click(box["x"] + 0.2 * box["width"], budget.bounding_box()["y"] + 2)
    expect(page).to_have_url(re.compile(r"eps=0\.\d"))
    settled(page)
    address = page.url
    page.keyboard.press("ArrowRight")
    expect(counter).to_have_text("Step 1 of 5")
    settled(page)
    assert page.url == address

    choose(page, "Objective", "Push off the island")
    expect(counter).to_have_text("Step 0 of 5")
    page.keyboard.press("ArrowRight")
    expect(counter).to_have_text("Step 1 of 5")

    page.get_by_role("combobox", name="Method").focus()
    while not budget.evaluate("slider => slider === document.activeElement"):
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")  # whoever tabs to the slider can still work it
    raised = float(parse_qs(urlsplit(address).query)["eps"][0]) + 0.005
    expect(page).to_have_url(re.compile(f"&eps={raised:.3g}&"))


def test_a_map_whose_request_is_cut_is_fetched_again(visit):
    page = visit("/?model=mnist5-gauss-2d")
    painted(page)
    page.route("**/media/*", lambda route: route.abort("connectionreset"))
    choose(page, "Model", "mnist5-softmax-2d")
    expect(page.locator(".gv-unloaded")).to_be_visible()
    page.unroute("**/media/*")
    expect(page.locator(".gv-unloaded")).to_be_hidden()
    loaded = "root => root.mounted.map.loaded.base.field.has_sea"
    assert page.locator(".gv-root:has(> .gv-map)").evaluate(loaded) is False
