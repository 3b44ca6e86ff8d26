"""`gaussviz app`."""

import os
import subprocess
import sys
from typing import Annotated

import typer
from typer import Option

from gaussviz.cli.console import Device
from gaussviz.filesystem import ROOT


def app(
    port: Annotated[int | None, Option(min=1, max=65535, help="Default: 8501, or the next free one.")] = None,
    serve_as: Annotated[
        list[str] | None, Option(help="Let other computers in, under this host name or address. May be repeated.")
    ] = None,
    browser: Annotated[bool, Option(help="Open the app in a browser.")] = True,
    device: Device = None,
) -> None:
    """Open the app. Only this computer can reach it, unless you pass --serve-as."""
    from gaussviz.device import choose_device

    command = [sys.executable, "-m", "streamlit", "run", str(ROOT / "app" / "main.py")]
    command += [f"--server.port={port}"] * bool(port) + ["--server.headless=true"] * (not browser)
    if serve_as:
        command += ["--server.address=0.0.0.0", f"--browser.serverAddress={serve_as[0]}"]
        command += [f"--server.allowedHosts={host}" for host in (*serve_as, "localhost", "127.0.0.1")]
    os.environ["GAUSSVIZ_DEVICE"] = str(choose_device(device))
    if os.name == "posix":  # become the server, so that stopping this process stops it
        os.execv(command[0], command)
    raise typer.Exit(subprocess.call(command))
