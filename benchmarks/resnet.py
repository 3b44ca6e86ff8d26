"""The attack and training rows with the paper's ResNet-18. They run by default only where there is a GPU."""

import copy
import os
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from benchmarks import pgd
from benchmarks.timing import race, report
from gaussviz.data.sets import training_data
from gaussviz.device import choose_device
from gaussviz.training.loop import train
from gaussviz.training.recipes import recipe

EPS = 8 / 255
IMAGES = int(os.environ.get("BENCH_IMAGES", "50000"))  # fewer make it bearable on a CPU


def _plain_epoch(network: nn.Module, loader: DataLoader, device: torch.device) -> None:
    optimiser = torch.optim.SGD(network.train().parameters(), 0.1, momentum=0.9, weight_decay=5e-4)
    for images, labels in loader:
        optimiser.zero_grad()
        F.cross_entropy(network(images.to(device)), labels.to(device)).backward()
        optimiser.step()


def main(runs: int) -> None:
    device, data, chosen = choose_device(), training_data("cifar10"), recipe("paper-cifar10-softmax", epochs=1)
    data = replace(
        data, training=data.training.part(slice(IMAGES)), validation=data.validation.part(slice(IMAGES // 50))
    )
    model = train(chosen, data, device)
    loader = DataLoader(TensorDataset(*data.training.take()), chosen.batch_size, shuffle=True)
    epochs = {
        "gaussviz": lambda: train(chosen, data, device),
        "plain": lambda: _plain_epoch(pgd.plain_copy(model), loader, device),
    }
    for name, (seconds, _) in race(epochs, runs).items():
        report(f"An epoch of ResNet-18, {name}", f"{seconds:.1f} s")

    images, labels = data.test.take(slice(IMAGES // 50), device)
    pgd.compare("PGD on ResNet-18", model, pgd.plain_copy(model).eval(), images, labels, EPS, runs)
    if device.type == "cuda":
        compiled = copy.deepcopy(model)
        compiled.backbone.compile()
        attack = pgd.ours(compiled, images, labels, EPS)
        attack()
        report("PGD on ResNet-18, gaussviz with torch.compile", f"{race({'': attack}, runs)[''].seconds:.2f} s")
