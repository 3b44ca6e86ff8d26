import re
from html import unescape

import pytest
from playwright.sync_api import expect

from gaussviz.jobs import control
from gaussviz.store import runs
from gaussviz.store.catalogue import user_path
from tests.browser.actions import choose, downloaded, settled
from tests.helpers.evaluated import colour_model

PARTS = {
    "Summary": "99.54% right",
    "Accuracy and outliers": "Calibration error",
    "Damage": "Severity 5",
    "Budgets": "Held, rejected and fooled as the budget grows",
    "Attacks": "Paper's protocol",
    "Confident mistakes": "→",
    "Centroids": "mnist-gauss: test images confused",
    "Certificates": "under attack",
}


def show(page, part):
    settled(page)
    page.get_by_role("radio", name=part, exact=True).click()


def test_every_part_of_compare_opens(visit):
    page = visit("/compare?against=mnist-softmax")
    expect(page.get_by_text("Theorem 1")).to_be_visible()
    for part, words in PARTS.items():
        show(page, part)
        expect(page.get_by_text(words).first).to_be_visible()
        expect(page.get_by_role("button", name="Download the report")).to_be_visible()


def test_the_claims_and_the_models_beside_follow_the_data_set_and_the_report_holds_the_same(visit):
    page = visit("/compare?against=mnist-at")
    expect(page.get_by_role("heading", name="Which of the paper's claims hold on MNIST?")).to_be_visible()
    settled(page)
    shown = page.locator(".gv-table td b").all_inner_texts()
    report = downloaded(page, page.get_by_role("button", name="Download the report")).decode()
    assert [unescape(claim) for claim in re.findall(r'class="claim"><td>(.*?)<', report)] == shown
    assert (len(shown), re.findall(r"<h2>(mnist\S+)</h2>", report)) == (10, ["mnist-gauss", "mnist-at"])

    choose(page, "Model", "fashion-gauss")
    expect(page.get_by_role("heading", name="Which of the paper's claims hold on Fashion-MNIST?")).to_be_visible()
    expect(page.get_by_role("combobox", name="Model")).to_have_value("fashion-gauss · clothes")
    expect(page.get_by_test_id("stMultiSelect")).to_contain_text("fashion-softmax")
    expect(page.get_by_test_id("stMultiSelect")).not_to_contain_text("mnist")


def test_cifar10_has_its_claim_about_duq_and_the_figure_behind_it(visit):
    page = visit("/compare?model=cifar10-duq&against=cifar10-at")
    expect(page.get_by_text("DUQ is fooled more by smaller budgets")).to_be_visible()
    show(page, "Budgets")
    expect(page.get_by_role("heading", name="Fooled by the paper's own attacks (its Figure 6)")).to_be_visible()
    expect(page.get_by_role("heading", name="The paper's attacks at each budget")).to_be_visible()


@pytest.fixture
def colours(user_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(user_folder))
    colour_model(tmp_path / "colours", "hues")
    yield
    if job := runs.find("evaluate", user_path("hues")):
        control.stop(job)
    user_path("hues").unlink()


@pytest.mark.usefixtures("colours")
def test_a_users_model_is_evaluated_from_the_page(visit):
    page = visit("/compare?model=hues")
    expect(page.get_by_text("hues has not been evaluated yet")).to_be_visible()
    expect(page.get_by_role("radio", name="Claims")).to_have_count(0)
    settled(page)
    page.get_by_role("button", name="Evaluate it").click()
    expect(page.get_by_text("100.0% right")).to_be_visible(timeout=180_000)
    expect(page.get_by_text("The median certified")).to_be_visible(timeout=180_000)
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    expect(page.get_by_role("button", name="Evaluate it")).to_have_count(0)
