"""A user's images for a model that exists already: prepared and labelled as it expects, less those it has seen."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gaussviz.data.groups import grouped
from gaussviz.data.images import NO_CLASS, ImageSet, LeftOut, Split, first_of_each, image_hashes, joined, shuffled
from gaussviz.data.sets import DATA_SETS
from gaussviz.data.sources import DataSource, Source, open_source, splitting
from gaussviz.data.sources.classes import match_classes, unknown_classes
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.errors import DATA, InputError, Message
from gaussviz.formats import counted, left_out_as, listed
from gaussviz.inference.features import images_of
from gaussviz.listener import QUIET, SILENT, Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.seen import Seen, Traces
from gaussviz.store import samples

_NAMED = 6  # classes that a message lists


def known_outputs(card: Card, source: Source, listener: Listener) -> Tensor:
    """As `_outputs`, with NO_CLASS for each class that the model lacks."""
    if (outputs := match_classes(source, card.classes, listener)) is not None:
        return outputs
    if source.numbered:
        return (numbers := torch.arange(len(source.classes))).masked_fill(numbers >= len(card.classes), NO_CLASS)
    each = [match_classes(replace(source, classes=(name,)), card.classes, SILENT) for name in source.classes]
    if all(found is None for found in each):
        raise InputError(f"The model has none of these images' classes; its own are {listed(card.classes, _NAMED)}.")
    return torch.cat([torch.tensor([NO_CLASS]) if found is None else found for found in each])


def _outputs(card: Card, source: Source, listener: Listener) -> Tensor | None:
    """The model's output for each of the source's classes. None where the images count as unlabelled."""
    if (outputs := match_classes(source, card.classes, listener)) is not None or not source.classes:
        return outputs
    if source.numbered:
        raise InputError(
            f"The labels go up to {source.classes[-1]}, and the model has only {len(card.classes)} classes."
        )
    unknown = unknown_classes(source, card.classes)
    if card.model_labelled and len(unknown) == len(source.classes):
        listener.note("The images' classes are not the model's, so they count as unlabelled.")
        return None
    raise InputError(
        f"The model has no class called {listed(unknown, _NAMED)}; its classes are {listed(card.classes, _NAMED)}; "
        "only `gaussviz compare` takes others."
    )


def _keyed(found: ImageSet) -> ImageSet:
    content = ascii((found.digest, bool(found.classes), found.images.labels.tolist(), found.files)).encode()
    return replace(found, key=f"{splitting.slug(found.title)}-{hashlib.sha256(content).hexdigest()[:12]}")


def images_for(
    model: Classifier, data: DataSource | Tensor, listener: Listener = QUIET, *, labelled: bool = True
) -> ImageSet:
    """Shuffled, so that the first images are a fair sample. The key follows from the pixels, labels and names.

    labelled: read their labels, which then number the model's outputs. A set without any has no `classes`.
    """
    source = open_source(data, listener, labelled=labelled)
    return read_for(model, source, splitting.title_of(source), _outputs(model.card, source, listener), listener)


def read_for(model: Classifier, source: Source, title: str, outputs: Tensor | None, listener: Listener) -> ImageSet:
    card = model.card
    read = build_pixel_cache(source, card.shape, card.crop, listener, card.sample_range, card.preparation)
    labels = torch.zeros_like(read.images.labels) if outputs is None else outputs[read.images.labels]
    images = replace(read.images, labels=labels).part(shuffled(len(labels)))
    names = tuple(read.files[row] if read.files else f"image {row}" for row in images.rows.tolist())
    found = ImageSet(
        "", title, () if outputs is None else card.classes, images, names, LeftOut(unreadable=read.unreadable)
    )
    samples.note_decoded(card.data, read.cache_key)
    return _keyed(found)


def _hashes_of(images: Split | None) -> Tensor:
    return image_hashes(images) if images else torch.zeros(0, dtype=torch.long)


def seen_by(model: Classifier) -> Seen:
    """A checkpoint before format 4 does not say. Its validation images may be here, and the rest is not known."""
    card = model.card
    kept = None if model.seen or card.data in DATA_SETS else samples.validation_set(card.data, card.shape)
    return model.seen or Seen(Traces(), Traces(_hashes_of(kept)))


def own_test_hashes(model: Classifier) -> Tensor:
    kept, rest = images_of(model, model.card.data), samples.rest_of(model.card.data)
    return torch.cat([_hashes_of(kept.images if kept else None), torch.tensor(rest.hashes if rest else []).long()])


def _unsure(model: Classifier, hashes: Tensor, seen: Seen) -> Tensor:
    """(N,), for a model that does not know what it was fitted to.

    Where most of both its test and its validation images are among these, so are the rest of its data.
    """
    if len(seen.fitted.hashes) or model.card.data in DATA_SETS:
        return torch.zeros_like(hashes, dtype=torch.bool)
    parts = [part for part in (own_test_hashes(model), seen.shore.hashes) if len(part)]
    own = parts and all(2 * torch.isin(part, hashes).sum() > len(part) for part in parts)
    others = ~torch.isin(hashes, torch.cat([hashes[:0], *parts]))
    return others & bool(own and others.sum() > len(parts[-1]))


def unseen(
    model: Classifier, given: ImageSet, *, for_shore: bool = False, split: bool = False, near: bool = True
) -> ImageSet:
    """Without the images that the model was fitted to and, unless they are `for_shore`, those that set its shore.

    split: the user has set these images apart, so that even an old model was not fitted to them.
    near: also without the groups of those images. The model's own test images are known to lie in none of them.
    """
    hashes, seen = image_hashes(given.images), seen_by(model)
    traces = seen.fitted if for_shore else seen.all
    known = torch.isin(hashes, traces.hashes)
    unsure = torch.zeros_like(known) if split else _unsure(model, hashes, seen)
    like = torch.zeros_like(known)
    if near and (len(traces.signs) or len(traces.ids)):
        given = replace(given, images=grouped(given.images))
        groups, tested = given.images.groups, torch.isin(hashes, own_test_hashes(model))
        like[~known] = traces.are_like(given.images.part(~known))
        like = (like | torch.isin(groups, groups[known])) & ~known & ~torch.isin(groups, groups[tested])
    if (gone := known | unsure | like).all():
        near_copies = ", or near copies of them" if like.any() else ""
        cause = f"The model has seen all {counted(len(hashes))} of {given.title}{near_copies}"
        raise InputError(cause, ", in being fitted or in setting its threshold: give it others with ", DATA, ".")
    if not gone.any():
        return given
    left_out = replace(given.left_out, seen=int(known.sum()), unsure=int(unsure.sum()))
    return _keyed(given.part(~gone, left_out=replace(left_out, like_seen=int((like & ~unsure).sum()))))


def independent(given: ImageSet, preferred: Tensor | None = None) -> ImageSet:
    """One image of each group: any whose hash is `preferred`, or else the first. The images must be shuffled."""
    groups = grouped(given.images).groups
    if (first := first_of_each(groups)).all():
        return given
    if preferred is not None:
        order = torch.isin(image_hashes(given.images), preferred).argsort(descending=True, stable=True)
        first[order] = first_of_each(groups[order])
    return _keyed(given.part(first, left_out=replace(given.left_out, repeats=int((~first).sum()))))


def _rest_read_again(model: Classifier, rest: samples.Rest, listener: Listener) -> ImageSet | None:
    """Those that are still in their folder, unchanged, with the labels that they had."""
    card, labels = model.card, dict(zip(rest.hashes, rest.labels, strict=True))
    listener.stage("Reading the test images again", 0)
    try:
        source = open_source(Path(rest.origin), SILENT) if rest.origin else None
        read = source and build_pixel_cache(source, card.shape, card.crop, SILENT, card.sample_range)
    except InputError:
        return None
    if not read:
        return None
    samples.note_decoded(card.data, read.cache_key)
    rows = {found: row for row, found in enumerate(image_hashes(read.images).tolist()) if found in labels}
    here = [found for found in rest.hashes if found in rows]
    kept_labels, kept_rows = (torch.tensor([each[found] for found in here]).long() for each in (labels, rows))
    images = Split(read.images.pixels, kept_labels, kept_rows)
    return ImageSet("", "", (), images, tuple(read.files[rows[found]] for found in here)) if here else None


def own_test_images(model: Classifier, listener: Listener = QUIET) -> ImageSet | None:
    """All that were held out for the test. Those that were too many to keep are read from their files again."""
    if (kept := images_of(model, model.card.data)) is None or model.card.data in DATA_SETS:
        return kept
    rest = samples.rest_of(kept.key)
    if rest and (more := _rest_read_again(model, rest, listener)):
        kept = replace(
            kept, key=f"{kept.key}-all", images=joined(kept.images, more.images), files=kept.files + more.files
        )
    tested = int(model.card.results.get("test_images", 0))
    repeats = int(model.card.results.get("test_pool", tested)) - tested
    return replace(kept, left_out=LeftOut(gone=max(0, tested - len(kept.images)), repeats=repeats))


def images_to_test(model: Classifier, data: DataSource | Tensor | None, listener: Listener = QUIET) -> ImageSet | None:
    """What a figure may rest on: the images of `data`, by default the model's own test images, less any it has seen."""
    if data is None:
        own = own_test_images(model, listener)
        return own and unseen(model, own, split=True, near=False)
    source, title, split = held_out_part(open_source(data, listener))
    given = read_for(model, source, title, _outputs(model.card, source, listener), listener)
    return independent(unseen(model, given, split=split), own_test_hashes(model))


def apart_from_faults(model: Classifier, data: Any, listener: Listener) -> tuple[Any, FolderScan | None]:
    """For a model of one class, whose test folder may hold other kinds: its own class, and those if any."""
    if data is None or len(model.classes) > 1 or not isinstance(source := open_source(data, listener), FolderScan):
        return data, None
    if len(source.classes) < 2:
        return replace(source, classes=model.classes), None
    own = known_outputs(model.card, source, listener) == 0
    good = [item._replace(label=0) for item in source.items if own[item.label]]
    faulty = [item for item in source.items if not own[item.label]]
    return replace(source, classes=model.classes, items=good, empty=frozenset()), replace(
        source, items=faulty
    ) if faulty else None


def held_out_part(source: Source) -> tuple[Source, str, bool]:
    """The test split if there is one, or else the validation split; its title; and whether the data has splits."""
    if not isinstance(source, FolderScan) or len(roles := {item.role for item in source.items}) < 2:
        return source, splitting.title_of(source), False
    last = replace(source, items=[item for item in source.items if item.role == max(roles)])
    return last, f"{splitting.title_of(source)} ({Role(max(roles)).name.lower()} split)", True


def with_any_classes(model: Classifier, source: Source, title: str, listener: Listener) -> tuple[ImageSet, Tensor]:
    """The images under the source's own labels, and the model's output for each class: NO_CLASS where it has none."""
    if not source.classes:
        raise InputError("These images have no labels: put them in a folder for each class, or in a table.")
    outputs = known_outputs(model.card, source, listener)
    found = read_for(model, source, title, torch.arange(len(source.classes)), listener)
    own = model.classes[: len(source.classes)] if source.numbered else ()
    return replace(found, classes=(*own, *source.classes[len(own) :])), outputs


def left_out_sentences(model: Classifier, found: ImageSet) -> list[str]:
    """What every output says beside a figure."""
    left_out, sentences = found.left_out, []
    if left_out.seen:
        sentences.append(left_out_as(left_out.seen, "was used to fit the model or to set its threshold"))
    if left_out.like_seen:
        sentences.append(
            left_out_as(left_out.like_seen, "is a near copy of an image that the model has seen, or has the id of one")
        )
    sentences += group_sentences(found)
    if left_out.unsure:
        sentences.append(
            left_out_as(
                left_out.unsure,
                "lies among those that the model was made from, and its "
                "checkpoint is too old to tell which it has seen: give it images from another folder",
            )
        )
    elif not len(seen_by(model).fitted.hashes) and not found.key.startswith(model.card.data):
        sentences.append("This checkpoint does not say which images it was fitted to, so any of those here flatter it.")
    if left_out.gone:
        gone = f"{left_out.gone:,} more test images were too many to keep, and cannot be read again"
        sentences.append(Message(gone, ": give them with ", DATA, "."))
    if left_out.unreadable:
        sentences.append(f"Files that could not be read: {len(left_out.unreadable):,}.")
    if found.classes == model.classes and not model.card.model_labelled:
        sentences += coverage_sentences(classes_lacking(model, found.images))
    return sentences


def group_sentences(found: ImageSet) -> list[str]:
    count, repeats = len(found.images), found.left_out.repeats
    groups = counted(count, "independent group")
    return [f"The {count + repeats:,} images form {groups}, and the figures rest on one image of each."] * bool(repeats)


def classes_lacking(model: Classifier, images: Split) -> list[str]:
    counts = images.labels.bincount(minlength=len(model.classes)).tolist()
    return [name for name, count in zip(model.classes, counts, strict=True) if not count]


def coverage_sentences(lacking: Sequence[str]) -> list[str]:
    those = "that class" if len(lacking) == 1 else "those classes"
    return [f"These images hold no {listed(lacking, _NAMED)}, so they say nothing of {those}."] if lacking else []
