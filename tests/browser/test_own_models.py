"""Training from the page, and models without the usual images."""

import io
import os
import re
import zipfile
from pathlib import Path

import pytest
import torch
import torchvision
from playwright.sync_api import expect

import gaussviz
from gaussviz.store import runs
from gaussviz.store.runs import progress_file
from tests.browser.actions import downloaded, field, settled, to_the_end, upload
from tests.helpers.trees import COLOURS, picture, plant


def open_advanced(page):
    if (folded := page.locator("details", has_text="Advanced")).get_attribute("open") is None:
        folded.locator("summary").click()


def start_training(page, folder, epochs):
    page.get_by_role("textbox", name="Folder").fill(str(folder))
    open_advanced(page)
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


def test_a_run_stops_resumes_and_survives_a_reload(visit, tmp_path, jobs):
    page = visit("/train")
    settled(page)
    expect(page.get_by_text("DINOv2-S, which is downloaded once (88 MB)")).to_be_visible()
    open_advanced(page)
    page.get_by_role("combobox", name="Network").fill("LeNet")
    page.keyboard.press("Enter")
    expect(page.get_by_text("which is downloaded once")).to_have_count(0)
    start_training(page, plant(tmp_path / "endless"), epochs=10_000)  # no machine finishes it before the click
    expect(islands(page)).to_contain_text("Epoch")
    stopped = stop_training(page)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".gv-progress").first).to_be_visible()
    page.reload()
    expect(page.locator(".gv-progress").first).to_be_visible()
    expect(islands(page)).to_contain_text(re.compile(rf"Epoch (?!{stopped}:)\d+:"))
    assert stop_training(page) > stopped >= 1

    start_training(page, tmp_path / "endless", epochs=9999)
    expect(page.get_by_role("button", name="Discard it and start")).to_be_visible()
    (job,) = jobs()
    assert (job.state, "--epochs=10000" in job.arguments) == ("stopped", True)
    assert "--backbone=lenet" in job.arguments
    picture(COLOURS["red"], seed=999).save(tmp_path / "endless" / "red" / "new.png")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".gv-problem")).to_contain_text("Start again from the first epoch?")
    assert progress_file(Path(job.target)).exists()
    page.get_by_role("button", name="Start again").click()
    expect(page.locator(".gv-progress").first).to_be_visible()
    (job,) = jobs()
    assert job.process().cmdline()[-1] == "--restart"
    assert "--restart" not in job.arguments  # or the next Resume would start again too


def test_clear_and_resume_act_on_the_run_on_the_screen(visit, user_folder, jobs):
    def record(name):
        job = runs.enter("train", user_folder / f"{name}.safetensors", [f"no-{name}"], os.getpid(), user_folder)
        job.model_copy(update={"state": "stopped"}).write()

    record("first")
    page = visit("/train")
    settled(page)
    record("second")
    page.get_by_role("button", name="Resume").click()
    expect(page.locator(".gv-problem")).to_contain_text("No such command 'no-first'")
    settled(page)
    record("third")
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_role("combobox", name="Run")).to_have_value("third")
    assert [(job.name, job.state) for job in jobs()] == [("third", "stopped"), ("second", "stopped")]

    record("odd")
    (job,) = (job for job in jobs() if job.name == "odd")
    job.model_copy(update={"replacing": ""}).write()  # as if it had been stopped in its last stage
    page.goto(page.url.split("?")[0])
    expect(page.get_by_text("odd has been saved, so there is nothing left to resume")).to_be_visible()
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)


def colour_network():
    """Untrained, but with batch statistics that let different colours get different answers."""
    torch.manual_seed(0)
    network = torchvision.models.shufflenet_v2_x0_5(num_classes=3)
    torch.optim.swa_utils.update_bn([2 * torch.randn(32, 3, 1, 1) + 0.3 * torch.randn(32, 3, 32, 32)], network)
    return network


def test_adopt_rename_and_remove_without_a_terminal(visit, tmp_path, user_folder, jobs):
    torch.save(colour_network().state_dict(), tmp_path / "net.pth")
    page = visit("/train?source=adopt")
    page.get_by_role("textbox", name="Network").fill("ShuffleNet_V2_x0_5")
    page.get_by_role("textbox", name="Folder").fill(str(plant(tmp_path / "tints")))
    page.get_by_role("textbox", name="Weights").fill(str(tmp_path / "gone.pth"))
    page.get_by_role("button", name="Adopt it").click()
    expect(page.locator(".gv-problem")).to_contain_text("There is no file called")
    page.get_by_role("textbox", name="Weights").fill(str(tmp_path / "net.pth"))
    page.get_by_text("How it was trained").click()
    page.get_by_role("textbox", name="Input size").fill("32")
    page.get_by_role("textbox", name="Name", exact=True).fill("mine.safetensors")
    page.get_by_role("button", name="Adopt it").click()
    expect(page.locator(".gv-summary")).to_contain_text("mine is adopted.3 classes: blue, green, red.", timeout=180_000)
    expect(page.locator(".gv-summary")).to_contain_text("noise images")
    assert (user_folder / "mine.safetensors").is_file()

    def rename(old, new):
        settled(page)
        page.locator(f".st-key-model_row_{old}").get_by_role("button", name="Rename").click()
        page.get_by_role("textbox", name="New name").fill(new)
        page.get_by_role("button", name="Rename it").click()

    rename("mine", "odd")
    expect(page.locator(".gv-problem")).to_have_text("There is a model called odd already.")
    expect(page.get_by_role("textbox", name="New name")).to_have_value("odd")
    page.keyboard.press("Escape")
    rename("mine", "tints")
    expect(page.locator(".gv-summary")).to_contain_text("tints is adopted.")
    page.get_by_role("button", name="Open it").click()
    expect(page.locator(".gv-map .gv-legend")).to_be_visible()
    expect(page).to_have_url(re.compile(r"/islands\?model=tints$"))
    page.go_back()
    settled(page)
    page.locator(".st-key-model_row_tints").get_by_role("button", name="Export").click()
    page.get_by_role("button", name="Convert it").click()
    archive = zipfile.ZipFile(io.BytesIO(downloaded(page, page.get_by_role("button", name="Download it"))))
    assert sorted(archive.namelist()) == ["gaussviz_input.py", "tints.onnx"]
    page.keyboard.press("Escape")
    page.locator(".st-key-model_row_tints").get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Remove it").click()
    expect(page.get_by_text("tints has been removed.")).to_be_visible()
    assert not {"mine", "tints"} & {path.stem for path in user_folder.iterdir()}
    assert jobs() == []


@pytest.mark.usefixtures("jobs")
def test_train_and_meet_the_model_on_every_page(visit, tmp_path, odd_name, run):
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
    dots = page.locator(".gv-root:has(> .gv-map)").evaluate(
        "root => root.mounted.map.loaded.base.test_set.places.length"
    )
    assert dots == 72 - 2 * 3  # all but the validation images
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

    assert run("calibrate", "colours-gauss-2d", "--reject=90%")[0] == 0
    rejected = gaussviz.load("colours-gauss-2d").card.results["test_rejected"]
    page.get_by_role("link", name="Train").click()
    expect(page.locator(".gv-summary")).to_contain_text(f"It rejects {rejected:.1%} of")
    settled(page)
    assert run("remove", "colours-gauss-2d")[0] == 0
    page.get_by_role("link", name="Inspect").click()
    expect(page.locator(".gv-problem")).to_contain_text("colours-gauss-2d has been removed or renamed")


def test_photos_that_are_uploaded_for_each_class_are_trained_on_and_go_with_their_model(visit, jobs, user_folder, run):
    page = visit("/train?images=classes")
    for number, name in enumerate(("red", "blue"), 1):
        files = []
        for seed in range(12):
            picture(COLOURS[name], seed=seed).save(file := io.BytesIO(), "png")
            files.append({"name": "same.png", "mimeType": "image/png", "buffer": file.getvalue()})
        settled(page)
        page.get_by_role("textbox", name=f"Class {number}").fill(name)
        with page.expect_response(re.compile("upload_file")):
            page.locator(f".st-key-class_files_{number} input[type=file]").set_input_files(files)
    page.wait_for_load_state("networkidle")
    settled(page)
    open_advanced(page)
    page.get_by_role("spinbutton", name="Epochs").fill("1")
    page.get_by_role("button", name="Start training").click()
    expect(page.locator(".gv-summary")).to_contain_text("2 classes: blue, red.", timeout=180_000)
    assert len(list((user_folder / "uploads").rglob("*.png"))) == 24
    page.locator(".st-key-model_row_photos-gauss").get_by_role("button", name="Set its threshold").click()
    expect(page).to_have_url(re.compile(r"/outliers\?model=photos-gauss"))
    settled(page)
    assert run("remove", "photos-gauss")[0] == 0
    assert list((user_folder / "uploads").iterdir()) == []


def test_the_form_keeps_what_was_typed_but_not_the_leave_to_replace(visit):
    page = visit("/train")
    folder, name = page.get_by_role("textbox", name="Folder"), page.get_by_role("textbox", name="Name", exact=True)
    folder.fill("birds")
    name.fill("mine")
    page.get_by_text("Replace a model of that name").click()
    settled(page)
    page.get_by_role("radio", name="Recipe").click()
    expect(folder).to_have_count(0)
    settled(page)
    expect(name).to_have_value("")
    expect(page.get_by_role("checkbox", name="Replace a model")).not_to_be_checked()
    page.get_by_role("link", name="Islands").click()
    expect(page.locator(".gv-map")).to_be_visible()
    page.get_by_role("link", name="Train").click()
    page.get_by_role("radio", name="My images").click()
    expect(folder).to_have_value("birds")
    settled(page)
    expect(name).to_have_value("mine")
    expect(page.get_by_role("checkbox", name="Replace a model")).not_to_be_checked()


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
    page.get_by_role("radio", name="Crowd").click()
    expect(page.get_by_text("A crowd is made of the test images of CIFAR-10")).to_be_visible()
    expect(page.locator(".st-key-map .gv-map")).to_have_attribute("data-zoom", "1.00")
