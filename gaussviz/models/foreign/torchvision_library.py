"""torchvision's networks. Importing torchvision takes seconds, so it waits until one is needed."""

from torch import nn

from gaussviz.data.prepare.library_transform import LibraryTransform
from gaussviz.models.card import Architecture
from gaussviz.models.foreign.library import GREY, InputSpec, Library, make_grey

_TRANSFORMING = ("googlenet", "inception_v3")  # they rescale their input only when they are built with weights


def _is_known(name: str) -> bool:
    from torchvision import models

    return name in models.list_models(models)


class Torchvision(Library):
    name = "torchvision"

    def find(self, name: str) -> str | None:
        return self._spelt(name, _is_known)

    def input_spec(self, name: str) -> InputSpec:
        from torchvision import models

        usual = models.get_model_weights(name)["DEFAULT"].transforms()
        side = usual.crop_size[0]
        return InputSpec((3, side, side), LibraryTransform.from_torchvision(usual), tuple(usual.mean), tuple(usual.std))

    def architecture(self, name: str, side: int | None = None, *, headless: bool = False) -> Architecture:
        return super().architecture(name).model_copy(update={"transform_input": name in _TRANSFORMING})

    def build(self, architecture: Architecture, *, pretrained: bool = False) -> nn.Module:
        from torchvision import models

        if not _is_known(architecture.name):
            raise self._unknown(architecture.name)
        options = {"transform_input": True, "init_weights": False} if architecture.transform_input else {}
        network = models.get_model(architecture.name, weights="DEFAULT" if pretrained else None, **options)
        if architecture.transform_input:  # the auxiliary heads serve only in training
            for name in {"AuxLogits", "aux1", "aux2"} & dict(network.named_children()).keys():
                setattr(network, name, None)
            network.aux_logits = False
        if architecture.config == GREY:
            make_grey(network)
        return network
