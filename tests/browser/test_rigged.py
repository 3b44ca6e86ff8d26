"""What needs the server that rigged.py starts."""

import io
import re

from PIL import Image
from playwright.sync_api import expect

from tests.browser.actions import choose, downloaded, on_paper, painted, recorded, settled, to_the_end, upload
from tests.browser.cifar_mirror import IMAGES


def test_a_click_while_files_are_being_read_loses_none_of_them(visit, rigged_server, digits):
    page = visit("/inspect", rigged_server)
    upload(page, {f"{number}.jpg": on_paper(digits.images[number]) for number in range(120)})
    expect(page.get_by_text("Classifying 120 files")).to_be_visible()
    page.get_by_text("Clean up my images").click()
    expect(page.get_by_text("Your 120 files")).to_be_visible()
    expect(page.locator(".gv-verdict")).to_contain_text("resized it to 28 × 28")


def test_a_newly_registered_attack_is_offered_and_played(visit, rigged_server):
    page = visit("/attack?steps=4&eps=0.4", rigged_server)
    settled(page)
    choose(page, "Method", "Brighten")
    expect(page).to_have_url(re.compile("method=brighten"))
    to_the_end(page)
    saved = Image.open(io.BytesIO(downloaded(page, page.get_by_role("link", name="Save PNG"))))
    assert saved.getextrema() == (102, 255)  # black has risen by 0.4


def test_a_slow_attack_appears_at_once_and_grows(visit, rigged_server, gates):
    page = visit("/attack?method=gated&steps=2&eps=0.4", rigged_server)
    counter, recording = page.locator(".gv-transport output"), page.locator(".gv-recording")
    expect(counter).to_have_text("Step 0 of 2")
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.00")
    page.get_by_role("slider", name="Step", exact=True).press("End")
    (gates / "1-1").touch()
    expect(counter).to_have_text("Step 1 of 2")
    expect(page.locator(".gv-pictures")).to_contain_text("L∞ size 0.2")
    expect(recording).to_be_visible()

    page.get_by_role("radio", name="Crowd").click()  # the page answers while a step is awaited
    expect(page.locator(".gv-counts b")).to_have_count(4)
    expect(counter).to_have_text("Step 0 of 2")
    for gate in ("300-1", "300-2", "1-2"):
        (gates / gate).touch()
    recorded(page)
    expect(counter).to_have_text("Step 0 of 2")

    (gates / "1-1").unlink()  # so the first attack can finish only by going on where it was
    page.get_by_role("radio", name="One image").click()
    expect(page.locator(".gv-pictures")).to_be_visible()
    to_the_end(page)
    expect(page.locator(".gv-pictures")).to_contain_text("L∞ size 0.4")


def test_the_download_button_survives_a_refusal_and_a_cut_connection(visit, rigged_server, mirror):
    page = visit("/?model=cifar10-certified", rigged_server)
    painted(page)
    expect(page.locator(".gv-hint")).to_contain_text("Hover over a dot for its class and confidence")
    button = page.get_by_role("button", name="Download them")
    for behaviour in ("refuse", "cut"):
        mirror.behaviour = behaviour
        button.click()
        expect(page.locator(".gv-problem")).to_contain_text("CIFAR-10 could not be downloaded")
        settled(page)
        page.get_by_text("Overlay outliers").click()
        expect(page.locator(".gv-problem")).to_have_count(0)
        expect(page.get_by_text("10,000 of 10,000 test images").last).to_be_visible()
    mirror.behaviour = "serve"
    button.click()
    expect(page.get_by_text(f"{IMAGES} of {IMAGES} test images")).to_be_visible()
    expect(page.locator(".gv-hint")).to_contain_text("hover to see the images")
    expect(button).to_have_count(0)
