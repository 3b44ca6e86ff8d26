"""The new images on the model's map, in place of its test images."""

import json

from torch import Tensor

from app import frontend, pages
from app.frontend import html
from app.frontend.payloads import Highlight, MapData, Mark, OpenEvent, PackedMap, SelectEvent
from app.state import selected_image
from app.views.explore.study import Study
from app.widgets import map_data, map_panel, sprites
from gaussviz.inference.features import score_features

_PICTURED = 1500
_MARKED = 12  # groups


def _laid_out(study: Study) -> tuple[Tensor, bytes]:
    """Each image's place (N, 2), and the map as JSON."""
    model = study.model
    scored = score_features(model.network, study.found.features.float())
    shown = map_panel.choose_map(model) if model.flat else map_data.archipelago_map(model, scored)
    places, (label, confidence, outlier) = shown.place_scored(scored), study.found.answers
    base: PackedMap = json.loads(shown.base)
    base["test_set"] = map_data._packed("", "New", (), places, label, label, confidence, outlier)
    if base["chart"]:
        base["chart"]["counts"] = label[~outlier].bincount(minlength=len(model.classes)).tolist()
    return places, json.dumps(base).encode()


def show(study: Study) -> None:
    study.chart = places, base = study.chart or _laid_out(study)

    def happened(event: OpenEvent | SelectEvent) -> None:
        if event["kind"] == "select":
            study.select(event["test"])
        else:
            selected_image.choose_own(study.model, study.files[study.found.images.file(event["index"])])
            pages.go(event["page"])

    marks: list[Mark] = []
    for number, group in enumerate(study.found.groups[:_MARKED], 1):
        own = places[group.rows]
        middle = own[(own - own.median(dim=0).values).norm(dim=1).argmin()]
        marks.append({"at": middle.tolist(), "label": f"group {number}", "colour": None, "shape": 0})
    name = "selected" if study.group is None else f"group {study.group + 1}"
    ticked: Highlight = {"places": map_data.numbers(places[study.ticked]), "shape": 0, "name": name}
    payload: MapData = {
        "base_url": frontend.serve(base, "application/json"),
        "test_sprites": sprites.served(study.found.images, _PICTURED),
        "outlier_sprites": None,
        "overlay": {"marks": marks, "highlights": [ticked] if study.ticked else []},
    }
    frontend.island_map("explored", {"map": payload, "height": "480px", "selectable": True}, happened)
    html.note("Each new image lies on the island that accepts it, or at sea. Shift-drag round some to select them.")
