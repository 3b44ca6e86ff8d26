"""Training from the page, and models without the usual images."""

import io
import re

import pytest
from actions import field, settled, to_the_end, upload
from playwright.sync_api import expect
from trees import COLOURS, picture, plant


def start_training(page, folder, epochs):
    page.get_by_role("textbox", name="Folder").fill(str(folder))
    page.get_by_role("spinbutton", name="Features").fill("2")
    page.get_by_role("spinbutton", name="Epochs").fill(str(epochs))
    page.get_by_role("button", name="Start training").click()


def islands(page):
    """While a running job redraws the page, an element can be there twice."""
    return page.locator(".st-key-islands").first


def stop_training(page):
    """Returns the last epoch."""
    page.locator("[class*=st-key-stop_] button").first.click()
    notice = page.get_by_text("It was stopped after epoch").first
    return int(re.search(r"\d+", notice.inner_text())[0])


@pytest.mark.usefixtures("no_jobs_left")
def test_a_run_stops_resumes_and_survives_a_reload(visit, tmp_path):
    page = visit("/train")
    settled(page)
    start_training(page, plant(tmp_path / "endless"), epochs=10_000)  # no machine finishes it before the click
    expect(islands(page)).to_contain_text("Epoch")
    stopped = stop_training(page)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".gv-progress").first).to_be_visible()
    page.reload()
    expect(page.locator(".gv-progress").first).to_be_visible()
    expect(islands(page)).to_contain_text(re.compile(rf"Epoch (?!{stopped}:)\d+:"))
    assert stop_training(page) > stopped >= 1


@pytest.mark.usefixtures("no_jobs_left")
def test_train_and_meet_the_model_on_every_page(visit, tmp_path, odd_name):
    folder = plant(
        tmp_path / "colours", colours={odd_name: COLOURS["red"], "sea": COLOURS["blue"], "moss": COLOURS["green"]}
    )
    (folder / "sea" / "**torn**.png").write_bytes(b"junk")
    page = visit("/train")
    settled(page)
    page.get_by_role("button", name="Start training").click()
    expect(page.locator(".gv-problem")).to_contain_text("Name the folder")
    start_training(page, folder, epochs=10)
    expect(page.get_by_text("colours-gauss-2d is trained").first).to_be_visible(timeout=180_000)
    expect(page.get_by_text("**torn**.png was skipped").first).to_be_visible()
    expect(islands(page)).to_contain_text(odd_name)

    page.get_by_role("button", name="Open it").click()
    expect(page.locator(".gv-map .gv-legend")).to_contain_text(odd_name)
    page.get_by_role("link", name="Inspect").click()
    expect(page.locator(".gv-verdict")).to_contain_text("colours test image 0")
    page.get_by_role("link", name="Attack").click()
    expect(to_the_end(page)).to_contain_text("confidence")
    page.get_by_role("link", name="Outliers").click()
    expect(page.get_by_text("The hardest cases")).to_be_visible()
    settled(page)
    page.get_by_role("link", name="Compare").click()
    expect(page.get_by_role("button", name="Evaluate it")).to_be_visible()
    expect(page.locator("img[src=x]")).to_have_count(0)


@pytest.mark.parametrize("name", ["cifar10-gauss", "cifar10-certified"])
def test_cifar_models_work_without_the_images_and_offer_them(visit, name):
    page, file = visit(f"/?model={name}"), io.BytesIO()
    expect(page.locator(".gv-map .gv-legend")).to_contain_text("airplane")
    expect(page.get_by_role("button", name="Download them")).to_be_visible()
    assert (
        page.locator(".gv-root:has(> .gv-map)").evaluate("root => root.mounted.map.loaded.base.test_set.places.length")
        == 10_000
    )
    settled(page)
    page.get_by_role("link", name="Outliers").click()
    expect(page.locator(".gv-stats", has_text="Strange images caught")).to_contain_text("of 1,952")
    expect(page.get_by_text("Every method on the same images")).to_be_visible()
    page.get_by_role("link", name="Inspect").click()
    expect(field(page, "confidence")).to_be_visible()
    picture(COLOURS["blue"], (200, 150)).save(file, "png")
    upload(page, {"sky.png": file.getvalue()})
    expect(page.locator(".gv-verdict")).to_contain_text("sky.png: cropped it to the centre, resized it to 32 × 32")
    page.get_by_role("link", name="Attack").click()
    expect(to_the_end(page)).to_contain_text("confidence")
