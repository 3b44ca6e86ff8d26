"""The figures that a new model's card records, and the sentences that report them."""

import math

import torch
from torch import Tensor

from gaussviz.data.builtin import WHOLE_PHOTOS
from gaussviz.data.images import TrainingData
from gaussviz.detectors.metrics import detection
from gaussviz.formats import counted, interval, listed, percent
from gaussviz.inference.features import ScoredFeatures, logits_of, score_features, score_images
from gaussviz.inference.label_errors import LIKELY_WRONG, doubts
from gaussviz.inference.rough import settled
from gaussviz.listener import Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.seen import Seen
from gaussviz.store.samples import image_set

_OUTLIERS = (20, 200)  # images of each kind: the fewest, for a large network, and the most
_HELD_OUT = ("validation", "test")
_NOISY = 0.01  # the share of doubtful labels that is worth a word
_NAMED_CLASSES = 12
_BEYOND_GUESSING = 0.2  # of the way from a guess's mean recall to no mistakes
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
    shares |= {"undecided": _share(scored.undecided)} if model.traits.smoothed else {}
    if len(model.classes) == 1:  # it is always the nearest
        del shares[right]
    elif name == "test" and not model.card.model_labelled:
        for label, (held, total, _) in zip(model.classes, scored.class_counts(), strict=True):
            shares |= {f"recall.{label}": held / total, f"images.{label}": total} if total else {}
    return {f"{name}_{key}": value for key, value in shares.items()}


def outlier_results(model: Classifier) -> dict[str, float]:
    """The shares of uniform noise and of the five sample photos that are rejected, if the model has a sea."""
    results: dict[str, float] = {}
    count = min(max(2 * model.batch, _OUTLIERS[0]), _OUTLIERS[1])
    for key in ("noise", "photos") if model.head.has_sea else ():
        if found := image_set(key, model.card.shape):
            images = found.images.part(slice(WHOLE_PHOTOS if key == "photos" else count))
            at_sea = score_images(model, images).outlier
            results |= {f"{key}_rejected": _share(at_sea), f"{key}_images": len(images)}
    return results


@torch.no_grad()
def measure(model: Classifier, data: TrainingData, validation: Tensor, test: Tensor, listener: Listener) -> None:
    """Record what it has seen and its results, given the held-out images' penultimate features; and note faults."""
    listener.stage("Measuring", 0)
    validation, test = settled(model, validation, data.validation), settled(model, test, data.test)
    results = held_out_results(model, "validation", score_features(model, validation, data.validation.labels))
    tested = score_features(model, test, data.test.labels)
    results |= outlier_results(model) | held_out_results(model, "test", tested)
    results["test_commonest_class"] = int(data.test.labels.bincount().max()) / len(data.test)
    results["test_commonest_answer"] = int(tested.predicted.bincount().max()) / len(data.test)
    by_class = tested.labels.bincount((tested.predicted == tested.labels).float()) / tested.labels.bincount()
    if len(model.classes) > 1 and not model.card.model_labelled:
        results |= {"test_balanced_accuracy": float(by_class.nanmean())}
    if data.faults:
        listener.stage("Testing it on the faulty images", 0)
        faults = score_images(model, data.faults.images)
        results |= {"faults_rejected": _share(faults.outlier), "faults_images": len(faults)}
        results["faults_auroc"] = detection(tested.score, faults.score).auroc
    if data.test_pool > len(data.test):
        results["test_pool"] = data.test_pool
    if data.test_copies:
        results["test_copies"] = data.test_copies
    model.card, seen = model.card.model_copy(update={"results": model.card.results | results}), Seen.of(data)
    model.seen = model.seen.joined(seen) if model.seen else seen
    for sentence in (*_faults(model.card), *_signs_of_learning(model.card, data), *_signs_of_wrong_labels(model, data)):
        listener.note(sentence)


def _classes_sentence(classes: tuple[str, ...]) -> str:
    if len(classes) == 1:
        return f"One class: {classes[0]}. Any image that is unlike it is rejected as an outlier."
    return f"{len(classes):,} classes: {listed(classes, _NAMED_CLASSES)}."


def _accuracy_sentence(card: Card) -> str:
    results, count = card.results, f"{card.results['test_images']:,.0f}"
    if card.model_labelled:
        return f"Its {count} test images are model-labelled, so its accuracy is unknown."
    unseen = "" if card.provenance.adopted is None else " If the network was trained on them, that flatters it."
    total = int(results["test_images"])
    right = round(results["test_accuracy"] * total)
    pool = (
        f", one from each independent group of the {results['test_pool']:,.0f} held out"
        if "test_pool" in results
        else ""
    )
    low, high = interval(right, total)
    figure = f"{percent(right, total)}, with a 95% interval of {low:.1%} to {high:.1%},"
    return f"Test accuracy {figure} on {count} images{pool}.{unseen}"


def _fault_sentence(card: Card) -> str:
    results = card.results
    if "faults_rejected" not in results:
        return "No faulty image was given, so nothing says how many it finds: `gaussviz evaluate --outliers` does."
    count = int(results["faults_images"])
    low, high = interval(found := round(results["faults_rejected"] * count), count)
    return (
        f"It finds {found:,} of {count:,} independent faulty test images ({listed(card.provenance.fault_kinds, 6)}), "
        f"with a 95% interval of {low:.1%} to {high:.1%}. The AUROC is {results['faults_auroc']:.3f}."
    )


def _recall_sentences(card: Card) -> list[str]:
    results = card.results
    tested = [name for name in card.classes if f"test_recall.{name}" in results]
    recalls = sorted((results[f"test_recall.{name}"], int(results[f"test_images.{name}"]), name) for name in tested)
    each = [f"{name} {round(recall * total):,} of {total:,}" for recall, total, name in recalls]
    sentences = [f"Recall, as test images that their own class accepts: {listed(each, _NAMED_CLASSES)}."] * bool(each)
    if tested and len(tested) < len(card.classes):
        sentences.append(
            f"There is no test image of {listed([n for n in card.classes if n not in tested], _NAMED_CLASSES)}."
        )
    return sentences


def _rejection_sentences(card: Card) -> list[str]:
    results = card.results
    if "noise_rejected" not in results:
        return ["It is a softmax classifier, so it rejects nothing."]
    if "test_rejected" not in results:  # its shore was moved where its test images were missing
        return []
    kinds = {"test": "familiar test images", "noise": "noise images"}
    shares = [f"{results[f'{key}_rejected']:.1%} of {results[f'{key}_images']:,.0f} {kinds[key]}" for key in kinds]
    photos = f"{results['photos_rejected'] * results['photos_images']:.0f} of {results['photos_images']:.0f}"
    sentences = [f"It rejects {shares[0]}, {shares[1]} and {photos} unrelated photos."]
    if "unseen_class_rejected" in results:
        sentences.append(
            f"With each class left out in turn, it rejects {results['unseen_class_rejected']:.0%} of that class's "
            f"{counted(results['unseen_class_images'], 'test image')}: expect as much of a new class that is "
            f"like these."
        )
    if (rejected := card.provenance.rejected) and not card.provenance.calibrated:
        count = card.provenance.shore_images or results["validation_images"]
        aim = f"to reject {100 * rejected:g}% of such"
        if (count + 1) * rejected < 1:
            aim = (
                f"so it may reject {1 / (count + 1):.0%} of such; for {100 * rejected:g}%, give "
                f"`gaussviz calibrate --data` at least {math.ceil(1 / rejected) - 1}"
            )
        sentences.append(f"The threshold was set on {counted(count, 'independent held-out image')}, {aim}.")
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
    tested = sum(key.startswith("test_recall.") for key in results)
    guessing = results.get("test_balanced_accuracy", 1) <= (1 + _BEYOND_GUESSING * (tested - 1)) / max(tested, 1)
    if results["test_commonest_answer"] >= _COMMON > commonest + 0.2:
        found.append(f"This model has collapsed: it gives nearly every test image the same class; {remedy}.")
    elif accuracy <= commonest < 1 and guessing:
        found.append(f"This model is useless: it does no better than always guessing one class; {remedy}.")
    elif adopted and accuracy < 0.5:
        found.append(f"Under half of the test images come out right: {remedy}.")
    if _far_more_rejected(card):
        found.append(
            "It rejects far more test images than it should, so they differ from those that set the threshold, or the "
            "network has learnt those by heart: `gaussviz calibrate --data` sets it on new images."
        )
    if results.get("noise_rejected", 1) < 0.9:
        found.append("It takes noise for a class, so its “I don't know” cannot be trusted.")
    return found


def _signs_of_learning(card: Card, data: TrainingData) -> list[str]:
    """That an adopted network was trained on the very images that set its threshold."""
    results = card.results
    if card.provenance.adopted is None or data.validation_given:
        return []
    remedy = "its threshold is too strict for new images: set it on others with `gaussviz calibrate --data`"
    if card.model_labelled:
        return [f"If the network was trained on these images, {remedy}."]
    (own, count), (theirs, others) = ((results[f"{part}_accuracy"], results[f"{part}_images"]) for part in _HELD_OUT)
    pooled = (own * count + theirs * others) / (count + others)
    if own - theirs <= 2 * math.sqrt(pooled * (1 - pooled) * (1 / count + 1 / others)):
        return []
    sign = f"on {own:.1%} of the images that set the threshold, and on only {theirs:.1%} of the test images"
    return [f"The network is right {sign}, as if it had been trained on them. If it was, {remedy}."]


def _signs_of_wrong_labels(model: Classifier, data: TrainingData) -> list[str]:
    """Among the training images whose features the model keeps, where those came from a user's files."""
    if not (model.reference and data.files) or model.card.model_labelled or len(model.classes) == 1:
        return []
    features, labels, groups = model.reference.features.float(), model.reference.labels, model.reference.groups
    logits = logits_of(model, score_features(model, features))
    count = int(
        (
            doubts(model.embedding(features), labels, logits, torch.ones_like(labels).bool(), groups).suspicion
            >= LIKELY_WRONG
        ).sum()
    )
    if count < max(2, _NOISY * len(labels)):
        return []
    return [
        f"{count:,} of {len(labels):,} training images look like another class than their label says: "
        "`gaussviz mistakes --data` lists them."
    ]


def summary(card: Card) -> list[str]:
    """Of a model that `measure` has measured."""
    sentences = [
        _classes_sentence(card.classes),
        _accuracy_sentence(card) if len(card.classes) > 1 else _fault_sentence(card),
        *_recall_sentences(card),
        *_rejection_sentences(card),
    ]
    if (compared := card.results.get("compared_images")) and not card.provenance.epochs:
        sentences.append(f"It gives the network's own answer on all {counted(compared)} that were compared.")
    return sentences
