"""The `gaussviz` command. Each one imports the library only when it runs, so that help and typing slips are instant."""

import atexit
import gc
import io
import sys
from collections.abc import Callable

import typer

from gaussviz.cli import (
    add_class,
    adopt,
    attack,
    calibrate,
    compare,
    evaluate,
    explain,
    explore,
    export,
    harden,
    inspect,
    mistakes,
    models,
    serve,
    train,
)
from gaussviz.cli.console import say
from gaussviz.errors import InputError

_NEW_OBJECTS = 200_000  # between garbage collections; at the usual 700, they take a fifth of importing torch

cli = typer.Typer(
    help="See when an image classifier can be trusted. Start with `gaussviz app`, which opens on a tour.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_BY_JOB: dict[str, list[Callable[..., None]]] = {
    "Look at images": [serve.app, inspect.inspect, explain.explain, attack.attack],
    "Make a model": [train.train, adopt.adopt, add_class.add_class, harden.harden],
    "Vet a model": [evaluate.evaluate, mistakes.mistakes, compare.compare],
    "Put it to work": [calibrate.calibrate, export.export, explore.explore],
    "Keep your models": [models.models, models.rename, models.remove, models.download],
}
for job, commands in _BY_JOB.items():
    for command in commands:
        cli.command(rich_help_panel=job)(command)


def main() -> None:
    gc.set_threshold(_NEW_OBJECTS)
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():  # Windows would write a file in cp1252
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        cli(prog_name="gaussviz")
    except InputError as error:
        say(str(error))
        sys.exit(1)
    except OSError as error:
        say(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
        sys.exit(1)
    except (MemoryError, RuntimeError) as error:
        from gaussviz.device import is_out_of_memory

        if isinstance(error, RuntimeError) and not is_out_of_memory(error):
            raise
        say("There is not enough memory for that: try a smaller --size, --dim or --batch-size, or fewer images.")
        sys.exit(1)
    finally:
        atexit.register(gc.freeze)  # spares the last collection
