"""The controls that order a training run, as the arguments of `gaussviz train`."""

import shlex
from pathlib import Path

import streamlit as st

from app.state import url_state
from app.widgets import html
from app.widgets.model_picker import METHOD_TITLES
from gaussviz import InputError
from gaussviz.data.files import existing_folder
from gaussviz.data.folders import name_for
from gaussviz.jobs import registry
from gaussviz.models.catalogue import destination
from gaussviz.training.methods import METHODS
from gaussviz.training.recipes import tables

SOURCES = {"folder": "My images", "recipe": "A recipe"}
BACKBONES = {
    "compact": "Compact, from scratch",
    "lenet": "LeNet, from scratch",
    "resnet18.a1_in1k": "Pretrained ResNet-18",
}
_FOLDER_HELP = (
    "A folder on this computer with a folder of images for each class, or with train and test folders of those."
)
_DIM_HELP = "d, the length of the point that an image becomes. At 2 the map shows everything; more is more accurate."
_EPOCHS_HELP = "Passes over the images. Gauss and DUQ networks first get a softmax warm start, which is not counted."


def _own_images() -> tuple[list[str], str, str]:
    """The arguments, the folder and the method."""
    folder = st.text_input("Folder", key="train_folder", placeholder="~/photos/birds", help=_FOLDER_HELP)
    titles = {name: METHOD_TITLES[name] for name in sorted(METHODS, key=lambda name: name != "gauss")}
    method = st.selectbox("Method", list(titles), format_func=titles.__getitem__, key="train_method")
    backbone = st.selectbox(
        "Network",
        list(BACKBONES),
        format_func=lambda name: BACKBONES.get(name, name),
        key="train_backbone",
        accept_new_options=True,
        help="Or type any timm name. A pretrained network is downloaded once, and needs far fewer images. "
        "A certified model always has its own.",
    )
    flip = st.checkbox(
        "A mirrored image keeps its class", key="train_flip", help="True of most photos, not of letters."
    )
    return (
        [f"--method={method}", *[f"--backbone={backbone}"] * (method != "certified"), *["--flip"] * flip],
        folder,
        method,
    )


def _recipe() -> str:
    names = [name for name, table in (tables("shipped") | tables("paper")).items() if table["data"] != "imagenet"]
    help_text = "Each shipped model has one, and paper- marks the paper's own. Its data set is downloaded if need be."
    return st.selectbox("Recipe", names, names.index("mnist5-gauss-2d"), key="train_recipe", help=help_text)


def controls() -> None:
    own = (
        url_state.choice(url_state.segments, "Source", "source", SOURCES, label_visibility="collapsed", width="stretch")
        == "folder"
    )
    with st.form("order", border=False, enter_to_submit=False):
        arguments, folder, method = _own_images() if own else ([_recipe()], "", "")
        left, right = st.columns(2)
        dim = left.number_input("Features", 2, 4096, None, placeholder="usual", key="train_dim", help=_DIM_HELP)
        epochs = right.number_input(
            "Epochs", 1, 10_000, None, placeholder="usual", key="train_epochs", help=_EPOCHS_HELP
        )
        name = st.text_input("Name", key="train_name", placeholder="made up from the above").strip()
        force = st.checkbox("Replace a model of that name", key="train_force")
        started = st.form_submit_button("Start training", icon=":material/play_arrow:", type="primary", width="stretch")
    if not started:
        return
    try:
        if own and not folder.strip():
            raise InputError("Name the folder that holds your images.")
        arguments += [f"--data={existing_folder(folder).resolve()}"] if own else []
        name = name or (name_for(folder, method, dim) if own else f"my-{arguments[0]}")
        arguments += [f"--dim={dim}"] * bool(dim) + [f"--epochs={epochs}"] * bool(epochs)
        _start(destination(name, force), ["train", *arguments, f"--name={name}", *["--force"] * force])
    except InputError as error:
        html.notice(str(error).replace("pass --force", "tick the box"), "problem")


def _start(path: Path, arguments: list[str]) -> None:
    registry.launch("train", path, arguments)
    url_state.forget("job")


def command(job: registry.Job) -> None:
    st.expander("The same from a terminal").code(
        shlex.join(["gaussviz", *job.arguments]), language=None, wrap_lines=True
    )
