"""The interval method's loss is a true bound, and descending it gives a network that can be certified."""

import torch
from sklearn.metrics import roc_auc_score

import gaussviz
from gaussviz.attacks.bracket import bracket
from gaussviz.certificates.intervals import Interval
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import is_certified
from gaussviz.data.sets import evaluation_split
from gaussviz.inference.prediction import Predictor
from gaussviz.training.loop import train
from gaussviz.training.methods.interval import IntervalTraining
from gaussviz.training.recipes import recipe
from tests.helpers.standins import data_of

SMALL = {"convolutions": [{"channels": 8, "kernel": 4, "stride": 2, "padding": 1}], "widths": [48]}


def trained(digits, eps):
    changes = {"epochs": 4, "batch_size": 64, "learning_rate": 0.01, "jitter": 0, "interval": {"eps": eps}}
    chosen = recipe("mnist-certified-linf", architecture=SMALL, **changes)
    data = data_of(digits.take(slice(2500)), digits.take(slice(2500, 2800)))
    return train(chosen, data, torch.device("cpu")), chosen


def test_training_on_intervals_buys_certified_accuracy(digits):
    (bounded, chosen), (usual, _) = trained(digits, 0.13), trained(digits, 1e-6)
    images, labels = digits.take(slice(3000, 3040))
    shares = [is_certified(Prover(model), images, labels, "linf", 0.1).double().mean() for model in (bounded, usual)]
    assert shares[0] > max(0.6, shares[1] + 0.2)

    # Without a budget, the worst lead of each class is the one that it has. The batch's statistics are in use.
    method = IntervalTraining(bounded.train(), chosen)
    features, hidden = method._forward(images, Interval(images, images))
    scores = -torch.cdist(features, bounded.head.centroids).square()
    leads = scores - scores.gather(1, labels[:, None])
    assert torch.allclose(method._worst_scores(hidden, labels), leads, atol=0.01)
    assert gaussviz.certify(bounded, images[:1], "linf", "bounds").proven


def test_the_shipped_model_is_certified_at_a_tenth_and_rejects_garments(digits):
    model, (images, labels) = gaussviz.load("mnist-certified-linf"), digits.take(slice(1000))
    assert is_certified(Prover(model), images, labels, "linf", 0.1).double().mean() >= 0.95
    scores = gaussviz.outlier_score(model, torch.cat([images, evaluation_split("fashion").images[:1000]]))
    assert roc_auc_score(torch.arange(2000) >= 1000, scores) >= 0.98


def test_its_flat_gradients_leave_no_bracket_open(digits):
    model = gaussviz.load("mnist-certified-linf")
    assert bracket(model, Predictor(model), digits.images[4]).broken > 0.3


def test_its_clip_hides_no_attack_in_l2(digits):
    """Along the true gradient, which is flat for black and white pixels, half of them would stand."""
    model, (images, labels) = gaussviz.load("mnist-certified-linf"), digits.take(slice(20))
    found = gaussviz.predict(model, gaussviz.worst_case(model, images, labels, "l2", 3))
    assert ((found.label == labels) & ~found.outlier).sum() <= 1
