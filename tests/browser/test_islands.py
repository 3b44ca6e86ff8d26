"""Finding a model's mistakes on the map."""

import re
from operator import itemgetter

import pytest
import torch
from playwright.sync_api import expect

import gaussviz
from tests.browser.actions import downloaded_csv, painted, settled


@pytest.fixture(scope="module")
def answers(digits):
    """Of mnist-gauss-2d: each test image's nearest class, and whether it is rejected."""
    model = gaussviz.load("mnist-gauss-2d")
    scores = torch.cat([model(images) for images in digits.images.split(500)])
    return scores.argmax(dim=1), model.is_outlier(scores)


def indices_in(rows):
    return [int(row["file"].removeprefix("MNIST image ")) for row in rows]


def drag_round(page, left, top, right, bottom):
    box = page.locator(".gv-sea").bounding_box()
    page.mouse.move(box["x"] + left, box["y"] + top)
    page.mouse.down()
    for x, y in ((right, top), (right, bottom), (left, bottom), (left, top)):
        page.mouse.move(box["x"] + x, box["y"] + y)
    page.mouse.up()


def test_filter_the_map_drag_round_points_and_open_a_cell(visit, digits, answers):
    predicted, rejected = answers
    page, wrong = visit("/?show=rejected"), (predicted != digits.labels).nonzero()[:, 0].tolist()
    expect(page.get_by_text(f"{rejected.sum():,} of 10,000 test images")).to_be_visible()
    page.get_by_role("radio", name="Wrong").click()
    expect(page.get_by_text(f"{len(wrong):,} of 10,000 test images")).to_be_visible()
    painted(page)

    pixels = page.locator(".gv-root:has(> .gv-map)").evaluate(
        "({ mounted: { map } }) => map.loaded.base.test_set.places.map((place) => map.viewport.toScreen(place))"
    )
    page.get_by_role("button", name="Select points").click()
    drag_round(page, 20, 20, 480, 700)
    inside = [index for index in wrong if 20 < pixels[index][0] < 480 and 20 < pixels[index][1] < 700]
    expect(page.get_by_role("heading", name=re.compile(r"\d+ selected"))).to_be_visible()
    settled(page)
    rows = downloaded_csv(page, page.locator(".st-key-selected_images_csv"))
    on_the_line = {index for index in wrong if abs(pixels[index][0] - 480) < 1}
    assert {*indices_in(rows)} - on_the_line == {*inside} - on_the_line
    assert 0 < len(rows) < len(wrong)
    assert [(row["label"], row["prediction"], row["rejected"]) for row in rows] == [
        (f"{digits.labels[index]}", f"{predicted[index]}", f"{rejected[index]}") for index in indices_in(rows)
    ]

    label, answer = int(digits.labels[wrong[0]]), int(predicted[wrong[0]])
    cell = ((digits.labels == label) & (predicted == answer)).nonzero()[:, 0].tolist()
    page.get_by_role("button", name=f"{label} read as {answer}: {len(cell)}").click()
    expect(page.get_by_role("heading", name=f"Labelled {label}, read as {answer} ({len(cell)})")).to_be_visible()
    settled(page)
    assert indices_in(downloaded_csv(page, page.locator(".st-key-cell_images_csv"))) == cell
    page.locator(".st-key-cell_images button").first.click()
    expect(page.locator(".gv-verdict")).to_contain_text(f"MNIST test image {cell[0]}: labelled {label}")


def test_the_gallery_of_label_errors_is_what_the_command_lists(visit, run):
    _, listed = run("mistakes", "mnist5-gauss-2d", "--json")
    listed = [record for record in listed if record["label"] == "2"]
    page = visit("/?model=mnist5-gauss-2d&mistakes=labels&classes=2")
    first = page.get_by_role("table", name="Likely label errors").locator("tbody tr").first
    expect(first.locator("td").nth(1)).to_have_text(listed[0]["file"])
    assert first.locator("figcaption").all_inner_texts() == [each["label"] for each in listed[0]["neighbours"][:5]]
    settled(page)
    columns = itemgetter("file", "label", "prediction")
    assert list(map(columns, downloaded_csv(page))) == list(map(columns, listed))
