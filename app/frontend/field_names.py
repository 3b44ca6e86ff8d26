"""The app's words for the settings that a message names."""

from gaussviz.errors import Message, Setting

_FIELDS = {
    "backbone": "Network",
    "class": "Classes",
    "data": "Folder",
    "dim": "Features",
    "epochs": "Epochs",
    "force": "Replace a model of that name",
    "label": "Name of the class",
    "mean": "Mean",
    "method": "Method",
    "miss": "Promise about misses",
    "no-reference": "Use its own features alone",
    "normal": "Class of the good parts",
    "outliers": "My own images",
    "reject": "Slider",
    "resize": "Resizing",
    "restart": "Start again",
    "size": "Input size",
    "std": "Standard deviation",
    "weights": "Weights",
}


def _field(setting: Setting) -> str:
    if setting.name not in _FIELDS:
        return f"`{setting.as_option()}`, in a terminal,"
    return f"“{_FIELDS[setting.name]}”" + (f" set to {setting.value}" if setting.value else "")


def in_form_words(text: str) -> str:
    return text.worded(_field) if isinstance(text, Message) else text
