"""The app's words for the settings that a message names."""

from gaussviz.errors import Message, Setting

_FIELDS = {
    "backbone": "Network",
    "class": "Classes",
    "data": "Folder",
    "dim": "Features",
    "epochs": "Epochs",
    "force": "Replace a model of that name",
    "mean": "Mean",
    "resize": "Resizing",
    "restart": "Start again",
    "size": "Input size",
    "std": "Standard deviation",
    "weights": "Weights",
}


def _field(setting: Setting) -> str:
    if setting.name not in _FIELDS:
        return setting.as_option()
    return f"“{_FIELDS[setting.name]}”" + (f" set to {setting.value}" if setting.value else "")


def in_form_words(text: str) -> str:
    return text.worded(_field) if isinstance(text, Message) else text
