"""A server of our own, and Chromium's view of it."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from playwright.sync_api import Browser, Page, sync_playwright

from gaussviz.filesystem import ROOT

PAINTED = "document.querySelector('.gv-map[data-zoom]')"
# Frames a second over two seconds, with `each` called in every frame.
_FRAME_RATE = """async (each) => {
  const began = performance.now();
  let frames = 0;
  for (; performance.now() - began < 2000; frames++) { each(frames); await new Promise(requestAnimationFrame); }
  return (1000 * frames) / (performance.now() - began);
}"""
DRAG = """(frame) => {
  const { map } = document.querySelector('.gv-root:has(> .gv-map)').mounted;
  const { camera } = map.viewport;
  map.move({ ...camera, x: camera.x + (frame % 40 < 20 ? 3 : -3) / camera.scale });
}"""
_CLICK = """async (map) => {
  const [x, y] = map.viewport.toScreen(map.loaded.base.test_set.places[Math.floor(Math.random() * 1000)]);
  const began = performance.now();
  map.showPopup(map.nearest(x, y), true);
  await map.spritesLoaded;
  await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
  return (performance.now() - began) / 1000;
}"""


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )


@contextmanager
def serving(models: Path) -> Iterator[tuple[str, psutil.Process]]:
    """The address and the process of `streamlit run app/main.py`, as soon as it listens."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "streamlit", "run", str(ROOT / "app" / "main.py"), "--server.headless=true"]
    settings = os.environ | {"GAUSSVIZ_MODELS": str(models)}
    server = psutil.Popen([*command, f"--server.port={port}"], env=settings, stdout=subprocess.DEVNULL)
    try:
        while not any(connection.status == psutil.CONN_LISTEN for connection in server.net_connections()):
            time.sleep(0.02)
        yield f"http://localhost:{port}", server
    finally:
        server.kill()


def until(page: Page, condition: str) -> None:
    page.wait_for_function(f"() => Boolean({condition})", timeout=180_000)


def visit(browser: Browser, address: str) -> Page:
    """As a new visitor with an empty cache, until a map is painted."""
    page = browser.new_context(viewport={"width": 1366, "height": 768}).new_page()
    page.goto(address, wait_until="commit")
    until(page, PAINTED)
    return page


def rest(page: Page) -> None:
    until(page, "document.querySelector('[data-test-script-state=notRunning]')")
    time.sleep(0.7)


def frame_rate(page: Page, each: str = "() => {}") -> float:
    return page.evaluate(f"({_FRAME_RATE})({each})")


def click_to_details(page: Page) -> float:
    """Seconds from a click on a point to its card and thumbnail on the screen."""
    return page.locator(".gv-root:has(.gv-map)").evaluate(f"({{ mounted }}) => ({_CLICK})(mounted.map)")
