"""`python -m tools.readme_pictures` makes the README's pictures from the app, and from images that may be shared."""

import io
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image, ImageDraw
from playwright.sync_api import Browser, Page
from skimage.data import brick

import gaussviz
from benchmarks.browser import chromium, rest, serving, visit
from gaussviz.filesystem import ROOT
from gaussviz.listener import SILENT
from gaussviz.reporting.explanation import explanation_png
from gaussviz.training.folder_recipe import TrainOptions
from gaussviz.training.pipeline import TrainingRequest, train_and_save

DOCS = ROOT / "docs"
_PAUSE, _STEP = 2400, 130  # milliseconds


def _shot(page: Page, width: int = 860) -> Image.Image:
    picture = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    picture.thumbnail((width, width), Image.Resampling.LANCZOS)
    return picture


def _tour(browser: Browser, address: str) -> None:
    frames = []
    for settings in ("stop=1", "stop=2", "stop=3&budget=0.22", "stop=4&reach=2.6"):
        page = visit(browser, f"{address}/tour?{settings}")
        page.set_viewport_size({"width": 1180, "height": 680})
        rest(page)
        slider = page.get_by_role("slider", name="Step", exact=True)
        for step in range(0, 41, 2) if "budget" in settings else [40] * slider.count():
            slider.fill(str(step))
            frames.append((_shot(page), _STEP))
        frames.append((_shot(page), _PAUSE))
    pictures, pauses = zip(*frames, strict=True)
    all_steps = np.vstack([np.asarray(picture) for picture, pause in frames if pause == _PAUSE])
    palette = Image.fromarray(all_steps).quantize(127, Image.Quantize.FASTOCTREE)
    first, *others = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    first.save(DOCS / "tour.gif", save_all=True, append_images=others, duration=pauses, loop=0, optimize=True)


def _pages(browser: Browser, address: str) -> None:
    for name, link, height in (("inspect", "inspect", 640), ("summary", "compare?model=mnist-certified", 560)):
        page = browser.new_page(viewport={"width": 1280, "height": height})
        page.goto(f"{address}/{link}")
        page.wait_for_selector(".gv-card")
        rest(page)
        _shot(page, 1000).save(DOCS / f"{name}.webp", quality=80)


def _parts(folder: Path) -> None:
    """Pieces of scikit-image's brick wall (CC0) are the good parts. The crack is drawn on another piece."""
    wall, side = Image.fromarray(brick()), 160
    (folder / "wall").mkdir()
    for number, (x, y) in enumerate(np.random.default_rng(0).integers(0, (512 - side, 512 - 2 * side), (80, 2))):
        wall.crop((x, y, x + side, y + side)).save(folder / "wall" / f"{number}.png")
    request = TrainingRequest(None, folder / "wall", TrainOptions())
    model = train_and_save(request, folder / "wall.safetensors", torch.device("cpu"), SILENT)
    assert model
    cracked = wall.crop((180, 512 - side, 180 + side, 512))
    ImageDraw.Draw(cracked).line([(84, 40), (97, 52), (100, 66), (116, 75), (122, 92)], 45, 2)
    cracked.save(folder / "cracked.png")
    sheet = Image.open(io.BytesIO(explanation_png(gaussviz.explain(model, folder / "cracked.png"))))
    sheet.crop((0, 0, sheet.width, 335)).save(DOCS / "parts.webp", quality=80)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ["GAUSSVIZ_MODELS"] = scratch
        with chromium() as opened, serving(Path(scratch)) as (served, _):
            _tour(opened, served)
            _pages(opened, served)
        _parts(Path(scratch))
