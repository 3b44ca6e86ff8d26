"""Imports point one way, and each outside library stays in its place."""

import ast

import pytest

from gaussviz.storage import ROOT

# A part may import itself and those in the rows above it.
LAYERS = [
    {"errors", "listener", "reporting.formats"},
    {"storage", "device"},
    {"data"},
    {"models"},
    {"detectors", "certificates"},
    {"inference"},
    {"attacks"},
    {"adoption", "maps", "export"},
    {"training"},
    {"evaluation"},
    {"reporting"},
    {"jobs"},
    {"manage"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    """A module that is not listed is a name from the package's top level."""
    return next((part for part in (".".join(module[1:3]), module[1]) if part in RANKS), "__init__")


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def sources(folder):
    found = {
        path.relative_to(ROOT).with_suffix("").parts: list(imports(path)) for path in (ROOT / folder).rglob("*.py")
    }
    assert found
    return found.items()


def test_the_backends_imports_point_one_way():
    wrong = [
        (own, name)
        for own, names in sources("gaussviz")
        for name in names
        if name.startswith("gaussviz.")
        if (other := part_of(name.split("."))) != part_of(own) and RANKS[other] >= RANKS[part_of(own)]
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("app.", ["app"]),
        ("streamlit", ["app"]),
        ("plotly", ["app/widgets/charts"]),
        ("advertorch", ["gaussviz/attacks/advertorch_attacks"]),
        ("umap", ["gaussviz/maps/overview"]),
        ("onnx", ["gaussviz/export"]),
        ("typer", ["gaussviz/cli"]),
        ("gaussviz.cli", ["gaussviz/cli", "gaussviz/__main__"]),
        ("app.views", []),
    ],
)
def test_a_library_is_imported_only_where_it_belongs(library, homes):
    users = [
        "/".join(own)
        for folder in ("gaussviz", "app")
        for own, names in sources(folder)
        if any(name.startswith(library) for name in names)
    ]
    assert [user for user in users if not user.startswith(tuple(homes))] == []
