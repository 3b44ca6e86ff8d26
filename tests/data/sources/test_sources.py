"""Tables, Datasets and tensors as data."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from gaussviz import InputError
from gaussviz.data.sources import open_source
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.data.sources.splitting import folder_data, name_for
from gaussviz.listener import SILENT
from tests.data.sources.test_folders import SHAPE, Notes, splits
from tests.helpers.trees import plant

LABELLED = [("images/a1.png", "cat"), ("images/b2.jpg", "dog"), ("images/c3.png", "cat")]


def table(root, text, name="train.csv", files=("images/a1.png", "images/b2.jpg", "images/c3.png")):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    (root / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return root / name


def listed(path, listener=SILENT):
    scan = open_source(path, listener)
    return [(scan.name_of(item.path), scan.classes[item.label]) for item in scan.items]


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimages/a1.png,cat\nimages/b2.jpg,dog\nimages/c3.png,cat\n",
        "id,breed\na1,cat\nb2,dog\nc3,cat",
        "a1.png,cat\nb2.jpg,dog\nc3.png,cat\n",
        "images/a1.png cat\nimages/b2.jpg dog\nimages/c3.png cat\n",
        "\ufeffLabel;File name\r\ncat;A1.PNG\r\n;\r\ndog ; b2.jpg\r\ncat;c3.png\r\n\r\n",
        "My pets\n\nimage\tanimal\na1.png\tcat\nb2.jpg\tdog\nc3.png\tcat\n",
        ',image_id,width,label\n0,"a1",5,cat\n1,"b2",6,dog\n2,"c3",7,cat\n',
        "path,label\nC:\\pets\\images\\a1.png,cat\n/kaggle/input/images/b2.jpg,dog\n./images/c3.png,cat\n",
        "image,cat,dog\na1,1,0\nb2,0,1\nc3,1,0\n",
        "file,label\na1.png,cat\nb2.jpg,dog\nfile,label\na1.png,cat\nc3.png,cat\n",
    ],
    ids=["paths", "ids", "no header", "spaces", "Excel", "title", "pandas", "elsewhere", "one-hot", "joined"],
)
def test_a_table_as_people_save_it(text, tmp_path):
    assert listed(table(tmp_path, text)) == listed(tmp_path) == LABELLED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no column that names image files"),
        ("label,pixel0,pixel1\n1,0,255\n", "no column that names image files"),
        ("file\na1.png\n", "no column of labels"),
        ("file,colour,animal\na1.png,red,cat\n", "heading 'label'"),
        ("file,label\na1.png,cat\na1.png,dog\n", "Line 3 .* one class"),
        ("file,label\na1.png,cat, tabby\n", "Line 2 .* quotes"),
        ("file,cat,dog\na1.png,1,1\n", "several classes"),
        ('file,label\na1.png,"cat\nb2.jpg,dog\nc3.png,cat\n', "quot"),
        ("file,label\na1.png,café\n".encode("cp1252"), "UTF-8"),
    ],
)
def test_an_unusable_table_gets_its_sentence(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        listed(table(tmp_path, text))


def test_rows_that_are_left_out_are_counted(tmp_path):
    notes = Notes()
    assert listed(table(tmp_path, "file,label\na1,cat\nb2,dog\ngone,cat\nc3,\nc3,NA\n"), notes) == LABELLED[:2]
    assert [note.partition("left out: ")[2] for note in notes.heard] == ["1, from line 4 on.", "2, from line 5 on."]


@pytest.mark.parametrize("spelling", ["CAT", "cat.", "ｃａｔ"])
def test_a_label_in_two_spellings_is_pointed_out(spelling, tmp_path):
    listed(table(tmp_path, f"file,label\na1,cat\nc3,{spelling}\n"), notes := Notes())
    assert "almost alike" in notes.heard[0]


def test_numbers_are_sorted_by_value_and_not_taken_for_files(tmp_path):
    path = table(tmp_path, ",id,label\n0,2,10\n1,0,2\n2,1,2.0\n", files=[f"train/{k}.png" for k in range(11)])
    assert open_source(path, SILENT).classes == ("2", "10")
    assert listed(path) == [("train/2.png", "10"), ("train/0.png", "2"), ("train/1.png", "2")]


def test_each_table_finds_the_images_of_its_own_split(tmp_path):
    table(tmp_path, "id,label\n1,a\n2,b\n", files=["train/1.png", "train/2.png", "test/1.png"])
    table(tmp_path, "id,label\n1,a\n", "sample_submission.csv", ())
    table(tmp_path, "id\n1\n", "test.csv", ())
    assert listed(tmp_path) == [("train/1.png", "a"), ("train/2.png", "b")]
    table(tmp_path, "id,label\n1,b\n", "test.csv", ())
    assert (listed(tmp_path)[2], open_source(tmp_path, SILENT).items[2].role) == (("test/1.png", "b"), 2)


def test_a_name_that_fits_two_files_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match=r"could mean x/1\.png or y/1\.png"):
        listed(table(tmp_path, "id,label\n1,a\n", files=["x/1.png", "y/1.png"]))


def test_a_table_with_a_split_column_becomes_training_data(tmp_path):
    root = plant(tmp_path / "My pets")
    rows = [
        f"{name}/{k}.png,{name.upper()},{'test' if k < 3 else 'train'}" for name in ("red", "blue") for k in range(24)
    ]
    path = table(root, "\n".join(["file,label,split", *rows]), "labels.csv", ())
    data = folder_data(open_source(path, SILENT), SHAPE, 1, SILENT)
    assert (data.description.classes, len(data.test), name_for(path, "gauss")) == (("BLUE", "RED"), 6, "my-pets-gauss")
    assert torch.equal(data.test.take().images.mean(dim=(2, 3)).argmax(dim=1), 2 - 2 * data.test.labels)


def test_class_folders_win_over_a_table_that_only_describes_them(tmp_path):
    table(tmp_path, "file,photographer\ncat/1.png,Ann\ndog/2.png,Bo\n", "credits.csv", ["cat/1.png", "dog/2.png"])
    assert open_source(tmp_path, SILENT).classes == ("cat", "dog")


def test_a_table_labels_images_that_are_stored_in_numbered_parts(tmp_path):
    files = ["part_1/a.png", "part_1/b.png", "part_2/c.png"]
    table(tmp_path, "image_id,age,dx\na,50,nv\nb,60,mel\nc,70,nv\n", "metadata.csv", files)
    assert listed(tmp_path) == list(zip(files, ["nv", "mel", "nv"], strict=True))


def test_a_table_of_other_facts_does_not_displace_class_folders(tmp_path):
    files = ["cat/1.png", "cat/2.png", "dog/3.png"]
    table(tmp_path, "file,licence\n1.png,CC0\n2.png,CC-BY\n3.png,CC0\n", "credits.csv", files)
    assert open_source(tmp_path, SILENT).classes == ("cat", "dog")


@pytest.mark.parametrize("shape", [(3, 20, 20), (1, 16, 16)])
def test_every_kind_of_source_gives_the_folders_pixels(shape, tmp_path):
    root = plant(tmp_path, {"red": 4, "blue": 3})
    wanted, labels = build_pixel_cache(open_source(root, SILENT), shape, 1, SILENT).images.take()
    images, _ = next(iter(DataLoader(ImageFolder(root, ToTensor()), batch_size=7)))
    pixels = (255 * images).round().byte()
    for given in (
        ImageFolder(root),
        Subset(ImageFolder(root, ToTensor()), range(7)),
        TensorDataset(images, labels),
        [{"image": image, "label": "ab"[label]} for image, label in zip(pixels, labels, strict=True)],
        (images.double(), labels.byte()),
        (pixels.permute(0, 2, 3, 1).numpy(), labels.tolist()),
    ):
        found = build_pixel_cache(open_source(given, SILENT), shape, 1, SILENT).images.take()
        assert (torch.equal(found.images, wanted), torch.equal(found.labels, labels)) == (True, True)
    assert open_source(Subset(ImageFolder(root), [0]), SILENT).classes == ("blue", "red")


def test_a_tensors_label_stays_its_class_and_its_floats_stay_exact():
    images, labels = torch.rand(30, *SHAPE, generator=torch.Generator().manual_seed(0)), torch.arange(30) % 2 * 2
    data = folder_data(open_source((images, labels), SILENT), SHAPE, 1, SILENT)
    assert data.description.classes == ("0", "1", "2")
    assert all(
        torch.equal(split.take().images, images[split.rows]) and torch.equal(split.labels, labels[split.rows])
        for split in splits(data)
    )


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((torch.zeros(3, 1, 4, 4), [0, 1]), "3 images and 2 labels"),
        ((torch.full((2, 1, 4, 4), -0.4), [0, 1]), "Normalize"),
        ((torch.full((2, 1, 4, 4), np.nan), [0, 1]), "floats in"),
        ((torch.zeros(2, 784), [0, 1]), "shape"),
        ((torch.zeros(2, 1, 4, 4), [0, 0.5]), "whole number"),
        ((torch.zeros(2, 1, 4, 4), torch.eye(2)), "whole number"),
        (TensorDataset(torch.zeros(2, 1, 4, 4)), "pair"),
        (DataLoader([1]), "not DataLoader"),
        ([], "empty"),
        (None, "not NoneType"),
        ("gone.csv", "no table"),
    ],
)
def test_unusable_data_gets_its_sentence(given, cause):
    with pytest.raises(InputError, match=cause):
        open_source(given, SILENT)
