"""The shipped denoiser and adapter, and the hardened model that is fetched on first use."""

import pytest
import timm
import torch
from skimage import data

import gaussviz
from gaussviz.certificates.noise_level import noise_level
from gaussviz.data.prepare import to_png
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.listener import SILENT
from gaussviz.models.noise import resized
from gaussviz.store import hub
from gaussviz.store.adapter import adapted
from gaussviz.store.denoiser import shipped_denoiser
from tests.hardening.stripes import striped


def photo(pixels):
    return torch.tensor(pixels).permute(2, 0, 1) / 255


@pytest.mark.parametrize("grey", [False, True])
def test_the_denoiser_beats_the_best_blur(grey):
    clean = resized(photo(data.astronaut()), (101, 99))[None]
    clean = clean.mean(dim=1, keepdim=True) if grey else clean
    noisy = clean + 0.25 * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    blurs = (torch.nn.AvgPool2d(side, 1, side // 2, count_include_pad=False)(noisy) for side in (3, 5, 7))
    restored = shipped_denoiser(torch.device("cpu"))(noisy, 0.25)
    assert (restored - clean).norm() < 0.9 * min((blurred - clean).norm() for blurred in blurs)


class Roughness(torch.nn.Module):
    """Tells the stripes apart by where neighbouring pixels differ the most, which noise drowns."""

    def __init__(self):
        super().__init__()
        self.last = torch.nn.Linear(2, 2)
        self.last.weight.data, self.last.bias.data = torch.eye(2), torch.zeros(2)

    def forward(self, images):
        return self.last(torch.stack([images.diff(dim=dim).abs().amax(dim=(1, 2, 3)) for dim in (3, 2)], dim=1))


def test_smoothing_uses_the_denoiser_only_where_it_helps(models_folder):
    model = gaussviz.adopt(Roughness(), striped(80), groups="none", listener=SILENT)
    faint, strong = noise_level(model, 0.015), noise_level(model, 0.6)
    assert (faint.denoised, strong.denoised) == (False, True)
    assert strong.smoothed >= strong.clean - 1


@pytest.fixture
def model(models_folder):
    try:
        return gaussviz.load(hub.HARDENED)
    except gaussviz.InputError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip("The model hub cannot be reached")


@torch.no_grad()
def test_the_adapter_brings_noisy_copies_nearer_to_the_clean_photo_and_changes_no_other_network(model):
    plain, teacher = (
        timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=side) for side in (112, 168)
    )
    clean = torch.stack([resized(photo(each()), (168, 168)) for each in (data.astronaut, data.coffee, data.rocket)])
    copies = model.normalise(model.noise(clean, model.noise.draw(3, torch.Generator().manual_seed(0))))
    ours, without = (
        torch.cosine_similarity(each(copies), teacher(model.normalise(clean))) for each in (model.voter, plain)
    )
    assert ours.mean() > without.mean() + 0.05

    weights = plain.state_dict()
    assert len(adapted(weights)) == 24
    weights["blocks.2.mlp.fc1.weight"][0, 0] += 0.01
    assert adapted(weights) == adapted({}) == {}


def test_the_hardened_model_proves_that_a_cat_is_no_flower(model):
    image = prepare_for(model.card, to_png(photo(data.chelsea()))).image[None]
    assert gaussviz.predict(model, image).outlier.item()
    assert gaussviz.certify(model, image, samples=30).outlier_radius.item() > 0.2
    assert len(model.seen.fitted.hashes) > 500
