"""Imports point one way, and each outside library stays in its place."""

import ast
import re

import pytest

from gaussviz.filesystem import ROOT

# In each folder, a part may import itself and those in the rows above it.
LAYERS = {
    "gaussviz": [
        {"errors", "listener", "formats"},
        {"filesystem", "device"},
        {"data"},
        {"models"},
        {"store"},
        {"detectors", "certificates"},
        {"inference"},
        {"attacks"},
        {"adoption", "maps", "export", "results"},
        {"training", "hardening", "paper"},
        {"evaluation", "exploration"},
        {"reporting"},
        {"jobs"},
        {"cli"},
        {"__main__"},
    ],
    "gaussviz.data": [
        {"prepare"},
        {"images"},
        {"near_copies"},
        {"groups"},
        {"sources", "augment", "downloads"},
        {"sets", "synthetic_outliers"},
        {"builtin"},
    ],
    "app": [{"frontend"}, {"state"}, {"pages"}, {"widgets"}, {"views"}, {"main"}],
}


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


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_point_one_way(folder):
    ranks, depth = {part: rank for rank, parts in enumerate(LAYERS[folder]) for part in parts}, folder.count(".") + 1
    pairs = [
        (own[depth], name.split(".")[depth])
        for own, names in sources(folder.replace(".", "/"))
        for name in names
        if name.startswith(f"{folder}.")
    ]
    assert [(own, other) for own, other in pairs if own != other and ranks[other] >= ranks[own]] == []


def test_no_page_uses_another_pages_widgets():
    used = {
        (own[2], name.split(".")[2])
        for own, names in sources("app/views")
        for name in names
        if name.startswith("app.views.")
    }
    assert {page for page, other in used if page != other} == set()


@pytest.mark.parametrize(
    ("library", "homes"),
    [
        ("app.", ["app"]),
        ("streamlit", ["app"]),
        ("streamlit.runtime", ["app/frontend/streamlit_internals"]),
        ("plotly", ["app/widgets/charts"]),
        ("advertorch", ["gaussviz/attacks/advertorch_attacks"]),
        ("umap", ["gaussviz/maps/overview"]),
        ("onnx", ["gaussviz/export"]),
        ("typer", ["gaussviz/cli"]),
        ("gaussviz.cli", ["gaussviz/cli", "gaussviz/__main__"]),
        ("app.views", ["app/views"]),
        ("tools", []),
        ("timm", ["gaussviz/models/foreign/timm_library", "gaussviz/data"]),
        ("transformers", ["gaussviz/models/foreign/transformers_library"]),
        ("gaussviz.store.models_folder", ["gaussviz/store", "gaussviz/jobs/control", "app/views/train/model_list"]),
        ("gaussviz.store.SHIPPED", ["gaussviz/store"]),
        ("gaussviz.store.derived.derived_path", ["gaussviz/store"]),
        ("gaussviz.store.samples.samples_path", ["gaussviz/store"]),
    ],
)
def test_a_library_or_a_folder_is_used_only_where_it_belongs(library, homes):
    users = [
        "/".join(own)
        for folder in ("gaussviz", "app")
        for own, names in sources(folder)
        if any(name.startswith(library) for name in names)
    ]
    assert [user for user in users if not user.startswith(tuple(homes))] == []


def test_only_its_own_modules_ask_whether_a_model_is_hardened_except_by_its_trait():
    asking = re.compile(r"architecture\.hardening|isinstance\(.*SmoothedClassifier|\.noise is|== \"hardened\"")
    files = (path for folder in ("gaussviz", "app") for path in (ROOT / folder).rglob("*.py"))
    found = {path.relative_to(ROOT).as_posix() for path in files if asking.search(path.read_text(encoding="utf-8"))}
    assert found == {"gaussviz/models/smoothed.py", "gaussviz/models/backbones.py"}  # the second has the trait
