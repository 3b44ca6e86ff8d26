"""A claim's verdict follows the measurements, on every seed."""

import shutil

import pytest

from gaussviz.attacks.outcomes import Outcome
from gaussviz.evaluation.cache import claims, shipped_runs
from gaussviz.formats import Spread
from gaussviz.paper import claim_tests
from gaussviz.paper.claims import judged
from gaussviz.paper.claims import tested_on as beside_the_claims
from gaussviz.paper.published import published
from gaussviz.results import Share
from gaussviz.store import SHIPPED
from gaussviz.store.catalogue import user_path

GAUSS, SOFTMAX = "paper-mnist-gauss", "paper-mnist-softmax"


def ending(run, fooled, rejected=0):
    ends = [Outcome.FOOLED] * fooled + [Outcome.REJECTED] * rejected
    return run.with_outcomes((ends + [Outcome.HELD] * 1000)[:1000])


def at_worst(evaluation, fooled, rejected=0):
    worst = {"pgd-linf": ending(evaluation.paper.worst["pgd-linf"], fooled, rejected)}
    return evaluation.model_copy(update={"paper": evaluation.paper.model_copy(update={"worst": worst})})


def worst_case_claim(gauss, softmax, rejected=0):
    real = shipped_runs("mnist")
    runs = {
        GAUSS: [at_worst(real[GAUSS][0], fooled, rejected) for fooled in gauss],
        SOFTMAX: [at_worst(real[SOFTMAX][0], fooled) for fooled in softmax],
    }
    return next(claim for claim in judged("mnist", runs) if "in the worst case too" in claim.claim)


@pytest.mark.parametrize(
    ("gauss", "softmax", "rejected", "status"),
    [
        ([100], [300], 0, "Holds"),
        ([290], [300], 0, "Unclear"),
        ([300], [100], 0, "Fails"),
        ([100], [300], 500, "Partly"),
        ([100, 120, 110], [300, 300, 400], 0, "Holds"),
        ([100, 120, 290], [300, 300, 300], 0, "Unclear"),
        ([100, 100, 500], [300], 0, "Unclear"),
        ([100, 200], [300, 300], 150, "Partly"),
        ([400, 500], [100, 200], 0, "Fails"),
    ],
)
def test_holds_needs_every_seed(gauss, softmax, rejected, status):
    assert worst_case_claim(gauss, softmax, rejected).status == status


def test_the_evidence_gives_the_spread_and_each_seeds_verdict():
    assert worst_case_claim([120, 100, 500], [300]).evidence == (
        "Fooled, of 1,000 images. Worst case at L∞ 0.1: 120 (100–500) against 300. "
        "Still accepted by their own class: 880 (500–900) against 700. By seed: Holds 2, Fails 1."
    )
    assert f"{Spread([0.25, 0.5, 0.125]):.1%}" == "25.0% (12.5–50.0%)"
    assert f"{Spread([0.991, 0.993]):.2f}" == "0.99"
    assert f"{Spread(['4 and 9', '7 and 9', '4 and 9'])}" == "4 and 9 / 7 and 9"


def test_a_claim_without_its_stage_is_left_out():
    runs = {name: [seeds[0].model_copy(update={"paper": None})] for name, seeds in shipped_runs("mnist").items()}
    left = [claim.claim for claim in judged("mnist", runs)]
    assert "They are less confident" in left
    assert not any("fooled" in claim for claim in left)


@pytest.mark.parametrize(("at_smaller", "status"), [(800, "Holds"), (310, "Unclear"), (50, "Fails")])
def test_duq_and_smaller_budgets(at_smaller, status):
    (duq,) = shipped_runs("cifar10")["cifar10-duq"]
    sweep = {name: ending(run, at_smaller if run.eps < 0.1 else 999) for name, run in duq.paper_sweep.items()}
    paper = duq.paper.model_copy(
        update={"protocol": {name: ending(run, 300) for name, run in duq.paper.protocol.items()}}
    )
    assert (
        claim_tests.fooled_more_by_less(duq.model_copy(update={"paper_sweep": sweep, "paper": paper})).status == status
    )


@pytest.mark.parametrize(("right", "status"), [(3, "Holds"), (50, "Partly"), (68, "Fails")])
def test_duq_and_many_classes(right, status):
    (real,) = shipped_runs("cifar100-sorted")["cifar100-softmax"]
    duq, softmax = (
        real.model_copy(
            update={"accuracy": real.accuracy.model_copy(update={"correct": Share(count=count, total=100)})}
        )
        for count in (right, 70)
    )
    assert claim_tests.collapses(duq, softmax).status == status


def test_every_claim_is_judged_and_on_the_shipped_runs_alone(models_folder):
    before = claims("mnist")
    assert [len(claims(data)) for data in ("mnist", "fashion", "cifar10", "cifar100-sorted", "mine")] == [
        10,
        1,
        7,
        2,
        0,
    ]
    assert f"{GAUSS} (5 seeds), {SOFTMAX} (5 seeds), paper-mnist-at (one run)" in beside_the_claims(before)
    user_path(GAUSS).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(SHIPPED / "mnist-gauss.safetensors", user_path(GAUSS))
    assert claims("mnist") == before


def test_the_papers_figures_stand_only_beside_its_own_test_images():
    assert published("paper-mnist-duq", "mnist").accuracy == published("mnist-duq", "mnist").accuracy == 0.984
    assert published("cifar100-duq", "cifar100-sorted").accuracy == 0.026
    assert published("mnist-duq", "mnist-0123abcd").accuracy is published("cifar10-gauss", "cifar10").accuracy is None
