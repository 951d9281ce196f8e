"""Features from a grid pyramid, averaged over each cone's picks, differentiably."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from engine.geometry.cones import Cones
from engine.kernels.aim import aim_by_features
from engine.kernels.features import PickArrays, gather_features, scatter_features
from engine.volume.density import Picks
from engine.volume.grid import GridPyramid
from engine.volume.space import cone_arrays

CHANNELS = 4


def mean_features(grid: GridPyramid, cones: Cones, picks: Picks) -> Float[Tensor, "rays features"]:
    """Every level's channels side by side, each faded by the footprint at each pick."""
    inputs = (grid.table, cones.origins, cones.directions, picks.shares)
    means: Tensor = _Gather.apply(*inputs, grid, cones, picks)
    return means.flatten(1)


class _Gather(torch.autograd.Function):
    """The table is an input only so that backward runs; its gradient goes to the grid."""

    @staticmethod
    def forward(
        ctx: Any,
        _table: Tensor,
        _origins: Tensor,
        _directions: Tensor,
        shares: Tensor,
        grid: GridPyramid,
        cones: Cones,
        picks: Picks,
    ) -> Tensor:
        ctx.grid, ctx.cones = grid, cone_arrays(cones)
        ctx.picks = PickArrays(picks.counts, picks.t, shares.detach())
        kept = len(cones) if shares.requires_grad else 0  # only the shares' gradient needs each
        ctx.each = shares.new_empty(kept, shares.shape[1], len(grid.resolutions), CHANNELS)
        means = shares.new_empty(len(cones), len(grid.resolutions), CHANNELS)
        gather_features(
            grid.space.arrays,
            grid.levels,
            grid.floats,
            ctx.cones,
            ctx.picks,
            ctx.each,
            means,
        )
        return means

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grid, by_means = ctx.grid, grads[0].contiguous()
        share_grads = torch.zeros_like(ctx.picks.shares)
        scatter_features(
            grid.space.arrays,
            grid.levels,
            ctx.cones,
            ctx.picks,
            ctx.each,
            by_means,
            share_grads,
            *grid.sink,
        )
        if not any(ctx.needs_input_grad[1:3]):
            return None, None, None, share_grads, None, None, None
        by_aim = by_means.new_empty(2, len(by_means), 3)
        field = (grid.space.arrays, grid.levels, grid.floats)
        aim_by_features(*field, ctx.cones, ctx.picks, by_means, by_aim)
        return None, *by_aim, share_grads, None, None, None
