"""Files that hold a network as a program to run, from which its layers cannot be had."""

import zipfile
from contextlib import suppress
from pathlib import Path

from gaussviz.errors import InputError, Setting

_BY_SUFFIX = {
    **dict.fromkeys((".onnx", ".ort"), "an ONNX model"),
    **dict.fromkeys((".engine", ".plan"), "a TensorRT engine"),
    **dict.fromkeys((".keras", ".h5"), "a Keras model"),
    ".pt2": "a torch.export program (.pt2)",
    ".tflite": "a TensorFlow Lite model",
    ".mlmodel": "a Core ML model",
}
_PICKLE_START = 2**16  # bytes; a whole model names its class first


def _format_of(path: Path) -> str | None:
    with suppress(OSError, zipfile.BadZipFile, NotImplementedError, RuntimeError), zipfile.ZipFile(path) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "constants.pkl" in members:
            return "a TorchScript program"
        if "archive_format" in members:
            return _BY_SUFFIX[".pt2"]
        if "data.pkl" in members and b"cultralytics." in archive.open(members["data.pkl"]).read(_PICKLE_START):
            return "an Ultralytics model"
    return _BY_SUFFIX.get(path.suffix.lower())


def program_refusal(name: str, kind: str) -> InputError:
    cause = f"{name} is {kind}, which cannot be adopted: "
    if "Ultralytics" in kind:
        return InputError(cause, "write a function that returns YOLO(file).model, and adopt that as module:function.")
    network = (
        "give the PyTorch network that it was made from, by its name or as module:function, with its state dict as "
    )
    return InputError(cause, network, Setting("weights"), ".")


def refuse_program(path: Path) -> None:
    if path.is_file() and (kind := _format_of(path)):
        raise program_refusal(path.name, kind)
