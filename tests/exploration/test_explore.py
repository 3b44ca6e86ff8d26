import csv

import pytest
import torch
from torchvision.transforms.functional import gaussian_blur

import gaussviz
from gaussviz.data.prepare import to_png
from gaussviz.data.sets import official_test
from gaussviz.exploration import explore as exploring
from gaussviz.listener import SILENT


@pytest.fixture(scope="module")
def fresh(_apart_from_the_user):
    """Digits that the shipped models are not compared with."""
    images = official_test("mnist")[1]
    if len(images) < 5000:
        pytest.skip("GAUSSVIZ_DATA does not hold MNIST")
    return images.take(slice(2000, 5000))


def rows_of(group):
    return torch.tensor([int(file.removeprefix("image ")) for file in group.files])


def test_a_digit_that_it_never_saw_is_a_group_also_beyond_the_sample(fresh, monkeypatch):
    monkeypatch.setattr(exploring, "SAMPLE", 500)
    images, labels = fresh.take((fresh.labels < 5) | (fresh.labels == 7))
    model = gaussviz.load("mnist5-gauss-2d")
    found = gaussviz.explore(model, images, SILENT)
    assert found.drifted
    inside = labels[rows_of(found.groups[0])] == 7
    assert inside.float().mean() > 0.85
    assert inside.sum() > 0.6 * (labels == 7).sum()
    assert found.rejected == gaussviz.predict(model, images).outlier.sum()


def test_a_changed_mix_is_named_and_is_no_drift(gauss, fresh):
    found = gaussviz.explore(gauss, fresh.images[fresh.labels == 1], SILENT)
    assert (found.drifted, found.mix_changed, found.mix[0].name, found.groups) == (False, True, "1", [])


def test_near_copies_count_once_unless_a_camera_is_stuck(gauss, fresh):
    noise = 0.02 * torch.randn(60, 1, 28, 28, generator=torch.Generator().manual_seed(0))
    found = gaussviz.explore(gauss, torch.cat([fresh.images[:100], (fresh.images[100] + noise).clamp(0, 1)]), SILENT)
    assert (found.drifted, found.mix_changed) == (False, False)
    assert [(group.cause, sorted(rows_of(group).tolist())) for group in found.groups] == [
        ("near copies", [*range(100, 160)])
    ]
    assert gaussviz.explore(gauss, torch.full((30, 1, 28, 28), 0.5), SILENT).drifted


@pytest.mark.parametrize(
    ("cause", "change"),
    [("darker", lambda images: images / 6), ("blurrier", lambda images: gaussian_blur(images, 9, 2))],
)
def test_a_group_has_its_plain_cause(gauss, fresh, cause, change):
    found = gaussviz.explore(gauss, torch.cat([fresh.images[:200], change(fresh.images[200:300])]), SILENT)
    assert found.groups[0].cause == cause
    assert (rows_of(found.groups[0]) >= 200).float().mean() > 0.9


def test_a_single_image_gets_a_warning_and_no_alarm(gauss, fresh):
    found = gaussviz.explore(gauss, fresh.images[:1], SILENT)
    assert not found.drifted
    assert found.notes == ["With so few different new images (1), only a gross change can show."]


def test_the_command_can_fail_a_job_and_keeps_names_as_text(run, by_digit, tmp_path):
    (folder := tmp_path / "new").mkdir()
    for number, image in enumerate(by_digit[7][:40]):
        (folder / f"=&{number}.png").write_bytes(to_png(image))
    (folder / "broken.png").write_bytes(b"junk")
    command = "explore", "mnist5-gauss-2d", "--data", folder
    outputs = "--report", tmp_path / "a.html", "--csv", tmp_path / "a.csv"
    status, found = run(*command, *outputs, "--json")
    assert (status, found["drifted"], found["images"]) == (0, True, 40)
    assert found["notes"] == ["Files that could not be read: 1."]
    files = [file for group in found["groups"] for file in group["files"]]
    rows = csv.DictReader((tmp_path / "a.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [row["file"] for row in rows] == [f"'{file}" for file in files]
    assert files[0].replace("&", "&amp;") in (tmp_path / "a.html").read_text(encoding="utf-8")
    assert run(*command, "--fail-on-drift")[0] == 3
    assert "exists already" in run(*command, *outputs)[1]
