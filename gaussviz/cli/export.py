"""`gaussviz export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gaussviz.cli.console import Force, Json, ModelArgument, listening, out, print_json, printable, say
from gaussviz.errors import InputError
from gaussviz.filesystem import check_free, claiming


def export(
    name: ModelArgument,
    path: Annotated[Path | None, Option("--out", help="The file to write. Default: MODEL.onnx, here.")] = None,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, with its normalisation, class names and reject rule inside."""
    from gaussviz.export.preprocessing import READER, preprocessing, reader_source
    from gaussviz.export.to_onnx import INPUT, export_onnx, output_names
    from gaussviz.store.catalogue import load

    path = (path or Path(f"{Path(name).name.removesuffix('.safetensors')}.onnx")).expanduser()
    if path.suffix.lower() != ".onnx":
        raise InputError(f"The export is an ONNX file, so its name must end in .onnx, not '{path.name}'.")
    with claiming(path, force), listening() as listener:
        model = load(name, "cpu")
        reader = path.with_name(READER) if preprocessing(model.card) else None
        if reader and not (reader.is_file() and reader.read_bytes() == reader_source()):
            check_free(reader, force)
        checked = export_onnx(model, path, listener)
    if not model.head.has_sea:
        say("This model rejects no image: `gaussviz adopt` gives a network an outlier detector.")
    rule = model.export_metadata().get("voting")
    if as_json:
        described = {"file": str(path), "input": INPUT, "shape": model.card.shape, "outputs": output_names(model)}
        described |= ({"voting": rule} if rule else {}) | ({"reader": str(reader)} if reader else {})
        print_json(described | {"checked_images": checked.images, "largest_difference": checked.difference})
        return
    shape, outputs = ", ".join(map(str, model.card.shape)), ", ".join(output_names(model))
    wrote = f"Wrote {path}. Its input '{INPUT}' is (N, {shape}) in [0, 1], and its outputs are {outputs}."
    out.print(printable(wrote), soft_wrap=True)
    if reader:
        out.print(printable(f"Read photos with {reader}: another resize changes the answers."), soft_wrap=True)
    if rule:
        out.print(rule, soft_wrap=True)
    out.print(f"ONNX Runtime gave the model's answers on {checked.images} images, to {checked.difference:.1e}.")
    say("Next, run it with ONNX Runtime, as docs/evaluation.md shows under “Export”.")
