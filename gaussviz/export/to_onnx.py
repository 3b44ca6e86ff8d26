"""ONNX, with the normalisation, the class names and the reject rule inside, checked with ONNX Runtime."""

import copy
import json
import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError, first_line
from gaussviz.export.preprocessing import READER, checked_photos, preprocessing, reader_source
from gaussviz.filesystem import write_atomically
from gaussviz.inference.features import images_of
from gaussviz.inference.prediction import Answers
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier

INPUT = "images"
_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")
_MOST_BYTES = 2**31 - 2**24  # an ONNX file holds 2 GB
_PROBES = {"own": 24, "noise": 8}
_TOLERANCE = 1e-3  # of a confidence
_OPSET, _IR_VERSION = 18, 8  # which ONNX Runtime 1.17 reads


class Checked(NamedTuple):
    images: int  # on which the file gave the model's answers
    difference: float  # the largest, in confidence


def output_names(model: Classifier) -> list[str]:
    has_map = model.patch_reader is not None and not model.traits.smoothed
    return [*Answers._fields, "confidences", *["strangeness"] * has_map]


class _Graph(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def log_confidences(self, images: Tensor, *random_inputs: Tensor) -> Tensor:
        model = self.model
        penultimate = model.one_pass(images, *random_inputs)
        return model.head(penultimate if model.islands is None else model.islands(penultimate))

    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Tensor, ...]:
        model, log_confidences = self.model, self.log_confidences(images, *[] if noise is None else [noise])
        maps = [model.strangeness_maps(images)] if "strangeness" in output_names(model) else []
        # ONNX Runtime's maximum may pass over a NaN, which a sum never does.
        broken = (images.sum(dim=(1, 2, 3)) * 0).isnan() | log_confidences.isnan().any(dim=1)
        top, label = log_confidences.max(dim=1)
        outlier = (model.is_outlier(log_confidences) | broken).int()  # OpenCV has no booleans
        return label, top.exp(), outlier, log_confidences.exp(), *filter(torch.is_tensor, maps)


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns and logs about its own insides."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "torch.export", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


def _inputs(model: Classifier, images: Tensor) -> dict[str, Tensor]:
    return {INPUT: images} | model.random_inputs(len(images))


def _metadata(model: Classifier) -> dict[str, str]:
    """Each value is JSON."""
    described = model.card.model_dump(mode="json", include={"classes", "shape", "preparation", "crop", "sample_range"})
    rule = {"threshold": model.head.tau if model.head.has_sea else None, "weights_sha256": model.weights_hash()}
    described["preprocessing"] = preprocessing(model.card)
    described |= model.export_metadata()
    return {name: json.dumps(value, ensure_ascii=False) for name, value in (described | rule).items()}


def _gelu(self: Any, approximate: str = "none") -> Any:
    """OpenCV crashes on the order in which the exporter multiplies these factors."""
    from onnxscript import opset18 as op

    def number(value: float) -> Any:
        return op.Constant(value_float=value)

    if approximate == "none":
        curve = op.Erf(op.Div(self, number(math.sqrt(2))))
    else:
        cubed = op.Mul(number(0.044715), op.Mul(self, op.Mul(self, self)))
        curve = op.Tanh(op.Mul(number(math.sqrt(2 / math.pi)), op.Add(self, cubed)))
    return op.Mul(op.Mul(self, op.Add(curve, number(1.0))), number(0.5))


def _converted(model: Classifier, example: Tensor) -> bytes:
    inputs, batch = _inputs(model, example), torch.export.Dim("batch")
    try:
        with _quietly():
            program = torch.onnx.export(
                _Graph(model).eval(),
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=output_names(model),
                dynamic_shapes=({0: batch},) * len(inputs),
                opset_version=_OPSET,
                dynamo=True,
                custom_translation_table={torch.ops.aten.gelu.default: _gelu},
                verbose=False,
            )
    except Exception as error:  # the exporter wraps whatever a network's own code raises in kinds of its own
        cause = first_line(error.__cause__ or error)
        raise InputError(f"This network cannot be written as ONNX: {cause}.") from error
    assert program
    program.model.ir_version = _IR_VERSION
    program.model.metadata_props.update(_metadata(model))
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of this computer
    return program.model_proto.SerializeToString()


def _probes(model: Classifier) -> Tensor:
    """Familiar images where there are any, and strange ones, so that both sides of the shore are tried."""
    sets = {"own": images_of(model, model.card.data), "noise": images_of(model, "noise")}
    found = [images.images.take(slice(_PROBES[name])).images for name, images in sets.items() if images]
    return torch.cat(
        [*found, *checked_photos(model.card), torch.linspace(0, 1, 3).view(3, 1, 1, 1).expand(3, *model.card.shape)]
    )


def _answers(content: bytes, batches: list[dict[str, Tensor]]) -> Answers:
    import onnxruntime

    options: Any = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        feeds = ({name: values.numpy() for name, values in batch.items()} for batch in batches)
        answers = [session.run(list(Answers._fields), feed) for feed in feeds]
    except Exception as error:  # its errors share no other base
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(
            f"ONNX Runtime cannot run the export at every batch size, so it was not kept: {cause}."
        ) from error
    return Answers(*(torch.cat([torch.from_numpy(part) for part in parts]) for parts in zip(*answers, strict=True)))


def check_export(model: Classifier, content: bytes, images: Tensor) -> Checked:
    """In batches of several sizes. An image within rounding of a border or the shore may fall on either side."""
    batches = [_inputs(model, batch) for batch in images.tensor_split([1, 4]) if len(batch)]
    theirs = _answers(content, batches)
    if model.traits.smoothed:  # a row is one copy's vote
        ours = torch.cat([_Graph(model).log_confidences(*batch.values()) for batch in batches])
    else:
        ours = model.scores_all(model.embed_all(images))
    top = ours.amax(dim=1)
    slack, difference = _TOLERANCE * (1 + top.abs()), float((theirs.confidence - top.exp()).abs().max())
    same_label = ours.gather(1, theirs.label[:, None])[:, 0] >= top - slack
    same_side = (theirs.outlier.bool() == model.is_outlier(ours)) | ((top - model.head.log_tau).abs() <= slack)
    if not (difference <= _TOLERANCE and same_label.all() and same_side.all()):
        raise InputError("ONNX Runtime gives other answers for the export than the model does, so it was not kept.")
    return Checked(len(images), difference)


def export_onnx(model: Classifier, path: Path, listener: Listener = QUIET) -> Checked:
    """Nothing is written unless ONNX Runtime gives the model's own answers. A photo model's `READER` goes beside it."""
    if not all(map(find_spec, _LIBRARIES)):
        raise InputError(f"Export needs the onnx extra: run `pip install {' '.join(_LIBRARIES)}`.")
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > _MOST_BYTES:
        raise InputError("This model's weights do not fit in an ONNX file, which holds 2 GB.")
    model, images = copy.deepcopy(model).cpu().eval().requires_grad_(False), _probes(model)
    listener.stage("Converting the network", 0)
    content = _converted(model, images[:2].clone())
    listener.stage("Checking it with ONNX Runtime", 0)
    checked = check_export(model, content, images)
    if preprocessing(model.card):
        write_atomically(path.with_name(READER), reader_source())
    write_atomically(path, content)
    return checked
