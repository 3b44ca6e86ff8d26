import shutil

import pytest
import torch

import gaussviz
from gaussviz.data.images import Split, image_hashes
from gaussviz.exploration.add_class import addition_summary
from gaussviz.inference.calibration import calibrate
from gaussviz.listener import SILENT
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
    assert torch.isin(adopted.seen.fitted, grown.seen.fitted).all()
    assert torch.isin(given, grown.seen.fitted).sum() == grown.card.results["added_images"] == 45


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
    assert gaussviz.explain(moved, by_digit[0][0]).note.endswith("train or adopt it again to keep thumbnails of them.")


def test_what_cannot_be_added_gets_one_sentence(adopted, gauss, by_digit):
    sevens = by_digit[7][:20]
    for model, images, label, words in (
        (gauss, sevens, "x", "gaussviz train --data"),
        (adopted, sevens, " ", "needs a name"),
        (adopted, sevens, adopted.classes[0], "already"),
        (adopted, sevens[:2].repeat(10, 1, 1, 1), "x", "at least 6 different images, and there are 2"),
        (adopted, by_digit[0][:60], "x", "at least 6"),
    ):
        with pytest.raises(gaussviz.InputError, match=words):
            gaussviz.add_class(model, images, label, listener=SILENT)
