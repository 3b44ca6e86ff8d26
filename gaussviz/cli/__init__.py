"""The `gaussviz` command."""

import sys

import typer

from gaussviz.cli import (
    adopt,
    attack,
    calibrate,
    download,
    evaluate,
    export,
    inspect,
    manage,
    mistakes,
    models,
    serve,
    train,
)
from gaussviz.cli.console import say
from gaussviz.errors import InputError

cli = typer.Typer(
    help="See when an image classifier can be trusted.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    serve.app,
    models.models,
    inspect.inspect,
    attack.attack,
    train.train,
    adopt.adopt,
    calibrate.calibrate,
    evaluate.evaluate,
    mistakes.mistakes,
    export.export,
    manage.rename,
    manage.remove,
    download.download,
):
    cli.command()(command)


def main() -> None:
    try:
        cli(prog_name="gaussviz")
    except InputError as error:
        say(str(error))
        sys.exit(1)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
