"""A Gauss LeNet to 99.2% on MNIST, beside the paper's 60 epochs on a DataLoader.

The paper's schedule would take minutes, so some epochs of it are timed and multiplied.
"""

from functools import partial

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from benchmarks.plain import LeNet
from benchmarks.timing import race, report
from gaussviz.data.sets import training_data
from gaussviz.device import choose_device
from gaussviz.filesystem import data_folder
from gaussviz.listener import QUIET
from gaussviz.models.heads import GaussHead, head_loss
from gaussviz.training.loop import train
from gaussviz.training.pipeline import finish
from gaussviz.training.recipes import recipe

PAPER_EPOCHS, EPOCHS = 60, 5


def _ours(device: torch.device) -> float:
    """What `gaussviz train mnist-gauss --epochs 5` does."""
    data = training_data("mnist")
    model = train(recipe("mnist-gauss", epochs=EPOCHS), data, device)
    finish(model, data, QUIET)
    return model.card.results["test_accuracy"]


def _plain_epoch(loader: DataLoader, device: torch.device) -> None:
    network, head = LeNet().to(device), GaussHead(10, 10).to(device)
    optimiser = torch.optim.SGD([*network.parameters(), *head.parameters()], 0.002, momentum=0.9, weight_decay=5e-4)
    for images, labels in loader:
        optimiser.zero_grad()
        head_loss(head, network.embed(images.to(device)), labels.to(device)).mean().backward()
        optimiser.step()


def main(runs: int) -> None:
    device = choose_device()
    loader = DataLoader(
        datasets.MNIST(data_folder(), download=True, transform=transforms.ToTensor()), 128, shuffle=True
    )
    ours, epoch = race({"ours": partial(_ours, device), "plain": partial(_plain_epoch, loader, device)}, runs).values()
    report("Training mnist-gauss, gaussviz", f"{ours.seconds:.1f} s to {ours.result:.2%}")
    report("Training mnist-gauss, plainly", f"{epoch.seconds:.1f} s an epoch, so {PAPER_EPOCHS * epoch.seconds:.0f} s")
    report("Training mnist-gauss", f"{PAPER_EPOCHS * epoch.seconds / ours.seconds:.1f} times as fast")
