"""Image classifiers of the `transformers` library, which is an optional extra. No code is ever fetched for one."""

import json
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from gaussviz.errors import InputError

# A configuration can name kernels and code to fetch, and it may come from a stranger's checkpoint.
_UNSAFE = ("implementation", "auto_map", "quantization", "custom_pipelines", "kernel_config", "pretrained_backbone")


def library() -> ModuleType:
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


def config_of(network: Any) -> dict[str, Any]:
    """What builds the network again, without its classes' names and the path that it came from."""
    config = _plain(json.loads(network.config.to_json_string(use_diff=False)))
    dropped = ("id2label", "label2id", "dtype", "torch_dtype")
    stated = {"num_labels": network.config.num_labels, "architectures": [type(network).__name__]}
    return {key: value for key, value in config.items() if key not in dropped} | stated


def from_config(config: dict[str, Any]) -> nn.Module:
    transformers, plain = library(), _plain(config)
    try:
        settings = transformers.AutoConfig.for_model(**plain)
        return transformers.AutoModelForImageClassification.from_config(settings, trust_remote_code=False)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError("This version of transformers cannot build the network that the model describes.") from error


def open_network(name: str, *, trained: bool = True) -> nn.Module:
    """From the hub or from a folder. Unless it must be `trained`, it may lack its classifier's weights."""
    transformers = library()
    network, report = transformers.AutoModelForImageClassification.from_pretrained(
        name, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    if trained and (missing := sorted(report["missing_keys"])):
        raise InputError(f"{name} is not a trained image classifier: it has no weights for {missing[0]}.")
    return network.eval()


def open_processor(name: str) -> Any:
    """None where none was saved with the network."""
    transformers, folder = library(), Path(name)
    if not name or (folder.is_dir() and not any(folder.glob("*processor_config.json"))):
        return None
    return transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)


def is_classifier(network: nn.Module) -> bool:
    """Whether this is one of the library's own classes, which its configuration can build again."""
    kind = type(network)
    return kind.__module__.startswith("transformers.models.") and kind.__name__.endswith("ForImageClassification")


def class_names(network: Any) -> list[str] | None:
    """None where they are the library's stand-ins."""
    names = [str(network.config.id2label[k]) for k in range(network.config.num_labels)]
    return None if names[0] == "LABEL_0" else names
