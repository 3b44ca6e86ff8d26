"""What the browser tests do on a page, and read from it."""

import csv
import io
import re
from pathlib import Path

from PIL import Image, ImageOps
from playwright.sync_api import expect

from gaussviz.data.prepare import to_png


def on_paper(image):
    """A dark digit, enlarged, in a corner of a grey sheet."""
    ink = Image.open(io.BytesIO(to_png(image))).resize((300, 300), Image.Resampling.BICUBIC)
    sheet, file = Image.new("L", (900, 700), 210), io.BytesIO()
    sheet.paste(ImageOps.colorize(ink, (210,) * 3, (30,) * 3).convert("L"), (500, 60))
    sheet.save(file, "jpeg")
    return file.getvalue()


def upload(page, files):
    """`files` maps names to bytes."""
    settled(page)
    payload = [{"name": name, "mimeType": "image/png", "buffer": content} for name, content in files.items()]
    page.locator("input[type=file]").first.set_input_files(payload)


def settled(page):
    expect(page.locator(".gv-heading")).to_be_visible()
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")


def field(page, name):
    return page.locator(f".gv-verdict [data-field={name}]")


def show_part(page, name):
    """One of a row of buttons."""
    settled(page)
    page.get_by_role("radio", name=name, exact=True).click()


def recorded(page):
    """Until the player has all of the attack's steps."""
    expect(page.locator(".gv-recording[hidden]")).to_be_attached()


def to_the_end(page):
    recorded(page)
    page.get_by_role("slider", name="Step", exact=True).press("End")
    return page.locator(".gv-status")


def painted(page):
    expect(page.locator(".gv-map").first).to_have_attribute("data-zoom", "1.00")
    settled(page)


def choose(page, label, option):
    """In a select box, by typing: a long list draws only the options that are in view."""
    page.get_by_role("combobox", name=label).click()
    page.get_by_role("combobox", name=label).fill(option)
    page.get_by_role("option", name=re.compile(f"^{re.escape(option)}($| · )".replace("/", r"\/"))).click()


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return Path(download.value.path()).read_bytes()


def downloaded_csv(page, within=None):
    content = downloaded(page, (within or page).get_by_role("button", name="Download CSV"))
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"))))


def pixel_of(page, index):
    """Where the map draws a test image."""
    place = "({ mounted: { map } }, index) => map.viewport.toScreen(map.loaded.base.test_set.places[index])"
    return page.locator(".gv-root:has(> .gv-map)").evaluate(place, index)
