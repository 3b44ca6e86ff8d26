import re
from html import unescape

import pytest
from playwright.sync_api import expect

from gaussviz.jobs import control
from gaussviz.store import runs
from gaussviz.store.catalogue import user_path
from tests.browser.actions import downloaded, settled, show_part
from tests.helpers.evaluated import colour_model

PARTS = {
    "Accuracy and outliers": "Calibration error",
    "Damage": "Severity 5",
    "Attacks": "Paper's protocol",
    "Mistakes": "mnist-gauss: test images confused",
    "Certificates": "under attack",
}


def test_it_opens_on_how_good_the_one_model_is_and_every_part_opens(visit):
    page = visit("/compare")
    expect(page.get_by_text("99.54% right")).to_be_visible()
    expect(page.locator(".gv-section h2")).to_have_text(["mnist-gauss"])
    for part, words in PARTS.items():
        show_part(page, part)
        expect(page.get_by_text(words).first).to_be_visible()
        expect(page.get_by_role("button", name="Download the report")).to_be_visible()


def test_the_claims_of_every_data_set_start_with_the_models_own_and_the_report_holds_the_same(visit):
    page = visit("/compare?model=fashion-gauss")
    show_part(page, "Does the paper hold?")
    expect(page.locator(".gv-section h2")).to_have_text(["On Fashion-MNIST", "On MNIST", "On CIFAR-10", "On CIFAR-100"])
    settled(page)
    shown = page.locator(".gv-table td b").all_inner_texts()
    report = downloaded(page, page.get_by_role("button", name="Download the report")).decode()
    assert [unescape(claim) for claim in re.findall(r'class="claim"><td>(.*?)<', report)] == shown
    expect(page.locator(".gv-summary")).to_contain_text(f"Of {len(shown)} tests")


def test_a_link_to_the_budgets_shows_the_figure_behind_the_claim_about_duq(visit):
    page = visit("/compare?model=cifar10-duq&against=cifar10-at&part=budgets")
    expect(page.get_by_role("heading", name="Fooled by the paper's own attacks (its Figure 6)")).to_be_visible()
    expect(page.get_by_role("heading", name="The paper's attacks at each budget")).to_be_visible()
    settled(page)
    report = downloaded(page, page.get_by_role("button", name="Download the report")).decode()
    assert re.findall(r"<h2>(cifar\S+)</h2>", report) == ["cifar10-duq", "cifar10-at"]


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
    settled(page)
    page.get_by_role("button", name="Evaluate it").click()
    expect(page.get_by_text("100.0% right")).to_be_visible(timeout=180_000)
    expect(page.get_by_text("The median certified")).to_be_visible(timeout=180_000)
    expect(page.get_by_role("button", name="Stop")).to_have_count(0)
    expect(page.get_by_role("button", name="Evaluate it")).to_have_count(0)
