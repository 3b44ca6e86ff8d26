"""The one exception that is meant for a person to read."""


class InputError(ValueError):
    """A file, name or setting cannot be used. The message is one sentence that names the cause."""
