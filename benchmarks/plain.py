"""Networks as a tutorial would write them."""

import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.classifier import Classifier
from gaussviz.models.layers import Normalise


class LeNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5)
        self.dense1, self.dense2, self.linear = nn.Linear(400, 120), nn.Linear(120, 10), nn.Linear(10, 10)

    @classmethod
    def like(cls, softmax: Classifier) -> "LeNet":
        plain = cls()
        plain.load_state_dict(softmax.backbone.state_dict() | softmax.head.state_dict())
        return plain.to(softmax.device).eval()

    def embed(self, images: Tensor) -> Tensor:
        values = F.max_pool2d(F.relu(self.conv1(images - 0.5)), 2)
        values = F.max_pool2d(F.relu(self.conv2(values)), 2)
        return F.relu(self.dense2(F.relu(self.dense1(values.flatten(1)))))

    def forward(self, images: Tensor) -> Tensor:
        return self.linear(self.embed(images))


def resnet(pretrained: bool = False) -> nn.Sequential:
    import timm  # slow to import

    normalise = Normalise(3, 0)
    normalise.set(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    return nn.Sequential(
        normalise, timm.create_model("resnet18.a1_in1k", pretrained, num_classes=0), nn.Linear(512, 10)
    )
