"""NeRV's three networks. Positions are in the networks' own coordinates."""

from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine.models.nerf_network import WIDTH, Trunk, glorot_layer
from engine.volume.encodings import encode

POSITION_DEGREES, _DIRECTION_DEGREES = 8, 5  # up to 2^7 and 2^4
_FEATURES, _HEAD_WIDTH, _HEAD_DEPTH = 8, 128, 4
_LEAST_SLOPE = 0.02


class PointNetwork(nn.Module):
    """Eight layers of 256 from a position to a few raw values."""

    gains: Tensor

    def __init__(self, outputs: int, falloff: float = 1.0) -> None:
        """Each frequency comes in `falloff` times as strongly as the one below."""
        super().__init__()
        gains = (falloff ** torch.arange(POSITION_DEGREES, device="cpu")).repeat_interleave(3)
        self.register_buffer("gains", F.pad(gains.repeat(2), (3, 0), value=1.0), persistent=False)
        self.trunk = Trunk(3 + 6 * POSITION_DEGREES)
        self.output = glorot_layer(WIDTH, outputs)

    def forward(self, positions: Float[Tensor, "points 3"]) -> Float[Tensor, "points outputs"]:
        raw: Tensor = self.output(self.trunk(encode(positions, POSITION_DEGREES) * self.gains))
        return raw


class VisibilityNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = PointNetwork(_FEATURES)
        inputs = [_FEATURES + 3 + 6 * _DIRECTION_DEGREES] + [_HEAD_WIDTH] * (_HEAD_DEPTH - 1)
        self.head = nn.ModuleList(glorot_layer(size, _HEAD_WIDTH) for size in inputs)
        self.output = glorot_layer(_HEAD_WIDTH, 2)

    def forward(
        self, features: Float[Tensor, "rays features"], directions: Float[Tensor, "rays 3"]
    ) -> tuple[Float[Tensor, " rays"], Float[Tensor, " rays"]]:
        """Visibility and termination depth. One set of `features` serves all ways from a point."""
        hidden = torch.cat([features, encode(directions, _DIRECTION_DEGREES)], dim=-1)
        for layer in self.head:
            hidden = layer(hidden).relu_()
        visibility, depth = self.output(hidden).unbind(dim=-1)
        return _RevivingSigmoid.apply(visibility), F.softplus(depth)


class _RevivingSigmoid(torch.autograd.Function):
    """A sigmoid that a gradient can always bring back from its flat ends.

    The shape starts as a fog that blocks everything, and visibility would otherwise stay at 0.
    """

    @staticmethod
    def forward(ctx: Any, raw: Tensor) -> Tensor:
        ctx.save_for_backward(raw)
        return raw.sigmoid()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Tensor:
        (raw,), (grad,) = ctx.saved_tensors, grads
        slope = raw.sigmoid() * (-raw).sigmoid()
        return grad * slope.clamp_min(_LEAST_SLOPE).where(grad * raw > 0, slope)
