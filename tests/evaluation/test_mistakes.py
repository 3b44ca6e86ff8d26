"""`gaussviz mistakes`, and a user's images on their way to a model."""

import pytest
import torch
from PIL import ImageOps

import gaussviz
from gaussviz.data.prepare import to_picture
from gaussviz.data.sources.classes import imagenet_classes
from gaussviz.evaluation.mistakes import find_mistakes
from gaussviz.inference.features import score_features
from gaussviz.inference.user_images import images_for
from tests.helpers.evaluated import colour_model
from tests.helpers.standins import untrained
from tests.helpers.trees import plant


def write(folder, images, labels, paper=False):
    for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        picture = ImageOps.invert(to_picture(image)).resize((84, 84)) if paper else to_picture(image)
        (folder / str(label)).mkdir(exist_ok=True)
        picture.save(folder / str(label) / f"{number}.png")


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-softmax-2d"])
def test_swapped_labels_come_first(run, name, digits, tmp_path):
    images, labels = digits.take(slice(1000))
    rng = torch.Generator().manual_seed(0)
    swapped = torch.randperm(1000, generator=rng)[:50]
    given = labels.index_put((swapped,), (labels[swapped] + torch.randint(1, 10, (50,), generator=rng)) % 10)
    write(tmp_path, images, given)
    code, found = run("mistakes", name, "--data", tmp_path, "--json")
    truths = {f"{given[index]}/{index}.png": str(int(labels[index])) for index in swapped.tolist()}
    hits = [row for row in found[:50] if row["file"] in truths]
    assert (code, len(hits) >= 45) == (0, True)
    assert all(row["label"] == row["file"][0] != row["prediction"] == truths[row["file"]] for row in hits[:30])
    assert all(
        (tmp_path / each["file"]).is_file() and each["file"] != found[0]["file"] for each in found[0]["neighbours"]
    )


def test_a_wrong_label_that_the_model_has_learnt_is_found_by_its_neighbours():
    model = untrained("softmax", classes=2, dim=2)
    model.head.load_state_dict({"linear.weight": torch.tensor([[0.0, -1], [0, 1]]), "linear.bias": torch.zeros(2)})
    features = torch.tensor([[0.0, -1]] * 12 + [[0, 0.5]] + [[50, 1]] * 12)
    found = find_mistakes(model, score_features(model, features, torch.tensor([0] * 12 + [1] * 13)))
    assert [(each.index, each.label, each.prediction) for each in found] == [(12, 1, 1)]


def test_dark_ink_on_paper_is_cleaned_for_a_digit_model(gauss, digits, tmp_path):
    write(tmp_path, *digits.take(slice(20)), paper=True)
    assert gaussviz.evaluate(gauss, tmp_path, "accuracy").accuracy.correct.count >= 19


def test_images_without_true_labels_are_refused(run, tmp_path, models_folder):
    colour_model(tmp_path / "colours", recipe={"model_labelled": True})
    assert "its own answers as labels" in run("mistakes", "mine")[1]
    assert "no labels to check" in run("mistakes", "mine", "--data", tmp_path / "colours" / "red")[1]
    assert (
        "Of 72 images, the model or the nearest neighbours contradict the label of 0."
        in run("mistakes", "mine", "--data", tmp_path / "colours")[1]
    )


@pytest.mark.parametrize(
    ("classes", "folders", "outputs"),
    [
        (("zebra", "ant", "Sea lion"), ("ant", "sea_lion"), [1, 2]),
        (("zebra", "ant", "bee"), ("2", "0"), [2, 0]),
        (("1", "10", "2"), ("2", "1"), [2, 0]),
        (("1", "2", "3"), ("0", "2"), None),
        ("imagenet", ("n01443537", "n01440764"), [1, 0]),
    ],
)
def test_folders_are_matched_by_name_wordnet_id_or_index(tmp_path, classes, folders, outputs):
    model, classes = untrained(shape=(3, 12, 12)), imagenet_classes()[0] if classes == "imagenet" else classes
    model.card = model.card.model_copy(update={"classes": classes, "preparation": "photo"})
    plant(tmp_path, dict.fromkeys(folders, 1), colours=dict.fromkeys(folders, (9, 9, 9)))
    if outputs is None:
        with pytest.raises(gaussviz.InputError, match="no class called 0"):
            images_for(model, tmp_path)
        return
    found = images_for(model, tmp_path)
    labels = dict(zip(found.files, found.images.labels.tolist(), strict=True))
    assert [labels[f"{folder}/0.png"] for folder in folders] == outputs


def test_numbers_from_python_are_output_indices_whatever_the_classes_are_called():
    model = untrained()
    model.card = model.card.model_copy(update={"classes": ("1", "10", "2")})
    found = images_for(model, (torch.zeros(2, 1, 12, 12), torch.tensor([2, 1])))
    assert dict(zip(found.files, found.images.labels.tolist(), strict=True)) == {"image 0": 2, "image 1": 1}
