"""The one exception that is meant for a person to read."""

from collections.abc import Collection


class InputError(ValueError):
    """A file, name or setting cannot be used. The message is one sentence that names the cause."""


def check_choice(what: str, name: str, choices: Collection[str]) -> str:
    if name not in choices:
        raise InputError(f"There is no {what} '{name}'; choose from {', '.join(choices)}.")
    return name
