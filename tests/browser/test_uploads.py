"""A visitor's own images: saved attacks, batches and drawings."""

import re

from playwright.sync_api import expect

from gaussviz.data.prepare import to_png
from gaussviz.data.sets import evaluation_split
from gaussviz.formats import floored
from gaussviz.inference.prediction import headline_radius
from tests.browser.actions import downloaded, downloaded_csv, field, settled, to_the_end, upload


def test_a_saved_attack_opens_with_its_own_model_and_a_reload_says_that_it_is_gone(visit, digits, odd_name):
    page = visit("/attack")
    expect(to_the_end(page)).to_contain_text("Fooled")
    answer = page.locator(".gv-status .gv-chip").inner_text()
    saved = downloaded(page, page.get_by_role("link", name="Save PNG"))
    page.get_by_role("link", name="Inspect").click()
    expect(page).to_have_url(re.compile(r"/inspect\?model=mnist-certified"))
    upload(page, {"attacked.png": saved})
    expect(page.get_by_text("saved from an attack on mnist-gauss-2d, so it opens with that model")).to_be_visible()
    expect(field(page, "answer")).to_have_text(answer)
    assert answer != "◆7"

    upload(page, {"foreign.png": to_png(digits.images[0], odd_name)})
    expect(page.get_by_text(f"an attack on {odd_name}, which is not here")).to_be_visible()
    expect(page).to_have_url(re.compile(r"/inspect\?model=mnist-gauss-2d&image=own$"))

    page.reload()
    expect(page.locator(".gv-problem")).to_contain_text("Your own image is gone")
    expect(page.locator(".gv-verdict")).to_contain_text("MNIST test image 0")


def test_uploads_add_up_and_the_csv_says_what_the_table_does(visit, digits, gauss):
    clothes = evaluation_split("fashion").images[:20]
    garment = clothes[gauss.is_outlier(gauss(clothes))][0]
    page = visit("/inspect?model=mnist-gauss")
    upload(page, {"a.png": to_png(digits.images[0]), "b.png": to_png(garment)})
    expect(page.get_by_text("Your 2 files")).to_be_visible()
    upload(page, {"c.png": to_png(digits.images[1])} | {f"torn-{number}.png": b"junk" for number in range(7)})
    expect(page.get_by_text("Your 10 files")).to_be_visible()
    expect(page.locator(".gv-problem summary")).to_have_text("7 files could not be read.")
    assert page.locator(".gv-problem").bounding_box()["height"] < 50

    table = page.get_by_role("table", name="Your files")
    table.get_by_role("button", name="Sort by Answer").click()
    expect(table.locator("th[aria-sort=ascending]")).to_have_text("Answer")
    settled(page)
    shown = [row.locator("td").all_inner_texts()[2:4] for row in table.locator("tbody tr").all()]
    assert shown[:3] == [["c.png", "2"], ["a.png", "7"], ["b.png", "outlier"]]
    rows = downloaded_csv(page)
    assert [row["file"] for row in rows] == [name for name, _ in shown]
    assert [(row["label"], row["outlier"]) for row in rows[:3]] == [("2", "False"), ("7", "False"), ("", "True")]

    table.get_by_text("a.png").click()
    expect(field(page, "answer")).to_have_text("◆7")
    page.get_by_role("button", name="Clear my files").click()
    expect(table).to_have_count(0)
    expect(page.locator(".gv-verdict")).to_contain_text("MNIST test image 0")


def test_a_row_its_csv_its_card_and_the_command_give_one_radius(visit, digits, run, tmp_path):
    name, files = (
        "mnist-certified-linf",
        {"321.png": digits.images[0], "3062.png": evaluation_split("fashion").images[0]},
    )
    page = visit(f"/inspect?model={name}")
    page.set_viewport_size({"width": 1280, "height": 800})
    upload(page, {file: to_png(image) for file, image in files.items()})
    rows = page.get_by_role("table", name="Your files").locator("tbody tr")
    expect(rows).to_have_count(2)
    settled(page)
    saved = downloaded_csv(page)
    for number, (file, image) in enumerate(files.items()):
        (tmp_path / file).write_bytes(to_png(image))
        rows.nth(number).click()
        expect(page.locator(".gv-origin")).to_contain_text(file)
        shown = [floored(float(saved[number][column])) for column in ("radius", "linf_radius")]
        expect(rows.nth(number).locator("td:nth-child(n+6)")).to_have_text(shown)
        expect(field(page, "linf-radius")).to_have_text(shown[1])
        expect(field(page, "linf-radius")).to_be_in_viewport()
        (printed,) = run("inspect", tmp_path / file, "--model", name, "--json")[1]
        assert [floored(headline_radius(printed, norm)) for norm in ("l2", "linf")] == shown
    assert float(saved[0]["linf_radius"]) > 0.1


def test_each_png_of_a_race_has_its_own_name_and_its_own_judge(visit):
    page, files = visit("/attack?model=mnist5-gauss-2d&rival=mnist5-softmax-2d&steps=10"), {}
    expect(to_the_end(page)).to_have_count(2)
    answers = [text[1:] for text in page.locator(".gv-status .gv-chip").all_inner_texts()]
    for link in page.get_by_role("link", name="Save PNG").all():
        files[link.get_attribute("download")] = downloaded(page, link)
    assert list(files) == ["mnist5-gauss-2d-step-10.png", "mnist5-softmax-2d-step-10.png"]
    page.get_by_role("link", name="Inspect").click()
    expect(page.locator(".gv-verdict")).to_be_visible()
    upload(page, files)
    expect(page.get_by_text("Your 2 files")).to_be_visible()
    settled(page)
    rows = downloaded_csv(page)
    assert [row["model"] for row in rows] == ["mnist5-gauss-2d", "mnist5-softmax-2d"]
    assert [row["label"] or row["nearest"] for row in rows] == answers
