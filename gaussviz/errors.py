"""The exceptions and messages that are meant for a person to read."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple


class Setting(NamedTuple):
    """Something that a user can choose, by the name of its option: "data", or "backbone" with the value "compact"."""

    name: str
    value: str = ""

    def as_option(self) -> str:
        return f"--{self.name} {self.value}".strip()


Part = str | Setting


class Message(str):
    """A sentence that names settings. As a string it has the command line's words, and `worded` gives any others."""

    parts: tuple[Part, ...]

    def __new__(cls, *parts: Part) -> "Message":
        flat = tuple(inner for part in parts for inner in (part.parts if isinstance(part, Message) else [part]))
        message = super().__new__(cls, _joined(flat, Setting.as_option))
        message.parts = flat
        return message

    def __str__(self) -> str:
        return self

    def worded(self, name_of: Callable[[Setting], str]) -> str:
        return _joined(self.parts, name_of)


def _joined(parts: Iterable[Part], name_of: Callable[[Setting], str]) -> str:
    return "".join(name_of(part) if isinstance(part, Setting) else part for part in parts)


DATA = Setting("data")


def settings(names: Sequence[str], conjunction: str) -> Message:
    """Such as "--size, --mean and --std"."""
    before = ["", *[", "] * (len(names) - 2), f" {conjunction} "]
    return Message(*(part for words, name in zip(before, names, strict=False) for part in (words, Setting(name))))


class InputError(ValueError):
    """A file, name or setting cannot be used. The message is one sentence that names the cause."""

    def __init__(self, *parts: Part) -> None:
        super().__init__(Message(*parts))


class AlreadyExistsError(InputError):
    """Saving would replace or hide `name`, and that was not asked for."""

    def __init__(self, name: str, *, can_force: bool = True) -> None:
        remedy = Message(", or use ", Setting("force"), " to replace it") if can_force else ""
        super().__init__(f"{name} exists already; choose another name", remedy, ".")
        self.name = name


class StaleProgressError(InputError):
    """A stopped run's saved progress belongs to other images or options, so going on would discard it."""


def check_choice(what: str, name: str, choices: Collection[str]) -> str:
    if name not in choices:
        raise InputError(f"There is no {what} '{name}'; choose from {', '.join(choices)}.")
    return name


def first_line(error: BaseException) -> str:
    """Of another library's message, without its full stop, so that it can end a sentence of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")
