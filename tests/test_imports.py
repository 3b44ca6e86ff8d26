"""Imports point one way, and each outside library stays in its place."""

import ast

import pytest

from gaussviz.storage import ROOT

# A part may import itself and those in the rows above it.
LAYERS = [
    {"errors", "listener"},
    {"storage", "device"},
    {"data"},
    {"models"},
    {"certificates"},
    {"attacks"},
    {"training", "analysis"},
    {"jobs"},
    {"__init__"},
    {"cli"},
    {"__main__"},
]
RANKS = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}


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
        if (other := name.split(".")[1]) != own[1] and RANKS.get(other, RANKS["__init__"]) >= RANKS[own[1]]
    ]
    assert wrong == []


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("app.", ["app"]),
        ("streamlit", ["app"]),
        ("plotly", ["app/charts"]),
        ("advertorch", ["gaussviz/attacks/reference"]),
        ("umap", ["gaussviz/analysis/overview"]),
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
