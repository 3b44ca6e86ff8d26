"""A user's folder becoming training data."""

import shutil
import unicodedata
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gaussviz import InputError
from gaussviz.data import augment
from gaussviz.data.images import Split, rank_in_class
from gaussviz.data.prepare import prepare
from gaussviz.data.sources.folders import scan_folder
from gaussviz.data.sources.pixel_cache import build_pixel_cache, forget_decoded
from gaussviz.data.sources.splitting import folder_data
from gaussviz.listener import Listener
from tests.helpers.trees import COLOURS, picture, plant

SHAPE = (3, 16, 16)


class Notes(Listener):
    def __init__(self):
        self.heard = []

    def note(self, text):
        self.heard.append(text)


def read(folder, crop=1, groups=None):
    notes = Notes()
    return folder_data(replace(scan_folder(folder, notes), group_setting=groups), SHAPE, crop, notes), " ".join(
        notes.heard
    )


def splits(data):
    return data.training, data.validation, data.test


def test_a_messy_folder_gives_every_readable_image_once_with_its_class(tmp_path):
    root = plant(tmp_path / "mess", {"red": 30, "green": 5, "blue": 1})
    (root / "red" / "deeper").mkdir()
    for name, size in (("a.JPG", (300, 90)), ("b.webp", (9, 40)), ("deeper/c.tiff", (64, 64)), ("d.bmp", (1, 1))):
        picture(COLOURS["red"], size).save(root / "red" / name)
    (root / "green" / "cut.png").write_bytes((root / "red" / "0.png").read_bytes()[:200])
    (root / "empty").mkdir()
    (root / "__MACOSX").mkdir()
    for stray in ("green/Thumbs.db", "green/._0.png", "README.txt", "__MACOSX/x.png"):
        (root / stray).write_text("stray")
    data, notes = read(root)
    assert data.description.classes == ("blue", "green", "red")
    assert sorted(row for split in splits(data) for row in split.rows.tolist()) == list(range(40))
    assert [split.labels.bincount(minlength=3).tolist() for split in splits(data)] == [[1, 3, 26], [0, 1, 2], [0, 1, 6]]
    for images, labels in (split.take() for split in splits(data)):
        assert torch.equal(images.mean(dim=(2, 3)).argmax(dim=1), 2 - labels)
    assert all(
        words in notes for words in ("cut.png was skipped", "class empty was left out", "blue has only 1 image,")
    )
    assert "cut.png was skipped" in read(root)[1]  # also when it comes from the cache


@pytest.mark.parametrize(
    ("parts", "sizes"),
    [(("train", "test"), [66, 6, 12]), (("Train", "val"), [66, 6, 12]), (("train", "valid", "test"), [72, 12, 12])],
)
def test_the_folders_own_splits_are_kept(parts, sizes, tmp_path):
    plant(tmp_path / parts[0])
    for part in parts[1:]:
        plant(tmp_path / part, dict.fromkeys(COLOURS, 4), 500, colours=dict.fromkeys(COLOURS, (0, 0, 0)))
    data, _ = read(tmp_path)
    assert [len(split) for split in splits(data)] == sizes
    assert data.test.take().images.max() < 0.3 < data.training.take().images.amax(dim=(1, 2, 3)).min()


def test_a_class_called_train_is_a_class_and_an_archives_outer_folder_is_not(tmp_path):
    plant(tmp_path / "outer" / "vehicles", colours={"train": COLOURS["red"], "car": COLOURS["blue"]})
    assert read(tmp_path / "outer")[0].description.classes == ("car", "train")


def test_a_class_is_the_same_however_its_accent_is_spelled(tmp_path):
    for part, form in (("train", "NFC"), ("test", "NFD")):
        plant(tmp_path / part, colours={unicodedata.normalize(form, "café"): COLOURS["red"], "tea": COLOURS["blue"]})
    assert read(tmp_path)[0].test.labels.bincount().tolist() == [24, 24]


def test_the_key_follows_the_images_and_not_their_place(tmp_path):
    first = read(plant(tmp_path / "a" / "set"))[0].description.data
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert read(tmp_path / "b" / "set")[0].description.data == first
    picture(COLOURS["red"], seed=999).save(tmp_path / "a" / "set" / "red" / "0.png")
    assert read(tmp_path / "a" / "set")[0].description.data != first


@pytest.mark.parametrize("crop", [1, 0.8])
def test_an_upload_is_prepared_as_the_training_images_were(crop, tmp_path):
    data, _ = read(plant(tmp_path), crop)
    uploaded = prepare((tmp_path / "blue" / "0.png").read_bytes(), SHAPE, "photo", crop=crop).image
    assert torch.equal(data.training.pixels[0] / 255, uploaded)


@pytest.mark.parametrize(
    ("counts", "cause"),
    [({"red": 2, "blue": 2}, "too few"), ({"red": 0}, "no image")],
)
def test_an_unusable_folder_gets_its_sentence(counts, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read(plant(tmp_path, counts))


def test_skipped_files_are_listed_and_decoded_pixels_can_be_forgotten(tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_CACHE", str(cache := tmp_path / "cache"))
    (plant(tmp_path / "set", {"red": 2}) / "red" / "empty.png").touch()
    found = build_pixel_cache(scan_folder(tmp_path / "set", Notes()), SHAPE, 1, Notes())
    assert found.unreadable == (("red/empty.png", "The file is empty."),)
    (tmp_path / "mine.json").touch()
    for other in ("", "..", str(tmp_path), "0" * 20):
        forget_decoded(other)
    assert (len([*cache.rglob("*.pixels")]), (tmp_path / "mine.json").exists()) == (1, True)
    forget_decoded(found.cache_key)
    assert [file for file in cache.rglob("*") if file.is_file() and file.stat().st_size] == []


def test_a_full_disk_is_named_before_any_decoding(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda _: usage._replace(free=100))
    with pytest.raises(InputError, match="GAUSSVIZ_CACHE"):
        read(plant(tmp_path))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30))
def test_ranks_by_counting_and_a_sample_keeps_every_class(labels):
    assert rank_in_class(torch.tensor(labels)).tolist() == [labels[:n].count(label) for n, label in enumerate(labels)]
    sample = Split.of(torch.zeros(len(labels), 1, 1, 1), torch.tensor(labels)).at_most(len(set(labels)))
    assert set(sample.labels.tolist()) == set(labels)


def test_a_shift_is_by_whole_pixels_with_a_mirrored_border():
    image = torch.rand(1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), mode="replicate")[0]
    crops = torch.stack([padded[:, y : y + 8, x : x + 8] for y in range(3) for x in range(3)])
    moved = augment.reframe(image.expand(80, -1, -1, -1), 1, 1, torch.Generator().manual_seed(0))
    gaps, which = (moved[:, None] - crops).abs().amax(dim=(2, 3, 4)).min(dim=1)
    assert (gaps.max() < 1e-5, len(which.unique())) == (True, 9)
