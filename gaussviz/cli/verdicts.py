"""Verdicts on files, and their table."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch
from natsort import natsorted
from torch import Tensor

from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.proof import NORMS
from gaussviz.certificates.registry import Best, certifier
from gaussviz.cli.console import USUAL_MODEL, Terminal, print_json, print_table, progress_bar, say, suggest
from gaussviz.data.prepare import saved_model
from gaussviz.data.sources.files import read_file
from gaussviz.data.sources.folders import loose_images
from gaussviz.errors import InputError, check_choice
from gaussviz.formats import confidence_text, counted, floored
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.inference.prediction import Predictor, answer_word, headline_radius
from gaussviz.inference.promises import promise
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.store.catalogue import catalogue, load

T = TypeVar("T")
R = TypeVar("R")
_READ_AHEAD, _FEW_PROOFS = 64, 5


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
    return (
        {"Answer": answer, "Confidence": confidence_text(verdict["confidence"])}
        | own
        | (_proof_cells(verdict) if "proof" in verdict else {})
    )


def print_verdicts(verdicts: list[dict[str, Any]]) -> None:
    rows = [
        {"File": verdict["file"]}
        | verdict_row(verdict)
        | ({"Saved for": verdict["model"]} if "model" in verdict else {})
        for verdict in verdicts
    ]
    _print_rows(rows)


def _print_rows(rows: list[dict[str, str]]) -> None:
    headings = dict.fromkeys((heading for row in sorted(rows, key=len, reverse=True) for heading in row), "")
    print_table(headings | row for row in rows)


class AskedProof(NamedTuple):
    """As the user typed it."""

    method: str | None  # by default the best
    norm: str
    options: dict[str, Any]

    @property
    def is_usual(self) -> bool:
        return (self.method, self.norm) == (None, "l2") and all(value is None for value in self.options.values())


class _Read(NamedTuple):
    record: dict[str, Any]  # so far the file's name, and any error
    model: str = ""
    image: Tensor | None = None


class _Inspector:
    """Opens each model once. It gives all the verdicts first, and then the proofs that take time."""

    def __init__(self, model: str | None, device: str | None, clean: bool, asked: AskedProof) -> None:
        self._model, self._clean, self._asked = model, clean, asked
        self._open: Callable[[str], Predictor] = cache(lambda name: Predictor(load(name, device)))
        self.unproven: list[tuple[dict[str, Any], str]] = []  # records, each with its model's name
        self._used: dict[str, Predictor] = {}

    def _read(self, path: Path) -> _Read:
        """A file that cannot be read does not stop the rest."""
        record = {"file": str(path)}
        try:
            content = read_file(path)
            record |= {"model": saved_for} if not self._model and (saved_for := _saved_for(content)) else {}
        except InputError as error:
            return _Read(record | {"error": str(error)})
        card = self._open(name := self._model or record.get("model", USUAL_MODEL)).model.card
        try:
            return _Read(record, name, prepare_for(card, content, self._clean).image)
        except InputError as error:
            return _Read(record | {"error": str(error)})

    def _judge(self, name: str, waiting: list[_Read]) -> None:
        predictor = self._used[name] = self._open(name)
        images = torch.stack([each.image for each in waiting if each.image is not None])
        quick = self._asked.is_usual and predictor.has_quick_proof
        found = predictor.best_records(images) if quick else map(predictor(images).answer, range(len(images)))
        for (record, *_), verdict in zip(waiting, found, strict=True):
            record.update(verdict)
        self.unproven += [] if quick else [(each.record, name) for each in waiting]

    def verdicts(self, paths: list[Path], listener: Listener) -> list[dict[str, Any]]:
        """Files are decoded while the network runs."""
        records, waiting = list[dict[str, Any]](), defaultdict[str, list[_Read]](list)
        with ThreadPoolExecutor(1) as reader:
            for found in _ahead(reader, self._read, paths, _READ_AHEAD):
                listener.stage("Classifying the images", len(records) / len(paths))
                records.append(found.record)
                if found.model:
                    waiting[found.model].append(found)
                    if len(waiting[found.model]) >= self._open(found.model).together:
                        self._judge(found.model, waiting.pop(found.model))
        for name, rest in waiting.items():
            self._judge(name, rest)
        return records

    @property
    def takes_long(self) -> bool:
        """Whether the proofs are worth printing the verdicts for on their own."""
        return len(self.unproven) > _FEW_PROOFS or any(
            self._open(name).model.traits.smoothed for _, name in self.unproven
        )

    def _certifier(self, model: Classifier) -> Certifier:
        usual = Smoothing.name if model.traits.smoothed else Best.name
        return certifier(self._asked.method or usual, model, **self._asked.options)

    def _proven(self, waiting: tuple[dict[str, Any], str], listener: Listener = QUIET) -> dict[str, Any]:
        """The file is read again, so that no more than a batch is ever in memory."""
        predictor, found = self._open(waiting[1]), self._read(Path(waiting[0]["file"]))
        if found.image is None:
            return found.record
        if self._asked.is_usual:
            return predictor.best_records(found.image[None], listener)[0]
        proof = self._certifier(predictor.model).prove(predictor, found.image[None], self._asked.norm, listener)
        return predictor(found.image[None]).record(proof)

    def prove(self, listener: Listener) -> None:
        """Linear bounds are many small operations, so each core takes an image of its own."""
        threads, models = torch.get_num_threads(), [each.model for each in self._used.values()]
        side_by_side = self._asked.is_usual and len(self.unproven) > threads
        side_by_side &= all(each.device.type == "cpu" and not each.traits.smoothed for each in models)
        torch.set_num_threads(1 if side_by_side else threads)
        with ThreadPoolExecutor(threads if side_by_side else 1) as pool:
            proven = _ahead(pool, self._proven, self.unproven, threads * side_by_side)
            for number, (record, _) in enumerate(self.unproven):
                listener.stage("Proving their radii", number / len(self.unproven))
                record.update(next(proven))
        torch.set_num_threads(threads)

    def caveats(self, listener: Listener) -> Iterator[str]:
        for name, predictor in self._used.items():
            model = predictor.model
            promised = promise(model.card, model.weights_hash() if model.card.provenance.moves else "")
            if words := f"{self._certifier(model).caveat(predictor, listener)} {promised}".strip():
                yield f"{name}: {words}"


def _ahead(pool: ThreadPoolExecutor, work: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
    """`pool.map`, which starts no more than so many items before their turn."""
    started = deque[Future[R]]()
    for item in items:
        started.append(pool.submit(work, item))
        if len(started) > most:
            yield started.popleft().result()
    yield from (each.result() for each in started)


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
    inspector = _Inspector(model, device, clean, asked)
    with progress_bar() as bar:
        listener = Terminal(bar, quiet_start=True)
        verdicts = inspector.verdicts([each for path in files for each in _files_at(path)], listener)
        if first := not as_json and inspector.takes_long:
            with listener.paused():
                print_verdicts(verdicts)
        inspector.prove(listener)
        caveats = list(inspector.caveats(listener))
    if as_json:
        print_json(verdicts)
    elif first:
        print()
        _print_rows([{"File": each["file"]} | _proof_cells(each) for each in verdicts if "proof" in each])
    else:
        print_verdicts(verdicts)
    for sentence in caveats:
        say(sentence)
    if (read := [each for each in verdicts if "error" not in each]) and not as_json:
        strangest = min(read, key=lambda each: each["confidence"])
        if len(read) > 1:
            say(f"Of {counted(len(read))}, it rejects {sum(each['outlier'] for each in read):,} as outliers.")
        name = model or strangest.get("model", USUAL_MODEL)
        suggest(
            "explain", strangest["file"], "--model", name, to="see why" + " the least confident is so" * (len(read) > 1)
        )
    return not any("error" in verdict for verdict in verdicts)
