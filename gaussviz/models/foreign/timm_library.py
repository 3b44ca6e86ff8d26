"""timm's networks. Importing timm takes seconds, so it waits until one is needed."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from gaussviz.data.prepare.library_transform import LibraryTransform
from gaussviz.errors import InputError, Setting, first_line
from gaussviz.models.card import Architecture
from gaussviz.models.foreign.library import InputSpec, Library, Opened

# Shipped models were fitted to these very weights, so a later upload must not take their place.
REVISIONS = {
    "vit_small_patch14_dinov2.lvd142m": "4610ca143709d58a633b6397a74412c2c3842454",
    "resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
}
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # as `save_for_hf` names them
# A network's arguments may come from a stranger's checkpoint. These would read a file, or are not about its layers.
_NOT_PASSED = re.compile(r".*(pretrained|checkpoint|cache_dir).*|model_name|device|dtype|features_only|num_classes")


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


def _saved(folder: Path) -> dict[str, Any] | None:
    """The config.json that `save_for_hf` writes. In its first form, the `pretrained_cfg` lay loose in it."""
    with suppress(OSError, ValueError, TypeError):
        if "architecture" in (config := dict(json.loads((folder / "config.json").read_bytes()))):
            return {"pretrained_cfg": config, "label_names": config.get("labels")} | config
    return None


def _arguments(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if not _NOT_PASSED.fullmatch(key)}


def _class_names(config: dict[str, Any]) -> list[str] | None:
    names = config.get("label_names") or config["pretrained_cfg"].get("label_names")
    if isinstance(names, dict):
        names = [names.get(str(k), f"class {k}") for k in range(config["num_classes"])]
    return [str(name) for name in names] if names else None


class Timm(Library):
    name = "timm"

    def holds(self, folder: Path) -> bool:
        return _saved(folder) is not None

    def open(self, name: str, side: int | None, *, trained: bool) -> Opened:
        if not self.holds(folder := Path(name)):
            return super().open(name, side, trained=trained)
        weights = next((folder / file for file in _WEIGHTS if (folder / file).is_file()), None)
        if trained and weights is None:
            raise InputError(f"{name} has no {' or '.join(_WEIGHTS)}: give its weights with ", Setting("weights"), ".")
        try:
            return self._from_config(_saved(folder) or {}, weights)
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, AssertionError) as error:
            raise InputError(f"timm cannot build the network in {name}: {first_line(error)}.") from error

    def _from_config(self, config: dict[str, Any], weights: Path | None) -> Opened:
        if not _is_known(name := config["architecture"]):
            raise self._unknown(name)
        settings, arguments = _settings(name) | config["pretrained_cfg"], _arguments(config.get("model_args") or {})
        if settings.get("fixed_input_size"):
            settings["input_size"] = (
                3,
                *np.resize(arguments.setdefault("img_size", settings["input_size"][1:]), 2).tolist(),
            )
        architecture = self.architecture(name).model_copy(update={"config": arguments})
        network = self.build(architecture)
        return Opened(network, architecture, input_spec_from(settings), _class_names(config), weights=weights)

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

    def sized(self, name: str, sides: tuple[int, int]) -> Architecture:
        if sides[0] == sides[1] or not _settings(name).get("fixed_input_size"):
            return super().sized(name, sides)
        return self.architecture(name, headless=True).model_copy(update={"config": {"img_size": list(sides)}})

    def build(self, architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
        import timm

        if not _is_known(architecture.name):
            raise self._unknown(architecture.name)
        name = architecture.name if pretrained else architecture.name.partition(".")[0]
        options: dict[str, Any] = {"img_size": architecture.image_size} if architecture.image_size else {}
        if pretrained and name in REVISIONS:
            options["pretrained_cfg_overlay"] = {"hf_hub_id": f"timm/{name}@{REVISIONS[name]}"}
        classes = 0 if architecture.headless else None if pretrained else 1000  # DINOv2 has no head unless it is asked
        return timm.create_model(
            name, pretrained=pretrained, num_classes=classes, **_arguments(architecture.config) | options
        )
