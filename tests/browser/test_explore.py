import re

import pytest
import torch
from playwright.sync_api import expect

import gaussviz
from gaussviz.data.prepare import to_png
from gaussviz.filesystem import ROOT
from gaussviz.listener import SILENT
from gaussviz.models.foreign.last_layer import linear_layer
from gaussviz.store.checkpoint import read_card
from tests.browser.actions import downloaded_csv, painted, settled, upload
from tests.browser.conftest import serving
from tests.helpers.standins import small_network

BUILDER = "tests.helpers.standins:small_network"


def patterns(kinds):
    """12 × 12 images, each of one of four patterns under noise."""
    rng = torch.Generator().manual_seed(0)
    shapes = torch.rand(4, 1, 12, 12, generator=rng)
    noise = torch.rand(len(kinds), 1, 12, 12, generator=rng.manual_seed(len(kinds)))
    return 0.7 * shapes[kinds] + 0.3 * noise


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """Its model knows the first three patterns."""
    folder, labels = tmp_path_factory.mktemp("explore"), torch.arange(240) % 3
    with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng(devices=[]), torch.no_grad():
        patch.setenv("GAUSSVIZ_MODELS", str(folder))
        torch.manual_seed(0)
        network, images = small_network(), patterns(labels)
        means = torch.stack([network[:-1](images[labels == k]).mean(dim=0) for k in range(3)])
        network[-1] = linear_layer(50 * means, -25 * means.square().sum(dim=1))
        gaussviz.adopt(network, (images, labels), name="three", builder=BUILDER, listener=SILENT)
    with serving([], folder, GAUSSVIZ_TRUST=BUILDER, PYTHONPATH=str(ROOT)) as address:
        yield address, folder


def test_a_group_of_uploads_becomes_a_class(own_server, visit, odd_name):
    (address, folder), kinds = own_server, torch.arange(120) % 4
    page = visit("/explore?model=three", address)
    upload(page, {f"{kinds[n]}-{n}.png": to_png(image) for n, image in enumerate(patterns(kinds))} | {"bad.png": b"x"})
    expect(page.locator("[data-field=drift]")).to_contain_text("These 120 images differ")
    expect(page.locator("[data-field=drift]")).to_contain_text("could not be read: 1")
    painted(page)
    rows = downloaded_csv(page, page.locator(".st-key-group_csv_0"))
    assert {row["file"][0] for row in rows} == {"3"}
    assert len(rows) >= 27

    page.get_by_role("button", name=rows[0]["file"], exact=True).click()
    expect(page.get_by_role("heading", name=f"{len(rows) - 1} selected")).to_be_visible()
    page.get_by_role("textbox", name="Name of the class").fill(odd_name)
    page.get_by_label("Save the new model as").fill("three")
    page.get_by_role("button", name="Add the class").click()
    expect(page.get_by_role("alert")).to_contain_text(["exists already"])
    page.get_by_label("Save the new model as").fill("four")
    page.get_by_role("button", name="Add the class").click()
    expect(page.get_by_text("Saved as four")).to_be_visible()
    card = read_card(folder / "four.safetensors")[0]
    assert card.classes == ("0", "1", "2", odd_name)
    tested = card.results["test_images"] - card.results["old_images"]  # and as many join the validation images
    assert card.results["added_images"] + 2 * tested == len(rows) - 1

    settled(page)
    page.get_by_role("button", name="Select points").first.click()
    box = page.locator(".gv-map").first.bounding_box()
    page.mouse.move(box["x"] + 8, box["y"] + 60)
    page.mouse.down()
    for x, y in ((0.5, 0.13), (0.5, 0.9), (0.01, 0.9)):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"], steps=4)
    page.mouse.up()
    expect(page.get_by_text("Saved as four")).to_be_hidden()
    expect(page.get_by_role("heading", name=re.compile(r"\d+ selected"))).to_be_visible()


def test_a_classroom_explores_uploads_and_neither_reads_folders_nor_saves(classroom, visit, digits):
    page = visit("/explore?model=mnist5-gauss-2d", classroom)
    upload(page, {f"{n}.png": to_png(image) for n, image in enumerate(digits.images[digits.labels == 7][:40])})
    expect(page.get_by_text("Only this server's owner can save a model.")).to_be_visible()
    expect(page.get_by_role("button", name="Add the class")).to_have_count(0)
    expect(page.get_by_label("Or read one on this computer")).to_have_count(0)
