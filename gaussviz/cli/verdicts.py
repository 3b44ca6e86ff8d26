"""Verdicts on files, and their table."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from rich.progress import Progress

from gaussviz.certificates.proof import NORMS
from gaussviz.certificates.registry import QUICKEST, certifier, usual_method
from gaussviz.cli.console import USUAL_MODEL, print_json, print_table, progress_bar, say
from gaussviz.data.prepare import saved_model
from gaussviz.data.sources.files import read_file
from gaussviz.data.sources.folders import loose_images
from gaussviz.errors import InputError, check_choice
from gaussviz.formats import floored
from gaussviz.inference import file_verdicts
from gaussviz.inference.prediction import Predictor, headline_radius
from gaussviz.listener import Listener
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
    if radius is None:
        return {f"Certified {norm} radius": "no proof"}
    chance = f", with probability {verdict['probability']:.1%}" if "probability" in verdict else ""
    shown = f"{floored(radius)} as an outlier" if verdict["outlier"] else floored(radius)
    cells = {f"Certified {norm} radius{chance}": shown}
    return cells | {"Proof": verdict["proof"]} if "proof" in verdict else cells


def verdict_row(verdict: Mapping[str, Any]) -> dict[str, str]:
    if "error" in verdict:
        return {"Answer": verdict["error"]}
    answer = f"outlier (nearest: {verdict['label']})" if verdict["outlier"] else verdict["label"]
    own = {"The network's own probability": f"{verdict['own_probability']:.3g}"} if "own_probability" in verdict else {}
    return {"Answer": answer, "Confidence": f"{verdict['confidence']:.3g}"} | own | _proof_cells(verdict)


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

    method: str | None  # by default each model's usual one
    norm: str
    options: dict[str, Any]


class _Inspector:
    """Opens each model once."""

    def __init__(self, device: str | None, clean: bool, asked: AskedProof, listener: Listener) -> None:
        self._clean, self._asked, self._listener = clean, asked, listener
        self._open: Callable[[str], Predictor] = cache(lambda name: Predictor(load(name, device)))
        self.caveats: dict[str, str] = {}

    def __call__(self, path: Path, model: str | None) -> dict[str, Any]:
        try:
            content = read_file(path)
            saved_for = None if model else _saved_for(content)
        except InputError as error:
            return {"file": str(path), "error": str(error)}
        name = model or saved_for or USUAL_MODEL
        predictor = self._open(name)
        preparing = partial(file_verdicts.prepare_for, predictor.model.card, clean=self._clean)
        method, norm, options = self._asked
        proof = certifier(method or usual_method(predictor.model), **options)
        proving = partial(proof.prove, predictor, norm=norm, listener=self._listener)
        usual = (proof.name, norm) == (QUICKEST, "l2")
        (result,) = file_verdicts.inspect(
            predictor, [(str(path), lambda: content)], preparing, None if usual else proving
        )
        if result.prepared and name not in self.caveats:
            self.caveats[name] = proof.caveat(predictor, self._listener)
        return result.record | {"model": saved_for} if saved_for else result.record


def _saved_for(content: bytes) -> str | None:
    """Anyone can write a name into a file, so it never counts as a path and never starts a download."""
    if (name := saved_model(content)) and name not in catalogue()[0]:
        raise InputError(f"It was saved for the model '{name[:80]}', which is not here: name one with --model.")
    return name


def _files_at(path: Path) -> list[Path]:
    """Anything but a folder of images stands for itself, and reading it says what is wrong."""
    with suppress(InputError):
        return [item.path for item in loose_images(path).items]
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
            inspector(path, model)
            for path in bar.track([each for path in files for each in _files_at(path)], description="Inspecting")
        ]
    if as_json:
        print_json(verdicts)
    else:
        print_verdicts(verdicts)
    for name, caveat in inspector.caveats.items():
        if caveat:
            say(f"{name}: {caveat}")
    return not any("error" in verdict for verdict in verdicts)
