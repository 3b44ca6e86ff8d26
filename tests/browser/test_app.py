import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

import gaussviz
from gaussviz.attacks.trace import AttackConfig, trace_attack
from gaussviz.data.prepare import prepare, to_png
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.formats import confidence_text, floored
from gaussviz.inference.prediction import Predictor
from tests.browser.actions import (
    choose,
    downloaded_csv,
    field,
    on_paper,
    pixel_of,
    recorded,
    settled,
    show_part,
    to_the_end,
    upload,
)


def test_upload_a_digit_read_its_class_and_radius_and_step_pgd(visit, digits, certified):
    page, photo = visit("/inspect"), on_paper(digits.images[1])
    upload(page, {"two.jpg": photo})
    expect(page.locator(".gv-verdict")).to_contain_text("two.jpg")
    expect(field(page, "answer")).to_have_text("▲2")
    radius = gaussviz.certify(certified, prepare(photo, (1, 28, 28), "strokes").image[None]).radius.item()
    expect(field(page, "radius")).to_have_text(floored(radius))
    show_part(page, "Proofs and attacks")
    expect(page.locator(".gv-bracket-labels").first).to_contain_text("this attack breaks it")

    page.get_by_role("button", name="Attack this image").click()
    expect(page.locator(".gv-status")).to_contain_text("Heldread as ▲2")
    expect(page).to_have_url(re.compile(r"/attack\?model=mnist-certified&image=own$"))
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.00")
    expect(page.get_by_text("The budget allows an L2 change of 11.2,")).to_be_visible()  # 0.4 × √784
    recorded(page)
    playback, overlay = page.locator(".gv-playback"), page.locator(".gv-sea > canvas").last
    seen = [(playback.get_attribute("data-place"), overlay.evaluate("canvas => canvas.toDataURL()"))]
    for name in ("Step forward", "Step forward", "Step back"):
        page.get_by_role("button", name=name).click()
        seen.append((playback.get_attribute("data-place"), overlay.evaluate("canvas => canvas.toDataURL()")))
    assert [len(set(part)) for part in zip(*seen[:3], strict=True)] == [3, 3]
    assert seen[3][0] == seen[1][0]
    expect(page.locator(".gv-proof")).to_contain_text(f"no change smaller than L2 {floored(radius)} gives")
    expect(to_the_end(page)).to_contain_text("Fooledread as ◆3")


def test_zoom_survives_playback_and_a_saved_frame_keeps_its_verdict(visit):
    page = visit("/attack?model=mnist-gauss-2d&image=mnist-4&eps=0.2&target=9&steps=24")
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.00")
    page.get_by_role("button", name="Zoom in").click()
    page.get_by_role("button", name="Play").click()
    expect(page.locator(".gv-transport output")).to_have_text("Step 24 of 24")
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.50")
    expect(page.locator(".gv-side")).to_contain_text(re.compile(r"leaves its island, step \d+.*fooled, step \d+"))
    confidence = re.fullmatch(r"Fooled\s+read as ●9, confidence (.*)", page.locator(".gv-status").inner_text())[1]
    with page.expect_download() as download:
        page.get_by_role("link", name="Save PNG").click()
    page.get_by_role("link", name="Inspect").click()
    expect(field(page, "answer")).to_have_text("▼4")
    upload(page, {"again.png": Path(download.value.path()).read_bytes()})
    expect(page.locator(".gv-verdict")).to_contain_text("used pixel for pixel")
    assert (field(page, "answer").inner_text(), field(page, "confidence").inner_text()) == ("●9", confidence)


def test_a_click_on_the_map_opens_that_image(visit, digits):
    page = visit("/?model=mnist-gauss")
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.00")
    settled(page)
    x, y = pixel_of(page, 5)
    page.locator(".gv-sea > canvas").last.click(position={"x": x, "y": y})
    index, digit = re.search(r"MNIST image (\d+): (\d)", page.locator(".gv-popup").inner_text()).groups()
    drawn = page.locator(".gv-thumb").evaluate(
        "canvas => [...canvas.getContext('2d').getImageData(0, 0, 28, 28).data.filter((_, n) => n % 4 == 0)]"
    )
    assert drawn == pytest.approx((255 * digits.images[int(index)]).flatten().tolist(), abs=40)  # through JPEG
    page.locator(".gv-popup").get_by_role("button", name="Inspect").click()
    expect(page).to_have_url(re.compile(rf"/inspect\?model=mnist-gauss&image=mnist-{index}$"))
    expect(page.locator(".gv-verdict")).to_contain_text(f"MNIST test image {index}: labelled {digit}")


def test_a_drawn_digit_is_read(visit):
    page = visit("/inspect")
    settled(page)
    page.get_by_role("tab", name="Draw").click()
    expect(page.locator(".gv-pad")).to_be_visible()
    box = page.locator(".gv-pad").bounding_box()
    page.mouse.move(box["x"] + 125, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 110, box["y"] + 200, steps=5)
    page.mouse.up()
    expect(field(page, "answer")).to_have_text("■1")
    page.get_by_role("button", name="Clear", exact=True).click()
    expect(page.locator(".gv-verdict")).to_contain_text("MNIST test image 0")


def test_a_batch_goes_on_past_bad_files_and_a_bad_file_loses_nothing(visit, digits, odd_name):
    page = visit("/inspect?model=mnist-gauss")
    upload(page, {"empty.png": b"", "=1+1.png": to_png(digits.images[3]), f"{odd_name}.png": b"text"})
    expect(field(page, "answer")).to_have_text("●0")
    expect(page.locator(".gv-problem")).to_contain_text([f"{odd_name}.png: ", "empty.png: "])
    rows = downloaded_csv(page)
    assert {row["file"]: (row["label"], bool(row["error"])) for row in rows} == {
        "empty.png": ("", True),
        "'=1+1.png": ("0", False),
        f"{odd_name}.png": ("", True),
    }
    upload(page, {"another.png": b"text"})
    expect(page.locator(".gv-problem")).to_have_text([re.compile("another.png: ")])
    expect(page.locator(".gv-verdict")).to_contain_text("=1+1.png")
    expect(page.get_by_text("Your 3 files")).to_be_visible()


def test_a_folder_on_this_computer_is_read(visit, digits, tmp_path):
    for index in range(3):
        (tmp_path / f"{index}.png").write_bytes(to_png(digits.images[index]))
    page = visit("/inspect")
    settled(page)
    page.get_by_text("A whole folder").click()
    page.get_by_label("Or read one on this computer").fill(str(tmp_path))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Your 3 files")).to_be_visible()
    (other := tmp_path / "other").mkdir()
    for index in range(2):
        (other / f"other-{index}.png").write_bytes(to_png(digits.images[5 + index]))
    page.get_by_label("Or read one on this computer").fill(str(other))
    page.keyboard.press("Enter")
    expect(page.get_by_text("Your 2 files")).to_be_visible()


def test_a_classrooms_visitors_cannot_read_folders_or_start_jobs(visit, classroom):
    page = visit("/inspect", classroom)
    settled(page)
    page.get_by_text("A whole folder").click()
    expect(page.get_by_text("Upload a folder")).to_be_visible()
    expect(page.get_by_label("Or read one on this computer")).to_have_count(0)
    expect(page.get_by_text("Evidence for 7")).to_be_visible()
    expect(page.get_by_text("nearest training images")).to_have_count(0)
    page = visit("/compare?model=odd&part=accuracy", classroom)
    expect(page.get_by_text("odd has not been evaluated yet")).to_be_visible()
    settled(page)
    expect(page.get_by_role("button", name="Evaluate it")).to_have_count(0)
    page = visit("/train?source=adopt", classroom)
    expect(page.get_by_text("starts no training")).to_be_visible()
    expect(page.get_by_role("button", name="Start training")).to_have_count(0)
    settled(page)
    expect(page.get_by_test_id("stMain").locator("button, input")).to_have_count(0)
    expect(page.locator(".gv-notice code").first).to_have_text("gaussviz train")
    assert "`" not in page.locator(".gv-notice").inner_text()


@pytest.mark.parametrize(
    ("link", "causes"),
    [
        (
            "/attack?eps=8&steps=-3&method=zap&target=77",
            ["8/255", "from 1 to 200", "no method 'zap'", "no target '77'"],
        ),
        ("/attack?eps=nan&image=mnist-10000&model=../x", ["finite", "from 0 to 9999", "no model '../x'"]),
        ("/outliers?threshold=nan&model=damaged", ["a number from 0 to 1", "damaged.safetensors is damaged"]),
    ],
)
def test_a_mangled_link_gets_messages(visit, link, causes):
    page = visit(link)
    for cause in causes:
        expect(page.locator(".gv-problem", has_text=cause)).to_be_visible()
    expect(page.locator(".gv-map")).to_have_attribute("data-zoom", "1.00")


@pytest.mark.parametrize("path", ["/", "/inspect", "/attack", "/outliers"])
def test_class_names_stay_text(visit, path, odd_name):
    page = visit(f"{path}?model=odd")
    expect(page.locator(".gv-map .gv-legend")).to_contain_text(f"3{odd_name}")
    settled(page)
    expect(page.locator("img[src=x]")).to_have_count(0)
    assert page.get_by_test_id("stMain").evaluate("main => main.scrollWidth <= main.clientWidth")


def test_visitors_at_once_each_get_their_own_result(visit, digits, gauss):
    pages = [visit("/inspect?model=mnist-gauss") for _ in range(3)]
    for index, page in enumerate(pages):
        upload(page, {f"visitor-{index}.png": to_png(digits.images[20 + index])})
    for index, page in enumerate(pages):
        expect(page.locator(".gv-verdict")).to_contain_text(f"visitor-{index}.png")
    for page in pages:
        page.get_by_role("link", name="Attack").click()
    for index, page in enumerate(pages):
        alone = trace_attack(
            gauss,
            *digits.take(slice(20 + index, 21 + index)),
            AttackConfig("pgd-linf", 0.2, 40, "pull"),
            Predictor(gauss),
        )
        expect(to_the_end(page)).to_contain_text(
            f"confidence {confidence_text(alone.log_confidences[-1].max().exp().item())}"
        )
        assert set(re.findall(r"visitor-\d", page.content())) == {f"visitor-{index}"}


def test_the_crowds_counts_add_up_and_move(visit):
    page = visit("/attack?mode=crowd&model=mnist-gauss&steps=10")

    def counts():
        return [int(text) for text in page.locator(".gv-counts b").all_inner_texts()]

    expect(page.locator(".gv-counts b")).to_have_count(4)
    before = counts()
    to_the_end(page)
    after = counts()
    assert sum(before) == sum(after) == 300
    assert (before[2], before[3]) == (0, after[3])
    assert after[2] > 100
    page.get_by_role("radio", name="Two islands").click()
    expect(page.get_by_text("Exact for these two classes")).to_be_visible()
    expect(page.locator(".gv-transport output")).to_have_text("Step 0 of 10")
    to_the_end(page)
    assert counts() == after

    choose(page, "Method", "Low contrast")
    expect(page.locator(".gv-transport output")).to_have_text("Severity 0 of 5")
    assert counts() == before
    to_the_end(page)
    assert sum(counts()) == 300
    assert counts()[1] > 200  # out at sea


def test_a_budget_that_is_provably_too_small_is_announced_and_a_race_has_two_maps(visit):
    page = visit("/attack?model=mnist-certified&method=pgd-l2&eps2=1&rival=mnist-softmax")
    expect(page.locator(".gv-proof")).to_have_text([re.compile("provably too small for mnist-certified")])
    expect(page.locator(".gv-playback h3")).to_have_text(["mnist-certified", "mnist-softmax"])
    expect(to_the_end(page).first).to_contain_text("read as ◆7")
    page.set_viewport_size({"width": 1100, "height": 800})
    for rival in (page.locator(".gv-sea").last, page.locator(".gv-status").last):
        expect(rival).to_be_in_viewport(ratio=0.99)
    assert "mnist-softmax" in page.get_by_role("combobox", name="Race against").input_value()


def test_the_outliers_page_measures_what_is_stored_and_bars_select_images(visit):
    page = visit("/outliers")
    model = gaussviz.load("fashion-gauss")
    stored = stored_evaluation(model.card, model.weights_hash())
    expect(page.locator(".gv-stats", has_text="AUROC")).to_contain_text(f"{stored.outliers['mnist'].auroc:.4f}")
    expect(page.locator(".gv-stats", has_text="Familiar images flagged")).to_contain_text(
        f"{stored.accuracy.rejected.count:,} of"
    )
    settled(page)
    box = page.locator(".gv-histogram").bounding_box()
    page.mouse.move(box["x"] + 0.44 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.6 * box["width"], box["y"] + 90, steps=5)
    page.mouse.up()
    expect(page.get_by_text("The selected images")).to_be_visible()
    settled(page)
    readings = [float(text) for text in page.locator(".gv-gallery figcaption").all_inner_texts()]
    assert 0.35 < min(readings) < max(readings) < 0.65

    page.locator(".gv-bin").nth(30).click()
    expect(page.locator(".gv-gallery figcaption").first).to_have_text(re.compile(r"^0\.7[5-7]"))
    page.get_by_role("slider", name="Flag an image").press("ArrowRight")
    expect(page).to_have_url(re.compile("threshold="))
    settled(page)
    expect(page.locator(".gv-bin.gv-selected")).to_have_count(1)
    expect(page.get_by_text("The selected images")).to_be_visible()


def test_the_keys_work_an_attack_straight_after_the_top_bar(visit):
    page = visit("/")
    settled(page)
    page.get_by_role("link", name="Attack").click()
    expect(page.locator(".gv-transport output")).to_have_text("Step 0 of 40")
    recorded(page)
    for key in ("ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator(".gv-transport output")).to_have_text("Step 1 of 40")
    for key, step in (("End", 40), ("Home", 0)):
        page.keyboard.press(key)
        expect(page.locator(".gv-transport output")).to_have_text(f"Step {step} of 40")
    page.keyboard.press("Space")
    expect(page.get_by_role("button", name="Pause")).to_be_visible()


def test_landing_on_the_true_class_is_not_called_fooled(visit, digits, gauss):
    scores = gauss(digits.images)
    index = int(((scores.argmax(dim=1) != digits.labels) & ~gauss.is_outlier(scores)).nonzero()[0])
    page = visit(f"/attack?model=mnist-gauss&image=mnist-{index}&target={digits.labels[index]}")
    expect(to_the_end(page)).to_contain_text("Put right")
