"""The ways to give a model its images: a path, an uploaded folder, or uploaded photos for each class."""

from collections.abc import Callable
from pathlib import Path, PurePosixPath

import streamlit as st

from app.frontend.streamlit_internals import UploadedFile
from app.state import url_state
from gaussviz import InputError
from gaussviz.data.sources.files import existing_source
from gaussviz.store import uploads

_WAYS = {"path": "Path", "folder": "Upload", "classes": "By class"}
_PATH_HELP = (
    "A folder on this computer with a folder of images for each class, or with train and test folders of those. "
    "Or a CSV table of files and labels, or one folder of good parts."
)


def checked_path(text: str) -> Path:
    if not text.strip():
        raise InputError("Name the folder that holds your images.")
    return existing_source(text).resolve()


def _uploaded_folder(files: list[UploadedFile]) -> Path:
    if not files:
        raise InputError("Upload the folder that holds your images.")
    return uploads.keep([(file.name, file.getvalue()) for file in files])


def _uploaded_classes(classes: list[tuple[str, list[UploadedFile]]]) -> Path:
    if not (filled := [(name.strip(), files) for name, files in classes if files]):
        raise InputError("Upload some photos for each class.")
    if any(not name or name.startswith(".") or "/" in name for name, _ in filled):
        raise InputError("Give each class a name, which has no slash and does not start with a dot.")
    return uploads.keep(
        [  # the numbers keep two photos of one name apart
            (f"photos/{name}/{box}-{number}-{PurePosixPath(file.name).name}", file.getvalue())
            for box, (name, files) in enumerate(filled, 1)
            for number, file in enumerate(files, 1)
        ]
    )


def _class_boxes() -> list[tuple[str, list[UploadedFile]]]:
    count, classes = st.session_state.get("class_boxes", 2), []
    for number in range(1, count + 1):
        name = st.text_input(f"Class {number}", key=f"class_name_{number}", placeholder="its name")
        label, key = f"Photos of class {number}", f"class_files_{number}"
        classes.append(
            (name, st.file_uploader(label, accept_multiple_files=True, key=key, label_visibility="collapsed"))
        )
    st.button(
        "Another class", icon=":material/add:", on_click=st.session_state.update, kwargs={"class_boxes": count + 1}
    )
    return classes


def show() -> Callable[[], Path]:
    """Returns the function that gives the images' folder or table, once the form is submitted."""
    way = url_state.choice(url_state.segments, "Images", "images", _WAYS, width="stretch")
    if way == "folder":
        files = st.file_uploader("A folder with a folder for each class", accept_multiple_files="directory")
        return lambda: _uploaded_folder(files)
    if way == "classes":
        classes = _class_boxes()
        return lambda: _uploaded_classes(classes)
    text = st.text_input(
        "Folder", key="train_folder", persist_state="session", placeholder="~/photos/birds", help=_PATH_HELP
    )
    return lambda: checked_path(text)
