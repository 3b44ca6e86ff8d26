"""Carlini and Wagner's L2 attack (2017), through advertorch."""

from collections.abc import Iterator

from gaussviz.attacks.base import Attack, AttackInputs, Frame
from gaussviz.attacks.geometry import L2
from gaussviz.attacks.pgd import step_within
from gaussviz.models.classifier import Classifier


class CarliniWagner(Attack):
    title, summary = "C&W", "searches for the smallest change, and shows only its result"
    ball, steps = L2, 100
    needs_budget = can_push = takes_outliers = False

    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        from gaussviz.attacks.advertorch_attacks import carlini_wagner  # advertorch is slow to import

        if not len(inputs.images):
            return iter([(inputs.images, None)])
        found = carlini_wagner(model, inputs.images, inputs.labels, inputs.targets, inputs.steps)
        if inputs.eps is not None:
            found = step_within(L2, inputs.eps, inputs.images, found)
        return iter([(found, model.embed_all(found))])
