"""Tour: the idea in five steps, each with one live picture and one thing to do."""

import base64
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import streamlit as st

from app import frontend, pages
from app.frontend import html
from app.frontend.payloads import Picture
from app.frontend.streamlit_internals import UploadedFile
from app.state import proofs, selected_image, uploads, url_state
from app.state.model_cache import Model, is_private, read_ahead
from app.state.selected_image import SelectedImage
from app.state.uploads import File
from app.widgets import attack_player, image_sources, map_panel, model_picker
from gaussviz import InputError
from gaussviz.attacks.base import parse_eps
from gaussviz.attacks.trace import AttackConfig
from gaussviz.data.builtin import WHOLE_PHOTOS
from gaussviz.formats import confidence_text, floored

Choice = tuple[str, int] | File  # a set's key and an index, or the visitor's own

SOFTMAX, GAUSS, CERTIFIED, PHOTOS = "mnist-softmax-2d", "mnist-gauss-2d", "mnist-certified", "cifar10-gauss"
SEVEN, TARGET = ("mnist", 0), 3
# These garments are among those of which softmax is surest.
SMALL = [("fashion", 1107), ("fashion", 1417), ("fashion", 973), ("noise", 0), SEVEN]
_LARGE = [("photos", index) for index in range(WHOLE_PHOTOS)]
_AHEAD = {1: GAUSS, 2: CERTIFIED, 3: PHOTOS}  # the model that is made ready while each step is read
_HEIGHT = "clamp(300px, 100vh - 225px, 700px)"


class _Step(NamedTuple):
    name: str
    title: str
    words: str
    show: Callable[[], Callable[[], None]]  # gives the callback that opens its full page
    page: str


def _studied(model: Model, choice: Choice) -> SelectedImage:
    if isinstance(choice, File):
        prepared = uploads.prepared_for(model, True, choice.path.read_bytes())
        return SelectedImage(choice.name, prepared.image, prepared=prepared)
    return selected_image.sample(selected_image.at_hand(model, choice[0]), choice[1])


def _open(page: str, model: Model, choice: Choice, **settings: object) -> None:
    if isinstance(choice, File):
        selected_image.choose_own(model, choice)
    else:
        selected_image.choose_sample(model, *choice)
    url_state.forget("mode", "rival", "stride", "seed", "steps", "objective", "abreast")
    pages.open_model(model.name, page, **settings)


def _answer(model: Model, chosen: SelectedImage) -> None:
    verdict = proofs.verdict(model, chosen)
    label, confidence = int(verdict.label), confidence_text(float(verdict.log_confidences.max().exp()))
    html.show(
        '<div class="gv-card gv-row gv-tour-answer" role="status">{}<dl class="gv-stats">'
        '<div><dt>Answer</dt><dd data-field="answer">{}</dd></div>'
        '<div><dt>Confidence</dt><dd data-field="confidence">{}</dd></div></dl></div>',
        html.figure(html.pixels_url(chosen.image), "", 72),
        "I don't know" if verdict.outlier else html.chip(label, model.classes[label]),
        confidence,
    )


def _on_a_map(model: Model, key: str, offered: list[tuple[str, int]], bring: Callable[[str], None]) -> Choice:
    """The image that is kept under `key`, the ways to choose another, and where the model puts it."""
    choice = st.session_state.get(key, offered[0])
    choosing, picture = st.columns([1, 2.1], gap="medium")
    with choosing:
        problem = ""
        try:
            chosen = _studied(model, choice)
        except InputError as error:
            problem, chosen = str(error), _studied(model, choice := offered[0])
        _answer(model, chosen)
        tiles: list[Picture] = [
            {"url": html.pixels_url(each.image, 64), "title": each.truth or each.name}
            for each in map(partial(_studied, model), offered)
        ]
        frontend.tiles(f"{key}_tiles", {"pictures": tiles}, lambda at: st.session_state.update({key: offered[at]}))
        bring(key)
        if problem:
            html.notice(problem, "problem")
    with picture:
        chart = map_panel.choose_map(model)
        mark = map_panel.mark(chart, proofs.verdict(model, chosen), "this image", chosen.image)
        map_panel.show_map("map", chart, _HEIGHT, explained=False, marks=[mark], focus=[mark["at"]])
    return choice


def _keep(key: str, name: str, content: bytes) -> None:
    if content:
        st.session_state[key] = uploads.spooled([(name, content)]).files[0]
    else:
        st.session_state.pop(key, None)


def _pad(key: str) -> None:
    html.note("Or draw here:")
    frontend.pad(lambda png: _keep(key, image_sources.DRAWING, base64.b64decode(png)))


def _uploader(key: str) -> None:
    def received() -> None:
        file = st.session_state[f"{key}_upload"]
        _keep(key, *((file.name, file.getvalue()) if isinstance(file, UploadedFile) else ("", b"")))

    st.file_uploader("A photo of your own", key=f"{key}_upload", on_change=received)
    if is_private():
        st.button("Train on my own classes", icon=":material/model_training:", on_click=pages.go, args=("train",))


def _softmax() -> Callable[[], None]:
    model = model_picker.named(SOFTMAX)
    return partial(_open, "inspect", model, _on_a_map(model, "tour_image", SMALL, _pad))


def _islands() -> Callable[[], None]:
    model = model_picker.named(GAUSS)
    return partial(_open, "islands", model, _on_a_map(model, "tour_image", SMALL, _pad))


def _budget(name: str, label: str, usual: float, most: float, step: float) -> float:
    eps = url_state.setting(name, usual, lambda text: min(max(parse_eps(text), 0), most))
    st.slider(label, 0.0, most, step=step, format="%.3g", **url_state.bind(name, float(eps)))
    return eps


def _attacked(model: Model, config: AttackConfig) -> None:
    chosen = _studied(model, SEVEN)
    url_state.publish()
    run = attack_player.single(model, chosen, proofs.verdict(model, chosen), config, "archipelago", ringed=False)
    attack_player.play([run], repr(("tour", model.key, config)), config)


def _attack() -> Callable[[], None]:
    model, label = model_picker.named(GAUSS), "Budget: how far each pixel may change, where black to white is 1"
    eps = _budget("budget", label, 0.04, 0.3, 0.01)
    _attacked(model, AttackConfig("pgd-linf", eps, model.effort.steps, "pull", TARGET))
    return partial(_open, "attack", model, SEVEN, method="pgd-linf", eps=eps, target=TARGET)


def _proof() -> Callable[[], None]:
    model, (slider, words) = model_picker.named(CERTIFIED), st.columns([1.3, 1], gap="medium")
    with slider:
        eps = _budget("reach", "Budget: the length of the whole change (L2)", 2.5, 6.0, 0.1)
    chosen = _studied(model, SEVEN)
    radius = proofs.verdict(model, chosen).headline_radius() or 0
    with words:
        if eps < radius:
            html.notice(f"This is inside the proven radius of {floored(radius)}, so no other digit can win.", "proof")
        else:
            html.notice(f"This is past the proven radius of {floored(radius)}, so nothing is promised.", "caution")
    _attacked(model, AttackConfig("pgd-l2", eps, model.effort.steps, "pull"))
    return partial(_open, "attack", model, SEVEN, method="pgd-l2", eps2=eps, target="nearest")


def _photos() -> Callable[[], None]:
    model = model_picker.named(PHOTOS)
    return partial(_open, "inspect", model, _on_a_map(model, "tour_photo", _LARGE, _uploader))


STEPS = [
    _Step(
        "Softmax",
        "An ordinary classifier is sure of everything",
        "This network has only ever seen digits, and each dot is one of them. Its softmax gives every place on the map "
        "to some class. Pick a garment or scribble something, and it still names a digit.",
        _softmax,
        "Inspect",
    ),
    _Step(
        "Islands",
        "Gauss confidence makes islands",
        "Here confidence falls with the distance from each class's centre, as in the paper Islands of "
        "Confidence. Each class "
        "becomes an island in a sea of “I\N{NO-BREAK SPACE}don't\N{NO-BREAK SPACE}know”. Try the same images, "
        "and see where they land.",
        _islands,
        "Islands",
    ),
    _Step(
        "Attack",
        "An attack crosses the sea",
        "An attacker changes the pixels of this 7 a little at a time, to make it pass for a 3. Drag the budget to the "
        "right, and watch it leave its island and land on the other.",
        _attack,
        "Attack",
    ),
    _Step(
        "Proof",
        "A proof says what no attack can do",
        "This network is built so that a small change can only move an image a little, which proves a radius for each "
        "image. Drag the budget and try to turn the 7 into any other digit. You will fail until you pass the radius.",
        _proof,
        "Attack",
    ),
    _Step(
        "Your photos",
        "It works on your own photos",
        "This small network knows ten things, such as cats, ships and trucks. Give it a photo of one of those, or of "
        "anything else. With a few dozen photos of each, it can learn your own classes in a minute.",
        _photos,
        "Inspect",
    ),
]


def show() -> None:
    names = {str(number): f"{number} · {step.name}" for number, step in enumerate(STEPS, 1)}
    number = int(url_state.choice(url_state.segments, "Step of the tour", "stop", names, label_visibility="collapsed"))
    step = STEPS[number - 1]
    words, actions = st.columns([3, 1.25], vertical_alignment="bottom")
    with words:
        html.heading(step.title, step.words)
    buttons = actions.container(horizontal=True, horizontal_alignment="right")
    with st.container(key="tour"):
        open_page = step.show()
    with buttons:
        st.button(f"Open on {step.page}", on_click=open_page)
        if number < len(STEPS):
            st.button("Next", type="primary", on_click=url_state.remember, args=("stop", number + 1))
    if number in _AHEAD:
        read_ahead(model_picker.named(_AHEAD[number]))
