"""A model's confusion matrix, beside the images of one of its cells."""

import streamlit as st

from app import frontend
from app.frontend import html
from app.frontend.payloads import MatrixCell, MatrixData
from app.state import url_state
from app.state.model_cache import Model
from app.views.islands import image_list
from gaussviz.maps import filters


def _chosen_cell(model: Model, usual: tuple[int, int]) -> tuple[int, int]:
    index = url_state.whole_number(0, len(model.classes) - 1)
    return url_state.setting("label", usual[0], index), url_state.setting("read_as", usual[1], index)


def show(model: Model, chosen_classes: list[int]) -> None:
    """Of many classes it shows the `chosen_classes`, and those that are confused most."""
    confusions = model.familiar.confusions()
    classes = filters.most_confused_classes(confusions, html.MANY_CLASSES, chosen_classes)
    label, predicted = _chosen_cell(model, filters.commonest_mistake(confusions))

    def picked(cell: MatrixCell) -> None:
        url_state.remember("label", cell["label"])
        url_state.remember("read_as", cell["predicted"])

    payload: MatrixData = {
        "class_indices": classes,
        "names": [model.classes[k] for k in classes],
        "counts": confusions[classes][:, classes].tolist(),
        "picked": {"label": label, "predicted": predicted},
    }
    left, right = st.columns([1.1, 1], gap="large")
    with left:
        frontend.matrix("matrix", payload, picked)
        some = f" Of {len(model.classes):,} classes, these are the ones chosen above and the most confused."
        html.note(
            "Test images by their label and their nearest class, whether or not it accepts them. "
            f"Click a cell to see its images.{some if len(classes) < len(model.classes) else ''}"
        )
    with right:
        indices = filters.matching(model.familiar, labels=[label], predicted=predicted).tolist()
        html.section(f"Labelled {model.classes[label]}, read as {model.classes[predicted]} ({len(indices):,})")
        if indices:
            image_list.show("cell_images", model, {model.data: indices})
