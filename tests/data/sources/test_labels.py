"""Labels and splits as labelling tools, spreadsheets and Datasets give them."""

import json

import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from gaussviz import InputError
from gaussviz.data.sources import open_source
from gaussviz.data.sources.classes import match_classes
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.listener import SILENT
from tests.data.sources.test_folders import SHAPE, Notes
from tests.data.sources.test_sources import LABELLED, listed, table
from tests.helpers.trees import COLOURS, plant

OUTPUTS = ("red", "green", "blue")  # a model's, so that output k is the brightest channel


def json_lines(files, labels, key="label"):
    return "\n".join(json.dumps({"file_name": file, key: label}) for file, label in zip(files, labels, strict=True))


@pytest.mark.parametrize("top", ["", "train/"])
@pytest.mark.parametrize(
    "folders", [("", "", ""), ("part_0/", "part_1/", "part_1/"), ("oslo/", "rome/", "rome/"), ("ann/", "bo/", "cy/")]
)
def test_metadata_jsonl_gives_the_classes_however_the_files_are_stored(top, folders, tmp_path):
    files, labels = [f"{folder}{n}.png" for n, folder in enumerate(folders)], ["cat", "dog", "cat"]
    table(tmp_path / top, json_lines(files, labels), "metadata.jsonl", files)
    assert listed(tmp_path) == [(top + file, label) for file, label in zip(files, labels, strict=True)]


def test_json_labels_of_every_kind(tmp_path):
    files = [file for file, _ in LABELLED]
    assert listed(table(tmp_path, json_lines(files, [2, [1.0], None]), "a.jsonl")) == [(files[0], "2"), (files[1], "1")]
    for text, cause in (
        (json_lines(files, ["a", ["a", "b"], "b"]), "Line 2 .* several classes"),
        (json_lines(files, "aba")[:-3], "Line 3 .* JSON object"),
        ("[1, 2]", "Line 1 .* JSON object"),
    ):
        with pytest.raises(InputError, match=cause):
            listed(table(tmp_path, text, "a.jsonl"))


@pytest.mark.parametrize("name", ["labels.xlsx", "annotations.json", "cat/metadata.jsonl", "metadata.jsonl"])
def test_a_file_of_labels_that_is_not_used_is_pointed_out(name, tmp_path):
    files = ["cat/1.png", "dog/2.png"]
    table(tmp_path, json_lines(files, ["A cat.", "A dog."], "text"), name, files)
    assert open_source(tmp_path, notes := Notes()).classes == ("cat", "dog")
    assert any(name in note or "A table beside them" in note for note in notes.heard)


@pytest.mark.parametrize("heading", ["choice", "animal"])
@pytest.mark.parametrize(
    "address",
    ["/data/upload/1/{}", "/data/upload/1/0badf00d-{}", "/data/local-files/?d=images%2F{}", "s3://pets/{}?expires=9"],
)
def test_label_studios_export(heading, address, tmp_path):
    rows = [f"annotation_id,annotator,{heading},created_at,id,image,lead_time,updated_at"]
    rows += [
        f"{n},1,{label},2025-01-01,{n},{address.format(file[7:])},2.5,2025-01-01"
        for n, (file, label) in enumerate(LABELLED)
    ]
    assert listed(table(tmp_path, "\n".join(rows))) == LABELLED


@pytest.mark.parametrize("none", ["-1", "-1.0", "−1", "n/a", "N/A", "nan", "null", "#REF!", "#DIV/0!", "#NAME?", "?"])
def test_a_stand_in_is_no_label(none, tmp_path):
    notes = Notes()
    assert listed(table(tmp_path, f"file,label\na1,cat\nb2,dog\nc3,{none}\n"), notes) == LABELLED[:2]
    assert "without a label were left out: 1" in notes.heard[0]


@pytest.mark.parametrize("labels", [("-1", "1"), ("-2", "-1"), ("None", "scratch"), ("K", "Na")])
def test_real_classes_that_look_like_stand_ins_stay(labels, tmp_path):
    assert open_source(table(tmp_path, "file,label\na1,{}\nb2,{}\n".format(*labels)), SILENT).classes == labels


def test_an_id_that_was_saved_as_a_float_finds_its_file(tmp_path):
    path = table(tmp_path, "id,label\n1001.0,1.0\n1002.0,cat\n1003,1\n", files=["1001.png", "1002.png", "1003.png"])
    assert listed(path) == [("1001.png", "1"), ("1002.png", "cat"), ("1003.png", "1")]


@pytest.mark.parametrize(
    ("heading", "values", "roles", "said"),
    [
        ("split", "train train benchmark", [0, 0, 2], ""),
        ("split", "train train external", [0, 0, 2], "external are taken as test"),
        ("split", "train test extra", [0, 2], "extra were left out: 1"),
        ("split", "train train unlabeled", [0, 0], "unlabeled were left out"),
        ("benchmark", "train val test", [0, 1, 2], "from the column benchmark"),
        ("data_split", "Train Train Test", [0, 0, 2], ""),
        ("benchmark", "0 0 1", [0, 0, 2], "from the column benchmark"),
        ("isTest", "False False True", [0, 0, 2], "isTest"),
        ("is_training_img", "1 1 0", [0, 0, 2], "is_training_img"),
        ("is_valid", "0.0 0.0 1.0", [0, 0, 1], "is_valid"),
        ("is_val,is_test", "0,0 1,0 0,1", [0, 1, 2], "is_val and is_test"),
        ("split", "0 0 1", [0, 0, 0], "split of train.csv (0, 1) was not used"),
        ("kfold", "0 1 2", [0, 0, 0], "kfold of train.csv (0, 1, 2) was not used"),
        ("split", "0 1 test", [0, 0, 2], "0, 1 are taken as training"),
        ("is_test", "nein nein ja", [0, 0, 0], "is_test of train.csv (ja, nein) was not used"),
        ("group", "train other train", [0, 0, 0], "group of train.csv (other, train) was not used"),
        ("width", "1 2 3", [0, 0, 0], ""),
    ],
)
def test_a_split_column_is_used_if_it_is_clear_and_otherwise_named(heading, values, roles, said, tmp_path):
    rows = [f"{file},{label},{value}" for (file, label), value in zip(LABELLED, values.split(), strict=True)]
    scan = open_source(table(tmp_path, "\n".join([f"file,label,{heading}", *rows])), notes := Notes())
    assert [item.role for item in scan.items] == roles
    assert said in notes.heard[0] if said else not notes.heard


def test_a_row_whose_split_cannot_be_read_is_not_fitted_to(tmp_path):
    rows = [f"{k},cat,{flag}" for k, flag in enumerate(["0", "1", "#REF!", "0", "0"])]
    path = table(tmp_path, "\n".join(["id,label,is_test", *rows]), files=[f"{k}.png" for k in range(5)])
    scan = open_source(path, notes := Notes())
    assert [item.role for item in scan.items] == [0, 2, 0, 0]
    assert "neither yes nor no were left out: 1" in notes.heard[1]


def test_classes_called_train_and_phase_are_no_splits(tmp_path):
    assert [label for _, label in listed(table(tmp_path, "file,car,train\na1,1,0\nb2,0,1\n"))] == ["car", "train"]
    assert [label for _, label in listed(table(tmp_path, "file,phase\na1,gas\nb2,solid\n"))] == ["gas", "solid"]


def test_outliers_need_no_labels(tmp_path):
    images = torch.rand(3, *SHAPE)
    for given in (TensorDataset(images, -torch.ones(3)), TensorDataset(images), list(images), (images, torch.eye(3))):
        source = open_source(given, SILENT, labelled=False)
        assert source.classes == ()
        assert torch.equal(build_pixel_cache(source, SHAPE, 1, SILENT).images.take().images, images)
    for text in ("file\na1\nb2\nc3\n", "file,label\na1,-1\nb2,\nc3,x\n", "file,age,site\na1,1,x\nb2,2,y\nc3,3,z\n"):
        assert len(open_source(table(tmp_path, text), SILENT, labelled=False).items) == 3


def test_images_labelled_minus_one_are_left_out_and_the_rest_keep_their_numbers():
    images, labels = torch.rand(4, *SHAPE), torch.tensor([1, -1, 0, -100])
    for given in ((images, labels), TensorDataset(images, labels)):
        found = build_pixel_cache(open_source(given, SILENT), SHAPE, 1, notes := Notes()).images
        assert (found.rows.tolist(), found.labels.tolist(), notes.heard[0][-4:]) == ([0, 2], [1, 0], ": 2.")
    assert open_source(TensorDataset(images, -torch.ones(4)), SILENT).classes == ()


class Remapping(ImageFolder):
    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image, 2 - label


class WithFeatures(list):
    """As a Hugging Face Dataset names its labels."""

    features = {"label": type("ClassLabel", (), {"names": ["blue", "green", "red"]})}


def in_memory(folder):
    images, labels = zip(*ImageFolder(folder, ToTensor()), strict=True)
    return TensorDataset(torch.stack(images), torch.tensor(labels))


DATASETS = {
    "joined": lambda all_, two, other: ImageFolder(all_) + ImageFolder(two),
    "joined, the smaller first": lambda all_, two, other: ImageFolder(two) + ImageFolder(all_),
    "neither has every class": lambda all_, two, other: ImageFolder(two) + ImageFolder(other),
    "a subset of a join": lambda all_, two, other: Subset(
        ImageFolder(two) + Subset(ImageFolder(all_), [5, 0]), [5, 0, -2]
    ),
    "mapped": lambda all_, two, other: ImageFolder(two, target_transform={0: 1, 1: 0}.__getitem__),
    "mapped by a subclass": lambda all_, two, other: Remapping(all_),
    "made tensors": lambda all_, two, other: ImageFolder(two, target_transform=torch.tensor),
    "made names": lambda all_, two, other: ImageFolder(two, target_transform=["green", "red"].__getitem__),
    "one made unknown": lambda all_, two, other: ImageFolder(all_, target_transform=lambda k: k or -1),
    "mapped and joined": lambda all_, two, other: Remapping(all_) + ImageFolder(two, target_transform=lambda k: 1 - k),
    "joined to tensors": lambda all_, two, other: ImageFolder(all_) + in_memory(all_),
    "features": lambda all_, two, other: WithFeatures({"image": x, "label": k} for x, k in ImageFolder(all_)),
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    kinds = (COLOURS, ("green", "red"), ("blue", "green"))
    return [plant(tmp_path_factory.mktemp("set"), dict.fromkeys(names, 2)) for names in kinds]


def outputs_and_colours(dataset, names=OUTPUTS):
    source = open_source(dataset, SILENT)
    images, labels = build_pixel_cache(source, SHAPE, 1, SILENT).images.take()
    return match_classes(source, names, SILENT)[labels].tolist(), images.mean(dim=(2, 3)).argmax(dim=1).tolist()


@pytest.mark.parametrize("make", DATASETS.values(), ids=DATASETS)
def test_a_datasets_labels_mean_what_it_says(make, folders):
    outputs, colours = outputs_and_colours(make(*folders))
    assert outputs == colours


def test_mapped_targets_take_their_names_along_unless_they_are_merged(folders):
    assert open_source(Remapping(folders[0]), SILENT).classes == OUTPUTS
    merged = open_source(ImageFolder(folders[0], target_transform=lambda k: k // 2), SILENT)
    assert (merged.classes, merged.numbered) == (("0", "1"), True)


def test_a_subset_needs_only_the_classes_that_it_has(folders):
    assert outputs_and_colours(Subset(ImageFolder(folders[0]), [2, 4]), OUTPUTS[:2]) == ([1, 0], [1, 0])


def test_numbers_beside_names_that_disagree_are_not_guessed(folders):
    with pytest.raises(InputError, match="do not agree"):
        open_source(ImageFolder(folders[1]) + ImageFolder(folders[2]) + in_memory(folders[0]), SILENT)
