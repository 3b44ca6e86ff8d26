"""docs/explore.md, word for word, on real photos."""

import csv
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import torch

import gaussviz
from benchmarks.explore import deletion
from gaussviz.filesystem import ROOT
from gaussviz.inference.user_images import images_for
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier

GUIDE = (ROOT / "docs" / "explore.md").read_text(encoding="utf-8")
KNOWN = ("daisy", "dandelion", "roses", "sunflowers")


def copied(files, folder):
    folder.mkdir(parents=True)
    for number, file in enumerate(files, 1):
        shutil.copy(file, folder / f"{number:03}.jpg")


def once_for_each_image(embed_all):
    """All of the guide's models have the same backbone, and most of its photos go through that four times."""
    kept = {}

    def embed(model, images):
        if model.islands is not None or not torch.is_tensor(images) or not len(images):
            return embed_all(model, images)
        keys = [hash(image.numpy().tobytes()) for image in images]
        if new := [row for row, key in enumerate(keys) if key not in kept]:
            kept.update(zip((keys[row] for row in new), embed_all(model, images[new]), strict=True))
        return torch.stack([kept[key] for key in keys])

    return embed


@pytest.mark.slow
def test_the_guide_leads_from_a_week_of_photos_to_a_fifth_class(run, models_folder, tmp_path, monkeypatch):
    if "GAUSSVIZ_TEST_SETS" not in os.environ:
        pytest.skip("GAUSSVIZ_TEST_SETS does not name a folder that holds the flowers")

    def photos(split, name):
        return sorted(Path(os.environ["GAUSSVIZ_TEST_SETS"], "flowers", split, name).iterdir())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Classifier, "embed_all", once_for_each_image(Classifier.embed_all))
    for name in KNOWN:
        copied(photos("train", name)[::3], Path("flowers", name))
    copied([*photos("test", "tulips")[::2], *(f for name in KNOWN for f in photos("test", name)[::6])], Path("week"))
    printed = []
    for line in "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).splitlines():
        if "add-class" in line:
            rows = csv.DictReader(Path("groups.csv").read_text(encoding="utf-8-sig").splitlines())
            group = [row["file"] for row in rows if row["group"] == "1"]
            tulips = [Path("week", file) for file in group if file <= "030.jpg"]
            assert len(tulips) >= max(0.7 * 30, 0.9 * len(group))
            copied(tulips, Path("tulips"))
        status, text = run(*shlex.split(line)[1:])
        assert status == 0, text
        printed.append(text)
    assert "These 70 images differ from those that the model knows" in printed[1]
    assert "roses/" in printed[2]
    assert "no sign of differing" in printed[4]
    scope = {}
    exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], scope)
    five = gaussviz.load("five")
    assert five.classes == scope["five"].classes == (*KNOWN, "tulips")

    copied(photos("train", "tulips")[::6], Path("fresh"))
    fresh = images_for(five, "fresh", SILENT, labelled=False).images.take().images
    answers = gaussviz.predict(five, fresh)
    assert ((answers.label == 4) & ~answers.outlier).float().mean() >= 0.8
    with torch.no_grad():
        left = deletion(five, fresh[:5])
    assert left["evidence"] < min(left["centre"], left["random"])
