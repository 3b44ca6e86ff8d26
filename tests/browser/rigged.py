"""The `streamlit` command with three changes: cleaning up an image takes a second on any machine, two more attacks are
registered, and CIFAR-10 comes from the test's own server, which CIFAR_MIRROR describes."""

import json
import os
import time
from pathlib import Path

from streamlit.web.cli import main
from torchvision.datasets import CIFAR10

from gaussviz.attacks.base import Attack
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.registry import ATTACKS
from gaussviz.inference import file_verdicts

prepare_for = file_verdicts.prepare_for


def slowly(card, content, clean=True):
    time.sleep(1 if clean else 0)
    return prepare_for(card, content, clean)


class Brighten(Attack):
    title, ball, steps, adjustable_steps = "Brighten", LINF, 4, True

    def run(self, model, inputs):
        for step in range(1, inputs.steps + 1):
            images = (inputs.images + inputs.eps * step / inputs.steps).clamp(0, 1)
            yield images, model.embed_all(images)


class Gated(Brighten):
    """Each step waits until the test has made a file named after the number of images and the step."""

    title = "Gated"

    def run(self, model, inputs):
        for step, frame in enumerate(super().run(model, inputs), 1):
            while not Path(os.environ["GATES"], f"{len(inputs.images)}-{step}").exists():
                time.sleep(0.02)
            yield frame


if __name__ == "__main__":
    file_verdicts.prepare_for = slowly
    ATTACKS.update(brighten=Brighten(), gated=Gated())
    for name, value in json.loads(os.environ["CIFAR_MIRROR"]).items():
        setattr(CIFAR10, name, value)
    main()
