"""Over 1,000 images, no attack breaks a promise inside its radius; with L understated by a third, some do."""

import math

import foolbox
import pytest
import torch
from torch import nn

import gaussviz
from gaussviz.attacks.bracket import smallest_attack
from gaussviz.attacks.geometry import BALLS, L2, per_image
from gaussviz.attacks.pgd import decaying, pgd
from gaussviz.certificates.radii import radii
from gaussviz.data.sets import evaluation_split

PROMISES = ("radius", "island_radius", "unfooled_radius", "outlier_radius")
SEARCHED = {}


def breach(head, features, label, promise):
    """Positive where the promise is broken. Written here again, so that it shares no fault with the product."""
    scores = head.scores(features)
    own = scores.gather(1, label[:, None])[:, 0]
    other = scores.scatter(1, label[:, None], -math.inf).amax(dim=1)
    log_tau = -math.log(scores.shape[1]) if head.has_sea else -1e9
    return {
        "radius": other - own,
        "island_radius": log_tau - own,
        "unfooled_radius": other - own.clamp(min=log_tau),
        "outlier_radius": scores.amax(dim=1) - log_tau,
    }[promise]


class KeptOrBroken(nn.Module):
    """The promise as a classifier of two classes, which foolbox can attack."""

    def __init__(self, model, label, promise):
        super().__init__()
        self.model, self.label, self.promise = model, label, promise

    def forward(self, images):
        broken = breach(self.model.head, self.model.embed(images), self.label, self.promise)
        return torch.stack([torch.zeros_like(broken), broken], dim=1)


def ours(model, images, label, promise, budget):
    def objective(features, rows):
        return breach(model.head, features, label[rows], promise)

    eps = per_image(budget.float())
    *_, last = pgd(model, images, objective, L2, eps, [size * eps for size in decaying(1, 20, 1)])
    return last.images


def foolboxs(model, images, label, promise, _budget):
    """It takes no budget, so one search serves the test and its control."""
    if (model, promise) not in SEARCHED:
        victim = foolbox.PyTorchModel(KeptOrBroken(model, label, promise).eval(), (0, 1), device="cpu")
        fmn = foolbox.attacks.L2FMNAttack(steps=40)
        SEARCHED[model, promise] = fmn(victim, images, torch.zeros_like(label), epsilons=None)[0]
    return SEARCHED[model, promise]


def violations(model, promise, adversary, understatement=1.0):
    images = evaluation_split("fashion" if promise == "outlier_radius" else "mnist").images[:1000]
    exact, lipschitz = model.exact(), gaussviz.certify(model, images[:1]).lipschitz
    proof = radii(exact.head, exact.embed_all(images), understatement * lipschitz)
    radius = getattr(proof, promise)
    assert (radius > 0).sum() > 666
    found = adversary(model, images, proof.label, promise, 0.9999 * radius)
    broken = breach(exact.head, exact.embed_all(found), proof.label, promise) > 0
    return int((broken & (L2.size(found.double() - images) < radius)).sum())


@pytest.mark.parametrize("adversary", [ours, foolboxs])
@pytest.mark.parametrize("promise", PROMISES)
@pytest.mark.slow
def test_no_attack_succeeds_inside_a_radius_unless_the_bound_is_understated(certified, promise, adversary):
    assert violations(certified, promise, adversary) == 0
    assert violations(certified, promise, adversary, understatement=2 / 3) > 0


def smallest_ratio(model, images, proof):
    """The least, over the images and both attackers, of an attack's size over the proven radius."""
    ball, kept = BALLS[proof.norm], torch.zeros_like(proof.label)
    victim = foolbox.PyTorchModel(KeptOrBroken(model, proof.label, "radius").eval(), (0, 1), device="cpu")
    fmn = {"l2": foolbox.attacks.L2FMNAttack, "linf": foolbox.attacks.LInfFMNAttack}[proof.norm](steps=40)
    attacks = (
        fmn(victim, images, kept, epsilons=None)[0],
        smallest_attack(model, images, proof.label, 3, ball=ball)[0],
    )
    exact, ratios = model.exact(), []
    for found in attacks:
        broken = breach(exact.head, exact.embed_all(found), proof.label, "radius") > 0
        ratios.append((ball.size(found.double() - images) / proof.radius).where(broken, math.inf).min().item())
    return min(ratios)


@pytest.mark.parametrize(
    ("name", "norm", "count", "median", "overstatement"),
    [
        ("mnist-gauss", "l2", 3, 0.05, 15),
        ("mnist-gauss", "linf", 3, 0.02, 5),
        ("mnist-certified-linf", "linf", 3, 0.1, 1.25),
        ("mnist-duq", "linf", 2, 0.01, 5),
        ("mnist-softmax", "linf", 2, 0.01, 5),
    ],
)
def test_no_attack_succeeds_inside_a_bounds_radius_unless_it_is_overstated(
    digits, name, norm, count, median, overstatement
):
    model, images = gaussviz.load(name), digits.images[:count]
    proof = gaussviz.certify(model, images, norm, "bounds")
    assert 1 < smallest_ratio(model, images, proof) < overstatement
    assert proof.radius.median() >= max(median, 10 * gaussviz.certify(model, images, norm).radius.median())


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-duq", "mnist-softmax"])
@pytest.mark.slow
def test_the_other_heads_radii_hold_too(name):
    """Their L is loose by a factor of hundreds, so that is what the control must take off."""
    model = gaussviz.load(name)
    assert violations(model, "radius", ours) == 0
    assert violations(model, "radius", ours, understatement=0.002) > 0


def test_the_gauss_networks_radius_is_tight_in_feature_space(gauss, digits):
    """Attacks on its pixels need hundreds of times its Lipschitz radius, so they could not show an overstatement."""
    images, exact = digits.images[:200], gauss.exact()
    proof, features = gaussviz.certify(gauss, images), exact.embed_all(images)
    stretches = [torch.linalg.matrix_norm(exact.backbone.get_submodule(f"dense{k}").weight, 2) for k in (1, 2)]
    stretches += [exact.backbone.get_submodule(f"conv{k}").weight.flatten(1).norm(dim=1).max() for k in (1, 2)]
    assert proof.lipschitz >= math.prod(stretches)

    def broken(reach):
        found = torch.zeros(len(images), dtype=torch.bool)
        for rival in ((proof.label + shift) % 10 for shift in range(1, 10)):
            point = features.clone().requires_grad_()
            lead = exact.head.scores(point).gather(1, torch.stack([proof.label, rival], dim=1)).diff().sum()
            moved = features + reach[:, None] * nn.functional.normalize(torch.autograd.grad(lead, point)[0])
            found |= breach(exact.head, moved, proof.label, "radius") > 0
        return found

    assert not broken(proof.radius * proof.lipschitz).any()
    assert broken(1.01 * proof.radius * proof.lipschitz).all()
