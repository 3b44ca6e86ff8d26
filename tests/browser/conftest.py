"""A real server, started as a user starts it, and a real Chromium."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import torch
from playwright.sync_api import expect, sync_playwright

import gaussviz
from gaussviz.filesystem import ROOT
from gaussviz.jobs import control
from gaussviz.store import runs
from gaussviz.store.checkpoint import save
from tests.browser.cifar_mirror import Mirror

expect.set_options(timeout=60_000)


@contextmanager
def serving(arguments, folder, streamlit=("-m", "streamlit"), **variables):
    """A fixture that uses this must outlive `visit`, or the server's end would cut the requests of its pages."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    environment = os.environ | {"GAUSSVIZ_MODELS": str(folder), "GAUSSVIZ_DATA": str(folder / "no-data")} | variables
    command = [sys.executable, *streamlit, "run", str(ROOT / "app" / "main.py"), f"--server.port={port}"]
    process = subprocess.Popen([*command, "--server.headless=true", *arguments], cwd=folder, env=environment)
    try:
        for _ in range(600):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        yield f"http://localhost:{port}"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def odd_name():
    return "<img src=x onerror=alert(1)> **b** :red[r] $x$"


@pytest.fixture(scope="session")
def user_folder(tmp_path_factory, odd_name):
    """A user's models: one that is damaged, and one with odd class names and no stored results."""
    folder, model = tmp_path_factory.mktemp("user"), gaussviz.load("mnist5-gauss-2d")
    (folder / "damaged.safetensors").write_bytes(b"junk")
    model.card = model.card.model_copy(
        update={"classes": tuple(f"{k}{odd_name}" + "W" * 150 * (k == 0) for k in range(5))}
    )
    model.head.delta.copy_(torch.full((5,), 0.5))
    save(model, folder / "odd.safetensors")
    return folder


@pytest.fixture(scope="session")
def server(user_folder):
    with serving([], user_folder) as address:
        yield address


@pytest.fixture(scope="module")
def classroom(user_folder):
    """As behind a proxy: still on this computer's own address, but answering to another name too."""
    with serving(["--server.allowedHosts=localhost", "--server.allowedHosts=class.example"], user_folder) as address:
        yield address


@pytest.fixture(scope="module")
def mirror():
    with Mirror() as listening:
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield listening
        listening.shutdown()


@pytest.fixture(scope="module")
def gates(tmp_path_factory):
    return tmp_path_factory.mktemp("gates")


@pytest.fixture(scope="module")
def rigged_server(tmp_path_factory, mirror, gates):
    """It cleans images slowly, which leaves a visitor time to act meanwhile, and downloads CIFAR-10 from `mirror`."""
    variables = {"CIFAR_MIRROR": json.dumps(mirror.description()), "no_proxy": "127.0.0.1", "GATES": str(gates)}
    with serving(
        [], tmp_path_factory.mktemp("rigged"), [Path(__file__).with_name("rigged.py")], **variables
    ) as address:
        yield address


@pytest.fixture
def jobs(user_folder, monkeypatch):
    """Lists the server's jobs. They would outlive it, so they are ended after the test."""
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(user_folder))
    listed = partial(runs.jobs, "train", "adopt")
    yield listed
    for job in listed():
        control.stop(job)
        runs.forget(job)


@pytest.fixture(scope="session")
def chromium():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    arguments = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
    camera = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=[*arguments, "--no-proxy-server", *camera])


@pytest.fixture(scope="session")
def window(chromium):
    """Each of its tabs is a visit of its own. They share only the browser's cache, which saves much time."""
    context = chromium.new_context(viewport={"width": 1366, "height": 1100})
    context.set_default_timeout(60_000)
    return context


@pytest.fixture
def visit(window, server):
    """Opens a page as a new visitor. The test fails on any traceback, script error, dialog or outside request."""
    pages, faults = [], []

    def watch(request):
        address = urlsplit(request.url)
        if address.scheme != "blob" and address.hostname != "localhost":
            faults.append(request.url)

    def open_page(path, address=server):
        page = window.new_page()
        page.on("request", watch)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda message: "BidiComponent" in message.text and faults.append(message.text))
        page.goto(address + path)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        faults += page.get_by_test_id("stException").all_inner_texts()
        page.close()
    assert faults == []
