"""The network that NeRF and mip-NeRF share (NeRF, figure 7)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

WIDTH, _DEPTH, _SKIP = 256, 8, 5  # the position joins again after layer `_SKIP`
_COLOUR_WIDTH = 128
_ROWS = 256  # a CPU's bfloat16 code is made anew for each size, so sizes are rounded up to these


@dataclass(frozen=True, slots=True)
class View:
    """The linear bottleneck and the layer after it as one: the same maths for a tenth less work."""

    weight: Float[Tensor, "outputs inputs"]
    biases: Float[Tensor, "rays outputs"]  # the direction's share is the same all along a ray


def glorot_layer(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, device="cpu")
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Trunk(nn.ModuleList):
    mixed = False  # whether products are in bfloat16; the weights stay in float32

    def __init__(self, position_values: int) -> None:
        inputs = [position_values] + [WIDTH] * (_DEPTH - 1)
        inputs[_SKIP] += position_values
        super().__init__(glorot_layer(size, WIDTH) for size in inputs)

    def forward(self, positions: Float[Tensor, "points _"]) -> Float[Tensor, "points 256"]:
        if not self.mixed:
            return self._layers(positions)
        count = len(positions)
        padded = F.pad(positions.bfloat16(), (0, 0, 0, -count % _ROWS))
        with torch.autocast(positions.device.type, torch.bfloat16):
            return self._layers(padded)[:count].float()

    def _layers(self, positions: Tensor) -> Tensor:
        hidden = positions
        for index, layer in enumerate(self):
            inputs = torch.cat([hidden, positions], dim=-1) if index == _SKIP else hidden
            hidden = layer(inputs).relu_()
        return hidden


class NerfNetwork(nn.Module):
    def __init__(self, position_values: int, direction_values: int) -> None:
        super().__init__()
        self.trunk = Trunk(position_values)
        self.density = glorot_layer(WIDTH, 1)
        self.bottleneck = glorot_layer(WIDTH, WIDTH)
        self.view = glorot_layer(WIDTH + direction_values, _COLOUR_WIDTH)
        self.colour = glorot_layer(_COLOUR_WIDTH, 3)

    def forward(
        self, positions: Float[Tensor, "rays samples _"], view: View
    ) -> tuple[Float[Tensor, "rays samples"], Float[Tensor, "rays samples 3"]]:
        """Density and colour before their activations, from encoded positions."""
        rays, samples, _ = positions.shape
        hidden = self.trunk(positions.flatten(0, 1))
        viewed = F.linear(hidden, view.weight).view(rays, samples, -1) + view.biases[:, None]
        return self.density(hidden).view(rays, samples), self.colour(viewed.relu_())

    def look(self, directions: Float[Tensor, "rays _"]) -> View:
        """From encoded directions. One result serves every pass along those rays."""
        by_features, by_direction = self.view.weight.split([WIDTH, directions.shape[1]], dim=1)
        bias = self.view.bias + by_features @ self.bottleneck.bias
        return View(by_features @ self.bottleneck.weight, F.linear(directions, by_direction, bias))
