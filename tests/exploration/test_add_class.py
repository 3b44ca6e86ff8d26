import shutil
from dataclasses import replace

import pytest
import torch

import gaussviz
from gaussviz.data.images import Split, image_hashes
from gaussviz.data.prepare import to_picture
from gaussviz.exploration.add_class import addition_summary
from gaussviz.inference.calibration import calibrate
from gaussviz.listener import SILENT
from gaussviz.reporting.explanation import explanation_png
from gaussviz.store import user_models


def held(model, images, label):
    answer = gaussviz.predict(model, images)
    return float(((answer.label == label) & ~answer.outlier).float().mean())


def test_a_new_island_reads_fresh_images_and_moves_none_between_the_old_classes(adopted, network, by_digit):
    before = adopted.weights_hash()
    gaussviz.add_class(adopted, by_digit[7][:50], "seven", name="five", listener=SILENT)
    grown = gaussviz.load("five", module=network)
    assert (grown.classes, adopted.weights_hash()) == ((*adopted.classes, "seven"), before)
    assert held(grown, by_digit[7][50:], 4) > 0.8
    old, labels = torch.cat([each[60:90] for each in by_digit[:4]]), torch.arange(4).repeat_interleave(30)
    assert held(grown, old, labels) > held(adopted, old, labels) - 0.03
    now, then = (gaussviz.predict(model, old).label for model in (grown, adopted))
    assert ((now == then) | (now == 4)).all()
    assert gaussviz.predict(grown, torch.rand(20, 1, 28, 28, generator=torch.Generator().manual_seed(0))).outlier.all()
    given = image_hashes(Split.of(by_digit[7][:50], torch.zeros(50)))
    assert torch.isin(adopted.seen.fitted.hashes, grown.seen.fitted.hashes).all()
    assert torch.isin(given, grown.seen.fitted.hashes).sum() == grown.card.results["added_images"] == 40


def test_it_outlives_its_parent_can_grow_again_and_takes_its_pictures_with_it(adopted, by_digit, models_folder):
    grown = gaussviz.add_class(adopted, by_digit[7][:30], "seven", name="five", listener=SILENT)
    user_models.remove("four")
    again = gaussviz.add_class(grown, by_digit[6][:30], "six", listener=SILENT)
    for digit in (2, 7, 6):
        nearest = [gaussviz.explain(again, image) for image in by_digit[digit][:6]]
        fitted = [why for why in nearest if why.neighbours[0].distance < 0.1]
        assert fitted
        assert all(torch.allclose(why.neighbours[0].image, why.image) for why in fitted)
    user_models.remove("five")
    assert not any(models_folder.glob("samples/*"))


def test_a_checkpoint_alone_is_enough_and_a_moved_shore_keeps_its_share(adopted, by_digit, models_folder):
    moved = calibrate(adopted, 0.3, listener=SILENT).model
    shutil.rmtree(models_folder / "samples")
    grown = gaussviz.add_class(moved, by_digit[7][:50], "seven", name="five", listener=SILENT)
    assert "is not known" in addition_summary(grown)[1]
    assert 0.15 < gaussviz.predict(grown, torch.cat([each[60:] for each in by_digit[:4]])).outlier.float().mean() < 0.5
    assert gaussviz.explain(moved, by_digit[0][0]).note.endswith("as they are not on this computer.")


def test_what_cannot_be_added_gets_one_sentence(adopted, gauss, by_digit):
    sevens = by_digit[7][:20]
    for model, images, label, words in (
        (gauss, sevens, "x", "gaussviz train --data"),
        (adopted, sevens, " ", "needs a name"),
        (adopted, sevens, "N/A", "as no label"),
        (adopted, sevens, None, "name their class"),
        (adopted, sevens[:2].repeat(10, 1, 1, 1), "x", "at least 6 different images, and x has 2"),
        (adopted, by_digit[0][:60], "x", "at least 6"),
    ):
        with pytest.raises(gaussviz.InputError, match=words):
            gaussviz.add_class(model, images, label, listener=SILENT)


def saved(folder, images):
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        to_picture(image).save(folder / f"{number}.png")


@pytest.mark.parametrize("label", [None, "seven"])
def test_each_folder_is_a_class(adopted, by_digit, tmp_path, label):
    for name, digit in (("six", 6), ("seven", 7)):
        saved(tmp_path / "more" / name, by_digit[digit][:40])
    grown = gaussviz.add_class(adopted, tmp_path / "more", label, listener=SILENT)
    assert grown.classes == (*adopted.classes, "seven", "six")
    assert min(held(grown, by_digit[7][40:], 4), held(grown, by_digit[6][40:], 5)) > 0.7
    assert [line.split()[0] for line in addition_summary(grown)[:2]] == ["seven", "six"]
    with pytest.raises(gaussviz.InputError, match="lie in the classes seven, six"):
        gaussviz.add_class(adopted, tmp_path / "more", "digits", listener=SILENT)


def test_a_known_class_gains_images_whose_kind_it_rejected(adopted, by_digit, tmp_path):
    grown = gaussviz.add_class(adopted, by_digit[7][:40], "sevens", listener=SILENT)
    saved(tmp_path / "more" / "sevens", by_digit[9][:40])
    for label in (None, "Sevens", "seven"):
        again = gaussviz.add_class(grown, tmp_path / "more", label, listener=SILENT)
        assert again.classes == grown.classes
        assert held(again, by_digit[9][40:], 4) > held(grown, by_digit[9][40:], 4) + 0.2
    assert addition_summary(again)[0].startswith("sevens has gained 32 independent images.")
    why = gaussviz.explain(few := gaussviz.add_class(again, by_digit[7][50:52], "sevens"), by_digit[7][50])
    assert (few.card.results["added_images"], torch.allclose(why.neighbours[0].image, why.image)) == (2, True)


def test_class_names_in_any_script_are_drawn_apart(adopted, by_digit):
    """A font draws the same box for each character that it lacks."""
    why = gaussviz.explain(adopted, by_digit[0][0])
    names = ("зелё", "ныйж", "りんごゼ", "リーパン", "파랑빨강", "노랑초록", "玫瑰雏菊", "向日葵花", "وردة", "زهرة")
    assert len({explanation_png(replace(why, label=name)) for name in names}) == len(names)
