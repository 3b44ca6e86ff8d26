import copy

import pytest
import torch
from PIL import Image

import gaussviz
from benchmarks.explore import deletion
from gaussviz.data.prepare import to_png
from gaussviz.data.sets import evaluation_split
from gaussviz.exploration.evidence import evidence_maps


def test_each_reason_is_given_where_it_holds(gauss, by_digit):
    blends = [
        gaussviz.explain(gauss, (four + nine) / 2) for four, nine in zip(by_digit[4][:12], by_digit[9], strict=False)
    ]
    between = [{why.label, why.runner_up} for why in blends if why.kind == "between"]
    assert between.count({"4", "9"}) > len(between) / 2
    assert (
        gaussviz.explain(gauss, by_digit[0][0]).reason == "Accepted as 0, because it is like the training images of 0."
    )
    assert gaussviz.explain(gauss, by_digit[0][0], truth="6").reason.startswith("Read as 0 though it is labelled 6")
    assert gaussviz.explain(gauss, torch.rand(1, 28, 28, generator=torch.Generator().manual_seed(0))).kind == "noise"
    clothes = evaluation_split("fashion").images[:40]
    reasons = [gaussviz.explain(gauss, image).reason for image in clothes[gaussviz.predict(gauss, clothes).outlier]]
    assert reasons.count("Rejected, because it is unlike any training image.") > 0.7 * len(reasons)


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist5-softmax-2d", "fashion-ddu"])
def test_a_shipped_models_neighbours_are_the_images_behind_its_features(name, by_digit, data_folder):
    model = gaussviz.load(name)
    why = gaussviz.explain(model, by_digit[3][0])
    assert [each.label for each in why.neighbours] == [why.label] * 4 + [why.runner_up] * 4
    again = gaussviz.explain(model, why.neighbours[0].image).neighbours[0]
    assert (again.file, again.distance < 0.1) == (why.neighbours[0].file, True)


def test_the_map_beats_a_random_and_a_central_one_and_depends_on_the_weights(gauss, digits):
    images = digits.take(slice(12)).images
    left = deletion(gauss, images)
    assert left["evidence"] < min(left["centre"], left["random"])
    scrambled, rng = copy.deepcopy(gauss), torch.Generator().manual_seed(0)
    for weight in scrambled.backbone.parameters():
        weight.copy_(weight.flatten()[torch.randperm(weight.numel(), generator=rng)].view_as(weight))
    maps = [
        torch.cat([evidence_maps(model, image, 3)[0].flatten() for image in images]) for model in (gauss, scrambled)
    ]
    assert torch.stack(maps).corrcoef()[0, 1].abs() < 0.4


def test_the_command_prints_the_reason_and_draws_it(run, by_digit, tmp_path):
    (tmp_path / "two.png").write_bytes(to_png(by_digit[2][0]))
    status, found = run("explain", tmp_path / "two.png", "--out", tmp_path / "why.png", "--json")
    assert (status, found["label"], found["reason"][:13]) == (0, "2", "Accepted as 2")
    assert Image.open(tmp_path / "why.png").width > 800
    assert run("explain", tmp_path / "none.png")[0] == 1
