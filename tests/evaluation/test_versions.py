"""A stored result is trusted while its stage's version stays, so a search must not change its results under one."""

import pytest
import torch

import gaussviz
from gaussviz.attacks.bracket import smallest_attack
from gaussviz.evaluation.stages import STAGES
from tests.helpers.standins import randn, untrained

# When one of these changes: raise the stage's version, renew the shipped results, and add the new version's row.
FINGERPRINTS = {
    ("worst-case", 2): [-31.757, 89.444, -28.950, 66.657, -31.757, 89.444],
    ("certificates", 2): [1.6819],
    ("bounds", 2): [0.17374, 0.025138],
}


def worst_cases(model, images, labels):
    budgets = (("linf", 0.03, False), ("l2", 0.3, False), ("linf", 0.03, True))
    for norm, eps, thorough in budgets:
        found = gaussviz.worst_case(model, images, labels, norm=norm, eps=eps, thorough=thorough)
        yield from (model(found).gather(1, labels[:, None]).sum(), (found - images).abs().sum())


def smallest_attacks(model, images, labels):
    yield (smallest_attack(model, images, labels, 3)[0] - images).flatten(1).norm(dim=1).sum()


def radii(model, images, _labels):
    return (gaussviz.certify(model, images[:4], norm, "best").radius.sum() for norm in ("l2", "linf"))


@pytest.mark.parametrize(
    ("stage", "work"), [("worst-case", worst_cases), ("certificates", smallest_attacks), ("bounds", radii)]
)
def test_results_change_only_with_the_version(stage, work):
    model, images = untrained(), (0.5 + 0.2 * randn(24, 1, 12, 12)).clamp(0, 1)
    features = model.embed_all(images)
    model.head.centroids.copy_(features[:3])
    model.head.gamma.fill_(0.5 / torch.cdist(features, features[:3]).amin(dim=1).median() ** 2)
    found = [float(figure) for figure in work(model, images, model(images).argmax(dim=1))]
    assert found == pytest.approx(FINGERPRINTS[stage, STAGES[stage].version], rel=2e-3), found
