"""Verdicts on files, and their table."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from natsort import natsorted
from rich.progress import Progress
from torch import Tensor

from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.proof import NORMS
from gaussviz.certificates.registry import Best, certifier
from gaussviz.cli.console import USUAL_MODEL, print_json, print_table, progress_bar, say
from gaussviz.data.prepare import saved_model
from gaussviz.data.sources.files import read_file
from gaussviz.data.sources.folders import loose_images
from gaussviz.errors import InputError, check_choice
from gaussviz.formats import confidence_text, floored
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.inference.prediction import Predictor, answer_word, headline_radius
from gaussviz.inference.promises import promise
from gaussviz.listener import QUIET, Listener
from gaussviz.store.catalogue import catalogue, load


def _proof_cells(verdict: Mapping[str, Any]) -> dict[str, str]:
    norm, radius = NORMS[verdict.get("norm", "l2")], headline_radius(verdict)
    if "smoothed_label" in verdict:
        smoothed = verdict["smoothed_label"]
        differs = smoothed is not None and (verdict["outlier"] or smoothed != verdict["label"])
        return {
            "Smoothed answer": f"not the verdict: {smoothed}" if differs else smoothed or "abstains",
            f"Its {norm} radius, with probability {verdict['probability']:.1%}": floored(verdict["smoothed_radius"]),
        }
    if verdict.get("undecided"):
        return {f"Certified {norm} radius, with probability {verdict['probability']:.1%}": "none", "Proof": ""}
    if radius is None:
        return {f"Certified {norm} radius": "no proof"}
    chance = f", with probability {verdict['probability']:.1%}" if "probability" in verdict else ""
    radii = {norm: radius} | {NORMS[other]: headline_radius(verdict, other) for other in NORMS if other != "l2"}
    return {
        f"Certified {symbol} radius{chance}": floored(size) + " as an outlier" * verdict["outlier"]
        for symbol, size in ({norm: radius} if norm != NORMS["l2"] else radii).items()
        if size is not None
    } | {"Proof": verdict["proof"]}


def verdict_row(verdict: Mapping[str, Any]) -> dict[str, str]:
    if "error" in verdict:
        return {"Answer": verdict["error"]}
    answer = f"{answer_word(verdict)} (nearest: {verdict['label']})" if verdict["outlier"] else verdict["label"]
    own = (
        {"The network's own probability": confidence_text(verdict["own_probability"])}
        if "own_probability" in verdict
        else {}
    )
    return {"Answer": answer, "Confidence": confidence_text(verdict["confidence"])} | own | _proof_cells(verdict)


def print_verdicts(verdicts: list[dict[str, Any]]) -> None:
    rows = [
        {"File": verdict["file"]}
        | verdict_row(verdict)
        | ({"Saved for": verdict["model"]} if "model" in verdict else {})
        for verdict in verdicts
    ]
    headings = dict.fromkeys((heading for row in sorted(rows, key=len, reverse=True) for heading in row), "")
    print_table(headings | row for row in rows)


class _Stages(Listener):
    """A second bar, for the work within one file."""

    def __init__(self, bar: Progress) -> None:
        self._bar, self._task = bar, bar.add_task("", total=1, visible=False)

    def stage(self, title: str, done: float) -> None:
        self._bar.update(self._task, description=title, completed=done, visible=True)


class AskedProof(NamedTuple):
    """As the user typed it."""

    method: str | None  # by default the best
    norm: str
    options: dict[str, Any]

    @property
    def is_usual(self) -> bool:
        return (self.method, self.norm) == (None, "l2") and all(value is None for value in self.options.values())


class _Inspector:
    """Opens each model once, and gives it as many images at a time as it takes."""

    def __init__(self, device: str | None, clean: bool, asked: AskedProof, listener: Listener) -> None:
        self._clean, self._asked, self._listener = clean, asked, listener
        self._open: Callable[[str], Predictor] = cache(lambda name: Predictor(load(name, device)))
        self._waiting = defaultdict[str, list[tuple[dict[str, Any], Tensor]]](list)
        self.caveats: dict[str, str] = {}

    def add(self, path: Path, model: str | None) -> dict[str, Any]:
        """The file's record, which is whole after `finish`. A file that cannot be read does not stop the rest."""
        record = {"file": str(path)}
        try:
            content = read_file(path)
            record |= {"model": saved_for} if not model and (saved_for := _saved_for(content)) else {}
        except InputError as error:
            return record | {"error": str(error)}
        predictor = self._open(name := model or record.get("model", USUAL_MODEL))
        try:
            self._waiting[name].append((record, prepare_for(predictor.model.card, content, self._clean).image))
        except InputError as error:
            return record | {"error": str(error)}
        if len(self._waiting[name]) >= (predictor.together if self._asked.is_usual else 1):
            self._judge(name)
        return record

    def _judge(self, name: str) -> None:
        predictor, (method, norm, options) = self._open(name), self._asked
        records, images = zip(*self._waiting.pop(name), strict=True)
        batch, usual = torch.stack(images), Smoothing.name if predictor.model.traits.smoothed else Best.name
        proof = certifier(method or usual, predictor.model, **options)
        if self._asked.is_usual:
            verdicts = predictor.best_records(batch, self._listener)
        else:
            verdicts = [predictor(batch).record(proof.prove(predictor, batch, norm, self._listener))]
        for record, verdict in zip(records, verdicts, strict=True):
            record.update(verdict)
        if name not in self.caveats:
            model = predictor.model
            promised = promise(model.card, model.weights_hash() if model.card.provenance.moves else "")
            self.caveats[name] = f"{proof.caveat(predictor, self._listener)} {promised}".strip()

    def finish(self) -> None:
        for name in [name for name, waiting in self._waiting.items() if waiting]:
            self._judge(name)


def _saved_for(content: bytes) -> str | None:
    """Anyone can write a name into a file, so it never counts as a path and never starts a download."""
    if (name := saved_model(content)) and name not in catalogue()[0]:
        raise InputError(f"It was saved for the model '{name[:80]}', which is not here: name one with --model.")
    return name


def _files_at(path: Path) -> list[Path]:
    """Anything but a folder of images stands for itself, and reading it says what is wrong."""
    with suppress(InputError):
        return natsorted(item.path for item in loose_images(path, QUIET).items)
    return [path]


def inspect_files(
    files: list[Path], model: str | None, asked: AskedProof, clean: bool, as_json: bool, device: str | None
) -> bool:
    """Prints the verdicts, and returns whether every file could be read."""
    check_choice("norm", asked.norm, NORMS)
    if asked.method:
        certifier(asked.method, **asked.options)  # refuses a slip before any model is opened
    with progress_bar() as bar:
        inspector = _Inspector(device, clean, asked, _Stages(bar))
        verdicts = [
            inspector.add(path, model)
            for path in bar.track([each for path in files for each in _files_at(path)], description="Inspecting")
        ]
        inspector.finish()
    if as_json:
        print_json(verdicts)
    else:
        print_verdicts(verdicts)
    for name, caveat in inspector.caveats.items():
        if caveat:
            say(f"{name}: {caveat}")
    return not any("error" in verdict for verdict in verdicts)
