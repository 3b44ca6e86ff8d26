"""The figures that a new model's card records, and the sentences that report them."""

import math

import torch
from torch import Tensor

from gaussviz.data.images import TrainingData
from gaussviz.formats import listed
from gaussviz.inference.features import ScoredFeatures, score_features, score_images
from gaussviz.listener import Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.store.samples import image_set

_OUTLIERS = (20, 200)  # images of each kind: the fewest, for a large network, and the most
_NAMED_CLASSES = 12
_COMMON = 0.9  # the share of the test images on one class at which a model has collapsed


def _share(marked: Tensor) -> float:
    return int(marked.sum()) / len(marked)


def held_out_results(model: Classifier, name: str, scored: ScoredFeatures) -> dict[str, float]:
    right = "agreement" if model.card.model_labelled else "accuracy"
    shares = {
        right: _share(scored.predicted == scored.labels.cpu()),
        "rejected": _share(scored.outlier),
        "images": len(scored),
    }
    return {f"{name}_{key}": value for key, value in shares.items()}


def outlier_results(model: Classifier) -> dict[str, float]:
    """The shares of uniform noise and of the sample photos that are rejected; nothing for a model without a sea."""
    results: dict[str, float] = {}
    count = min(max(2 * model.batch, _OUTLIERS[0]), _OUTLIERS[1])
    for key in ("noise", "photos") if model.head.has_sea else ():
        if found := image_set(key, model.card.shape):
            images = found.images.part(slice(count))
            at_sea = score_images(model, images).outlier
            results |= {f"{key}_rejected": _share(at_sea), f"{key}_images": len(images)}
    return results


@torch.no_grad()
def measure(model: Classifier, data: TrainingData, validation: Tensor, test: Tensor, listener: Listener) -> None:
    """Write the results on the card, given the penultimate features of the held-out images, and note any fault."""
    listener.stage("Measuring", 0)
    results = held_out_results(model, "validation", score_features(model, validation, data.validation.labels))
    tested = score_features(model, test, data.test.labels)
    results |= outlier_results(model) | held_out_results(model, "test", tested)
    results["test_commonest_class"] = int(data.test.labels.bincount().max()) / len(data.test)
    results["test_commonest_answer"] = int(tested.predicted.bincount().max()) / len(data.test)
    if data.test_copies:
        results["test_copies"] = data.test_copies
    model.card = model.card.model_copy(update={"results": model.card.results | results})
    for sentence in _faults(model.card):
        listener.note(sentence)


def _classes_sentence(classes: tuple[str, ...]) -> str:
    return f"{len(classes):,} classes: {listed(classes, _NAMED_CLASSES)}."


def _accuracy_sentence(card: Card) -> str:
    results, count = card.results, f"{card.results['test_images']:,.0f}"
    if card.model_labelled:
        return f"Its {count} test images are model-labelled, so its accuracy is unknown."
    unseen = "" if card.provenance.adopted is None else " If the network was trained on them, that flatters it."
    return f"Test accuracy {results['test_accuracy']:.2%} on {count} images.{unseen}"


def _rejection_sentences(card: Card) -> list[str]:
    results = card.results
    if "noise_rejected" not in results:
        return ["It has no islands, so it rejects nothing."]
    kinds = {"test": "familiar test images", "noise": "noise images", "photos": "unrelated photos"}
    shares = [f"{results[f'{key}_rejected']:.1%} of {results[f'{key}_images']:,.0f} {kinds[key]}" for key in kinds]
    sentences = [f"It rejects {shares[0]}, {shares[1]} and {shares[2]}."]
    if rejected := card.provenance.rejected:
        count = card.provenance.shore_images or results["validation_images"]
        sentences.append(f"The shore was set on {count:,.0f} held-out images, to reject {100 * rejected:g}% of such.")
    return sentences


def _far_more_rejected(card: Card) -> bool:
    """Than the shore was set for: by half again, and by over three standard errors."""
    aim, count = card.provenance.rejected or 0.25, card.results["test_images"]
    return card.results["test_rejected"] > 1.5 * aim + 3 * math.sqrt(aim * (1 - aim) / count)


def _faults(card: Card) -> list[str]:
    """What is wrong with a model, in a sentence each."""
    results, adopted, found = card.results, card.provenance.adopted is not None, []
    remedy = "check the order of classes, size, mean and std" if adopted else "try more images or a lower learning rate"
    accuracy, commonest = results.get("test_accuracy", math.inf), results["test_commonest_class"]
    if results["test_commonest_answer"] >= _COMMON > commonest + 0.2:
        found.append(f"This model has collapsed: it gives nearly every test image the same class; {remedy}.")
    elif accuracy <= commonest < 1:
        found.append(f"This model is useless: it does no better than always guessing one class; {remedy}.")
    elif adopted and accuracy < 0.5:
        found.append(f"Under half of the test images come out right: {remedy}.")
    if _far_more_rejected(card):
        found.append(
            "It rejects far more test images than it should, so they differ from those that set the shore, or the "
            "network has learnt those by heart: `gaussviz calibrate --data` sets it on new images."
        )
    if results.get("noise_rejected", 1) < 0.9:
        found.append("It takes noise for a class, so its “I don't know” cannot be trusted.")
    return found


def summary(card: Card) -> list[str]:
    """Of a model that `measure` has just measured."""
    sentences = [_classes_sentence(card.classes), _accuracy_sentence(card), *_rejection_sentences(card)]
    if (compared := card.results.get("compared_images")) and not card.provenance.epochs:
        sentences.append(f"It gives the network's own answer on all {compared:,.0f} images that were compared.")
    return sentences
