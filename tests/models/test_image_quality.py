"""Blur, overexposure and low contrast, as the pixels show them."""

import math

import pytest
import torch

from gaussviz.models.image_quality import damage_scores, sharpness


@pytest.mark.parametrize("period", [3, 8, 20])
@pytest.mark.parametrize("contrast", [0.2, 0.5])
def test_the_sharpness_of_a_wave_depends_on_its_period_alone(period, contrast):
    """Each difference multiplies a wave's energy by 4 sin²(π / period)."""
    wave = 0.5 + contrast * (2 * math.pi * torch.arange(480) / period).sin().expand(1, 480, 480)
    expected = pytest.approx([4 * math.sin(math.pi / period) ** 2] * 2, rel=0.02)
    assert sharpness(torch.cat([wave, wave.mT])).tolist() == expected


@pytest.mark.parametrize("shape", [(3, 64, 64), (1, 1, 64), (3, 2, 2)])
def test_flat_and_thin_images_have_finite_scores_and_gradients(shape):
    images = torch.stack([torch.zeros(shape), torch.ones(shape)]).requires_grad_()
    scores = damage_scores(images)
    assert scores.exp().flatten().tolist() == pytest.approx([1, 0.03, 100, 1, 1.03, 100], rel=1e-4)
    assert torch.autograd.grad(scores.sum(), images)[0].isfinite().all()


def test_lowering_the_contrast_raises_that_score_alone():
    images = 0.9 * torch.rand(4, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    rise = damage_scores(0.4 + images / 2) - damage_scores(images)
    assert torch.allclose(rise, torch.tensor([0, 0, math.log(2)]), atol=0.01)
