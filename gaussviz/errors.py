"""The exceptions that are meant for a person to read."""

from collections.abc import Collection


class InputError(ValueError):
    """A file, name or setting cannot be used. The message is one sentence that names the cause."""


class AlreadyExistsError(InputError):
    """Saving would replace or hide `name`, and that was not asked for."""

    def __init__(self, name: str, *, can_force: bool = True) -> None:
        remedy = ", or pass --force to replace it" if can_force else ""
        super().__init__(f"{name} exists already; choose another name{remedy}.")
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
