"""What a user hands over for adoption: the network, how it takes its images, and what its outputs mean."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gaussviz.adoption.weights import load_weights
from gaussviz.data.class_names import distinct, loosely
from gaussviz.data.files import read_file, readable_name
from gaussviz.data.folder_scan import FolderScan
from gaussviz.data.pixel_cache import tensor_shape, typical_shape
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.sources import Source
from gaussviz.data.split import Shape, shuffled
from gaussviz.errors import InputError
from gaussviz.listener import Listener
from gaussviz.models import external, huggingface, pretrained
from gaussviz.models.card import Architecture
from gaussviz.models.last_layer import run_on
from gaussviz.models.plain import output_tensor
from gaussviz.models.pretrained import InputSpec

_LARGEST_GUESS = 224  # of a custom network's input
_GLANCES = 12  # images whose sizes are compared

Size = int | tuple[int, int]  # a square's side, or a height and a width
Classes = Sequence[str] | Mapping[str, int] | Mapping[int, str]


@dataclass(frozen=True)
class Opened:
    network: nn.Module  # a copy of our own
    architecture: Architecture  # as far as it is known before the network has run
    input_spec: InputSpec | None  # None where only the images can tell
    classes: Sequence[str] | None = None  # the network's own names for its outputs
    published: bool = False  # it has its library's weights


def _custom(network: nn.Module, builder: str) -> Opened:
    architecture = Architecture(backbone="custom", name=builder, head="softmax", dim=1)
    settings = getattr(network, "pretrained_cfg", None)
    return Opened(network, architecture, pretrained.timm_input_spec(settings) if settings else None)


def _of_transformers(network: Any, processor: Any, name: str) -> Opened:
    """A folder's path stays out of the checkpoint, which may be shared."""
    shown = Path(name).name if Path(name).is_dir() else name
    config = huggingface.config_of(network)
    architecture = Architecture(backbone="transformers", name=shown, config=config, head="softmax", dim=1)
    input_spec = None if processor is None else pretrained.transformers_input_spec(processor)
    return Opened(network, architecture, input_spec, huggingface.class_names(network))


def _given(model: nn.Module, builder: str | None) -> Opened:
    network = external.own_copy(model)
    if huggingface.is_classifier(network) and builder is None:
        with pretrained.downloading(name := getattr(network, "name_or_path", "")):
            return _of_transformers(network, huggingface.open_processor(name), name)
    return _custom(network, builder or f"{type(network).__module__}:{type(network).__qualname__}")


def _named(model: str, size: int | None, download: bool) -> Opened:
    library, name = pretrained.identify(model)
    if library == "custom":
        return _custom(external.call_builder(name), name)
    if library == "transformers":
        with pretrained.downloading(name):
            network = huggingface.open_network(name, trained=download)
            return _of_transformers(network, huggingface.open_processor(name), name)
    architecture, input_spec = pretrained.named_architecture(library, name, size), pretrained.input_spec(library, name)
    network = pretrained.download_network(architecture) if download else external.build(architecture)
    return Opened(network, architecture, input_spec, published=download)


def open_network(
    model: str | Path | nn.Module,
    builder: str | None,
    weights: str | Path | None,
    sides: tuple[int, int] | None,
    listener: Listener,
) -> Opened:
    if not isinstance(model, str | Path | nn.Module):
        raise InputError(f"The network must be a name or an nn.Module, not {type(model).__name__}.")
    if not isinstance(weights, str | Path | None):
        raise InputError(f"The weights must be a file's path, not {type(weights).__name__}: load those yourself.")
    if not isinstance(model, nn.Module) and Path(model).suffix and Path(model).expanduser().is_file():
        raise InputError(f"{Path(model).name} is a file: name its network, such as resnet18, and give it as --weights.")
    opened = (
        _given(model, builder)
        if isinstance(model, nn.Module)
        else _named(str(model), sides[0] if sides else None, not weights)
    )
    if weights:
        named = opened.architecture.backbone in ("timm", "torchvision")
        load_weights(opened.network, Path(weights).expanduser(), listener, named=named)
    return opened


def _numbers(given: Sequence[float] | None, usual: tuple[float, ...]) -> tuple[float, ...]:
    try:
        return usual if given is None else tuple(torch.as_tensor(given).flatten().tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The mean and std must be numbers, not {given!r}.") from error


def _shared_sides(source: Source) -> tuple[int, int] | None:
    """The height and width of a sample of the images, if they all have the same."""
    sides = set()
    for index in shuffled(len(source.items if isinstance(source, FolderScan) else source))[:_GLANCES].tolist():
        with suppress(InputError):
            image = (
                decode_image(read_file(source.items[index].path))
                if isinstance(source, FolderScan)
                else source.example(index)[0]
            )
            sides.add((image.shape[1], image.shape[2]) if isinstance(image, Tensor) else (image.height, image.width))
    return sides.pop() if len(sides) == 1 else None


@torch.no_grad()
def _takes(network: nn.Module, shape: Shape) -> bool:
    with suppress(InputError):
        return len(output_tensor(run_on(network.eval(), torch.zeros(2, *shape)))) == 2
    return False


def _guessed(network: nn.Module, source: Source, sides: tuple[int, int] | None) -> InputSpec:
    """Pixels from 0 to 1, in the first shape that the network takes: the images' own, if that is small, or a square."""
    channels, side = typical_shape(source)
    first = next((layer.in_channels for layer in network.modules() if isinstance(layer, nn.Conv2d)), channels)
    side, shared = min(side, _LARGEST_GUESS), _shared_sides(source)
    sizes = [sides or (side, side)]
    if shared and not sides and max(shared) <= pretrained.LARGEST_SIDE:
        sizes.insert(0 if max(shared) <= _LARGEST_GUESS or tensor_shape(source) else 1, shared)
    shapes = list(dict.fromkeys((count, *size) for size in sizes for count in (first, 1, 3)))
    return InputSpec(next((shape for shape in shapes if _takes(network, shape)), shapes[0]), 1, (0,), (1,))


def sides_of(size: Size | None) -> tuple[int, int] | None:
    """The height and the width."""
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) for side in sides):
        raise InputError(f"The size must be a number of pixels, or a height and a width, not {size!r}.")
    for side in sides:
        pretrained.check_side(side)
    return int(sides[0]), int(sides[1])


def input_spec_of(
    opened: Opened,
    source: Source,
    sides: tuple[int, int] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> InputSpec:
    """The library's, with whatever the user says in its place. At another size nothing is cropped but to that shape."""
    unknown = opened.input_spec is None and opened.architecture.backbone == "transformers"
    if unknown and any(given is None for given in (sides, mean, std)):
        raise InputError(
            "The network's preprocessing is unknown: save its image processor beside it, with save_pretrained, "
            "or give --size, --mean and --std."
        )
    input_spec = opened.input_spec or _guessed(opened.network, source, sides)
    if sides and input_spec.shape[1:] != sides:
        input_spec = replace(input_spec, shape=(input_spec.shape[0], *sides), crop=1)
    input_spec = replace(input_spec, mean=_numbers(mean, input_spec.mean), std=_numbers(std, input_spec.std))
    numbers, channels = (*input_spec.mean, *input_spec.std), input_spec.shape[0]
    if channels not in (1, 3):
        raise InputError(f"The network takes {channels} channels, and only grey and RGB images can be read.")
    if max(input_spec.shape) > pretrained.LARGEST_SIDE:
        pretrained.check_side(max(input_spec.shape))
    counted = {len(input_spec.mean), len(input_spec.std)} <= {1, channels}
    if not (counted and all(map(math.isfinite, numbers))) or 0 in input_spec.std:
        raise InputError(f"The mean and std need one finite number each, or {channels}, and the std cannot be 0.")
    return input_spec


def _spellings(opened: Opened, found: Sequence[str], count: int) -> list[Sequence[str]]:
    """Lists of names for the outputs that the data may go by. The first is the one to show."""
    numbers = [str(k) for k in range(count)]
    if opened.classes is not None and len(opened.classes) == count:
        short = distinct([name.partition(",")[0] for name in opened.classes])
        more = pretrained.imagenet_classes() if count == pretrained.IMAGENET_CLASSES and short[0] == "tench" else ()
        return [short, opened.classes, *more, numbers]
    if count == pretrained.IMAGENET_CLASSES and (opened.published or len(found) != count):
        return [*pretrained.imagenet_classes(), numbers]
    if len(found) == count:
        return [found]
    return [numbers if found and set(found) <= set(numbers) else [f"class {k}" for k in range(count)]]


def _in_order(classes: Mapping[Any, Any]) -> list[str]:
    """From a `class_to_idx` or an `id2label`."""
    by_index = all(isinstance(index, Integral) for index in classes.values())
    names = {str(value): key for key, value in classes.items()} if by_index else {str(k): v for k, v in classes.items()}
    return [names[str(index)] for index in range(len(names)) if str(index) in names]


def classes_of(
    opened: Opened, found: Sequence[str], count: int, given: Classes | None
) -> tuple[tuple[str, ...], Tensor | None]:
    """The outputs' names, and the output that each of the data's classes stands for; None where that cannot be told."""
    given = _in_order(given) if isinstance(given, Mapping) else given
    if given is not None and not len(given) == len(set(given)) == count:
        raise InputError(f"The network has {count} classes, so it needs {count} different class names.")
    spellings = _spellings(opened, found, count) if given is None else [given]
    names = tuple(readable_name(str(name)) for name in spellings[0])
    readings: tuple[Callable[[str], str], ...] = (str, loosely)
    for read, spelling in itertools.product(readings, spellings):
        outputs = {read(readable_name(str(name))): k for k, name in enumerate(spelling)}
        if found and (read is str or len(outputs) == count) and outputs.keys() >= set(map(read, found)):
            return names, torch.tensor([outputs[read(name)] for name in found])
    if given is not None and found:
        if list(found) == [str(k) for k in range(len(found))] and len(found) <= count:  # the outputs' numbers
            return names, torch.arange(len(found))
        raise InputError(f"The folder {min(set(found) - set(names))} is not among the class names.")
    return names, None


def note_gaps(
    names: Sequence[str], found: Sequence[str], outputs: Tensor | None, labels: Tensor, listener: Listener
) -> None:
    """Say where the data's classes and the network's are not the same. `labels` number the `found` ones."""
    if outputs is None and len(found) > 1:
        listener.note(
            f"The network has {len(names):,} classes, and it cannot be told which of them the data's {len(found):,} "
            "are: to use those labels, name each output in turn with --class."
        )
    if outputs is not None and (absent := sorted(set(range(len(names))) - set(outputs[labels.unique()].tolist()))):
        more = f", nor of {len(absent) - 1:,} more" if absent[1:] else ""
        listener.note(f"There are no images of the class {names[absent[0]]}{more}, so those may count as outliers.")
