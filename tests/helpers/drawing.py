"""Made-up photographs of handwriting, whose right answer is the digit that they were drawn from."""

import io
from dataclasses import dataclass

import numpy as np
import pillow_heif
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.morphology import skeletonize

pillow_heif.register_heif_opener()  # for writing


@dataclass(frozen=True)
class Scene:
    paper: tuple[int, int, int] = (235, 232, 222)
    ink: tuple[int, int, int] = (30, 35, 90)
    pen: float = 0.04  # stroke width over the digit's height
    height: float = 0.5  # the digit's height over the picture's
    grain: float = 0.0  # how unevenly the ink covers
    noise: float = 3.0
    ruled: int = 0  # 1 for lines, 2 for squares
    shadow: bool = False
    table: bool = False
    specks: int = 0
    size: tuple[int, int] = (640, 480)


PENCIL = (135, 135, 138)
SCENES = {
    "ballpoint": Scene(),
    "fine pen": Scene(pen=0.008, height=0.7),
    "marker": Scene(pen=0.17, height=0.75, ink=(170, 30, 30)),
    "highlighter": Scene(pen=0.12, ink=(240, 225, 60)),
    "pencil": Scene(ink=PENCIL, pen=0.02, grain=0.5),
    "chalk": Scene(paper=(45, 70, 55), ink=(225, 225, 220), pen=0.07, grain=0.7, noise=6),
    "shadow": Scene(shadow=True, pen=0.025),
    "pencil in shadow": Scene(ink=PENCIL, pen=0.02, grain=0.4, shadow=True),
    "ruled": Scene(ruled=1, pen=0.03),
    "squared": Scene(ruled=2, shadow=True),
    "pencil on ruled": Scene(ruled=1, ink=PENCIL, pen=0.025, grain=0.3),
    "small": Scene(height=0.08, pen=0.07, size=(1200, 900)),
    "specks": Scene(specks=12, height=0.4),
    "table": Scene(table=True, height=0.3),
    "ruled on a table": Scene(table=True, ruled=1, height=0.25, shadow=True),
}


def encoded(picture, form="PNG", **options):
    file = io.BytesIO()
    picture.save(file, form, **options)
    return file.getvalue()


def as_picture(image):
    """A grey tensor (1, H, W) as a picture."""
    return Image.fromarray((image[0] * 255).round().byte().numpy())


def photograph(digit, scene, seed=0):
    """A JPEG of the digit (1, 28, 28) written in the scene, or of the bare scene if there is no digit."""
    random = np.random.default_rng(seed)
    colours = np.asarray(_sheet(scene, random), np.float32)
    if digit is not None:
        cover = _writing(digit, scene, random)[..., None]
        colours += cover * (np.float32(scene.ink) - colours)
    y, x = np.meshgrid(*(np.linspace(-1, 1, side, dtype=np.float32) for side in scene.size[::-1]), indexing="ij")
    if scene.table:
        wood = np.float32([110, 70, 40]) * (1 + 0.2 * np.sin(90 * y + 6 * np.sin(3 * x)))[..., None]
        colours = np.where(((abs(x + 0.08 * y + 0.05) > 0.8) | (y - 0.08 * x > 0.85))[..., None], wood, colours)
    light = 0.88 + random.uniform(-0.12, 0.12) * x - 0.06 * (x**2 + y**2)
    if scene.shadow:
        across = x + random.uniform(-1, 1) * y + random.uniform(-0.3, 0.3)
        light *= 1 - 0.4 / (1 + np.exp(np.clip((abs(across) - random.uniform(0.2, 0.8)) * 40, -50, 50)))
    colours = colours * light[..., None] + scene.noise * random.standard_normal((*x.shape, 1), np.float32)
    return encoded(Image.fromarray(colours.clip(0, 255).astype(np.uint8)), "JPEG", quality=85)


def _sheet(scene, random):
    sheet = Image.new("RGB", scene.size, scene.paper)
    draw, side = ImageDraw.Draw(sheet), max(scene.size)
    rise, gap = side * random.uniform(-0.08, 0.08), int(random.uniform(0.05, 0.14) * side)
    for start in range(-side // 4, 2 * side, gap) if scene.ruled else ():
        draw.line((0, start, side, start + rise), (150, 170, 205), 2)
        if scene.ruled == 2:
            draw.line((start, 0, start - rise, side), (150, 170, 205), 2)
    for place in random.uniform(0, scene.size, (scene.specks, 2)):
        draw.circle(tuple(place), random.uniform(1, 3), (40, 40, 40))
    return sheet


def _writing(digit, scene, random):
    """How much of each pixel the ink covers: the digit's centre line, traced with the scene's pen."""
    tall = scene.height * scene.size[1]
    side = round(1.4 * tall)
    spine = skeletonize(np.asarray(as_picture(digit).resize((side, side), Image.Resampling.BICUBIC)) > 100)
    stroke = np.clip(scene.pen * tall / 2 + 0.5 - ndimage.distance_transform_edt(~spine), 0, 1)
    stroke *= 1 - scene.grain * random.random(stroke.shape)
    canvas = Image.new("F", scene.size)
    room = np.subtract(scene.size, side) * random.uniform(0.25, 0.75, 2)
    canvas.paste(Image.fromarray(stroke.astype(np.float32)), tuple(room.astype(int)))
    return np.asarray(canvas)
