"""The forms that start a training run or an adoption, as the arguments of the `gaussviz` command."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import streamlit as st

from app.frontend import html
from app.state import url_state
from app.views.train import images_field
from gaussviz import InputError
from gaussviz.data.sources.splitting import name_for
from gaussviz.errors import AlreadyExistsError
from gaussviz.jobs import control
from gaussviz.models.pretrained import PRETRAINED, USUAL
from gaussviz.store import runs
from gaussviz.store.catalogue import destination
from gaussviz.store.checkpoint import SUFFIX
from gaussviz.training.folder_recipe import OWN_BACKBONES, TrainOptions
from gaussviz.training.methods import folder_methods
from gaussviz.training.recipes import tables

SOURCES = {"folder": "My images", "recipe": "Recipe", "adopt": "Adopt"}
AUTOMATIC = "automatic"
_TRAINED = {
    "compact": "Compact, from scratch",
    "lenet": "LeNet, from scratch",
    "resnet18.a1_in1k": "Pretrained ResNet-18",
}
_BACKBONE_HELP = (
    "Or type any timm name. A pretrained network needs far fewer images. A frozen one is not trained, so it "
    "takes no Features or Epochs. A certified model always has its own."
)
_DIM_HELP = "d, the length of the point that an image becomes. At 2 the map shows everything; more is more accurate."
_EPOCHS_HELP = "Passes over the images. Gauss and DUQ networks first get a softmax warm start, which is not counted."
_NETWORK_HELP = "Its name in timm, torchvision or transformers, or a folder that transformers saved."
_ALONE_HELP = "Nothing is downloaded and the export stays small, but far fewer strange photos are rejected."
_WEIGHTS_HELP = "Its state dict, in a file on this computer, such as a .pth, .ckpt or .safetensors."


class _Command(NamedTuple):
    kind: runs.Kind
    arguments: list[str]
    usual_name: str  # of the model


# Each form draws its fields, and returns the function that checks them once it is submitted.
_Check = Callable[[], _Command]


def _options(**values: object) -> list[str]:
    """Those that are set, as the command takes them."""
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in values.items() if value]


def _input_fields(form: str) -> dict[str, object]:
    """How an image becomes the network's input."""
    size = st.text_input(
        "Input size", key=f"{form}_size", persist_state="session", placeholder="usual, or such as 224 or 64x256"
    )
    resize = st.selectbox(
        "Resizing", ["crop", "squash", "pad"], None, placeholder="usual", key=f"{form}_resize", persist_state="session"
    )
    return {"size": size.strip(), "resize": resize}


def _size_fields() -> tuple[int | None, int | None]:
    left, right = st.columns(2)
    dim = left.number_input(
        "Features", 2, 4096, None, placeholder="usual", key="train_dim", persist_state="session", help=_DIM_HELP
    )
    epochs = right.number_input(
        "Epochs", 1, 10_000, None, placeholder="usual", key="train_epochs", persist_state="session", help=_EPOCHS_HELP
    )
    return dim, epochs


def _network_name(typed: str) -> str:
    """timm's and torchvision's names are in lower case, however their papers spell them."""
    name = typed.strip()
    return name if set(name) & set("/\\") else name.lower()


def _backbones() -> dict[str, str]:
    frozen = {name: f"Pretrained {each.title}, frozen" for name, each in PRETRAINED.items()}
    return {AUTOMATIC: "Chosen for the images"} | frozen | _TRAINED


def _backbone(typed: str) -> str | None:
    """What was typed may be a part of one option's title, such as “LeNet” or “ResNet-18”."""
    named = [name for name, title in _backbones().items() if typed.strip().casefold() in title.casefold()]
    name = named[0] if typed not in _backbones() and len(named) == 1 else _network_name(typed)
    return None if name == AUTOMATIC else name


def _announce_download(method: str, backbone: str | None) -> None:
    chosen = PRETRAINED.get(backbone or USUAL, PRETRAINED[USUAL])
    size = f"{chosen.megabytes}\N{NO-BREAK SPACE}MB"
    frozen = f"a frozen pretrained network, {chosen.title}, which is downloaded once ({size})"
    if backbone in PRETRAINED:
        html.notice(f"This is {frozen}.")
    elif backbone and backbone not in OWN_BACKBONES:
        html.notice(f"The published weights of {backbone} are downloaded once.")
    elif backbone is None and method == TrainOptions.method:
        html.notice(f"Photos get {frozen}. Choose “Compact” under Advanced to download nothing.")


def _folder_form() -> _Check:
    images, methods = images_field.show(), folder_methods()
    with st.expander("Advanced"):
        method = st.selectbox(
            "Method",
            list(methods),
            list(methods).index("gauss"),
            lambda name: methods[name].title,
            key="train_method",
            persist_state="session",
        )
        typed = st.selectbox(
            "Network",
            list(_backbones()),
            format_func=lambda name: _backbones().get(name, name),
            key="train_backbone",
            persist_state="session",
            accept_new_options=True,
            disabled=methods[method].own_backbone,
            help=_BACKBONE_HELP,
        )
        flip = st.checkbox(
            "A mirrored image keeps its class",
            key="train_flip",
            persist_state="session",
            help="True of most photos, not of letters.",
        )
        dim, epochs = _size_fields()
        framing = _input_fields("train")
    backbone = None if methods[method].own_backbone else _backbone(typed)
    _announce_download(method, backbone)

    def check() -> _Command:
        data = images()
        arguments = _options(data=data, method=method, backbone=backbone, flip=flip, dim=dim, epochs=epochs, **framing)
        return _Command("train", arguments, name_for(data, method, dim))

    return check


def _recipe_form() -> _Check:
    names = [name for name, table in (tables("shipped") | tables("paper")).items() if table["data"] != "imagenet"]
    help_text = "Each shipped model has one, and paper- marks the paper's own. Its data set is downloaded if need be."
    recipe = st.selectbox(
        "Recipe", names, names.index("mnist5-gauss-2d"), key="train_recipe", persist_state="session", help=help_text
    )
    dim, epochs = _size_fields()
    return lambda: _Command("train", [recipe, *_options(dim=dim, epochs=epochs)], f"my-{recipe}")


def _checked_weights(text: str) -> Path | None:
    if not text.strip():
        return None
    path = os.path.expanduser(text.strip().strip('"'))  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"There is no file called '{path}'.")
    return Path(path).resolve()


def _adoption_form() -> _Check:
    typed = st.text_input(
        "Network", key="adopt_network", persist_state="session", placeholder="resnet18", help=_NETWORK_HELP
    )
    weights = st.text_input(
        "Weights", key="adopt_weights", persist_state="session", placeholder="~/birds.pth", help=_WEIGHTS_HELP
    )
    images = images_field.show()
    with st.expander("How it was trained"):
        framing = _input_fields("adopt")
        mean = st.text_input(
            "Mean", key="adopt_mean", persist_state="session", placeholder="usual, such as 0.485,0.456,0.406"
        )
        std = st.text_input(
            "Standard deviation",
            key="adopt_std",
            persist_state="session",
            placeholder="usual, such as 0.229,0.224,0.225",
        )
        classes = st.text_area(
            "Classes, one a line",
            key="adopt_classes",
            persist_state="session",
            placeholder="in its outputs' order; by default the folders, sorted",
        )
        alone = st.checkbox("Use its own features alone", key="adopt_alone", persist_state="session", help=_ALONE_HELP)
    network = _network_name(typed)
    is_saved = os.path.isdir(os.path.expanduser(network))  # noqa: PTH111, PTH112 (pathlib's raise on odd text)
    if network and not (weights.strip() or is_saved):
        html.notice(f"Without a file of weights, those published for {network} are downloaded.")

    def check() -> _Command:
        if not network:
            raise InputError("Name the network, such as resnet18.")
        if ":" in network and not is_saved:
            raise InputError("A network in code of your own is adopted from a terminal, by `gaussviz adopt`.")
        options = _options(
            weights=_checked_weights(weights),
            data=(data := images()),
            mean=mean.strip(),
            std=std.strip(),
            **framing | {"no-reference": alone},
        )
        named = [f"--class={name.strip()}" for name in classes.splitlines() if name.strip()]
        return _Command("adopt", [network, *options, *named], name_for(data, "adopted"))

    return check


def model_name(typed: str) -> str:
    """In the app a name is never a path, so a checkpoint's ending is dropped."""
    name = typed.strip()
    while name.endswith(SUFFIX):
        name = name.removesuffix(SUFFIX)
    return name


def controls() -> None:
    source = url_state.choice(
        url_state.segments, "Source", "source", SOURCES, label_visibility="collapsed", width="stretch"
    )
    check = {"folder": _folder_form, "recipe": _recipe_form, "adopt": _adoption_form}[source]()
    name = st.text_input("Name", key=f"name_{source}", placeholder="made up from the above", persist_state="session")
    force = st.checkbox("Replace a model of that name", key=f"force_{source}")
    label = "Adopt it" if source == "adopt" else "Start training"
    started = st.button(label, "train_start", icon=":material/play_arrow:", type="primary", width="stretch")
    agreed = bool(st.session_state.pop("discard_agreed", False))
    if not (started or agreed):
        return
    try:
        _start(check(), name, force, agreed)
    except InputError as error:
        html.notice(str(error), "problem")


def _ask_to_discard(stopped: runs.Job) -> None:
    html.notice(
        f"A run of {stopped.name} with other settings was stopped, and can still be resumed. Choose another name, "
        "or discard its progress.",
        "caution",
    )
    st.button(
        "Discard it and start", width="stretch", on_click=st.session_state.update, kwargs={"discard_agreed": True}
    )


def _start(command: _Command, typed_name: str, force: bool, may_discard: bool) -> None:
    name = model_name(typed_name) or model_name(command.usual_name)
    try:
        path = destination(name, force)
    except AlreadyExistsError as error:
        raise InputError(f"A model called {name} exists already: choose another name, or tick the box.") from error
    arguments = [command.kind, *command.arguments, *_options(name=name, force=force)]
    earlier = runs.find("train", path) if command.kind == "train" and runs.progress_file(path).exists() else None
    if earlier and earlier.state != "running" and ({*earlier.arguments} ^ {*arguments}) - {"--force"}:
        if not may_discard:
            _ask_to_discard(earlier)
            return
        arguments.append(runs.RESTART)
    job = control.launch(command.kind, path, arguments)
    url_state.remember("job", job.folder.name)
    st.toast("Started. Its progress is at the top of the page.")


def start_hardening(model: str, folder: str, radius: float, typed_name: str) -> str:
    options = _options(data=folder.strip() and images_field.checked_path(folder), radius=radius)
    name = model_name(typed_name) or f"{model}-hardened"
    try:
        path = destination(name, force=False)
    except AlreadyExistsError as error:
        raise InputError(f"There is a model called {name} already.") from error
    job = control.launch("harden", path, ["harden", *options, *_options(name=name), "--", model])
    url_state.remember("job", job.folder.name)
    return f"{model} is being hardened. Its progress is at the top of the page."


def command(job: runs.Job) -> None:
    st.expander("The same from a terminal").code(
        shlex.join(["gaussviz", *job.arguments]), language=None, wrap_lines=True
    )
