"""Train the shipped adapter: `python -m tools.train_adapter WORK FOLDER...`. Stopped, it goes on from WORK.

DINOv2-S learns to see in a small, denoised noisy copy what it sees in the clean photo at a larger size. Only a low-rank
change to its early dense layers is trained (Hu et al. 2021), without labels. Every tenth photo is held out, and scored.
"""

import math
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torch.nn.functional as F
import typer
from torch import Tensor, nn
from torchvision.transforms import v2

from gaussviz.models.noise import resized
from gaussviz.store.adapter import adapted, write_adapter
from gaussviz.store.denoiser import shipped_denoiser
from tools.train_denoiser import Schedule, descend, folder_names, read_photos

NETWORK, PATCH, SIDE, TEACHER_SIDE, RANK = "vit_small_patch14_dinov2.lvd142m", 14, 112, 168, 16
SIGMAS = (0.1, 0.6)
BLOCKS = 6  # the first; later ones would learn what these few photos show, and read others worse
STRENGTH = 0.7  # of the trained change, which at its full size reads unfamiliar kinds of photo worse
VIEWS, BATCH, SCHEDULE = 6000, 16, Schedule(1400, 3e-4, 1200)
_SCORED_SIGMA = 0.27  # as a model of side 168 adds it, for a radius of 0.5
_KEPT, _AT_ONCE = 500, 10  # views in one file, and in one pass of the teacher
_normalise = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)


class LowRank(nn.Module):
    """What is added to the outputs of a dense `layer`."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(RANK, layer.in_features) / math.sqrt(layer.in_features))
        self.up = nn.Parameter(torch.zeros(layer.out_features, RANK))
        layer.register_forward_hook(lambda _, given, outputs: outputs + given[0] @ self.down.T @ self.up.T)


def network_for(side: int) -> Any:
    return timm.create_model(NETWORK, pretrained=True, img_size=side).half().float().eval().requires_grad_(False)


def _view(folders: list[list[Tensor]], number: int) -> Tensor:
    """The folders take turns. Some views have other and stronger colours."""
    torch.manual_seed(number)
    photos = folders[number % len(folders)]
    crop = v2.Compose([v2.RandomResizedCrop(TEACHER_SIDE, (0.3, 1)), v2.RandomHorizontalFlip()])
    view = crop(photos[number // len(folders) % len(photos)])
    if torch.rand(()) < 0.3:
        return v2.functional.adjust_saturation(view[torch.randperm(3)], float(1 + torch.rand(())))
    return view


@torch.no_grad()
def _taught(teacher: Any, views: Tensor) -> Tensor:
    """The class token, and the patches' tokens on the student's coarser grid."""
    with torch.autocast("cpu", torch.bfloat16):
        tokens = teacher.forward_features(_normalise(views / 255)).float()
    grid = tokens[:, 1:].mT.unflatten(2, (TEACHER_SIDE // PATCH, -1))
    patches = F.interpolate(grid, SIDE // PATCH, mode="bilinear", antialias=True)
    return torch.cat([tokens[:, :1], patches.flatten(2).mT], dim=1).half()


def lessons(folders: list[list[Tensor]], work: Path) -> list[Tensor]:
    """Views of the photos, and the teacher's tokens for each."""
    teacher, paths = network_for(TEACHER_SIDE), {first: work / f"views-{first}.pt" for first in range(0, VIEWS, _KEPT)}
    for first, path in paths.items():
        if not path.exists():
            views = torch.stack([_view(folders, number) for number in range(first, first + _KEPT)])
            torch.save([views, torch.cat([_taught(teacher, part) for part in views.split(_AT_ONCE)])], path)
    return [torch.cat(parts) for parts in zip(*map(torch.load, paths.values()), strict=True)]


def _loss(student: Any, views: Tensor, taught: Tensor, usual: Tensor) -> Tensor:
    """The class token counts as much as all patches together. What tokens `usual`ly are does not count."""
    rows, (low, high) = torch.randint(len(views), (BATCH,)), map(math.sqrt, SIGMAS)
    clean, sigma = resized(views[rows] / 255, (SIDE, SIDE)), torch.empty(BATCH, 1, 1, 1).uniform_(low, high).square()
    with torch.autocast("cpu", torch.bfloat16):
        denoised = shipped_denoiser(clean.device)(clean + sigma * torch.randn_like(clean), sigma)
        tokens = student.forward_features(_normalise(denoised)).float()
    errors = 1 - F.cosine_similarity(tokens - usual, taught[rows] - usual, dim=2)
    return errors[:, 0].mean() + errors[:, 1:].mean()


@torch.no_grad()
def score(photos: list[Tensor]) -> None:
    """How like the teacher's class token that of a denoised noisy copy is, without the shipped adapter and with it."""
    views = torch.stack([v2.Compose([v2.Resize(TEACHER_SIDE), v2.CenterCrop(TEACHER_SIDE)])(photo) for photo in photos])
    teacher, student = network_for(TEACHER_SIDE), network_for(SIDE)
    taught = torch.cat([_taught(teacher, part)[:, 0] for part in views.split(_AT_ONCE)]).float()
    clean, usual = resized(views / 255, (SIDE, SIDE)), taught.mean(dim=0)
    noisy = clean + _SCORED_SIGMA * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    copies, cosines = _normalise(shipped_denoiser(clean.device)(noisy, _SCORED_SIGMA)), []
    for changes in ({}, adapted(student.state_dict())):
        student.load_state_dict(changes, strict=False)
        cosines.append(F.cosine_similarity(student(copies) - usual, taught - usual))
    gains = cosines[1] - cosines[0]
    print(
        f"Mean cosine on {len(photos)} held-out photos: {cosines[0].mean():.3f} without the adapter and "
        f"{cosines[1].mean():.3f} with it, a gain of {gains.mean():.3f} ± {gains.std() / len(gains) ** 0.5:.3f}."
    )


def main(work: Path, folders: list[Path], only_score: bool = False) -> None:
    read = [read_photos([folder]) for folder in folders]
    if not only_score:
        train([[photo for number, photo in enumerate(photos) if number % 10] for photos in read], work, folders)
    score([photo for photos in read for photo in photos[::10]])


def train(photos: list[list[Tensor]], work: Path, folders: list[Path]) -> None:
    views, taught = lessons(photos, work)
    student = network_for(SIDE)
    for block in student.blocks:
        block.attn.fused_attn = False  # on a CPU, its backward pass is very slow in bfloat16
    early = student.blocks[:BLOCKS].named_modules(prefix="blocks")
    layers = {f"{name}.weight": layer for name, layer in early if isinstance(layer, nn.Linear)}
    torch.manual_seed(0)
    changes = nn.ModuleList(map(LowRank, layers.values()))
    descend(changes, partial(_loss, student, views, taught, taught.mean(dim=0).float()), SCHEDULE, work / "adapter.pt")
    factors = {
        f"{name}.{kind}": math.sqrt(STRENGTH) * factor
        for name, change in zip(layers, changes, strict=True)
        for kind, factor in change.named_parameters()
    }
    recipe = {"script": "tools/train_adapter.py", "network": NETWORK, "folders": folder_names(folders)}
    sizes = {"photos": sum(map(len, photos)), "views": VIEWS, "batch": BATCH, "strength": STRENGTH} | SCHEDULE._asdict()
    write_adapter(factors, student.state_dict(), recipe | sizes)


if __name__ == "__main__":
    typer.run(main)
