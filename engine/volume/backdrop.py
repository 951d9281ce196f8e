"""What lies beyond the box in photos without alpha: a colour for each direction."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine.colour import srgb_to_linear

_ROWS = (4, 16, 64)  # a sum of maps, so that unseen directions take the colours around them
# Finer maps learn more slowly, or they would paint in the object before it could form.
_GAINS = (1.0, 0.1, 0.03)


class Backdrop(nn.Module):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.maps = nn.ParameterList(
            torch.zeros(1, 3, rows, 2 * rows, device=device) for rows in _ROWS
        )

    @torch.no_grad()
    def fill(self, colour: Float[Tensor, "3"]) -> None:
        self.maps[0].copy_(colour[:, None, None] / _GAINS[0])

    def forward(self, directions: Float[Tensor, "rays 3"]) -> Float[Tensor, "rays 3"]:
        """The colour along unit directions."""
        x, y, z = directions.unbind(dim=-1)
        places = torch.stack([torch.atan2(y, x) / math.pi, z], dim=-1)[None, None]
        colour = F.grid_sample(self._total(), places, align_corners=True)[0, :, 0].T
        # No negative light, yet a gradient that can bring it back.
        return colour + (-colour).relu().detach()

    @torch.no_grad()
    def decode(self) -> None:
        """From sRGB to linear light."""
        total = self._total()
        self.maps[-1] += (srgb_to_linear(total) - total)[..., :-1] / _GAINS[-1]

    def _total(self) -> Float[Tensor, "1 3 rows columns+1"]:
        total = self.maps[0].new_zeros(1, 3, _ROWS[-1], 2 * _ROWS[-1] + 1)
        for values, gain in zip(self.maps, _GAINS, strict=True):
            # The first column stands last too, which closes the seam.
            closed = gain * torch.cat([values, values[..., :1]], dim=-1)
            total = total + F.interpolate(
                closed, total.shape[2:], mode="bilinear", align_corners=True
            )
        return total
