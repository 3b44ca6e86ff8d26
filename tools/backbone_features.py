"""A frozen DINOv2-S for images of 32 pixels, and its features. They take an hour, so each image's are kept."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from gaussviz.adoption.frozen import download_backbone
from gaussviz.data.images import Description, Split, image_hashes
from gaussviz.device import has_bfloat16
from gaussviz.filesystem import write_atomically
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign.timm_library import Timm
from gaussviz.models.pretrained import PRETRAINED

BACKBONE = PRETRAINED["frozen"]
SIDE = 140  # it reads 1.5 points more than 112 does, in half as much time again
_BATCH, _KEPT_TOGETHER = 12, 1200


def classifier(description: Description, dim: int | None = None) -> Classifier:
    """With the published weights, and an untrained projection to `dim` and head."""
    plain = BACKBONE.architecture(SIDE)
    architecture = plain.model_copy(update={"enlarged": True, "head": "gauss", "dim": dim or plain.dim})
    card = Card(**vars(description), method="gauss", architecture=architecture)
    model, spec = Classifier(card, download_backbone(BACKBONE.architecture(SIDE))), Timm().input_spec(BACKBONE.network)
    model.normalise.set(spec.mean, spec.std)
    return model.eval().requires_grad_(False)


@torch.no_grad()
def features(bare: Classifier, images: Split, folder: Path, *, exact: bool) -> Tensor:
    """Those that are only trained on need not be `exact`, and take half the time in bfloat16."""
    folder, hashes, known = folder / ("exact" if exact else "rough"), image_hashes(images), dict[int, Tensor]()
    for part in map(safetensors.torch.load_file, folder.glob("*.safetensors")):
        known |= zip(part["hashes"].tolist(), part["features"], strict=True)
    missing = [row for row, key in enumerate(hashes.tolist()) if key not in known]
    for rows in torch.tensor(missing).split(_KEPT_TOGETHER) if missing else ():
        with torch.autocast("cpu", torch.bfloat16, enabled=not exact and has_bfloat16(bare.device)):
            found = torch.cat([bare.embed(batch.images).float() for batch in images.part(rows).batches(_BATCH)])
        content = safetensors.torch.save({"hashes": hashes[rows], "features": found})
        write_atomically(folder / f"{int(hashes[rows[0]]):x}.safetensors", content)
        known |= zip(hashes[rows].tolist(), found, strict=True)
    return torch.stack([known[key] for key in hashes.tolist()])
