"""Exploring new images: whether they differ from those that a model knows, and which groups of them are new."""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data.groups import grouped
from gaussviz.data.images import ImageSet, Split, first_of_each
from gaussviz.data.sources import DataSource
from gaussviz.data.sources.files import existing_source
from gaussviz.exploration import groups, looks
from gaussviz.exploration.drift import compare_features, excess_rejections, mix_p_value
from gaussviz.exploration.familiar import Familiar, familiar_to, usual_answers
from gaussviz.exploration.findings import Answers, Exploration, Group, Share
from gaussviz.exploration.pool import LEVEL, can_tell_mix, comparable
from gaussviz.inference.features import extract_features, score_features
from gaussviz.inference.rough import settled
from gaussviz.inference.user_images import images_for, left_out_sentences, unseen
from gaussviz.listener import QUIET, SILENT, Listener
from gaussviz.models.classifier import Classifier

SAMPLE = 2500  # images that are tested and clustered; any others join the groups of their neighbours among them
_AT_ONCE = 1024
_FEW = 20  # images


def explore(model: Classifier, data: DataSource | Tensor, listener: Listener = QUIET) -> Exploration:
    """Whether the images differ from those that `model` knows, and the groups of them that are new.

    data: a folder of any layout, a table of files, a Dataset or a tensor. Labels are not needed, and play no part.
    """
    given = images_for(model, data, listener, labelled=False)
    if not isinstance(data, str | Path):
        return explore_images(model, given, None, listener)
    source = existing_source(data)
    return explore_images(model, given, (source if source.is_dir() else source.parent).joinpath, listener)


def _placed(model: Classifier, images: Split, listener: Listener) -> tuple[Tensor, Answers]:
    """Only so much is kept of each image that a hundred thousand fit in memory."""
    features, parts = torch.empty(len(images), model.penultimate_dim, dtype=torch.bfloat16), []
    for first in range(0, len(images), step := min(_AT_ONCE, 20 * model.batch)):
        listener.stage("Embedding the new images", first / len(images))
        part = images.part(slice(first, first + step))
        scored = score_features(model, settled(model, extract_features(model, part, "", SILENT), part))
        features[first : first + step] = scored.penultimate.nan_to_num(0, 0, 0)
        parts.append((scored.predicted, scored.confidence, scored.outlier))
    return features, Answers(*map(torch.cat, zip(*parts, strict=True)))


def _members(numbers: Tensor) -> list[Tensor]:
    return [(numbers == number).nonzero()[:, 0] for number in numbers.unique() if number != groups.NO_GROUP]


def _kinds_of_all(features: Tensor, known: Tensor, first: Tensor, kinds: Tensor) -> Tensor:
    """(N,), from the `kinds` (n,) of the images in the rows `first`."""
    found = torch.full((len(features),), groups.NO_GROUP)
    if kinds.max() > groups.NO_GROUP:
        voters = torch.cat([comparable(features[first]), known])
        votes = torch.cat([kinds, torch.full((len(known),), groups.NO_GROUP)])
        for rows in torch.arange(len(features)).index_fill(0, first, -1).unique()[1:].split(_AT_ONCE):
            found[rows] = groups.extended(voters, votes, comparable(features[rows]))
    return found.index_put((first,), kinds)


def _group(
    images: ImageSet, model: Classifier, features: Tensor, answers: Answers, rows: Tensor, cause: str | None
) -> Group:
    middle = comparable(features[rows[:SAMPLE]]).mean(dim=0)
    distances = torch.cat([(comparable(features[part]) - middle).norm(dim=1) for part in rows.split(_AT_ONCE)])
    rows = rows[distances.argsort(stable=True)]
    labels, outlier = answers.label[rows], answers.outlier[rows]
    commonest = int((labels if outlier.all() else labels[~outlier]).mode().values)
    files, passing = tuple(map(images.file, rows.tolist())), int((labels[~outlier] == commonest).sum())
    return Group(rows, files, model.classes[commonest], passing, int(outlier.sum()), cause)


def _by_cause(kinds: Tensor, cause_of: looks.Causes) -> list[tuple[Tensor, str | None]]:
    """Dark roses and dark daisies lie apart, and are one finding."""
    found = [(rows, cause_of(rows)) for rows in _members(kinds)]
    causes = dict.fromkeys(cause for _, cause in found if cause)
    joined = [(torch.cat([rows for rows, own in found if own == cause]), cause) for cause in causes]
    return [*joined, *((rows, None) for rows, cause in found if cause is None)]


def _is_stuck(model: Classifier, familiar: Familiar, features: Tensor, burst: Group) -> bool:
    """As a camera that gives only black frames is: the copies are of something stranger than any test image."""
    if burst.is_new or burst.rejected < len(burst) or len(familiar.held_out) < 1 / (2 * LEVEL):
        return False
    return bool(score_features(model, features[burst.rows[:1]].float()).score > familiar.held_out.score.max())


def _notes(model: Classifier, familiar: Familiar, images: ImageSet, distinct: int) -> list[str]:
    notes = [sentence for sentence in left_out_sentences(model, images) if "flatter" not in sentence]
    notes += [familiar.caveat] if familiar.caveat else []
    if not can_tell_mix(familiar.labels[: familiar.fair]):
        notes.append("The model has so few familiar images of each class that a changed mix can pass for a new kind.")
    if (fewest := min(distinct, familiar.fair)) < _FEW:
        kind = "different new" if fewest == distinct else "familiar"
        notes.append(f"With so few {kind} images ({fewest}), only a gross change can show.")
    return notes


@torch.no_grad()
def explore_images(
    model: Classifier, given: ImageSet, path_of: Callable[[str], Path] | None, listener: Listener = QUIET
) -> Exploration:
    """`given` must be shuffled. `path_of` gives the file behind a name, where there is one."""
    familiar, images = familiar_to(model, model.weights_hash(), listener), unseen(model, given, near=False)
    features, answers = _placed(model, images.images, listener)
    listener.stage("Comparing them with familiar images", 0)
    embeddings = model.embedding(features)
    known, sample = comparable(model.embedding(familiar.features)), comparable(embeddings[:SAMPLE])
    first = first_of_each(families := grouped(images.images).groups)[:SAMPLE].nonzero()[:, 0]  # copies count once
    p_value, kinds = compare_features(known, familiar.labels, familiar.fair, sample[first])
    bursts = groups.bursts(families)
    kinds = _kinds_of_all(embeddings, known, first, kinds).masked_fill(bursts != groups.NO_GROUP, groups.NO_GROUP)

    cause_of = looks.Causes(familiar.pixels, images.images, path_of and (lambda row: path_of(images.file(row))))
    parts = [*_by_cause(kinds, cause_of), *((rows, looks.NEAR_COPIES) for rows in _members(bursts))]
    found = sorted((_group(images, model, embeddings, answers, *part) for part in parts), key=len, reverse=True)
    usual, held_out = usual_answers(model, familiar), familiar.held_out
    now, once = (labels.bincount(minlength=len(usual)) for labels in (answers.label, answers.label[first]))
    shares = map(Share, model.classes, (usual / usual.sum().clamp(min=1)).tolist(), (now / now.sum()).tolist())
    rejections = excess_rejections(held_out.outlier, answers.outlier[first])
    stuck = any(_is_stuck(model, familiar, features, group) for group in found)
    drifted = p_value <= LEVEL or stuck or (rejections is not None and rejections <= LEVEL)
    return Exploration(
        images=images,
        classes=model.classes,
        features=features,
        answers=answers,
        drifted=drifted,
        rejects_many=rejections is not None,
        p_value=p_value,
        cause=cause_of(first) if p_value <= LEVEL else None,
        compared_with=familiar.fair,
        usually_rejected=(int(held_out.outlier.sum()), len(held_out)) if model.head.has_sea and len(held_out) else None,
        mix=sorted(shares, key=lambda share: -abs(share.now - share.usual)) if usual.any() and len(usual) > 1 else [],
        mix_p_value=mix_p_value(usual, once),
        groups=found,
        notes=_notes(model, familiar, images, len(first)),
    )
