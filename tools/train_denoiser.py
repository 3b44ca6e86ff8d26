"""Train the shipped denoiser: `python -m tools.train_denoiser WORK FOLDER...`. Stopped, it goes on from WORK.

It first learns to restore the pixels of patches, and then what two pretrained networks see in whole photos.
"""

import argparse
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import v2

from gaussviz.models.denoiser import Denoiser
from gaussviz.store.denoiser import write_denoiser

SIGMAS = (0.05, 0.8)
_SEED = 1_200_000_000  # of the first step
Loss = Callable[[Tensor, Tensor], Tensor]


class Schedule(NamedTuple):
    steps: int
    rate: float
    cooling: int  # the last steps, over which the rate falls to zero


PIXELS, FEATURES = Schedule(1200, 2e-3, 800), Schedule(300, 4e-4, 150)


def read_photos(folders: list[Path]) -> list[Tensor]:
    files = sorted(path for folder in folders for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    return [v2.functional.resize(v2.functional.pil_to_tensor(Image.open(path).convert("RGB")), [176]) for path in files]


def folder_names(folders: list[Path]) -> list[str]:
    return ["/".join(folder.parts[-2:]) if folder.name == "train" else folder.name for folder in folders]


def _crop(photo: Tensor, side: int, share: float) -> Tensor:
    """(3, side, side): `share` of a view that has from 60% to all of the photo's shorter side."""
    size = round(min(photo.shape[1:]) * share * float(torch.empty(()).uniform_(0.6, 1)))
    top, left = (int(torch.randint(length - size + 1, ())) for length in photo.shape[1:])
    crop = v2.functional.resized_crop(photo, top, left, size, size, [side, side])
    crop = crop.flip(2) if torch.rand(()) < 0.5 else crop
    return crop[torch.randperm(3)] if torch.rand(()) < 0.25 else crop


def draw_batch(photos: list[Tensor], count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """Clean crops, noisy ones and their σ. One in ten is grey, with the same noise in each channel."""
    clean = torch.stack([_crop(photos[k], side, side / 112) for k in torch.randint(len(photos), (count,))]) / 255
    grey, noise, is_grey = clean.mean(dim=1, keepdim=True), torch.randn_like(clean), torch.rand(count, 1, 1, 1) < 0.1
    clean = (grey + (clean - grey) * torch.empty(count, 1, 1, 1).uniform_(0.8, 1.6) * ~is_grey).clamp(0, 1)
    low, high = map(math.sqrt, SIGMAS)
    sigma = torch.empty(count, 1, 1, 1).uniform_(low, high).square()
    return clean, clean + sigma * torch.where(is_grey, noise[:, :1], noise), sigma


def feature_loss() -> Loss:
    """How far a transformer's patch tokens, and a ResNet's early maps, are from those of the clean photo.

    The gradients of the class token, and of the ResNet's last maps, are mostly noise at this batch size.
    """
    transformer: Any = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=112)
    resnet = timm.create_model("resnet50.a1_in1k", pretrained=True, features_only=True, out_indices=(2,))
    for network in (transformer, resnet):
        network.eval().requires_grad_(False).to(memory_format=torch.channels_last)
    normalise = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)

    def seen(images: Tensor) -> list[Tensor]:
        """The ResNet, to save time, gets the middle of every other photo, enlarged as it is in a hardened model."""
        images = normalise(images)
        tokens = transformer.forward_intermediates(images, [7, 11], norm=True, intermediates_only=True)
        middle = F.interpolate(images[::2, :, 24:88, 24:88], scale_factor=2, mode="bilinear")
        maps = (*tokens, *resnet(middle.contiguous(memory_format=torch.channels_last)))
        return [each.flatten(1).float() for each in maps]

    def loss(restored: Tensor, clean: Tensor) -> Tensor:
        pairs = zip(seen(restored), seen(clean), strict=True)
        return sum((1 - F.cosine_similarity(*pair).mean() for pair in pairs), 4 * F.l1_loss(restored, clean))

    return loss


def descend(network: nn.Module, loss: Callable[[], Tensor], schedule: Schedule, state: Path) -> None:
    """Muon for the inner layers and Adam for the rest, with a rate that warms up and then falls to zero.

    `loss` draws its batch from the global random state.
    """
    inner = [weight for name, weight in network.named_parameters() if weight.ndim > 1 and "leave" not in name]
    rows = [weight.detach().flatten(1).requires_grad_() for weight in inner]  # Muon takes matrices: these are views
    rest = [weight for weight in network.parameters() if not any(weight is other for other in inner)]
    muon = torch.optim.Muon(rows, weight_decay=0.01, adjust_lr_fn="match_rms_adamw")
    optimisers = [muon, torch.optim.Adam([{"params": rest}])]
    parts: list[Any] = [network, *optimisers]
    (steps, rate, cooling), first, mean = schedule, 0, 0.0
    if state.exists():
        first, *saved = torch.load(state)
        for part, values in zip(parts, saved, strict=True):
            part.load_state_dict(values)
    for step in range(first, steps):
        torch.manual_seed(_SEED + step)
        value = loss()
        network.zero_grad()
        value.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        for row, weight in zip(rows, inner, strict=True):
            assert weight.grad is not None
            row.grad = weight.grad.flatten(1)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / 30, 1, (steps - step) / cooling)
            optimiser.step()
        mean += value.item() / 50
        if (step + 1) % 50 == 0:
            print(f"{state.stem} {step + 1} of {steps}: loss {mean:.4f}", flush=True)
            torch.save([step + 1, *(part.state_dict() for part in parts)], state)
            mean = 0.0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("folders", type=Path, nargs="+")
    arguments = parser.parse_args()
    photos = read_photos(arguments.folders)
    torch.manual_seed(0)
    denoiser = Denoiser()

    def restoring(loss: Loss, count: int, side: int) -> Tensor:
        clean, noisy, sigma = draw_batch(photos, count, side)
        with torch.autocast("cpu", torch.bfloat16):
            return loss(denoiser(noisy, sigma), clean)

    descend(denoiser, partial(restoring, F.l1_loss, 32, 48), PIXELS, arguments.work / "pixels.pt")
    descend(denoiser, partial(restoring, feature_loss(), 8, 112), FEATURES, arguments.work / "features.pt")
    folders = folder_names(arguments.folders)
    steps = {"pixels": PIXELS._asdict(), "features": FEATURES._asdict()}
    write_denoiser(denoiser, {"script": "tools/train_denoiser.py", "folders": folders, "photos": len(photos)} | steps)


if __name__ == "__main__":
    main()
