"""The `streamlit` command with two changes: cleaning up an image takes a second on any machine, and CIFAR-10 comes
from the test's own server, which CIFAR_MIRROR describes."""

import json
import os
import time

from streamlit.web.cli import main
from torchvision.datasets import CIFAR10

from gaussviz.inference import inspection

prepare_for = inspection.prepare_for


def slowly(card, content, clean=True):
    time.sleep(1 if clean else 0)
    return prepare_for(card, content, clean)


if __name__ == "__main__":
    inspection.prepare_for = slowly
    for name, value in json.loads(os.environ["CIFAR_MIRROR"]).items():
        setattr(CIFAR10, name, value)
    main()
