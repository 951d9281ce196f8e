"""nervgrid's learned visibility: for a surface point, which cells of the sky it can see."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine.geometry.cones import Cones
from engine.lighting.beams import Surface
from engine.lighting.sphere import SKY_CELLS, SKY_ROWS, look_up, seamless, sky_cells
from engine.volume.density import Picks
from engine.volume.features import CHANNELS, mean_features
from engine.volume.grid import GridPyramid
from engine.volume.space import GridSpace

_RESOLUTIONS = (8, 18, 40, 90)
_TABLE_BITS = 17
_WIDTH = 64
_FIRST_LOGIT = 2.0  # most of the sky is open


class SkyField(nn.Module):
    """The last layer has a row for each cell, so all of them together cost one product."""

    def __init__(self, space: GridSpace) -> None:
        super().__init__()
        never = [1e9] * len(_RESOLUTIONS)  # visibility is smooth, so no level need fade
        self.grid = GridPyramid(space, _RESOLUTIONS, never, CHANNELS, _TABLE_BITS)
        self.network = nn.ModuleDict(
            {
                "hidden": nn.Linear(len(_RESOLUTIONS) * CHANNELS + 3, _WIDTH, device="cpu"),
                "cells": nn.Linear(_WIDTH, SKY_CELLS, device="cpu"),
            }
        ).to(space.device)

    @torch.no_grad()
    def forward(
        self, surface: Surface, directions: Float[Tensor, "*points beams 3"]
    ) -> Float[Tensor, "points beams"]:
        """Shared directions read their own cells. Others blend the four around them."""
        hidden, cells = self._hidden(surface), self.network["cells"]
        if directions.ndim == 2:
            chosen = sky_cells(directions)
            biases = cells.get_parameter("bias")[chosen] + _FIRST_LOGIT
            return F.linear(hidden, cells.get_parameter("weight")[chosen], biases).sigmoid_()
        logits = cells(hidden).view(-1, 1, SKY_ROWS, 2 * SKY_ROWS)
        return (look_up(seamless(logits), directions)[..., 0] + _FIRST_LOGIT).sigmoid()

    def loss(
        self, surface: Surface, directions: Float[Tensor, "points 3"], traced: Tensor
    ) -> Float[Tensor, ""]:
        """Against the visibility that was traced along one direction from each point."""
        cells, chosen = self.network["cells"], sky_cells(directions)
        weights, biases = (
            cells.get_parameter(name).index_select(0, chosen) for name in ("weight", "bias")
        )
        logits = (self._hidden(surface) * weights).sum(dim=-1) + biases + _FIRST_LOGIT
        return F.binary_cross_entropy_with_logits(logits, traced.detach(), reduction="sum")

    def _hidden(self, surface: Surface) -> Tensor:
        points, normals = surface.points.detach(), surface.normals.detach()
        features = mean_features(self.grid, Cones.rays(points, normals), Picks.at(points[:, 0] * 0))
        hidden: Tensor = self.network["hidden"](torch.cat([features, normals], dim=-1))
        return hidden.relu_()
