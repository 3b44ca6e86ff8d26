"""What a user hands over for adoption: the network, how it takes its images, and what its outputs mean."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gaussviz.adoption.weights import load_weights
from gaussviz.data.images import shuffled
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources import Source
from gaussviz.data.sources.classes import IMAGENET_CLASSES, distinct, imagenet_classes, match_classes, unknown_classes
from gaussviz.data.sources.files import read_file, readable_name
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.pixel_cache import tensor_shape, typical_shape
from gaussviz.errors import InputError
from gaussviz.listener import Listener
from gaussviz.models.foreign import identify, library_of, open_module
from gaussviz.models.foreign.last_layer import output_tensor, run_on
from gaussviz.models.foreign.library import LARGEST_SIDE, InputSpec, Opened, check_side

_LARGEST_GUESS = 224  # of a custom network's input
_GLANCES = 12  # images whose sizes are compared

Size = int | tuple[int, int]  # a square's side, or a height and a width
Classes = Sequence[str] | Mapping[str, int] | Mapping[int, str]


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
    if isinstance(model, nn.Module):
        opened = open_module(model, builder)
    else:
        library, name = identify(str(model))
        opened = library.open(name, sides[0] if sides else None, trained=not weights)
    if weights:
        load_weights(
            opened.network, Path(weights).expanduser(), listener, named=library_of(opened.architecture).by_name
        )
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
    if shared and not sides and max(shared) <= LARGEST_SIDE:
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
        check_side(side)
    return int(sides[0]), int(sides[1])


def input_spec_of(
    opened: Opened,
    source: Source,
    sides: tuple[int, int] | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> InputSpec:
    """The library's, with whatever the user says in its place. At another size nothing is cropped but to that shape."""
    unknown = opened.input_spec is None and not library_of(opened.architecture).guess_input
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
    if max(input_spec.shape) > LARGEST_SIDE:
        check_side(max(input_spec.shape))
    counted = {len(input_spec.mean), len(input_spec.std)} <= {1, channels}
    if not (counted and all(map(math.isfinite, numbers))) or 0 in input_spec.std:
        raise InputError(f"The mean and std need one finite number each, or {channels}, and the std cannot be 0.")
    return input_spec


def _own_names(opened: Opened, found: Sequence[str], count: int) -> Sequence[str]:
    """For the outputs, where the user gives none."""
    if opened.classes is not None and len(opened.classes) == count:
        return distinct([name.partition(",")[0] for name in opened.classes])
    if count == IMAGENET_CLASSES and (opened.published or len(found) != count):
        return imagenet_classes()[0]
    if len(found) == count:
        return found
    numbers = [str(k) for k in range(count)]
    return numbers if found and set(found) <= set(numbers) else [f"class {k}" for k in range(count)]


def _in_order(classes: Mapping[Any, Any]) -> list[str]:
    """From a `class_to_idx` or an `id2label`."""
    by_index = all(isinstance(index, Integral) for index in classes.values())
    names = {str(value): key for key, value in classes.items()} if by_index else {str(k): v for k, v in classes.items()}
    return [names[str(index)] for index in range(len(names)) if str(index) in names]


def classes_of(
    opened: Opened, source: Source, count: int, given: Classes | None, listener: Listener
) -> tuple[tuple[str, ...], Tensor | None]:
    """The outputs' names, and the output that each of the data's classes stands for; None where that cannot be told."""
    given = _in_order(given) if isinstance(given, Mapping) else given
    if given is not None and not len(given) == len(set(given)) == count:
        raise InputError(f"The network has {count} classes, so it needs {count} different class names.")
    shown = _own_names(opened, source.classes, count) if given is None else given
    names = tuple(readable_name(str(name)) for name in shown)
    outputs = match_classes(source, names, listener, None if given else opened.classes)
    if outputs is None and given is not None and source.classes:
        raise InputError(f"The folder {unknown_classes(source, names)[0]} is not among the class names.")
    return names, outputs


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
