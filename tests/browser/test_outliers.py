import pytest
from playwright.sync_api import expect
from sklearn.metrics import roc_auc_score

import gaussviz
from gaussviz.data.sets import evaluation_split
from tests.browser.actions import choose, settled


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

    page.get_by_role("button", name="Save a copy with this shore").click()
    below = int((gaussviz.predict(model, clothes).confidence < 0.3).sum())
    expect(page.locator(".gv-notice")).to_contain_text(
        f"Saved as fashion-gauss-calibrated. It rejects {below:,} of 10,000"
    )
    expect(page.locator(".gv-notice", has_text="again at 0.1")).to_be_in_viewport()
    saved = gaussviz.load(user_folder / "fashion-gauss-calibrated.safetensors")
    assert gaussviz.predict(saved, clothes).outlier.sum() == below
    expect(page.get_by_role("button", name="Move the model's shore here")).to_be_disabled()

    settled(page)
    choose(page, "Score", "kNN")
    expect(page.locator(".gv-stats", has_text="AUROC")).to_contain_text(auroc)
    page = visit("/?model=fashion-gauss-calibrated&view=overview")
    expect(page.get_by_text("Approximate: UMAP")).to_be_visible()


def test_a_reload_says_that_the_uploads_are_gone(visit):
    expect(visit("/outliers?strange=own").locator(".gv-problem")).to_contain_text("Your own images are gone")


def test_a_classroom_cannot_save_a_shore(classroom, visit):
    page = visit("/outliers?threshold=0.3", classroom)
    expect(page.get_by_text("The hardest cases")).to_be_visible()
    expect(page.get_by_role("button", name="shore")).to_have_count(0)
