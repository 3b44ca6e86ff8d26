"""Installs gaussviz in a new environment outside the checkout, and uses it there: `make wheel-check`.

With the argument `git`, it installs the last commit by git+file:// and not a wheel. The new environment sees this
one's libraries, which saves gigabytes, but not its gaussviz.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
from playwright.sync_api import expect, sync_playwright

CHECKOUT = Path(__file__).resolve().parents[1]


def install(scratch: Path, by_git: bool) -> Path:
    python = scratch / "env" / "bin" / "python"
    subprocess.check_call([sys.executable, "-m", "venv", scratch / "env"])
    (libraries,) = (scratch / "env").glob("lib/*/site-packages")
    (libraries / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    source: str | Path = f"git+{CHECKOUT.as_uri()}"
    if not by_git:
        shutil.copytree(
            CHECKOUT,
            scratch / "copy",
            ignore=shutil.ignore_patterns(".venv", "node_modules", ".git", "*.egg-info", "build"),
        )
        subprocess.check_call([python, "-m", "pip", "wheel", "-q", "--no-deps", "-w", scratch, scratch / "copy"])
        shutil.rmtree(scratch / "copy")
        (source,) = scratch.glob("*.whl")
    subprocess.check_call(
        [python, "-m", "pip", "install", "-q", "--ignore-installed", "--no-deps", source], cwd=scratch
    )
    return python.with_name("gaussviz")


def use(command: Path, scratch: Path) -> None:
    settings = {
        key: value for key, value in os.environ.items() if key != "PYTHONPATH" and not key.startswith("GAUSSVIZ")
    }
    settings |= {f"GAUSSVIZ_{name}": str(scratch / name) for name in ("MODELS", "DATA", "CACHE")}
    apart: dict[str, Any] = {"cwd": scratch, "env": settings}
    listed = json.loads(subprocess.check_output([command, "models", "--json"], **apart))
    assert {item["name"] for item in listed} == {path.stem for path in CHECKOUT.glob("checkpoints/*.safetensors")}
    assert all(Path(item["path"]).is_relative_to(scratch.resolve()) for item in listed)
    subprocess.check_call(
        [command, "evaluate", "cifar10-gauss", "--report", "r.html"], stdout=subprocess.DEVNULL, **apart
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = psutil.Popen([command, "app", "--no-browser", f"--port={port}"], **apart)
    try:
        while not (listening := [c.laddr for c in server.net_connections() if c.status == psutil.CONN_LISTEN]):
            assert server.poll() is None
            time.sleep(0.2)
        assert listening == [("127.0.0.1", port)]
        with sync_playwright() as playwright:
            page = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            ).new_page()
            for path, sign in (
                ("", ".gv-map[data-zoom]"),
                ("attack", ".gv-playback[data-place]"),
                ("train?source=recipe", "text=Start training"),
            ):
                page.goto(f"http://localhost:{port}/{path}")
                expect(page.locator(sign)).to_be_visible(timeout=90_000)
                expect(page.get_by_test_id("stException")).to_have_count(0)
    finally:
        server.kill()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        use(install(Path(folder), sys.argv[1:] == ["git"]), Path(folder))
    print("The installed gaussviz works.")
