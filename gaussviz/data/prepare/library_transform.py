"""The resize and crop with which timm, torchvision or transformers feeds a network, and a processor's normalisation."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image, ImageOps
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gaussviz.errors import InputError, first_line

_Level = Annotated[int, Field(ge=0, le=255)]
_LONGEST = 32  # sides' ratio. The libraries enlarge all of a strip before they crop it, which can take gigabytes.
_PROBE = (397, 301)  # W, H: odd, so that a crop which rounds the other way shows


class LibraryTransform(BaseModel):
    """It holds no size, so it serves any input shape. Normalisation is the model's job."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # transformers has two backends. Ours is what a plain number stands for, and also follows colour profiles.
    library: Literal["timm", "torchvision", "transformers", "transformers-pil", "gaussviz"]
    crop_pct: Annotated[float, Field(ge=0.25, le=2)]  # the input's side over the resized picture's
    crop_mode: Literal["center", "squash", "border"] = "center"  # fit the shorter side, both, or the longer one
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] = "bilinear"
    fill: tuple[_Level, _Level, _Level] = (0, 0, 0)  # of the border

    @classmethod
    def from_timm(cls, config: Mapping[str, Any]) -> Self:
        """From a network's `pretrained_cfg`, with timm's defaults for what that lacks."""
        mode, mean = config.get("crop_mode") or "center", config.get("mean") or (0.485, 0.456, 0.406)
        return cls._checked(
            library="timm",
            crop_pct=config.get("crop_pct") or 0.875,
            crop_mode=mode,
            interpolation=config.get("interpolation") or "bicubic",
            fill=[round(255 * level) for level in np.resize(mean, 3)] if mode == "border" else (0, 0, 0),
        )

    @classmethod
    def from_torchvision(cls, preset: Any) -> Self:
        """From what `weights.transforms()` returns."""
        crop_pct = preset.crop_size[0] / preset.resize_size[0]
        return cls._checked(library="torchvision", crop_pct=crop_pct, interpolation=preset.interpolation.value)

    @classmethod
    def from_transformers(cls, processor: Any, channels: int = 3) -> Self:
        """From an image processor. Each class reads its sizes in its own way, so they are measured on probes."""
        levels, probes = (
            processor_levels(processor, channels),
            [_probe(size, channels) for size in (_PROBE, _PROBE[::-1])],
        )
        wanted = [levels.undone(_processed(processor, probe)) for probe in probes]
        if wanted[0].shape != wanted[1].shape:
            raise InputError(
                f"{type(processor).__name__} gives each image a size of its own, and a model here has one."
            )
        resized = _processed(processor, probes[0], do_center_crop=False)
        (height, width), side = wanted[0].shape[:2], resized.shape[0]
        squashed = abs(resized.shape[1] - side * _PROBE[0] / _PROBE[1]) > 1
        crop_pct, resample = getattr(processor, "crop_pct", None), getattr(processor, "resample", None)
        readings = [("squash" if squashed else "center", side)]
        if crop_pct:  # ConvNeXt and ResNet crop as a part of resizing
            readings.append(("center", int(height / crop_pct)))
        filter_ = Image.Resampling(resample) if isinstance(resample, int) else resample or Image.Resampling.BILINEAR
        for library in ("transformers", "transformers-pil"):
            for mode, resized_side in readings:
                found = cls._checked(
                    library=library,
                    crop_pct=height / resized_side,
                    crop_mode=mode,
                    interpolation=filter_.name.lower().removesuffix("_exact"),
                )
                ours = [np.asarray(found.apply(probe.convert("RGB"), (width, height))) for probe in probes]
                if np.abs(np.stack(ours) - np.stack(wanted)).max() < 0.1:
                    return found
        raise InputError(f"{type(processor).__name__} does more than resize, crop and normalise.")

    @classmethod
    def _checked(cls, **fields: Any) -> Self:
        try:
            return cls(**fields)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise InputError(f"The network's preprocessing cannot be used: its {name} is {fields[name]}.") from error

    def apply(self, picture: Image.Image, size: tuple[int, int]) -> Image.Image:
        """An RGB picture at `size` (W, H), with the pixels that the library gives."""
        if self.crop_mode == "border" and self.library != "timm":
            picture = _middle(picture, tuple(min(side, min(size) * min(picture.size)) for side in picture.size))
            return ImageOps.pad(picture, size, Image.Resampling[self.interpolation.upper()], self.fill)
        if self.library == "gaussviz":
            return picture.resize(size, Image.Resampling[self.interpolation.upper()])
        if self.crop_mode != "squash":
            picture = _middle(picture, tuple(min(side, _LONGEST * min(picture.size)) for side in picture.size))
        return self._by_timm(picture, size) if self.library == "timm" else self._by_torchvision(picture, size)

    def _by_timm(self, picture: Image.Image, size: tuple[int, int]) -> Image.Image:
        from timm.data import create_transform  # takes seconds to import

        transform = create_transform(
            (3, size[1], size[0]),
            interpolation=self.interpolation,
            mean=tuple(level / 255 for level in self.fill),
            crop_pct=self.crop_pct,
            crop_mode=self.crop_mode,
            normalize=False,
        )
        return Image.fromarray(transform(picture).permute(1, 2, 0).numpy())

    def _by_torchvision(self, picture: Image.Image, size: tuple[int, int]) -> Image.Image:
        """transformers resizes tensors, which rounds unlike Pillow, and puts an odd margin's spare pixel last."""
        from torchvision.transforms import InterpolationMode
        from torchvision.transforms.v2 import functional

        sides = [max(1, round(side / self.crop_pct)) for side in size[::-1]]
        target = sides if self.crop_mode == "squash" else sides[:1]
        if self.library == "transformers" and self.interpolation not in ("box", "hamming"):
            filter_ = InterpolationMode("nearest-exact" if self.interpolation == "nearest" else self.interpolation)
            picture = functional.to_pil_image(functional.resize(functional.pil_to_tensor(picture), target, filter_))
        else:
            picture = functional.resize(picture, target, InterpolationMode(self.interpolation))
        return functional.center_crop(picture, size[::-1]) if self.library == "torchvision" else _middle(picture, size)


Crop = float | LibraryTransform  # a float is how much of a photo's shorter side is kept


def own_crop(crop: Crop) -> Crop:
    """For a model that is trained here from now on: the same crop, of a picture that is first converted to sRGB."""
    if isinstance(crop, LibraryTransform):
        return crop
    return LibraryTransform(library="gaussviz", crop_pct=crop, interpolation="bicubic")


def follows_profiles(crop: Crop) -> bool:
    """No library does, and no model does whose crop is a plain number."""
    return isinstance(crop, LibraryTransform) and crop.library == "gaussviz"


def library_transform(crop: Crop) -> LibraryTransform | None:
    """None for our own crop to the centre."""
    if not isinstance(crop, LibraryTransform) or (follows_profiles(crop) and crop.crop_mode == "center"):
        return None
    return crop


class Levels(NamedTuple):
    """What an image processor makes of pixels in [0, 1]: (pixel − mean) / std, and then perhaps the order BGR."""

    sides: tuple[int, int]  # H, W
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool

    def undone(self, values: np.ndarray) -> np.ndarray:
        """(H, W, C) from 0 to 255."""
        return 255 * ((values[..., ::-1] if self.bgr else values) * self.std + self.mean)


def processor_levels(processor: Any, channels: int = 3) -> Levels:
    """Measured on plain pictures, since some processors also subtract an offset, or divide twice."""
    mode = "L" if channels == 1 else "RGB"
    outputs = [_processed(processor, Image.new(mode, _PROBE, colour)) for colour in ("black", "white", "blue")]
    height, width = outputs[0].shape[:2]
    black, white, blue = (output[height // 2, width // 2] for output in outputs)
    bgr = channels == 3 and bool(blue[0] != black[0])
    std = 1 / (white - black)
    mean, std = (
        tuple(float(f"{number:.6g}") + 0 for number in part[:: -1 if bgr else 1]) for part in (-black * std, std)
    )
    return Levels((height, width), mean, std, bgr)


def _middle(picture: Image.Image, size: tuple[int, ...]) -> Image.Image:
    left, top = (picture.width - size[0]) // 2, (picture.height - size[1]) // 2
    return picture if picture.size == size else picture.crop((left, top, left + size[0], top + size[1]))


def _probe(size: tuple[int, int], channels: int) -> Image.Image:
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8))
    return noise.convert("L") if channels == 1 else noise


def _processed(processor: Any, picture: Image.Image, **options: bool) -> np.ndarray:
    """(H, W, C): what the processor gives the network."""
    try:
        values = processor(picture, return_tensors="pt", **options)["pixel_values"]
    except Exception as error:  # each class has its own demands
        raise InputError(f"{type(processor).__name__} fails on a picture: {first_line(error)}.") from error
    if values.ndim != 4 or values.shape[1] != len(picture.getbands()):
        raise InputError(
            f"{type(processor).__name__} cuts an image into patches or changes its channels, "
            "and only networks that take whole images can be adopted."
        )
    return values[0].permute(1, 2, 0).double().numpy()
