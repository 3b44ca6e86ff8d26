"""Which folders are classes, and which are splits."""

import shutil
import unicodedata
from collections import Counter

import pytest
from torchvision.datasets import ImageFolder

from gaussviz import InputError
from gaussviz.data.sources.folders import scan_folder
from gaussviz.data.sources.layout import Role
from gaussviz.listener import SILENT
from tests.data.sources.test_folders import Notes, read
from tests.helpers.trees import plant


def made(root, folders):
    """Each folder gets one file. A * stands for cat and for dog."""
    for folder in folders.split():
        for name in ("cat", "dog"):
            (path := root / folder.replace("*", name)).mkdir(parents=True, exist_ok=True)
            (path / "0.png").touch()
    return root


@pytest.mark.parametrize(
    ("folders", "counts"),
    [
        ("seg_train/seg_train/* seg_test/seg_test/* seg_pred/seg_pred", [2, 0, 2]),
        ("Training/* Testing/*", [2, 0, 2]),
        ("TrainSet/* ValSet/* TestSet/*", [2, 2, 2]),
        ("train2017/* val2017/*", [2, 2, 0]),
        ("01-train/* 02-test/*", [2, 0, 2]),
        ("mytrain/* mytest/*", [2, 0, 2]),
        ("pets_training/* final_test/*", [2, 0, 2]),
        ("archive/pets/pets/train/* archive/pets/pets/test/*", [2, 0, 2]),
        ("train/images/* valid/images/*", [2, 2, 0]),
        ("train/* test", [2, 0, 0]),
        ("train/* test/unknown", [2, 0, 0]),
        ("train/* test/cat", [2, 0, 1]),
        ("asl_train/asl_train/* asl_test/asl_test", [2, 0, 0]),
        ("xray/train/* xray/test/* train/* test/* __MACOSX/train/*", [2, 0, 2]),
        ("Training/* Test/* test-multiple_fruits papers", [2, 0, 2]),
        ("data/train/* data/test/* screenshots", [2, 0, 2]),
        ("*/train */test", [2, 0, 2]),
        ("* test", [2, 0, 0]),
        ("* test/*", [2, 0, 2]),
        ("*/indoor */outdoor", [4, 0, 0]),
        ("train/*", [2, 0, 0]),
        ("test/*", [2, 0, 0]),
        ("val/* test/*", [2, 0, 2]),
    ],
)
def test_the_classes_are_found(folders, counts, tmp_path):
    scan = scan_folder(made(tmp_path, folders), SILENT)
    roles = Counter(item.role for item in scan.items)
    assert (scan.classes, [roles[role] for role in Role]) == (("cat", "dog"), counts)


@pytest.mark.parametrize("wrapper", ["", "train/"])
@pytest.mark.parametrize(
    "names",
    ["car train", "invalid valid", "test_tube train_station", "freight_train steam_train", "contest oval strain"],
)
def test_a_class_may_sound_like_a_split(names, wrapper, tmp_path):
    root = made(tmp_path, " ".join(wrapper + name for name in names.split()))
    assert scan_folder(root, SILENT).classes == tuple(names.split())


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        ("train test", "for each class"),
        ("train_images test_images", "for each class"),
        ("seg_train/seg_train seg_test/seg_test", "for each class"),
        ("a/train/* a/test/* b/train/* b/test/*", "several data sets"),
    ],
)
def test_splits_without_classes_are_refused(folders, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        scan_folder(made(tmp_path, folders), SILENT)


def test_splits_under_unknown_names_are_pointed_out(tmp_path):
    scan_folder(made(tmp_path, "fold1/* fold2/*"), notes := Notes())
    assert "rename the outer folders" in notes.heard[0]


def test_links_that_lead_in_a_circle_give_each_image_once(tmp_path):
    root = made(tmp_path / "set", "* ../disk")
    for link, target in (
        ("cat/up", ".."),
        ("cat/self", "."),
        ("dog/disk", "../../disk"),
        ("again", "."),
        ("dog/gone", "x"),
    ):
        (root / link).symlink_to(target)
    (tmp_path / "disk/back").symlink_to(root / "dog")
    scan = scan_folder(root, SILENT)
    assert [scan.name_of(item.path) for item in scan.items] == ["cat/0.png", "dog/0.png", "dog/disk/0.png"]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_the_classes_are_in_image_folders_order(form, tmp_path):
    made(tmp_path, unicodedata.normalize(form, "éclair fig Zebra apple 10 9 ñu nut a-b a_b öl"))
    theirs, ours = ImageFolder(tmp_path), scan_folder(tmp_path, SILENT)
    assert [(str(item.path), item.label) for item in ours.items] == theirs.samples
    assert list(ours.classes) == [unicodedata.normalize("NFC", name) for name in theirs.classes]


def test_a_copy_is_found_under_another_name_and_every_image_keeps_its_own(tmp_path):
    plant(tmp_path / "train"), plant(tmp_path / "test", {"red": 4, "blue": 4}, seed=500)
    assert read(tmp_path)[0].test_copies == 0
    original = (data := read(tmp_path)[0]).files[data.training.rows[0]]
    shutil.copy(tmp_path / original, tmp_path / "test/red/other.png")
    data, notes = read(tmp_path)
    assert (data.test_copies, f"test/red/other.png, for one, goes with {original}" in notes) == (1, True)
    assert [data.files[row].split("/")[:2] for row in data.test.rows] == [
        ["test", data.description.classes[label]] for label in data.test.labels
    ]
