"""Deciding a release without a terminal: wrong labels, a promised error rate, and old against new."""

import csv
import io
import re

import pytest
from playwright.sync_api import expect

import gaussviz
from gaussviz.data.prepare import to_png
from gaussviz.store import user_models
from gaussviz.store.samples import training_thumbnails
from tests.browser.actions import choose, downloaded, downloaded_csv, settled
from tests.helpers.trees import plant


@pytest.fixture
def no_model_left(user_folder, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(user_folder))
    before = set(user_models.listed())
    yield
    for name in set(user_models.listed()) - before:
        user_models.remove(name)


pytestmark = pytest.mark.usefixtures("no_model_left")


def test_a_wrong_training_label_is_suggested_and_can_be_declined(visit, run, tmp_path):
    folder = plant(tmp_path / "hues")
    assert run("train", "--data", folder, "--backbone=compact", "--size=16", "--epochs=4", "--name=hues")[0] == 0
    trained = training_thumbnails(gaussviz.load("hues").card.data).files
    (folder / next(file for file in trained if file.startswith("red"))).rename(folder / "blue" / "astray.png")
    plant(folder, {"pink": 5}, colours={"pink": (250, 120, 200)})  # a class that the model lacks
    page = visit("/?model=hues&mistakes=labels")
    row = page.get_by_role("table", name="Suggested labels").locator("tr", has_text="astray.png")

    def saved_label():
        settled(page)
        text = downloaded(page, page.get_by_role("button", name="Save the labels")).decode("utf-8-sig")
        return next(line["label"] for line in csv.DictReader(io.StringIO(text)) if "astray" in line["file"])

    expect(row).to_contain_text("☑ Change to red")
    assert saved_label() == "red"
    row.click()
    expect(row).to_contain_text("☐ Change to red")
    assert saved_label() == "blue"
    assert run("calibrate", "hues", "--reject=30%")[0] == 0
    page.get_by_text("Overlay outliers").click()
    expect(page).to_have_url(re.compile("strangers=1"))
    assert saved_label() == "blue"


def test_a_promise_is_shown_with_verdicts_and_the_copy_is_compared_with_its_original(visit, digits, tmp_path):
    for number, (image, label) in enumerate(zip(*digits.take(slice(400)), strict=True)):
        (tmp_path / str(int(label))).mkdir(exist_ok=True)
        (tmp_path / str(int(label)) / f"{number}.png").write_bytes(to_png(image))
    page = visit("/outliers?model=mnist-gauss&way=error")
    page.get_by_role("textbox", name="Folder").fill(str(tmp_path))
    page.get_by_role("button", name="Save a copy that promises this").click()
    expect(page.get_by_text("Saved as mnist-gauss-calibrated")).to_be_visible()
    settled(page)
    page.get_by_role("link", name="Inspect").click()
    expect(page.locator(".gv-note", has_text="at most 2% of the images that it accepts are wrong")).to_be_visible()

    page = visit("/compare?model=mnist-gauss-2d&part=versions")
    choose(page, "The old model", "mnist-gauss")
    page.get_by_role("textbox", name="Folder or table").fill(str(tmp_path))
    page.get_by_role("button", name="Compare them").click()
    expect(page.get_by_role("heading", name="Broken:")).to_be_visible()
    assert len(downloaded_csv(page)) == 400
