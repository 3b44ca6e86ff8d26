"""The resize and crop with which timm, torchvision or transformers feeds a pretrained network."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from gaussviz.errors import InputError

_Level = Annotated[int, Field(ge=0, le=255)]
_LONGEST = 32  # sides' ratio. The libraries enlarge all of a strip before they crop it, which can take gigabytes.
_PROBE = (397, 301)  # W, H: odd, so that a crop which rounds the other way shows


class LibraryTransform(BaseModel):
    """It holds no size, so it serves any input shape. Normalisation is the model's job."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    library: Literal["timm", "torchvision", "transformers", "transformers-pil"]  # that one has two backends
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
    def from_transformers(cls, processor: Any) -> Self:
        """From an image processor. Each class reads its sizes in its own way, so they are measured on a probe."""
        wanted, resized = _processed(processor), _processed(processor, do_center_crop=False)
        (height, width), side = wanted.shape[:2], resized.shape[0]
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
                if np.array_equal(np.asarray(found.apply(_probe(), (width, height))), wanted):
                    return found
        raise InputError(f"{type(processor).__name__} does more than resize and crop, so it cannot be reproduced.")

    @classmethod
    def _checked(cls, **fields: Any) -> Self:
        try:
            return cls(**fields)
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            raise InputError(f"The network's preprocessing cannot be used: its {name} is {fields[name]}.") from error

    def apply(self, picture: Image.Image, size: tuple[int, int]) -> Image.Image:
        """An RGB picture at `size` (W, H), with the pixels that the library gives."""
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


def transformers_size(processor: Any) -> tuple[int, int]:
    """The height and width of what an image processor gives."""
    height, width = _processed(processor).shape[:2]
    return height, width


def _middle(picture: Image.Image, size: tuple[int, ...]) -> Image.Image:
    left, top = (picture.width - size[0]) // 2, (picture.height - size[1]) // 2
    return picture if picture.size == size else picture.crop((left, top, left + size[0], top + size[1]))


def _probe() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(256, size=(*_PROBE[::-1], 3), dtype=np.uint8))


def _processed(processor: Any, **options: bool) -> np.ndarray:
    """(H, W, 3): the probe's 8-bit pixels after the processor's resize and crop."""
    pixels = processor(_probe(), do_rescale=False, do_normalize=False, return_tensors="pt", **options)["pixel_values"]
    return pixels[0].permute(1, 2, 0).numpy()
