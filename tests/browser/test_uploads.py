"""A visitor's own images: saved attacks, batches and drawings."""

import re

from playwright.sync_api import expect

from gaussviz.data.prepare import to_png
from gaussviz.data.sets import evaluation_split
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
