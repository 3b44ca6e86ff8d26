"""A frozen backbone in bfloat16, which is far faster. An image whose verdict that could change is run again."""

import copy
from collections.abc import Hashable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from gaussviz.data.images import Split
from gaussviz.device import has_bfloat16
from gaussviz.models.classifier import Classifier
from gaussviz.models.paired import Paired
from gaussviz.models.patches import PatchReader
from gaussviz.models.pretrained import pretrained_of

_FEWEST = 8  # images; for fewer, making the copy takes longer than it saves
# Each is over three times the largest difference that `python -m benchmarks photos` has seen:
CLOSE_LOGITS = 1.0  # between the first two classes
CLOSE_TO_THRESHOLD = 0.6  # in the logarithm of the outlier score
_COPIES = WeakKeyDictionary[nn.Module, tuple[Hashable, nn.Module]]()


class _Rounded(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images.bfloat16()).float()


def _copy_of(network: nn.Module) -> nn.Module:
    state = [(weight.data_ptr(), weight.is_inference() or weight._version) for weight in network.parameters()]
    if _COPIES.get(network, (None,))[0] != tuple(state):
        with torch.inference_mode(False):
            _COPIES[network] = tuple(state), copy.deepcopy(network).bfloat16().eval()
    return _COPIES[network][1]


def _in_bfloat16(layer: nn.Module) -> nn.Module:
    """The user's own network, and the search among the patches, stay as they are."""
    if not isinstance(layer, Paired | PatchReader):
        return _Rounded(_copy_of(layer))
    other = copy.copy(layer)
    part = (
        {"reference": _in_bfloat16(layer.reference)}
        if isinstance(layer, Paired)
        else {"network": _copy_of(layer.network)}
    )
    other._modules = {**layer._modules, **part}
    return other


def is_frozen_photo_model(model: Classifier) -> bool:
    architecture = model.card.architecture
    frozen = architecture.reference or architecture.patches or (architecture.islands and pretrained_of(architecture))
    return bool(frozen) and not model.traits.smoothed and model.normalise.mean.dtype == torch.float32


def _is_eligible(model: Classifier) -> bool:
    return is_frozen_photo_model(model) and has_bfloat16(model.device)


def rough_trunk(model: Classifier, count: int) -> Classifier:
    """The model's `trunk` for so many images, with its frozen backbone in bfloat16 where that is faster."""
    if count < _FEWEST or not _is_eligible(model):
        return model.trunk
    return model.with_parts(backbone=nn.Sequential(_in_bfloat16(model.backbone[0])))


def quick_features(model: Classifier, images: Tensor | Split) -> Tensor:
    """The penultimate features (N, d), in float32 wherever a verdict could depend on that."""
    found = rough_trunk(model, len(images)).embed_all(images)
    return found if len(images) < _FEWEST else settled(model, found, images)


@torch.no_grad()
def settled(model: Classifier, penultimate: Tensor, images: Tensor | Split) -> Tensor:
    """The features (N, d), which may be rough, with float32 ones for the images near a border or the threshold."""
    if model.islands is None or not len(penultimate) or not _is_eligible(model):
        return penultimate
    features = penultimate.to(model.device)
    scores = -torch.cat([model.head(model.map_features(rows)).amax(dim=1) for rows in features.split(4096)])
    close = ~((scores / -model.head.log_tau).log().abs() > CLOSE_TO_THRESHOLD)
    if len(model.classes) > 1 and model.own_network is None:  # that one's logits are exact already
        close |= -model.logits(features).topk(2).values.diff()[:, 0] < CLOSE_LOGITS
    if not (close := close.cpu()).any():
        return penultimate
    exact = model.trunk.embed_all(images[close] if isinstance(images, Tensor) else images.part(close))
    return penultimate.index_put((close.to(penultimate.device),), exact.to(penultimate))
