"""The labels of all the images that a model was made from: accept or decline each suggestion, and save a table."""

import streamlit as st

from app.frontend import html
from app.frontend.payloads import Cell
from app.state.model_cache import Model
from app.views.islands import label_errors
from app.widgets.table import Column, Table
from gaussviz.data.images import ImageSet
from gaussviz.evaluation.mistakes import Mistake, corrected_table, held_out_rows, likely_wrong, mistakes_in
from gaussviz.formats import counted
from gaussviz.inference.own_files import own_files
from gaussviz.inference.user_images import classes_lacking, coverage_sentences

_NEIGHBOURS = 5


def _pictures(images: ImageSet, indices: list[int], *, captioned: bool) -> Cell:
    return {
        "pictures": [
            {
                "url": html.pixels_url(images.images.take(slice(index, index + 1)).images[0], 64),
                "title": images.file(index),
                "caption": (images.truth(index) or "") if captioned else "",
            }
            for index in indices
        ]
    }


def _columns(images: ImageSet, accepted: set[int]) -> list[Column[Mistake]]:
    def decision(row: Mistake) -> Cell:
        name = images.classes[row.suggestion]
        return {"text": f"☑ Change to {name}" if row.index in accepted else f"☐ Change to {name}"}

    return [
        Column("Image", lambda row: _pictures(images, [row.index], captioned=False)),
        Column("File", lambda row: {"text": images.file(row.index)}, lambda row: images.file(row.index).casefold()),
        Column("Label", lambda row: {"text": images.classes[row.label]}, lambda row: row.label),
        Column("Suggestion", decision, lambda row: row.suggestion),
        Column(
            "Suspicion", lambda row: {"text": f"{row.suspicion:.2f}", "meter": row.suspicion}, lambda row: row.suspicion
        ),
        Column("Nearest neighbours", lambda row: _pictures(images, row.neighbours[:_NEIGHBOURS], captioned=True)),
    ]


def show(model: Model, chosen_classes: list[int]) -> None:
    """Those whose label is among the `chosen_classes`, if there are any. The saved table has every decision."""
    if st.session_state.get("relabel", ("",))[0] != model.key:
        if (files := own_files(model.network.card, model.origins)) is None:
            label_errors.show(model, chosen_classes)
            return
        with html.progress_bar() as listener:
            images, found = mistakes_in(model.network, files, listener)
        likely = {row.index for row in likely_wrong(found, images, held_out_rows(model.network, files, images))}
        st.session_state["relabel"] = model.key, files, images, found, likely
    _, files, images, found, likely = st.session_state["relabel"]
    # A click outlasts any change of the model, as it goes by the file and the suggestion.
    decided = st.session_state.setdefault("label_decisions", {}).setdefault(str(files.root), {})
    keys = {row.index: (images.file(row.index), images.classes[row.suggestion]) for row in found}
    accepted = {index for index, key in keys.items() if decided.get(key, index in likely)}
    for sentence in coverage_sentences(classes_lacking(model.network, images.images)):
        html.notice(sentence, "caution")
    if not found:
        html.notice(f"Nothing speaks against the label of any of the {counted(len(images.images))}.")
        return
    words, action = st.columns([4, 1], vertical_alignment="center")
    with words:
        html.note(
            f"Of {counted(len(images.images))}, training images included, {len(found):,} have a doubtful label. "
            f"Click a row to accept or decline its suggestion: {len(accepted):,} are accepted, and "
            "those of test images only if you click them. "
            "Your files stay as they are; give the saved table to the Train page in place of the folder."
        )
    action.download_button(
        "Save the labels",
        lambda: corrected_table(files, images, [row for row in found if row.index in accepted]),
        "corrected-labels.csv",
        "text/csv",
        icon=":material/download:",
        on_click="ignore",
        width="stretch",
    )
    rows = [row for row in found if not chosen_classes or row.label in chosen_classes]
    table = Table("relabel_table", _columns(images, accepted), rows)
    table.show(
        "Suggested labels",
        lambda row: decided.update({keys[row.index]: not decided.get(keys[row.index], row.index in likely)}),
    )
