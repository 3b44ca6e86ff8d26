"""Digits in the settings and styles that are easy to misread. Each function returns a file's bytes."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from scipy.interpolate import make_interp_spline
from skimage import data

from tests.helpers.drawing import encoded

PALETTES = [("black", "gray", "white"), ("#440154", "#21918c", "#fde725"), ("white", "gray", "black")]
PALETTES += [("#000004", "#b73779", "#fcfdbf"), ("#f7fbff", "#6baed6", "#08306b")]


def _curve(*points):
    return make_interp_spline(np.linspace(0, 1, len(points)), points, k=min(3, len(points) - 1))(np.linspace(0, 1, 50))


def _arc(x, y, across, down, start, stop):
    angles = np.radians(np.linspace(start, stop, 50))
    return np.stack([x + across * np.cos(angles), y + down * np.sin(angles)], axis=1)


# Lines in a square of side 1, with the level and upright strokes that a mouse draws.
FIGURES = {
    0: [_arc(0.5, 0.5, 0.32, 0.5, 0, 360)],
    1: [[(0.5, 0), (0.5, 1)]],
    2: [_curve((0.22, 0.2), (0.48, 0), (0.75, 0.25), (0.5, 0.65), (0.2, 1)), [(0.2, 1), (0.85, 1)]],
    3: [_arc(0.48, 0.24, 0.27, 0.24, -160, 100), _arc(0.46, 0.74, 0.32, 0.26, -95, 155)],
    4: [[(0.3, 0), (0.15, 0.6), (0.85, 0.6)], [(0.66, 0.1), (0.66, 1)]],
    5: [[(0.8, 0), (0.28, 0), (0.28, 0.42)], _arc(0.45, 0.68, 0.33, 0.32, -122, 145)],
    6: [_curve((0.68, 0), (0.36, 0.28), (0.22, 0.73)), _arc(0.5, 0.74, 0.28, 0.26, 0, 360)],
    7: [[(0.15, 0), (0.85, 0), (0.42, 1)]],
    8: [_arc(0.5, 0.23, 0.24, 0.23, 0, 360), _arc(0.5, 0.73, 0.28, 0.27, 0, 360)],
    9: [_arc(0.48, 0.24, 0.26, 0.24, 0, 360), [(0.74, 0.24), (0.68, 1)]],
}


def flagged_one(random):
    """As it is written in much of Europe."""
    angle, length = np.radians(random.uniform(25, 52)), random.uniform(0.4, 0.8)
    return [[(0.65 - length * np.sin(angle), length * np.cos(angle)), (0.65, 0), (0.65, 1)]]


def curled_nine(random):
    """Its tail curls to the left under the loop, as a g's does."""
    across, down, depth = random.uniform((0.2, 0.18, 0.2), (0.3, 0.27, 0.4))
    curl = _arc(0.5, 1 - depth, across, depth, 0, random.uniform(115, 160))
    return [_arc(0.5, down, across, down, 0, 360), [(0.5 + across, down), curl[0]], curl]


def _lines(figure, side, random, wobble):
    """Slanted and bent a little, as a hand does."""
    slant, phases = wobble * random.uniform(-0.05, 0.22), random.uniform(0, 6, 2)
    for line in figure:
        steps = np.linspace(0, len(line) - 1, 120)
        x, y = (np.interp(steps, np.arange(len(line)), axis) for axis in np.transpose(line))
        bends = wobble * 0.015 * np.sin(5 * np.array([y, x]) + phases[:, None])
        yield side * (np.array([x + slant * (0.5 - y), y]) + bends).T


def drawn(figure, seed, canvas=300, pen=10, wobble=1):
    """Black on white, with no smoothing."""
    random, page = np.random.default_rng(seed), Image.new("L", (canvas, canvas), 255)
    side = canvas * random.uniform(0.45, 0.7)
    corner = random.uniform(0.3, 0.7, 2) * (canvas - side)
    for line in _lines(figure, side, random, wobble):
        ImageDraw.Draw(page).line(np.rint(line + corner).ravel().tolist(), 0, pen, "curve")
    return encoded(page)


def plotted(picture, seed):
    """A panel on a white page, as a notebook shows it, perhaps with axes, a title and a colour bar."""
    random, (ground, middle, ink) = np.random.default_rng(seed), PALETTES[seed % len(PALETTES)]
    side = int(random.uniform(150, 380))
    size, (left, top) = ((640, 480), (140, 55)) if random.random() < 0.5 else ((side + 90, side + 60), (35, 28))
    page, panel = Image.new("RGB", size, "white"), picture.resize((side, side), Image.Resampling.NEAREST)
    page.paste(ImageOps.colorize(panel, ground, ink, middle) if panel.mode == "L" else panel, (left, top))
    draw, right, bottom = ImageDraw.Draw(page), left + side, top + side
    if random.random() < 0.7:
        draw.rectangle((left, top, right, bottom), outline="black")
        draw.text((left + side / 2, top - 8), "Label: 3", "black", anchor="ms", font_size=16)
        for tick in range(0, 28, 5):
            x, y = left + (tick + 0.5) * side / 28, top + (tick + 0.5) * side / 28
            draw.line((x, bottom, x, bottom + 4), "black")
            draw.line((left - 4, y, left, y), "black")
            draw.text((x, bottom + 8), str(tick), "black", anchor="mt", font_size=13)
            draw.text((left - 8, y), str(tick), "black", anchor="rm", font_size=13)
    if random.random() < 0.3:
        bar = ImageOps.colorize(Image.linear_gradient("L").resize((side // 20, side)), ink, ground, middle)
        page.paste(ImageOps.expand(bar, 1, "black"), (right + 18, top))
    return encoded(page)


def _desk(random, size):
    """Plain, wooden, or a photograph's texture."""
    colour = np.float32([(120, 85, 55), (60, 60, 65), (170, 135, 95), (40, 70, 110)][random.integers(4)])
    y, x = np.mgrid[: size[1], : size[0]].astype(np.float32) / size[0]
    textures = [
        0 * x,
        np.sin(150 * y + 8 * np.sin(5 * x)),
        np.asarray(Image.fromarray(data.gravel()).resize(size)) / 64 - 2,
    ]
    return Image.fromarray(
        (colour * (1 + 0.15 * textures[random.integers(3)][..., None])).clip(0, 255).astype(np.uint8)
    )


def _photographed(picture, random):
    colours = np.asarray(picture.filter(ImageFilter.GaussianBlur(0.7)), np.float32)
    light = 0.93 + random.uniform(-0.07, 0.07) * np.linspace(-1, 1, picture.width, dtype=np.float32)[:, None]
    colours = colours * light + 3 * random.standard_normal((*colours.shape[:2], 1), np.float32)
    return encoded(Image.fromarray(colours.clip(0, 255).astype(np.uint8)), "JPEG", quality=85)


def on_desk(ink, seed):
    """`ink` is a grey picture, white where the pen went. The sheet is turned, and covers 4% to 30% of the photo."""
    random = np.random.default_rng(seed)
    desk, side = _desk(random, (800, 600)), int(random.uniform(140, 340))
    margins = (side * random.uniform(0.05, 0.3, 4)).astype(int).tolist()
    writing = ImageOps.expand(ink.resize((side, side), Image.Resampling.BICUBIC), tuple(margins))
    paper = ("#f4e98c", "#f2f0ea", "#f6c6d0", "#c8e6f5")[random.integers(4)]
    sheet = ImageOps.colorize(ImageOps.contain(writing, (side, side)), paper, "#20205a").convert("RGBA")
    sheet = sheet.rotate(random.uniform(-12, 12), Image.Resampling.BICUBIC, expand=True)
    desk.paste(sheet, tuple((random.uniform(0.05, 0.95, 2) * np.subtract(desk.size, sheet.size)).astype(int)), sheet)
    return _photographed(desk, random)


def touching_the_frame(ink, seed):
    """A photo that is cropped so closely that the strokes touch from one to four of its sides."""
    random, writing = np.random.default_rng(seed), ink.resize((400, 400), Image.Resampling.BICUBIC)
    writing = writing.crop(writing.point(lambda level: level > 170).getbbox())
    margins = random.uniform(20, 90, 4) * (random.permutation(4) > seed % 4)
    if writing.width < 90:  # a 1 that touched both of its sides would be all ink
        margins[0] += 60
    return _photographed(
        ImageOps.colorize(ImageOps.expand(writing, tuple(margins.astype(int).tolist())), "#e6e3da", "#232850"), random
    )
