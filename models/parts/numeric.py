"""Encoders of images and of feature vectors. C: channels; H, W: an image's height and width."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..settings.parts import ConvSettings, ProjectionSettings
from .base import Encoded, Encoder
from .layers import Dropout, sinusoids

PATCH = 4
LEAST_CHANNELS = 32
LEAST_CROP = 0.7
STORED_SCALE = 0.25
"""Standardising undoes it, so it only sets how far an optimiser's step turns a filter."""


class Convolution(nn.Module):
    """Each filter is standardised (Qiao et al. 2019), and the activations are not.

    Batch statistics would make the result depend on the workers, and an image's own would erase its overall colour.
    """

    def __init__(self, inputs: int, outputs: int, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.stride, self.padding = stride, padding
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size) * STORED_SCALE)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x_BCHW: Tensor) -> Tensor:
        weight = F.layer_norm(self.weight, self.weight.shape[1:]) * (2 / self.weight[0].numel()) ** 0.5
        return F.conv2d(x_BCHW, weight, self.bias, self.stride, self.padding)


class ConvEncoder(Encoder):
    """Patches of 4 pixels, then layers that each halve the grid and double the channels. A state is a grid cell."""

    def __init__(self, settings: ConvSettings) -> None:
        super().__init__()
        self.width, self.augment = settings.width, settings.augment
        channels = [max(settings.width >> n, min(LEAST_CHANNELS, settings.width)) for n in range(settings.layers)][::-1]
        self.layers = nn.Sequential(
            nn.Conv2d(3, channels[0], PATCH, PATCH, PATCH // 2 * ((settings.size or 0) < PATCH))
        )
        for inputs, outputs in pairwise(channels):
            self.layers.extend([nn.ReLU(), Convolution(inputs, outputs, 3, stride=2, padding=1)])
        self.dropout = Dropout(settings.dropout)

    def forward(self, pixels_BHWC: Tensor, lengths_B: Tensor) -> Encoded:
        x_BCHW = pixels_BHWC.permute(0, 3, 1, 2).to(next(self.parameters()).dtype).div_(64).sub_(2)
        if self.training and self.augment:
            x_BCHW = _random_crops(x_BCHW)
        cells_BSD = self.layers(x_BCHW).flatten(2).transpose(1, 2)
        cells_BSD = self.dropout(F.layer_norm(cells_BSD, (self.width,)).contiguous())
        places_SD = sinusoids(torch.arange(cells_BSD.shape[1], device=cells_BSD.device), self.width)
        return Encoded.of(cells_BSD + places_SD - places_SD.mean(dim=0))


def _random_crops(x_BCHW: Tensor) -> Tensor:
    """Never mirrored, since captions speak of left and right."""
    scale_B2, shift_B2 = torch.rand(2, len(x_BCHW), 2, device=x_BCHW.device, dtype=x_BCHW.dtype)
    scale_B2 = LEAST_CROP + (1 - LEAST_CROP) * scale_B2
    maps_B23 = torch.cat([scale_B2.diag_embed(), ((2 * shift_B2 - 1) * (1 - scale_B2))[..., None]], dim=2)
    grid = F.affine_grid(maps_B23, list(x_BCHW.shape), align_corners=False)
    return F.grid_sample(x_BCHW, grid.to(x_BCHW.dtype), mode="nearest", align_corners=False)


class Projection(Encoder):
    """A feature vector as one state."""

    def __init__(self, settings: ProjectionSettings) -> None:
        super().__init__()
        assert settings.size is not None
        self.width = settings.width
        self.linear = nn.Linear(settings.size, settings.width)
        self.dropout = Dropout(settings.dropout)

    def forward(self, features_BF: Tensor, lengths_B: Tensor) -> Encoded:
        state_BD = F.layer_norm(self.linear(features_BF.to(self.linear.weight.dtype)), (self.width,))
        return Encoded.of(self.dropout(state_BD)[:, None])
