import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

import gaussviz
from gaussviz.data.prepare import to_png
from gaussviz.data.sets import evaluation_split
from tests.browser.actions import choose, settled, upload


@pytest.fixture
def no_copy_left(user_folder):
    yield
    (user_folder / "fashion-gauss-calibrated.safetensors").unlink(missing_ok=True)


@pytest.mark.usefixtures("no_copy_left")
def test_other_scores_stand_beside_the_models_own_and_the_slider_saves_a_shore(visit, user_folder, digits):
    model, clothes = gaussviz.load("fashion-gauss"), evaluation_split("fashion").images
    scores = [score for images in (clothes, digits.images) for score in gaussviz.outlier_score(model, images, "knn")]
    auroc = f"{roc_auc_score([0] * 10_000 + [1] * 10_000, scores):.4f}"
    page = visit("/outliers?threshold=0.3")
    expect(page.locator(".gv-table tr", has_text="kNN")).to_contain_text(auroc)

    page.get_by_role("button", name="Save a copy with this threshold").click()
    below = int((gaussviz.predict(model, clothes).confidence < 0.3).sum())
    expect(page.locator(".gv-notice").first).to_contain_text(
        f"Saved as fashion-gauss-calibrated. It rejects {below:,} of 10,000"
    )
    expect(page.locator(".gv-notice", has_text="saved threshold is at what was confidence 0.3.")).to_be_in_viewport()
    saved = gaussviz.load(user_folder / "fashion-gauss-calibrated.safetensors")
    assert gaussviz.predict(saved, clothes).outlier.sum() == below
    expect(page.get_by_role("button", name="Save this threshold")).to_be_disabled()

    settled(page)
    choose(page, "Score", "kNN")
    expect(page.locator(".gv-stats", has_text="AUROC")).to_contain_text(auroc)
    page = visit("/?model=fashion-gauss-calibrated&view=overview")
    expect(page.get_by_text("Approximate: UMAP")).to_be_visible()
    page = visit("/outliers?model=fashion-gauss-calibrated")
    page.get_by_role("button", name="Undo the last change").click()
    expect(page.get_by_text("It has its earlier threshold again.")).to_be_visible()
    assert gaussviz.load(user_folder / "fashion-gauss-calibrated.safetensors").weights_hash() == model.weights_hash()


def test_a_reload_says_that_the_uploads_are_gone_and_more_uploads_add_up(visit, digits):
    page = visit("/outliers?strange=own")
    expect(page.locator(".gv-problem")).to_contain_text("Your own images are gone")
    for count in (1, 2):
        upload(page, {f"{count}.png": to_png(digits.images[count])})
        expect(page.locator(".gv-stats", has_text="Strange images caught")).to_contain_text(f"of {count} (")


def test_a_classroom_cannot_save_a_shore(classroom, visit):
    page = visit("/outliers?threshold=0.3", classroom)
    expect(page.get_by_text("The hardest cases")).to_be_visible()
    expect(page.get_by_role("button", name="threshold")).to_have_count(0)
