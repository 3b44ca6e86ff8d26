import json

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import gaussviz
from gaussviz.data.sets import evaluation_split
from gaussviz.evaluation.stages.accuracy import calibration_error
from gaussviz.export.to_onnx import check_export, export_onnx
from gaussviz.filesystem import ROOT
from gaussviz.inference.features import familiar_images
from tests.helpers.standins import untrained


def assert_same_answers(path, model, images):
    session = onnxruntime.InferenceSession(path)
    for batch in (images[:1], images):
        label, confidence, outlier = session.run(["label", "confidence", "outlier"], {"images": batch.numpy()})
        ours = gaussviz.predict(model, batch)
        assert (label.tolist(), outlier.tolist()) == (ours.label.tolist(), ours.outlier.tolist())
        assert confidence == pytest.approx(ours.confidence.numpy(), abs=1e-4)
    return session, outlier


def test_the_file_gives_the_models_answers_and_names_its_classes(run, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, path = gaussviz.load("fashion-certified"), tmp_path / "fashion-certified.onnx"
    assert run("export", "fashion-certified")[0] == 0
    images = torch.cat([evaluation_split("fashion").images[:20], digits.images[:17]])
    session, outlier = assert_same_answers(path, model, images)
    assert 15 <= outlier.sum() <= 20
    assert tuple(json.loads(session.get_modelmeta().custom_metadata_map["classes"])) == model.classes
    images[0, 0, 5, 5] = np.nan
    assert session.run(["outlier"], {"images": images[:2].numpy()})[0].tolist() == [True, False]
    assert str(ROOT).encode() not in path.read_bytes()
    assert "exists already" in run("export", "fashion-certified")[1]
    assert "must end in .onnx" in run("export", "fashion-certified", "--out", "mine.safetensors", "--force")[1]
    model.head.scale_islands(1.5)
    with pytest.raises(gaussviz.InputError, match="other answers"):
        check_export(model, path.read_bytes(), images[1:])


def test_a_mirrored_network_with_its_normalisation_runs_at_any_batch_size(tmp_path):
    model = untrained("duq", shape=(3, 16, 16), backbone="compact", widths=(4, 4, 4), mirrored=True).train()
    model.normalise.set((0.1, 0.5, 0.9), (0.2, 0.3, 0.1))
    export_onnx(model, tmp_path / "model.onnx")
    assert_same_answers(
        tmp_path / "model.onnx", model, torch.rand(7, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    )
    assert model.training


def test_a_network_that_cannot_be_traced_gets_one_sentence_and_no_file(tmp_path):
    class Branching(nn.Module):
        def forward(self, values):
            return values if values.sum() > 0 else -values

    model = untrained()
    model.backbone.append(Branching())
    with pytest.raises(gaussviz.InputError, match=r"^This network cannot be written as ONNX: [^\n]*\.$"):
        export_onnx(model, tmp_path / "model.onnx")
    assert list(tmp_path.iterdir()) == []


class Tapped(nn.Module):
    """Its last layer is not the end of a Sequential, and it flattens with `view`."""

    def __init__(self):
        super().__init__()
        self.convolution, self.last = nn.Conv2d(1, 4, 5, stride=4), nn.Linear(144, 10)

    def forward(self, images):
        return self.last(self.convolution(images).relu().view(images.size(0), -1)).log_softmax(dim=1)


def test_an_adopted_network_is_evaluated_before_it_is_saved_and_exported_with_its_islands(digits, tmp_path):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = Tapped()
    images, labels = digits.take(slice(600))
    optimiser = torch.optim.Adam(network.parameters(), 0.02)
    for _ in range(20):
        optimiser.zero_grad()
        nn.functional.nll_loss(network(images), labels).backward()
        optimiser.step()
    model = gaussviz.adopt(network, (images, labels), mean=[0], std=[1])
    (tested, truths), clean = familiar_images(model).images.take(), gaussviz.evaluate(model, only="accuracy").accuracy
    probability, answer = network(tested).detach().exp().max(dim=1)
    assert (clean.correct.count, clean.correct.total) == (int((answer == truths).sum()), 100)
    assert clean.probability_calibration_error == pytest.approx(
        calibration_error(probability, answer == truths), abs=1e-4
    )
    export_onnx(model, tmp_path / "model.onnx")
    noise = torch.rand(5, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    _, outlier = assert_same_answers(tmp_path / "model.onnx", model, torch.cat([tested[:20], noise]))
    assert (outlier[:20].sum() < 5, outlier[20:].all()) == (True, True)
