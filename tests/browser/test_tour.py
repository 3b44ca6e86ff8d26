"""The opening page."""

import re

from playwright.sync_api import expect

from tests.browser.actions import painted, settled, to_the_end


def answer(page):
    return page.locator(".gv-tour-answer [data-field=answer]")


def next_step(page, title):
    settled(page)
    page.get_by_role("button", name="Next").press("Enter")
    expect(page.locator(".gv-heading h1")).to_contain_text(title)
    settled(page)


def test_the_five_steps_show_what_they_say_by_keyboard(visit):
    page = visit("/")
    painted(page)
    expect(answer(page)).to_have_text(re.compile(r"\d$"))
    assert float(page.locator("[data-field=confidence]").inner_text()) > 0.95
    page.get_by_role("button", name="Sneaker").press("Enter")
    next_step(page, "islands")
    expect(answer(page)).to_have_text("I don't know")

    next_step(page, "attack")
    expect(to_the_end(page)).to_contain_text("Heldread as ◆7")
    page.keyboard.press("Tab")
    page.get_by_role("slider", name="Budget").press("End")
    expect(page.locator(".gv-status")).to_contain_text("Fooledread as ◆3")  # it plays by itself

    next_step(page, "proof")
    expect(page.locator(".gv-proof")).to_contain_text("inside the proven radius")
    expect(to_the_end(page)).to_contain_text("Heldread as ◆7")
    page.keyboard.press("Tab")
    page.get_by_role("slider", name="Budget").press("End")
    expect(page.locator(".gv-caution")).to_contain_text("past the proven radius")
    expect(page.locator(".gv-status")).to_contain_text("Fooled")

    next_step(page, "your own photos")
    expect(answer(page)).to_contain_text("cat")
    page.locator("input[type=file]").set_input_files({"name": "torn.png", "mimeType": "image/png", "buffer": b"x"})
    expect(page.locator(".gv-problem")).to_contain_text("not an image")


def test_a_step_opens_its_page_in_the_same_state(visit):
    page = visit("/?stop=4&reach=3.5")
    status = to_the_end(page).inner_text()
    settled(page)
    page.get_by_role("button", name="Open on Attack").click()
    expect(page).to_have_url(re.compile(r"/attack\?model=mnist-certified.*eps2=3\.5"))
    assert to_the_end(page).inner_text() == status


def test_a_scribble_by_touch_on_a_dark_phone_is_read_and_opens_on_inspect(chromium, server):
    with chromium.new_context(viewport={"width": 390, "height": 800}, has_touch=True, color_scheme="dark") as phone:
        (page := phone.new_page()).goto(server)
        painted(page)
        assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")
        page.locator(".gv-pad").scroll_into_view_if_needed()
        box, touch = page.locator(".gv-pad").bounding_box(), phone.new_cdp_session(page)
        zigzag = [{"x": box["x"] + 20 + 120 * (n % 2), "y": box["y"] + 20 + 120 * (n * 7 % 16) / 16} for n in range(16)]
        before = page.locator(".gv-tour-answer img").get_attribute("src")
        for kind, points in (("Start", zigzag[:1]), *(("Move", [at]) for at in zigzag), ("End", [])):
            page.wait_for_timeout(300 * (kind == "End"))  # the first tap after a fling only stops it
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        expect(page.locator(".gv-tour-answer img")).not_to_have_attribute("src", before)
        expect(answer(page)).to_be_in_viewport()
        settled(page)
        page.get_by_role("button", name="Open on Inspect").tap()
        expect(page.locator(".gv-origin")).to_contain_text(re.compile("Your drawing: .*white on black"))
