"""Addresses, Back and the keyboard."""

import re
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from gaussviz.data.prepare import to_png
from tests.browser.actions import choose, field, painted, pixel_of, settled, upload


def test_one_press_of_back_returns_to_the_page_as_it_was(visit):
    page = visit("/islands?model=mnist5-gauss-2d")
    painted(page)
    entries = page.evaluate("history.length")
    page.get_by_text("Overlay outliers").click()
    expect(page).to_have_url(re.compile(r"/islands\?model=mnist5-gauss-2d&strangers=1$"))
    page.get_by_role("button", name="Zoom in").click()
    assert page.evaluate("history.length") == entries
    expect(page).to_have_url(re.compile("#map="))
    address = page.url

    def is_as_it_was():
        expect(page.locator(".gv-heading")).to_contain_text("Islands of confidence")
        expect(page.locator(".gv-map .gv-legend")).to_contain_text("× Fashion-MNIST")
        expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.50")
        settled(page)
        expect(page).to_have_url(address)
        expect(page.get_by_role("combobox", name="Model")).to_have_value("mnist5-gauss-2d")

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

    choose(page, "Objective", "Push away from its class")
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


def test_a_link_keeps_the_zoom_and_the_selection(visit):
    page = visit("/?model=mnist5-gauss-2d")
    painted(page)
    page.get_by_role("button", name="Zoom in").click()
    page.locator(".gv-root:has(> .gv-map)").evaluate(
        "root => root.send({kind: 'select', test: [3, 8, 5000], outliers: []})"
    )
    expect(page).to_have_url(re.compile("selected=.*#map="))
    other = visit("", page.url)
    expect(other.locator(".gv-map")).to_have_attribute("data-zoom", "1.50")
    expect(other.get_by_text("3 selected")).to_be_visible()
    expect(visit("/?selected=a.b.c").locator(".gv-problem")).to_contain_text("was ignored")


def test_back_keeps_the_scroll_and_the_drawing_and_every_page_keeps_the_theme(visit):
    page, ink = visit("/inspect"), "pad => pad.toDataURL()"
    page.set_viewport_size({"width": 1366, "height": 600})
    page.get_by_role("tab", name="Draw").click()
    page.locator(".gv-pad").drag_to(page.locator(".gv-pad"), source_position={"x": 99, "y": 20})
    expect(page.locator(".gv-origin")).to_contain_text("Your drawing")
    settled(page)
    drawing, main = page.locator(".gv-pad").evaluate(ink), page.get_by_test_id("stMain")
    main.evaluate("main => main.scrollTo({top: 40})")
    page.get_by_role("link", name="Train").click()
    expect(page.locator(".gv-heading")).to_contain_text("Train")
    settled(page)
    page.go_back()
    expect(page.locator(".gv-verdict")).to_be_attached()
    expect(main).to_have_js_property("scrollTop", 40)
    page.get_by_role("tab", name="Draw").click()
    assert page.locator(".gv-pad").evaluate(ink) == drawing

    page.get_by_test_id("stMainMenuButton").click()
    page.get_by_role("menuitemradio", name="Dark").click()
    try:
        expect(visit("/train").get_by_test_id("stApp")).to_have_css("background-color", "rgb(13, 22, 29)")
    finally:
        page.evaluate("localStorage.clear()")


def test_a_phone_shows_the_answer_first_and_nothing_overlaps(visit, digits):
    page = visit("/inspect")
    page.set_viewport_size({"width": 390, "height": 800})
    upload(page, {f"digit-number-{number}.png": to_png(digits.images[number]) for number in range(2)})
    assert page.get_by_role("cell", name="digit-number-1.png").bounding_box()["width"] > 100
    expect(field(page, "answer")).to_be_in_viewport()
    page.get_by_role("tab", name="Draw").click()
    (pad := page.locator(".gv-pad")).scroll_into_view_if_needed()
    settled(page)
    before = pad.bounding_box()
    page.mouse.move(before["x"] + 100, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 95, before["y"] + 180)
    page.mouse.up()
    expect(page.locator(".gv-origin")).to_contain_text("Your drawing")
    settled(page)
    assert pad.bounding_box()["y"] == pytest.approx(before["y"], abs=2)
    expect(page.locator(".gv-phone-answer")).to_be_in_viewport()
    page.get_by_test_id("stExpandSidebarButton").click()
    page.get_by_role("link", name="Attack").click()
    expect(page.get_by_test_id("stSidebar")).to_have_attribute("data-collapsed", "true")
    expect(page.get_by_role("button", name="Play")).to_be_in_viewport()
    assert page.locator(".gv-transport button").evaluate_all("all => all.every(it => it.scrollWidth <= it.clientWidth)")


def test_the_list_leads_with_a_few_models_and_what_they_are_for(visit):
    page = visit("/inspect")
    expect(page.get_by_role("combobox", name="Model")).to_have_value("mnist-certified · digits, with a proven radius")
    page.get_by_role("combobox", name="Model").click()
    expect(page.get_by_role("option").first).to_contain_text("Start here")


def test_a_slow_attack_shows_its_progress_and_every_model_has_an_attack_row(visit):
    page = visit("/attack?model=mnist-certified&method=cw")
    page.wait_for_function("(value = document.querySelector('.gv-recording progress')?.value) > 0 && value < 1")
    page = visit("/compare?model=cifar10-gauss&part=attacks&against=cifar10-softmax")
    expect(page.locator(".gv-table", has_text="Budget").first).to_contain_text("cifar10-gauss")
