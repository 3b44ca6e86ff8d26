"""The images of shipped models that may not come with gaussviz, and are downloaded on request.

`flowers.csv` names the photos of TensorFlow's flower_photos that five-flowers-hardened was fitted to and tested on.
"""

import csv
import tarfile
import zlib
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

import torch

from gaussviz.data import sets
from gaussviz.data.downloads import download_cause
from gaussviz.data.images import Description, Split, TrainingData
from gaussviz.data.prepare.pipeline import decode_for, photo_pixels
from gaussviz.errors import InputError
from gaussviz.filesystem import data_folder
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Card
from gaussviz.store import checkpoint, hub, samples

FLOWERS_URL = "https://storage.googleapis.com/download.tensorflow.org/example_images/flower_photos.tgz"
FLOWERS_LIST = Path(__file__).with_name("flowers.csv")
_PATIENCE = 60  # seconds
MEGABYTES = {name: 170 for name, known in sets.DATA_SETS.items() if known.unpacked} | {"flowers": 230}


def _flower_card() -> Card:
    return checkpoint.read_card(hub.fitted_path(hub.HARDENED))[0]


def download_name(card: Card) -> str | None:
    """What `download` calls a model's images, if it can fetch them."""
    return card.data if card.data in MEGABYTES else "flowers" if card.data == _flower_card().data else None


def remedy(card: Card) -> str:
    """For a model whose images are not on this computer."""
    if name := download_name(card):
        return f"`gaussviz download {name}` fetches them"
    if "source" in card.recipe:
        return "they may not come with gaussviz, but `gaussviz adopt` fits a copy of the network to your own"
    return "they stay in the models folder of the computer that made the model"


def _flower_pixels(card: Card, names: set[str], listener: Listener) -> dict[str, torch.Tensor]:
    """The archive is read as it arrives, and never stored. A copy in the data folder takes its place."""
    local, found = data_folder() / FLOWERS_URL.rpartition("/")[2], {}
    try:
        with (
            local.open("rb") if local.is_file() else urlopen(FLOWERS_URL, timeout=_PATIENCE) as stream,
            tarfile.open(fileobj=stream, mode="r|gz") as archive,
        ):
            for member in archive:
                if (name := member.name.partition("/")[2]) in names and (file := archive.extractfile(member)):
                    found[name] = photo_pixels(decode_for(file.read(), card.crop), card.shape, card.crop)
                    listener.stage("Downloading the flowers", len(found) / len(names))
    except (OSError, HTTPException) as error:
        cause = download_cause(error)
    except (tarfile.TarError, zlib.error, EOFError):
        cause = ""
    else:
        if len(found) == len(names):
            return found
        cause = ""
    cause = cause or "the connection was cut, or the file arrived damaged"
    raise InputError(f"The flowers could not be downloaded, because {cause}: put {local.name} in {local.parent}.")


def _download_flowers(listener: Listener) -> None:
    card, rows = _flower_card(), list(csv.reader(FLOWERS_LIST.read_text(encoding="utf-8").splitlines()))
    roles, files = zip(*rows, strict=True)
    pixels, labels = _flower_pixels(card, set(files), listener), [file.partition("/")[0] for file in files]
    whole = Split.of(torch.stack([pixels[file] for file in files]), torch.tensor(list(map(card.classes.index, labels))))
    training, validation, test = (
        whole.part(torch.tensor([each == role for each in roles])) for role in ("training", "validation", "test")
    )
    described = Description(card.data, card.classes, card.shape, card.preparation, card.crop, card.title)
    samples.save_samples(TrainingData(described, training, validation, test, files))


def download(name: str, listener: Listener = QUIET) -> None:
    """One of the names in `MEGABYTES`."""
    if name in sets.DATA_SETS:
        sets.download(name)
    else:
        _download_flowers(listener)
