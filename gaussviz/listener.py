"""How long work tells what it is doing."""

import logging
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor


class Epoch(NamedTuple):
    """Where training stands after an epoch."""

    number: int  # from 1, the warm start's included
    total: int
    warm: bool  # part of the softmax warm start
    loss: float
    validation_accuracy: float
    classes: tuple[str, ...]
    head: Any  # the model's head as it is now: the warm start has its own
    features: "Tensor"  # (N, d), of the validation images
    labels: "Tensor"  # (N,)


class Listener:
    """This one logs notes as warnings, and ignores the rest."""

    def stage(self, title: str, done: float) -> None:
        """`done` is a share of the work that the title names, from 0 to 1."""

    def note(self, text: str) -> None:
        """One sentence that the user should see, such as that a file was skipped."""
        logging.getLogger("gaussviz").warning("%s", text)

    def epoch(self, ended: Epoch) -> None:
        """An epoch of training has ended, and its progress is saved."""


class _Silent(Listener):
    def note(self, text: str) -> None:
        pass


class Progress(_Silent):
    """For work that is done again, whose notes were heard the first time."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def stage(self, title: str, done: float) -> None:
        self._listener.stage(title, done)


class KeptNotes(Listener):
    """For notes that are shown later, or not at all."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)


QUIET, SILENT = Listener(), _Silent()
