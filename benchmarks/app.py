"""The app as a visitor feels it, and the server's memory."""

import io
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from PIL import Image, ImageOps
from playwright.sync_api import Browser, Page
from skimage import data

from benchmarks.browser import PAINTED, chromium, click_to_details, frame_rate, rest, serving, until, visit
from benchmarks.timing import report, timed
from gaussviz import InputError
from gaussviz.data.prepare import to_picture
from gaussviz.data.sets import evaluation_split
from gaussviz.store.catalogue import locate
from gaussviz.training.recipes import tables

_READING = 4  # seconds that a visitor spends on a step of the tour
_RANDOM_IMAGES = 60
_PHOTO_MODEL = "imagenet-gauss"


def _photo(index: int) -> bytes:
    """A digit in ink on a sheet of 1,600 × 1,200 pixels."""
    ink = to_picture(evaluation_split("mnist").images[index]).resize((600, 600), Image.Resampling.BICUBIC)
    sheet, file = Image.new("RGB", (1600, 1200), (210, 205, 200)), io.BytesIO()
    sheet.paste(ImageOps.colorize(ink, (210, 205, 200), (30, 30, 60)), (700, 200))
    sheet.save(file, "jpeg")
    return file.getvalue()


def _sample_photos() -> Iterator[bytes]:
    """Some of scikit-image's, enlarged to 1,600 × 1,200 pixels."""
    for pixels in (data.chelsea(), data.coffee(), data.rocket()):
        ImageOps.fit(Image.fromarray(pixels), (1600, 1200)).save(file := io.BytesIO(), "jpeg")
        yield file.getvalue()


def _upload(page: Page, index: int, content: bytes) -> float:
    file = {"name": f"photo-{index}.jpg", "mimeType": "image/jpeg", "buffer": content}
    chooser = page.locator("input[type=file]").first
    began = time.perf_counter()
    chooser.set_input_files([file])  # type: ignore[arg-type]
    until(page, f"document.querySelector('.gv-verdict')?.textContent.includes('photo-{index}.jpg')")
    return time.perf_counter() - began


def _attack(page: Page) -> float:
    page.get_by_role("button", name="Attack this image").hover()
    began = time.perf_counter()
    page.mouse.down()
    page.mouse.up()
    until(page, "document.querySelector('.gv-playback[data-place] .gv-map[data-zoom]')")
    return time.perf_counter() - began


def _next_step(page: Page) -> float:
    time.sleep(_READING)
    began, title = time.perf_counter(), page.locator(".gv-heading h1").inner_text()
    page.get_by_role("button", name="Next").click()
    until(page, f"document.querySelector('.gv-heading h1').textContent !== {title!r}")
    until(page, f"{PAINTED} && document.querySelector('[data-test-script-state=notRunning]')")
    seconds = time.perf_counter() - began
    rest(page)
    return seconds


def _playback(page: Page) -> float:
    rest(page)
    page.get_by_role("button", name="Play").click()
    return frame_rate(page)


def _go(page: Page, name: str) -> None:
    page.get_by_role("link", name=name).click()
    page.wait_for_url(f"**/{name.lower()}?*")
    until(page, PAINTED)
    rest(page)


def _one_visit(browser: Browser, folder: Path, figures: dict[str, list[float]], last: bool) -> None:
    began = time.perf_counter()
    with serving(folder) as (address, server):
        page = visit(browser, address)
        figures["Server start to a painted map, s"].append(time.perf_counter() - began)
        rest(page)
        for number in range(2, 6):
            figures[f"Step {number} of the tour, s"].append(_next_step(page))
        seconds, later = timed(lambda: visit(browser, f"{address}/islands"))
        figures["A later visitor's painted map, s"].append(seconds)
        rest(later)
        figures["Click on a point to its details, s"] += [click_to_details(later) for _ in range(5)]
        later.context.close()
        page.goto(f"{address}/inspect")
        until(page, PAINTED)
        for index in range(3):
            rest(page)
            figures["Upload to verdict and radius, s"].append(_upload(page, index, _photo(index)))
            rest(page)
            figures["“Attack” to the first frame, s"].append(_attack(page))
            if index == 0:
                figures["Playback, frames a second"].append(_playback(page))
            _go(page, "Inspect")
        page.goto(f"{address}/attack?mode=crowd&crowd=500")
        until(page, PAINTED)
        figures["Playback of 500 points, frames a second"].append(_playback(page))
        if last:
            _wander(page, address)
            figures["Memory with every digit model open, MB"].append(server.memory_info().rss / 1e6)
        page.context.close()


def _photo_visit(browser: Browser, folder: Path, figures: dict[str, list[float]]) -> None:
    with serving(folder) as (address, _):
        page = visit(browser, f"{address}/inspect?model={_PHOTO_MODEL}")
        for index, photo in enumerate(_sample_photos()):
            rest(page)
            figures[f"Upload to verdict with {_PHOTO_MODEL}, s"].append(_upload(page, index, photo))
            rest(page)
            figures[f"“Attack” to the first frame with {_PHOTO_MODEL}, s"].append(_attack(page))
            rest(page)
            _go(page, "Inspect")
        page.context.close()


def _photo_visits(browser: Browser, folder: Path, figures: dict[str, list[float]], runs: int) -> None:
    """The model is fetched into the user's own models folder, so that it is downloaded only once."""
    try:
        shutil.copy(locate(_PHOTO_MODEL), folder)
    except InputError as error:
        report(f"The app with {_PHOTO_MODEL}", f"not timed: {error}")
        return
    for _ in range(runs):
        _photo_visit(browser, folder, figures)


def _wander(page: Page, address: str) -> None:
    for name in (name for name in tables("shipped") if name.startswith("mnist")):
        page.goto(f"{address}/attack?model={name}")
        until(page, PAINTED)
    for _ in range(_RANDOM_IMAGES):
        before = page.url
        page.get_by_role("button", name="Random").click()
        page.wait_for_url(before.__ne__)  # the address is the last thing that a page writes


def main(runs: int) -> None:
    figures: dict[str, list[float]] = defaultdict(list)
    with chromium() as browser, TemporaryDirectory() as folder:
        for run in range(runs):
            _one_visit(browser, Path(folder), figures, run == runs - 1)
        _photo_visits(browser, Path(folder), figures, runs)
    for work, values in figures.items():
        report(work, f"{median(values):.4g} (at worst {(min if 'frames a' in work else max)(values):.4g})")
