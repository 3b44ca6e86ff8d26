"""Near copies and shared ids: finding them, and that every figure keeps its level on images that come in groups."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from sklearn.metrics import pair_confusion_matrix
from torch import nn

import gaussviz
from gaussviz.data.groups import grouped, id_hashes, merged
from gaussviz.data.images import Grouping, ImageSet, Split, shuffled
from gaussviz.data.sources import open_source
from gaussviz.data.sources.splitting import folder_data
from gaussviz.detectors.risk_control import lower_bound, promising_threshold
from gaussviz.detectors.shore import conformal_threshold
from gaussviz.evaluation.comparison import least_gain
from gaussviz.formats import interval
from gaussviz.inference.promises import calibrate_error
from gaussviz.inference.user_images import independent
from gaussviz.listener import SILENT
from tests.helpers.standins import Heard
from tests.helpers.trees import colour_means, plant


def scenes(count, shots, seed=0):
    """Each scene has a texture and a tint of its own. Shots differ in exposure and noise. Also labels and scenes."""
    rng, scene = torch.Generator().manual_seed(seed), torch.arange(count).repeat_interleave(shots)
    textures = F.interpolate(torch.randn(count, 1, 14, 14, generator=rng), 40, mode="bicubic")
    tints = 0.15 * torch.eye(3).flip(0)[torch.arange(count) % 3] + 0.04 * torch.randn(count, 3, generator=rng)
    images = (0.4 + 0.08 * textures + tints[..., None, None])[scene]
    exposure = 0.95 + 0.1 * torch.rand(len(scene), 1, 1, 1, generator=rng)
    return (exposure * images + 0.01 * torch.randn(images.shape, generator=rng)).clamp(0, 1), scene % 3, scene


def groups_of(images):
    return grouped(Split.of(images, torch.zeros(len(images)).long())).groups


@pytest.mark.parametrize(("count", "shots"), [(9, 40), (60, 6), (300, 1), (2, 2)])
def test_the_shots_of_a_scene_are_one_group_in_any_order(count, shots):
    images, _, scene = scenes(count, shots)
    order = shuffled(len(images))
    assert torch.equal(merged(groups_of(images[order])), merged(scene[order]))


def test_blank_images_of_different_colours_are_not_copies():
    colours = torch.rand(60, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    assert len(groups_of(colours.expand(60, 3, 20, 20)).unique()) == 60


def test_digits_look_alike_and_only_their_copies_are_grouped(digits):
    images = digits.images[:2000]
    assert len(groups_of(images).unique()) == 2000
    assert len(groups_of(torch.cat([images, 0.9 * images[:50]])).unique()) == 2000


def test_the_tiles_lose_their_masks_and_no_tile_is_split_by_much():
    if not (sets := os.environ.get("GAUSSVIZ_TEST_SETS")):
        pytest.skip("GAUSSVIZ_TEST_SETS does not name the folder that holds the tiles")
    with Path(sets, "tiles-parts.csv").open() as table:
        parts = {row["file"].removeprefix("tiles/"): row["part_id"] for row in csv.DictReader(table)}
    data = folder_data(open_source(Path(sets, "tiles"), SILENT), (3, 168, 168), 1, SILENT)
    assert sorted(data.files) == sorted(parts)
    pairs = pair_confusion_matrix([parts[file] for file in data.files], data.training.grouping.numbers)
    assert min(pairs[1, 1] / pairs[1].sum(), pairs[1, 1] / pairs[:, 1].sum()) > 0.8


@pytest.fixture
def model(models_folder):
    return gaussviz.adopt(colour_means(), scenes(90, 4)[:2], listener=SILENT)


def test_a_scene_lies_in_one_split_and_counts_once(model):
    results = model.card.results
    assert (results["test_images"], results["test_pool"]) == (15, 60)
    fresh = gaussviz.evaluate(model, scenes(600, 1, seed=1)[:2], "accuracy", listener=SILENT)
    assert (fresh.images.used, fresh.accuracy.rejected.share < 0.15) == (600, True)


def test_new_shots_of_scenes_that_it_has_seen_are_left_out(model):
    old, new = scenes(90, 1), scenes(30, 1, seed=2)
    data = tuple(torch.cat(pair) for pair in zip(old[:2], new[:2], strict=True))
    found = gaussviz.evaluate(model, data, "accuracy", listener=SILENT).images
    assert (found.like_seen, found.used) == (75, 15 + 30)


def test_a_few_bursts_prove_nothing_unless_the_user_says_that_they_are_independent(model):
    bursts = scenes(9, 40, seed=3)[:2]
    found = gaussviz.evaluate(model, bursts, "accuracy", listener=SILENT)
    assert (found.accuracy.correct.total, found.images.repeats) == (9, 351)
    assert any("360 images form 9 independent groups" in note for note in found.images.notes)
    assert len(gaussviz.compare(model, model, bursts, listener=SILENT).pairs) == 9
    with pytest.raises(gaussviz.InputError, match="149"):
        calibrate_error(model, 0.02, bursts, SILENT)
    assert gaussviz.evaluate(model, bursts, "accuracy", groups="none", listener=SILENT).accuracy.correct.total == 360
    ids = [row // 120 for row in range(360)]
    assert gaussviz.evaluate(model, bursts, "accuracy", groups=ids, listener=SILENT).accuracy.correct.total == 3


@pytest.mark.parametrize(
    ("heading", "option", "tested"),
    [
        ("Patient ID", [], 6),
        ("ward", ["--group", "ward"], 6),
        ("Patient ID", ["--group", "none"], 18),
        ("ward", [], 18),
    ],
)
def test_a_tables_column_keeps_a_patient_on_one_side(heading, option, tested, run, tmp_path, models_folder):
    files = sorted(plant(tmp_path / "d", dict.fromkeys(("red", "green", "blue"), 36)).rglob("*.png"))
    rows = [f"{file},{file.parent.name},p{number // 3}" for number, file in enumerate(files)]
    (tmp_path / "t.csv").write_text("\n".join([f"file,label,{heading}", *rows]))
    status, found = run("train", "--data", tmp_path / "t.csv", "--epochs", 1, "--backbone", "lenet", "--json", *option)
    assert (status, found["test_images"]) == (0, tested)


def test_test_images_that_share_a_scene_with_training_ones_are_left_out(tmp_path):
    images, labels, scene = scenes(60, 2)
    for row, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        tested = scene[row] >= 45 or (scene[row] < 6 and row % 2)
        (folder := tmp_path / ("test" if tested else "train") / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((255 * image).byte().permute(1, 2, 0).numpy()).save(folder / f"{row}.png")
    data = folder_data(open_source(tmp_path, SILENT), (3, 40, 40), 1, heard := Heard())
    assert (len(data.test), data.test_copies) == (15, 6)
    assert any(note.startswith("6 of the 36 test images") for note in heard.notes)


def test_each_bound_and_promise_keeps_its_level_on_clustered_images():
    """A group's images share most of their score and nearly all of their mistakes. Counting images must fail here."""
    rng, runs, count = np.random.default_rng(0), 400, 300
    missed = np.zeros((2, 5))
    for _ in range(runs):
        group = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 16, count)))
        score = rng.random(count)[group] + 1e-3 * rng.random(len(group))
        luck = np.where(rng.random(len(group)) < 0.95, rng.random(count)[group], rng.random(len(group)))
        wrong, fixed, broken = luck < 0.1, luck > 0.97, luck < 0.06
        pixels = torch.arange(len(group), dtype=torch.int32).view(-1, 1).view(torch.uint8).view(-1, 1, 2, 2)
        grouping = Grouping(None, id_hashes(group.astype(str)), torch.from_numpy(group))
        images = Split(pixels, torch.zeros(len(group)).long(), torch.arange(len(group)), grouping)
        for way, rows in enumerate(
            (independent(ImageSet("", "", (), images)).images.rows.numpy(), images.rows.numpy())
        ):
            right, total = int((~wrong[rows]).sum()), len(rows)
            low, high = interval(right, total)
            missed[way] += [
                not low <= 0.9 <= high,
                lower_bound(right, total) > 0.9,
                least_gain(int(fixed[rows].sum()), int(broken[rows].sum()), total) > -0.03,
                promising_threshold(score[rows], wrong[rows], 0.099, np.linspace(0, 1, 100)) is not None,
                1 - float(conformal_threshold(torch.from_numpy(score[rows]), 0.05)),
            ]
    by_groups, by_images = missed / runs
    assert (by_groups[:4] < 0.05 + 2 * (0.05 * 0.95 / runs) ** 0.5).all()
    assert by_groups[4] == pytest.approx(0.05, abs=0.004)
    assert (by_images[:4] > 0.15).all()


def test_a_model_that_finds_every_rare_fault_is_of_use_and_one_that_loses_half_fails(run, models_folder):
    def batch(seed):
        labels = (torch.arange(900) >= 30).long()
        noise = torch.randn(900, 1, 8, 8, generator=torch.Generator().manual_seed(seed))
        return (0.7 - 0.3 * labels.view(-1, 1, 1, 1) + 0.1 * noise).clamp(0, 1), labels

    def adopted(border):
        network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4, 2))
        weight = torch.tensor([[10.0], [-10.0]]).expand(2, 4)
        network[2].load_state_dict({"weight": weight, "bias": torch.tensor([-40.0, 40.0]) * border})
        return gaussviz.adopt(network, batch(0), classes=["faulty", "sound"], mean=[0], std=[1], listener=heard)

    heard = Heard()
    eager = adopted(0.41)
    assert eager.card.results["test_accuracy"] < 29 / 30
    assert not any("useless" in note for note in heard.notes)
    found = gaussviz.compare(adopted(0.55), adopted(0.7), batch(1), listener=SILENT)
    assert found.least_gain > -0.05
    assert found.shortfall(0.05) == "it is clearly worse on faulty"


def test_a_promise_never_accepts_what_the_model_rejected(gauss, digits, data_folder):
    garments = gaussviz.data.sets.evaluation_split("fashion").images[:1000]
    before = gaussviz.predict(gauss, garments).outlier
    for error, kept in ((0.02, True), (0.003, False)):
        found = calibrate_error(gauss, error, None, SILENT)
        assert found.kept is kept
        assert (gaussviz.predict(found.model, garments).outlier >= before).all()
