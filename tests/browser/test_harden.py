"""The Harden button, and a hardened model on Inspect."""

import time

import pytest
from playwright.sync_api import expect

import gaussviz
from gaussviz.certificates.by_vote import Vote
from gaussviz.certificates.radii import Prover
from gaussviz.formats import floored
from gaussviz.inference.features import familiar_images
from gaussviz.store import runs, user_models
from tests.browser.actions import field, settled, show_part
from tests.helpers.trees import plant


@pytest.fixture
def colours(run, user_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(user_folder))
    folder = plant(tmp_path / "colours")
    assert run("train", "--data", folder, "--backbone=compact", "--size=16", "--epochs=2", "--name=colours")[0] == 0
    yield user_folder / "colours-hardened.safetensors"
    for name in {"colours", "colours-hardened"} & set(user_models.listed()):
        user_models.remove(name)


def test_the_button_makes_a_model_whose_verdict_is_proven(visit, colours):
    page = visit("/train")
    settled(page)
    page.locator(".st-key-model_row_colours").get_by_role("button", name="Harden").first.click()
    page.get_by_role("button", name="Harden it").click()
    expect(page.get_by_text("colours is being hardened")).to_be_visible()
    while (job := runs.find("harden", colours)).state == "running":
        time.sleep(0.2)
    assert (job.state, "It proves that radius for" in job.message) == ("done", True)

    model = gaussviz.load(colours)
    image = familiar_images(model).images.take(slice(1)).images
    *_, proof = Vote().growing(Prover(model), image[0])
    page = visit(f"/inspect?model=colours-hardened&image={model.card.data}-0")
    expect(field(page, "radius")).to_have_text(floored(proof.headline(bool(gaussviz.predict(model, image).outlier))))
    expect(page.locator(".gv-verdict")).to_contain_text(f"with probability 99.9%, from {proof.draws} noisy copies")
    show_part(page, "Proofs and attacks")
    expect(page.locator("[data-field=change]")).to_contain_text("grey levels")
    show_part(page, "The vote")
    expect(page.locator(".gv-vote")).to_contain_text("“Outlier” is one of the answers")
    expect(page.get_by_role("button", name="Find a radius by randomised smoothing")).to_have_count(0)


def test_a_smoothed_answer_that_is_not_the_verdict_is_pointed_out_first(visit):
    page = visit("/inspect?model=mnist-gauss&image=noise-0&more=smoothing")
    expect(field(page, "answer")).to_have_text("outlier")
    settled(page)
    page.get_by_role("button", name="Find a radius by randomised smoothing").click()
    notice = page.get_by_text("This is not a proof of the verdict above, which is an outlier")
    assert notice.bounding_box()["y"] < page.locator(".gv-smoothed").bounding_box()["y"]
