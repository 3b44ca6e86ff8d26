"""The test and the groups, on features whose truth is known."""

import pytest
import torch
from scipy.stats import chi2_contingency

from gaussviz.exploration.drift import compare_features, mix_p_value
from gaussviz.exploration.pool import LEVEL, comparable

MEANS = 0.8 * torch.randn(6, 24, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def drawn(labels, spread=0.6):
    return comparable(MEANS[labels] + spread * torch.randn(len(labels), 24))


def compared(new, known=120):
    labels = torch.arange(known) % 4
    return compare_features(drawn(labels), labels, known, new)


@pytest.mark.parametrize("size", [1, 7, 60, 300])
def test_familiar_batches_of_any_size_seldom_raise_an_alarm(size):
    p_values = torch.tensor([compared(drawn(torch.randint(4, (size,)))).p_value for _ in range(20)])
    assert (p_values <= LEVEL).sum() <= 1
    assert p_values.median() > 0.2


def test_one_familiar_class_alone_is_no_new_thing():
    found = [compared(drawn(torch.full((150,), k % 4))) for k in range(8)]
    assert all(each.p_value > LEVEL and (each.kinds < 0).all() for each in found)


@pytest.mark.parametrize(("known", "size"), [(200, 140), (100, 1400)])
def test_two_new_kinds_are_two_groups_even_in_a_batch_far_larger_than_the_familiar_images(known, size):
    labels = torch.cat([torch.randint(4, (5 * size // 7,)), torch.tensor([4, 5]).repeat(size // 7)])
    p_value, kinds = compared(drawn(labels), known)
    assert p_value <= LEVEL
    assert kinds.max() == 1
    for label in (4, 5):
        group = kinds == kinds[labels == label].mode().values
        assert group[labels == label].float().mean() > 0.85
        assert (labels[group] == label).float().mean() > 0.9


def test_training_images_that_were_learnt_by_heart_raise_no_alarm_and_still_help_to_find_a_group():
    labels = torch.arange(300) % 4
    for _ in range(5):
        familiar = torch.cat([drawn(labels[:60]), drawn(labels[60:], spread=0.3)])
        assert compare_features(familiar, labels, 60, drawn(labels)).p_value > LEVEL
    found = compare_features(familiar, labels, 60, drawn(torch.cat([labels, torch.full((70,), 4)])))
    assert (found.kinds[300:] >= 0).float().mean() > 0.8


def test_the_mix_is_tested_as_scipy_does_and_rare_classes_count_as_one():
    expected = chi2_contingency([[50, 50, 6], [80, 20, 6]]).pvalue
    assert mix_p_value(torch.tensor([50, 50, 6, 0, 0]), torch.tensor([80, 20, 0, 6, 0])) == pytest.approx(expected)
    assert mix_p_value(torch.tensor([50, 50]), torch.tensor([1, 0])) == 1
