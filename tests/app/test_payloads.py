"""Python and the browser agree on their payloads. Run this file to write the TypeScript declarations again."""

import json
from types import NoneType, UnionType
from typing import Literal, NotRequired, TypedDict, Union, get_args, get_origin, get_type_hints, is_typeddict

from app.frontend import payloads
from gaussviz.filesystem import ROOT

DECLARATIONS = ROOT / "app" / "frontend" / "js" / "payloads.d.ts"
PRIMITIVES = {str: "string", int: "number", float: "number", bool: "boolean", NoneType: "null"}


def typescript(hint):
    """Anything untyped, such as `Any` or `dict`, is a KeyError."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is list:
        item = typescript(arguments[0])
        return f"({item})[]" if "|" in item else f"{item}[]"
    if origin is Literal:
        return " | ".join(map(json.dumps, arguments))
    if origin in (Union, UnionType):
        return " | ".join(map(typescript, arguments))
    return hint.__name__ if is_typeddict(hint) else PRIMITIVES[hint]


def interface(payload):
    fields = (
        f"  {name}{'?' if name in payload.__optional_keys__ else ''}: {typescript(hint)};\n"
        for name, hint in get_type_hints(payload).items()
    )
    return f"export interface {payload.__name__} {{\n{''.join(fields)}}}\n"


def declarations():
    header = (
        "// Written by `python tests/app/test_payloads.py` from app/frontend/payloads.py, which explains each type.\n"
    )
    return "\n".join([header, *(interface(value) for value in vars(payloads).values() if is_typeddict(value))])


def test_a_typed_dict_becomes_the_same_interface():
    class Sample(TypedDict):
        rows: list[list[float | None]]
        kind: NotRequired[int | Literal["cross"]]
        mark: payloads.Mark

    expected = 'export interface Sample { rows: ((number | null)[])[]; kind?: number | "cross"; mark: Mark; }'
    assert interface(Sample).split() == expected.split()


def test_the_scripts_are_checked_against_the_types_that_python_sends():
    assert DECLARATIONS.read_text(encoding="utf-8") == declarations()


if __name__ == "__main__":
    DECLARATIONS.write_text(declarations(), encoding="utf-8")
