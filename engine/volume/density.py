"""The geometry core: a density field that cones are marched through, differentiably."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from engine.geometry.cones import Cones
from engine.jobs import Slices
from engine.kernels.aim import aim_by_density
from engine.kernels.density import DensityArrays, scatter_density
from engine.kernels.features import PickArrays
from engine.kernels.march import (
    MarchOutputs,
    MarchParameters,
    SampleBuffer,
    march,
    march_backward,
    march_inference,
)
from engine.kernels.occupancy import OccupancyArrays
from engine.kernels.probe import describe_samples
from engine.kernels.slopes import mean_slopes, scatter_slopes
from engine.kernels.space import ConeArrays, SpaceArrays
from engine.volume.grid import GridPyramid
from engine.volume.occupancy import Occupancy
from engine.volume.space import cone_arrays

# Samples per cone; in a deep translucent volume the last ones take longer steps. A power of two
# would put every cone's first samples in the same few sets of the cache.
SAMPLE_SLOTS = 132
_LEAST_SLOPE = 1e-3  # of log density; where it is flatter, a normal would have a huge gradient


@dataclass(frozen=True, slots=True)
class Marching:
    step: float  # in cells of the finest level in use
    step_per_footprint: float  # the step of a wide cone
    faintest: float  # a sample of less optical thickness is dropped
    darkest: float  # a cone stops once less than this share of it is left
    pick_weight: float  # a sample with this share of the opacity is surely picked
    magnified_step: float = 1.0  # the least share of a step, for cones narrower than any trained


@dataclass(frozen=True, slots=True)
class Picks:
    """A few places along each cone that stand for all it saw. Slots past `counts` are unset."""

    counts: Int[Tensor, " rays"]
    t: Float[Tensor, "rays slots"]
    shares: Float[Tensor, "rays slots"]

    @classmethod
    def at(cls, t: Float[Tensor, " rays"]) -> "Picks":
        """One for each cone."""
        places = t[:, None].contiguous()
        return cls(torch.ones_like(t, dtype=torch.int32), places, torch.ones_like(places))

    def detached(self) -> "Picks":
        return replace(self, shares=self.shares.detach())

    def __getitem__(self, index: Tensor) -> "Picks":
        return Picks(*(part.index_select(0, index) for part in (self.counts, self.t, self.shares)))


@dataclass(frozen=True, slots=True)
class Trace:
    """With w the weights of a cone's samples. All but the picks' places are differentiable.

    s is t, or in a contracted space `t / (1 + nearness * t)`.
    """

    opacity: Float[Tensor, " rays"]  # sum of w
    weighted_depth: Float[Tensor, " rays"]  # sum of w s
    distortion: Float[Tensor, " rays"]  # sum over pairs of w w' |s - s'|
    picks: Picks
    nearness: float = 0.0

    @property
    def closeness(self) -> Float[Tensor, " rays"]:
        """If contracted: 1 at the camera, 1/2 at a typical surface, and 0 if nothing stops it."""
        return self.opacity - self.weighted_depth * self.nearness

    @property
    def depth(self) -> Float[Tensor, " rays"]:
        """The t of the mean s at which a cone stops; 0 if it met nothing."""
        mean = self.weighted_depth / self.opacity.clamp_min(1e-12)
        return mean / (1 - self.nearness * mean).clamp_min(1e-4) if self.nearness else mean


@dataclass(frozen=True, slots=True)
class Samples:
    """Every sample of some cones, end to end. Lengths are in grid space."""

    cones: Int[Tensor, " samples"]  # the index of each one's cone
    t: Float[Tensor, " samples"]
    weights: Float[Tensor, " samples"]
    footprints: Float[Tensor, " samples"]  # as the levels see them
    lengths: Float[Tensor, " samples"]
    uncontracted: Float[Tensor, "2 samples"]  # the same two


class _MarchInputs(NamedTuple):
    """The leading arguments of both marching kernels."""

    space: SpaceArrays
    field: DensityArrays
    occupancy: OccupancyArrays
    parameters: MarchParameters
    cones: ConeArrays
    offsets: Tensor


class DensityField(nn.Module):
    def __init__(self, grid: GridPyramid, occupancy: Occupancy, initial_density: float) -> None:
        """The grid has two channels, and each level is twice as fine as the one before."""
        super().__init__()
        self.grid, self.occupancy = grid, occupancy
        self._bias = math.log(initial_density)

    @property
    def arrays(self) -> DensityArrays:
        return DensityArrays(self.grid.levels, self.grid.floats, self._bias)

    @property
    def finest(self) -> float:
        return self.grid.resolutions[self.grid.active - 1]

    def trace(
        self, cones: Cones, marching: Marching, offsets: Float[Tensor, "rays 2"] | None = None
    ) -> Trace:
        """March the cones, differentiably. `offsets` from 0 to 1 jitter steps and resampling.

        This allocates `SAMPLE_SLOTS` samples per cone. Without a backward pass, use
        `trace_inference`.
        """
        return self._march(cones, marching, offsets)[0]

    def trace_inference(
        self,
        cones: Cones,
        marching: Marching,
        offsets: Float[Tensor, "rays 2"] | None = None,
        resample: bool = True,
    ) -> Trace:
        """Return what `trace` does, without gradients or a sample buffer.

        With `resample` false, as for shadow rays, there are no shading samples.
        """
        outputs = _allocate_outputs(cones, marching if resample else None)
        march_inference(*self._get_march_inputs(cones, marching, offsets), outputs)
        return self._make_trace(outputs, outputs.totals, outputs.shading_weights)

    def samples(self, cones: Cones, marching: Marching, offsets: Tensor | None = None) -> Samples:
        """What `trace` meets on its way."""
        _, buffer = self._march(cones, marching, offsets)
        slots = torch.arange(SAMPLE_SLOTS, device=buffer.counts.device)
        rays, indices = (slots < buffer.counts[:, None]).nonzero(as_tuple=True)
        t, _, weights, _ = buffer.samples[rays, indices].T.contiguous()
        sizes, parameters = t.new_empty(len(t), 4), self._get_march_parameters(marching)
        if len(t):
            describe_samples(self.grid.space.arrays, parameters, cone_arrays(cones[rays]), t, sizes)
        footprints, lengths = sizes.T[:2].contiguous()
        return Samples(rays, t, weights, footprints, lengths, sizes.T[2:])

    def normals(
        self, cones: Cones, picks: Picks, least_footprint: float = 0.0
    ) -> Float[Tensor, "rays 3"]:
        """Unit vectors down the slope of density, at each cone's footprint; 0 with no picks.

        They are differentiable by the density, but not by the picks' shares.
        """
        space = self.grid.space.arrays
        space = replace(space, narrowest=max(space.narrowest, least_footprint))
        places = PickArrays(picks.counts, picks.t, picks.shares.detach())
        slopes = _Slopes.apply(self.grid.table, self, space, cone_arrays(cones), places)
        return -F.normalize(slopes, dim=-1, eps=_LEAST_SLOPE)

    def prune(self, least_density: float) -> Slices[None]:
        return self.occupancy.refresh(self.arrays, self.finest, least_density)

    def _march(
        self, cones: Cones, marching: Marching, offsets: Tensor | None
    ) -> tuple[Trace, SampleBuffer]:
        outputs = _allocate_outputs(cones, marching)
        buffer = SampleBuffer(
            counts=torch.empty_like(outputs.shading_counts),
            samples=cones.radii.new_empty(len(cones), SAMPLE_SLOTS, 4),
        )
        differentiable = (self.grid.table, cones.origins, cones.directions)
        inputs = self._get_march_inputs(cones, marching, offsets)
        totals, shading_weights = _March.apply(*differentiable, self.grid, inputs, outputs, buffer)
        return self._make_trace(outputs, totals, shading_weights), buffer

    def _get_march_parameters(self, marching: Marching) -> MarchParameters:
        return MarchParameters(
            min_step=marching.step / self.finest,
            step_per_footprint=marching.step_per_footprint,
            min_step_scale=marching.magnified_step,
            min_optical_depth=marching.faintest,
            min_transmittance=marching.darkest,
            shading_weight_threshold=marching.pick_weight,
            max_sample_count=SAMPLE_SLOTS,
        )

    def _get_march_inputs(
        self, cones: Cones, marching: Marching, offsets: Tensor | None
    ) -> _MarchInputs:
        return _MarchInputs(
            self.grid.space.arrays,
            self.arrays,
            self.occupancy.arrays,
            self._get_march_parameters(marching),
            cone_arrays(cones),
            cones.radii.new_full((len(cones), 2), 0.5) if offsets is None else offsets,
        )

    def _make_trace(self, outputs: MarchOutputs, totals: Tensor, shading_weights: Tensor) -> Trace:
        opacity, weighted_depth, distortion = totals.unbind(dim=-1)
        picks = Picks(outputs.shading_counts, outputs.shading_t, shading_weights)
        return Trace(opacity, weighted_depth, distortion, picks, self.grid.space.nearness)


def _allocate_outputs(cones: Cones, marching: Marching | None) -> MarchOutputs:
    """Return uninitialised outputs, with room for the shading samples of `marching`, if any."""
    ray_count, new_empty = len(cones), cones.radii.new_empty
    slot_count = 0 if marching is None else math.ceil(1 / marching.pick_weight) + 1
    return MarchOutputs(
        totals=new_empty(ray_count, 3),
        shading_counts=new_empty(ray_count, dtype=torch.int32),
        shading_t=new_empty(ray_count, slot_count),
        shading_weights=new_empty(ray_count, slot_count),
    )


class _March(torch.autograd.Function):
    """The table is an input only so that backward runs; its gradient goes to the grid."""

    @staticmethod
    def forward(
        ctx: Any,
        _table: Tensor,
        _origins: Tensor,
        _directions: Tensor,
        grid: GridPyramid,
        inputs: _MarchInputs,
        outputs: MarchOutputs,
        buffer: SampleBuffer,
    ) -> tuple[Tensor, Tensor]:
        ctx.grid, ctx.inputs, ctx.outputs, ctx.buffer = grid, inputs, outputs, buffer
        march(*inputs, outputs, buffer)
        # Aliases: autograd marks what is returned, and kernels want unmarked tensors.
        return outputs.totals.detach(), outputs.shading_weights.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, buffer = ctx.inputs, ctx.buffer
        march_backward(inputs.space, ctx.outputs, buffer, *(grad.contiguous() for grad in grads))
        arguments = (inputs.space, inputs.field, inputs.cones, buffer.counts, buffer.samples)
        scatter_density(*arguments, *ctx.grid.sink)
        if not any(ctx.needs_input_grad[1:3]):
            return (None,) * 7
        aim_by_density(*arguments, grad_rays := buffer.samples.new_empty(2, len(buffer.counts), 3))
        return None, *grad_rays, *(None,) * 4


class _Slopes(torch.autograd.Function):
    """As with `_March`, the gradient goes to the grid."""

    @staticmethod
    def forward(
        ctx: Any,
        _table: Tensor,
        field: DensityField,
        space: SpaceArrays,
        cones: ConeArrays,
        picks: PickArrays,
    ) -> Tensor:
        ctx.grid, ctx.inputs = field.grid, (space, field.arrays, cones, picks)
        slopes = field.grid.table.new_empty(len(picks.counts), 3)
        mean_slopes(*ctx.inputs, slopes)
        return slopes

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, ...]:
        grid = ctx.grid
        scatter_slopes(*ctx.inputs, grads[0].contiguous(), *grid.sink)
        return (None,) * 5
