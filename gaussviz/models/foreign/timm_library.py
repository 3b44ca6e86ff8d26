"""timm's networks. Importing timm takes seconds, so it waits until one is needed."""

from typing import Any

from torch import nn

from gaussviz.data.prepare.library_transform import LibraryTransform
from gaussviz.errors import InputError
from gaussviz.models.card import Architecture
from gaussviz.models.foreign.library import InputSpec, Library


def _is_known(name: str) -> bool:
    """A name with a colon would make timm read a folder or a hub."""
    import timm

    return ":" not in name and timm.is_model(name)


def _settings(name: str) -> dict[str, Any]:
    import timm

    try:
        return vars(timm.get_pretrained_cfg(name))
    except (RuntimeError, TypeError) as error:
        raise InputError(f"timm has no weights called '{name}'.") from error


def input_spec_from(settings: dict[str, Any]) -> InputSpec:
    """From a `pretrained_cfg`."""
    shape = tuple(settings["input_size"])
    return InputSpec(shape, LibraryTransform.from_timm(settings), tuple(settings["mean"]), tuple(settings["std"]))


class Timm(Library):
    name = "timm"

    def find(self, name: str) -> str | None:
        return self._spelt(name, _is_known)

    def input_spec(self, name: str) -> InputSpec:
        return input_spec_from(_settings(name))

    def architecture(self, name: str, side: int | None = None, *, headless: bool = False) -> Architecture:
        settings = _settings(name)
        resized = side and settings.get("fixed_input_size") and side != settings["input_size"][1]
        return (
            super().architecture(name).model_copy(update={"headless": headless, "image_size": side if resized else 0})
        )

    def build(self, architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
        import timm

        if not _is_known(architecture.name):
            raise self._unknown(architecture.name)
        name = architecture.name if pretrained else architecture.name.partition(".")[0]
        sized: dict[str, Any] = {"img_size": architecture.image_size} if architecture.image_size else {}
        classes = 0 if architecture.headless else None if pretrained else 1000  # DINOv2 has no head unless it is asked
        return timm.create_model(name, pretrained=pretrained, num_classes=classes, **sized)
