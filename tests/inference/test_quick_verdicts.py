"""Verdicts in bfloat16, and embeddings that are kept between commands."""

import pytest
import torch

import gaussviz
from gaussviz.inference import rough
from gaussviz.inference.features import familiar_images, score_features
from gaussviz.models.patches import PatchReader
from tests.helpers.toy_backbone import use_toy
from tests.helpers.trees import plant


@pytest.fixture
def model(run, monkeypatch, tmp_path, models_folder):
    use_toy(monkeypatch)
    assert run("train", "--data", plant(tmp_path / "hues"), "--backbone", "frozen", "--name", "hues")[0] == 0
    return gaussviz.load("hues")


def test_verdicts_are_those_of_float32_all_the_way_across_a_border_and_the_threshold(model, monkeypatch):
    monkeypatch.setattr(rough, "has_bfloat16", lambda _: True)
    ends = familiar_images(model).images.at_most(2).take().images
    shares = torch.linspace(0, 1, 200).view(-1, 1, 1, 1)
    images = ends[0] * (1 - shares) + ends[1] * shares
    exact, quick = score_features(model, model.trunk.embed_all(images)), gaussviz.predict(model, images)
    assert len(exact.outlier.unique()) == len(exact.predicted.unique()) == 2
    assert torch.equal(quick.label, exact.predicted)
    assert torch.equal(quick.outlier, exact.outlier)
    assert not torch.equal(quick.confidence, exact.confidence)  # so bfloat16 was used
    assert torch.equal(model(images).argmax(dim=1), exact.predicted)


def test_a_second_command_embeds_nothing_until_a_file_changes(model, run, monkeypatch, tmp_path):
    folder, forward, counts = plant(tmp_path / "fresh", seed=5000), PatchReader.forward, []
    monkeypatch.setattr(rough, "has_bfloat16", lambda _: False)
    monkeypatch.setattr(
        PatchReader, "forward", lambda self, images: counts.append(len(images)) or forward(self, images)
    )

    def embedded():
        counts.clear()
        listed = run("mistakes", "hues", "--data", folder, "--json")[1]
        return sum(count for count in counts if count > 1), [each["file"] for each in listed]

    assert [embedded(), embedded()] == [(72, []), (0, [])]
    (folder / "blue" / "0.png").write_bytes((folder / "red" / "1.png").read_bytes())
    assert embedded() == (72, ["blue/0.png"])
