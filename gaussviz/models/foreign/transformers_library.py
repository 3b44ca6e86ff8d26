"""Image classifiers of the `transformers` library, which is an optional extra. No code is ever fetched for one."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from gaussviz.data.prepare.library_transform import LibraryTransform, processor_levels
from gaussviz.errors import InputError
from gaussviz.models.card import Architecture
from gaussviz.models.foreign.library import (
    InputSpec,
    Library,
    Opened,
    check_pickles_are_safe,
    downloading,
    pickles_are_safe,
)

_HUB_NAME = re.compile(r"[\w.-]+/[\w.-]+")
# A configuration can name kernels and code to fetch, and it may come from a stranger's checkpoint.
_UNSAFE = ("implementation", "auto_map", "quantization", "custom_pipelines", "kernel_config", "pretrained_backbone")


def _imported() -> ModuleType:
    try:
        import transformers
    except ImportError as error:
        raise InputError("This model needs transformers: pip install 'gaussviz[transformers]'.") from error
    return transformers


def _plain(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    if config.get("model_type") in ("timm_wrapper", "timm_backbone"):
        raise InputError("This is a timm network in a wrapper: adopt it by its timm name.")
    kept = (key for key in config if not key.startswith("_") and not any(word in key for word in _UNSAFE))
    return {key: _plain(config[key]) for key in kept}


def _config_of(network: Any) -> dict[str, Any]:
    """What builds the network again, without its classes' names and the path that it came from."""
    config = _plain(json.loads(network.config.to_json_string(use_diff=False)))
    dropped = ("id2label", "label2id", "dtype", "torch_dtype")
    stated = {"num_labels": network.config.num_labels, "architectures": [type(network).__name__]}
    return {key: value for key, value in config.items() if key not in dropped} | stated


def _processor(name: str) -> Any:
    """None where none was saved with the network."""
    if not name or (Path(name).is_dir() and not any(Path(name).glob("*processor_config.json"))):
        return None
    return _imported().AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def _with_processor(opened: Opened, processor: Any) -> Opened:
    config: Any = opened.network.config
    channels = 1 if getattr(getattr(config, "vision_config", config), "num_channels", 3) == 1 else 3
    levels = processor_levels(processor, channels)
    try:
        crop = LibraryTransform.from_transformers(processor, channels)
    except InputError as error:
        return replace(opened, unusable=str(error), bgr=levels.bgr)
    return replace(
        opened, input_spec=InputSpec((channels, *levels.sides), crop, levels.mean, levels.std), bgr=levels.bgr
    )


class Transformers(Library):
    name, by_name, guess_input = "transformers", False, False

    def holds(self, folder: Path) -> bool:
        return (folder / "config.json").is_file()

    def find(self, name: str) -> str | None:
        return name if _HUB_NAME.fullmatch(name) and not Path(name).expanduser().exists() else None

    def build(self, architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
        transformers, plain = _imported(), _plain(architecture.config)
        try:
            settings = transformers.AutoConfig.for_model(**plain)
            return transformers.AutoModelForImageClassification.from_config(settings, trust_remote_code=False)
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(
                "This version of transformers cannot build the network that the model describes."
            ) from error

    def open(self, name: str, side: int | None, *, trained: bool) -> Opened:
        if (
            Path(name).is_dir()
            and (pickle := next(Path(name).glob("*model*.bin"), None))
            and not any(Path(name).glob("*.safetensors"))
        ):
            check_pickles_are_safe(pickle.name)
        with downloading(name):
            network, report = _imported().AutoModelForImageClassification.from_pretrained(
                name,
                trust_remote_code=False,
                weights_only=True,
                use_safetensors=None if pickles_are_safe() else True,  # its own check lets unsafe versions of torch by
                dtype=torch.float32,
                output_loading_info=True,
            )
        if trained and (missing := sorted(report["missing_keys"])):
            raise InputError(f"{name} is not a trained image classifier: it has no weights for {missing[0]}.")
        opened = self._opened(network.eval(), name)
        return replace(opened, stated=trained and opened.input_spec is not None)

    def take(self, network: nn.Module) -> Opened | None:
        kind = type(network)
        if kind.__module__.startswith("transformers.models.") and kind.__name__.endswith("ForImageClassification"):
            return self._opened(network, getattr(network, "name_or_path", ""))
        return None

    def _opened(self, network: Any, name: str) -> Opened:
        """A folder's path stays out of the checkpoint, which may be shared. LABEL_0 is the library's stand-in."""
        named = self.architecture(Path(name).name if Path(name).is_dir() else name)
        architecture = named.model_copy(update={"config": _config_of(network)})
        classes = [str(network.config.id2label[k]) for k in range(network.config.num_labels)]
        opened = Opened(network, architecture, None, None if classes[0] == "LABEL_0" else classes)
        with downloading(name):
            processor = _processor(name)
        return opened if processor is None else _with_processor(opened, processor)
