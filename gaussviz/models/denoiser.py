"""A small U-Net that takes Gaussian noise of a known σ out of photos."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

WIDTHS = (48, 96, 128)
_SPREAD = 0.25  # of a photo's pixels, roughly


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))

    def forward(self, values: Tensor) -> Tensor:
        return values + self.second(self.first(values).relu())


class Denoiser(nn.Module):
    """Noisy images (N, 1 or 3, H, W) of any size, and their σ → estimates of the clean ones."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = WIDTHS
        self.enter = nn.Conv2d(16, fine, 3, padding=1)
        self.fine_in, self.fine_out = _Residual(fine), _Residual(fine)
        self.middle_in, self.middle_out = _Residual(middle), _Residual(middle)
        self.coarse = nn.Sequential(_Residual(coarse), _Residual(coarse))
        self.down = nn.ModuleList([nn.Conv2d(fine, middle, 2, 2), nn.Conv2d(middle, coarse, 2, 2)])
        self.up = nn.ModuleList([nn.Conv2d(middle, 4 * fine, 1), nn.Conv2d(coarse, 4 * middle, 1)])
        self.leave = nn.Conv2d(fine, 12, 3, padding=1)

    def forward(self, noisy: Tensor, sigma: Tensor | float) -> Tensor:
        """The scalings are those of Karras et al. (2022), so that the U-Net sees and gives unit variance at any σ."""
        count, channels, height, width = noisy.shape
        sigma = torch.as_tensor(sigma).to(noisy).reshape(-1, 1, 1, 1)
        centred, total = (noisy - 0.5).expand(-1, 3, -1, -1), (sigma**2 + _SPREAD**2).sqrt()
        inputs = torch.cat([centred / total, (sigma / total).expand(count, 1, height, width)], dim=1)
        detail = self._unet(F.pad(inputs, (0, -width % 8, 0, -height % 8), mode="replicate"))[..., :height, :width]
        clean = 0.5 + centred * (_SPREAD / total) ** 2 + detail * (sigma * _SPREAD / total)
        return clean if channels == 3 else clean.mean(dim=1, keepdim=True)

    def _unet(self, inputs: Tensor) -> Tensor:
        fine = self.fine_in(self.enter(F.pixel_unshuffle(inputs, 2).contiguous(memory_format=torch.channels_last)))
        middle = self.middle_in(self.down[0](fine))
        coarse = self.coarse(self.down[1](middle))
        middle = self.middle_out(middle + F.pixel_shuffle(self.up[1](coarse), 2))
        fine = self.fine_out(fine + F.pixel_shuffle(self.up[0](middle), 2))
        return F.pixel_shuffle(self.leave(fine), 2)
