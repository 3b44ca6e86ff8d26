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

from gaussviz.adoption.deployed_formats import program_refusal, refuse_program
from gaussviz.adoption.preprocessing import Unsaid, resize_of, resized_by
from gaussviz.adoption.weights import load_weights
from gaussviz.data.images import TrainingData
from gaussviz.data.prepare.library_transform import library_transform
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources import Source
from gaussviz.data.sources.classes import IMAGENET_CLASSES, distinct, imagenet_classes, match_classes, unknown_classes
from gaussviz.data.sources.files import readable_name
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.pixel_cache import sides_of_some, tensor_shape, typical_shape
from gaussviz.errors import InputError, Message, Setting, settings
from gaussviz.formats import listed
from gaussviz.listener import Listener
from gaussviz.models.foreign import identify, library_of, open_module
from gaussviz.models.foreign.last_layer import output_tensor, probes, run_on, same_scores, scores_of
from gaussviz.models.foreign.library import GREY, LARGEST_SIDE, InputSpec, Opened, check_side, first_convolution

_LARGEST_GUESS = 224  # of a custom network's input
_NAMED = 3  # classes that a note lists

Size = int | tuple[int, int]  # a square's side, or a height and a width
Classes = Sequence[str] | Mapping[str, int] | Mapping[int, str]


def open_network(
    model: str | Path | nn.Module,
    builder: str | None,
    weights: str | Path | None,
    sides: tuple[int, int] | None,
    listener: Listener,
) -> Opened:
    if isinstance(model, torch.jit.ScriptModule):
        raise program_refusal("The network", "a TorchScript program")
    if isinstance(model, torch.export.ExportedProgram):
        raise program_refusal("The network", "a torch.export program")
    if not isinstance(model, str | Path | nn.Module):
        raise InputError(f"The network must be a name or an nn.Module, not {type(model).__name__}.")
    if not isinstance(weights, str | Path | None):
        raise InputError(f"The weights must be a file's path, not {type(weights).__name__}: load those yourself.")
    if not isinstance(model, nn.Module) and Path(model).suffix and Path(model).expanduser().is_file():
        refuse_program(Path(model).expanduser())
        raise InputError(
            f"{Path(model).name} is a file: name its network, such as resnet18, and give it as ",
            Setting("weights"),
            ".",
        )
    if isinstance(model, nn.Module):
        opened = open_module(model, builder)
    else:
        library, name = identify(str(model))
        opened = library.open(name, sides[0] if sides else None, trained=not weights)
    by_name = library_of(opened.architecture).by_name
    if file := weights or opened.weights:
        load_weights(opened.network, Path(file).expanduser(), listener, named=by_name)
    if _channels(opened.network) != 1:
        return opened
    config = opened.architecture.config | (GREY if by_name else {})
    architecture = opened.architecture.model_copy(update={"config": config})
    return replace(
        opened, architecture=architecture, input_spec=opened.input_spec and opened.input_spec.with_channels(1)
    )


def _channels(network: nn.Module) -> int | None:
    first = first_convolution(network)
    return first[1].in_channels if first else None


@torch.no_grad()
def take_rgb(network: nn.Module, input_spec: InputSpec) -> None:
    """Reorder the first convolution of a network that takes BGR, so that its images are shown and given as all are."""
    inputs = input_spec.normalised(probes(input_spec.shape))
    theirs = scores_of(network.eval(), inputs.flip(1))
    if first := first_convolution(network):
        first[1].weight.copy_(first[1].weight.flip(1))
    if not same_scores(theirs, scores_of(network, inputs)):
        raise InputError("The network takes its colours in the order BGR, and does not start with a convolution.")


def _numbers(given: Sequence[float] | None, usual: tuple[float, ...]) -> tuple[float, ...]:
    try:
        return usual if given is None else tuple(torch.as_tensor(given).flatten().tolist())
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The mean and std must be numbers, not {given!r}.") from error


@torch.no_grad()
def _takes(network: nn.Module, shape: Shape) -> bool:
    with suppress(InputError):
        return len(output_tensor(run_on(network.eval(), torch.zeros(2, *shape)))) == 2
    return False


def _guessed(network: nn.Module, source: Source, sides: tuple[int, int] | None) -> InputSpec:
    """Pixels from 0 to 1, in the first shape that the network takes: the images' own, if that is small, or a square."""
    channels, side = typical_shape(source)
    first, side, measured = _channels(network) or channels, min(side, _LARGEST_GUESS), set(sides_of_some(source))
    shared = measured.pop() if len(measured) == 1 else None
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
    resize: str | None,
) -> InputSpec:
    """The library's, with whatever the user says in its place. At another size no margin is cut off."""
    unknown = opened.input_spec is None and not library_of(opened.architecture).guess_input
    if unknown and any(given is None for given in (sides, mean, std)):
        wanted = settings(("size", "mean", "std"), "and")
        if opened.unusable:
            raise InputError(f"{opened.unusable.rstrip('.')}: to come near it, give ", wanted, ".")
        raise InputError(
            "The network's preprocessing is unknown: save its image processor beside it, with save_pretrained, "
            "or give ",
            wanted,
            ".",
        )
    input_spec = opened.input_spec or _guessed(opened.network, source, sides)
    own = resize_of(input_spec.crop)
    if sides and input_spec.shape[1:] != sides:
        crop = 1 if own == "crop" else resized_by(own)
        input_spec = replace(input_spec, shape=(input_spec.shape[0], *sides), crop=crop)
    if resize and not (resize == own and library_transform(input_spec.crop)):
        input_spec = replace(input_spec, crop=resized_by(resize))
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


def unsaid_of(
    opened: Opened, source: Source, input_spec: InputSpec, *, resize: bool, levels: bool, size: bool
) -> Unsaid:
    """The flags say what the user left out."""
    if opened.stated:
        return Unsaid(resize=False, levels=False, size=False)
    own = _guessed(opened.network, source, None).shape if size and opened.input_spec else input_spec.shape
    other = own != input_spec.shape and own[0] == input_spec.shape[0] and _takes(opened.network, own)
    return Unsaid(resize, levels, size, own if other else None)


def without_placeholders(source: Source, count: int, listener: Listener) -> Source:
    """Where the training rows have the network's `count` of classes, any other that a test table has is a stand-in."""
    if not isinstance(source, FolderScan) or len(source.classes) - len(source.empty) <= count:
        return source
    trained = sorted({item.label for item in source.items if item.role == Role.TRAINING})
    if len(trained) != count:
        return source
    numbers = {label: number for number, label in enumerate(trained)}
    items = [item._replace(label=numbers[item.label]) for item in source.items if item.label in numbers]
    others = listed([name for label, name in enumerate(source.classes) if label not in numbers], _NAMED)
    listener.note(
        f"Images labelled {others} were left out, as no training image is: {len(source.items) - len(items):,}."
    )
    return replace(source, classes=tuple(source.classes[label] for label in trained), items=items)


def _own_names(opened: Opened, source: Source, count: int) -> Sequence[str]:
    """For the outputs, where the user gives none."""
    found: Sequence[str] = source.classes
    if len(found) > count and not source.numbered:
        found = [name for name in found if name not in source.empty]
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
    shown = _own_names(opened, source, count) if given is None else given
    names = tuple(readable_name(str(name)) for name in shown)
    outputs = match_classes(source, names, listener, None if given else opened.classes)
    if outputs is None and given is not None and source.classes:
        raise InputError(f"The folder {unknown_classes(source, names)[0]} is not among the class names.")
    return names, outputs


def note_gaps(
    names: Sequence[str], found: Sequence[str], outputs: Tensor | None, data: TrainingData, listener: Listener
) -> None:
    """Say where the data's classes and the network's are not the same. The labels number the `found` ones."""
    if outputs is None and len(found) > 1:
        cause = (
            f"The network has {len(names):,} classes, and it cannot be told which of them the data's {len(found):,} are"
        )
        listener.note(Message(cause, ": to use those labels, name each output in turn with ", Setting("class"), "."))
    if outputs is None:
        return
    fitted, *held_out = (set(outputs[split.labels].tolist()) for split in (data.training, data.validation, data.test))
    seen = fitted.union(*held_out)
    for classes, lack in ((set(range(len(names))) - seen, "no images"), (seen - fitted, "only held-out images")):
        if classes:
            more = f", nor of {len(classes) - 1:,} more" if lack == "no images" else f" and {len(classes) - 1:,} more"
            listener.note(
                f"There are {lack} of the class {names[min(classes)]}{more if len(classes) > 1 else ''}, "
                "so those may count as outliers."
            )
