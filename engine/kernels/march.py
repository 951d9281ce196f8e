"""Marching cones through density, and the backward pass of that.

A sample has `weight = transmittance * (1 - exp(-optical_depth))`. A few shading samples per cone
are resampled from all of them, for colour. `march` stores every sample for the backward pass, and
`march_inference` stores none; both take their steps with `advance`.
"""

from dataclasses import dataclass

import quadrants as qd
from quadrants.math import vec2, vec3, vec4
from quadrants.types import NDArray

from engine.kernels.density import DensityArrays, log_density
from engine.kernels.occupancy import OccupancyArrays, cells_ahead, free_cells
from engine.kernels.quick import exp, larger
from engine.kernels.runtime import Kernel
from engine.kernels.space import (
    Cone,
    ConeArrays,
    SpaceArrays,
    load_cone,
    remoteness,
    row_of,
    span,
    time_for,
    to_grid,
)
from engine.kernels.types import Static


@dataclass(frozen=True)
class MarchParameters:
    min_step: float  # in grid space
    step_per_footprint: float
    min_step_scale: float  # the smallest fraction of a step that a magnifying cone takes
    min_optical_depth: float  # below which a sample is dropped
    min_transmittance: float  # below which the march ends
    shading_weight_threshold: float  # a sample with this fraction of the opacity is always shaded
    max_sample_count: int


@dataclass(frozen=True)
class MarchOutputs:
    totals: NDArray[qd.f32, 2]  # sums of w, of w s, and of w w' |s - s'|, for warped distance s
    shading_counts: NDArray[qd.i32, 1]
    shading_t: NDArray[qd.f32, 2]
    shading_weights: NDArray[qd.f32, 2]  # they sum to 1 along a cone


@dataclass(frozen=True)
class SampleBuffer:
    counts: NDArray[qd.i32, 1]
    # t, optical depth, weight, and d shading weight / d weight, which is 0 if it is not shaded.
    samples: NDArray[qd.f32, 3]


@qd.dataclass
class MarchState:
    t_start: float
    t_end: float
    step_scale: float
    # Measured from `t_start`, so that a step is never lost to rounding on a distant camera.
    t_offset: float
    sample_count: int
    transmittance: float
    opacity: float
    weighted_distance: float
    distortion: float


@qd.dataclass
class Resampler:
    """Systematic resampling: a sample is kept with probability `weight / threshold`."""

    threshold: float
    phase: float  # from 0 to 1; a sample is kept when its probability carries this past 1
    count: int
    total_weight: float


@qd.func
def load_sample(buffer: SampleBuffer, ray: int, index: int) -> vec4:
    return vec4([buffer.samples[ray, index, part] for part in qd.static(range(4))])


@qd.func
def compute_step_length(parameters: MarchParameters, footprint: float) -> float:
    return larger(parameters.min_step, parameters.step_per_footprint * footprint)


@qd.func
def compute_step_scale(
    space: SpaceArrays, parameters: MarchParameters, cone: Cone, t_range: vec2
) -> float:
    """Under 1 for a magnifying cone: training's steps would show as beads along thin parts."""
    t = 0.5 * t_range.sum()
    if space.nearness > 0:
        t = 1.0 / space.nearness
    width = cone.widening * t / space.narrowest
    return qd.min(qd.max(1.25 * width, parameters.min_step_scale), 1.0)


@qd.func
def start_march(
    space: SpaceArrays, parameters: MarchParameters, cone: Cone, bounds: vec2, jitter: float
) -> MarchState:
    """Return the state at `jitter` steps inside the box, between `bounds` (near, far)."""
    t_range = span(space, cone, bounds.x, bounds.y, 0.0)
    position = to_grid(space, cone, t_range.x)
    step_scale = compute_step_scale(space, parameters, cone, t_range)
    step = compute_step_length(parameters, position.footprint) * step_scale
    t_offset = time_for(position, jitter * step)
    return MarchState(t_range.x, t_range.y, step_scale, t_offset, 0, 1.0, 0.0, 0.0, 0.0)


@qd.func
def can_advance(parameters: MarchParameters, state: Static, max_sample_count: int) -> bool:
    return (
        state.t_offset < state.t_end - state.t_start
        and state.transmittance > parameters.min_transmittance
        and state.sample_count < max_sample_count
    )


@qd.func
def advance(
    space: SpaceArrays,
    field: DensityArrays,
    occupancy: OccupancyArrays,
    parameters: MarchParameters,
    cone: Cone,
    state: Static,
) -> vec3:
    """Move `state` on by one sample or one skip. Return (t, optical depth, weight).

    The weight is 0 if there is no sample.
    """
    t, optical_depth, weight = state.t_start + state.t_offset, 0.0, 0.0
    position = to_grid(space, cone, t)
    length = compute_step_length(parameters, position.footprint) * state.step_scale
    free_cell_count = free_cells(occupancy, position.point, position.footprint)
    if free_cell_count >= 0:
        # Whole steps, so that samples do not line up with the cells.
        skip = cells_ahead(space, occupancy, position, free_cell_count)
        length *= qd.floor(skip / (length * occupancy.resolution)) + 1.0
    else:
        if 4 * state.sample_count >= 3 * parameters.max_sample_count:
            # In a deep translucent volume, stretch the remaining samples over the rest of the ray.
            remaining = qd.select(space.nearness > 0, 0.3, (state.t_end - t) / position.pace)
            length = qd.max(length, remaining / (parameters.max_sample_count - state.sample_count))
        optical_depth = exp(log_density(field, position.point, position.footprint)) * length
        if optical_depth > parameters.min_optical_depth * state.step_scale:
            weight = state.transmittance * (1.0 - exp(0.0 - optical_depth))
            if state.transmittance - weight <= parameters.min_transmittance:
                # The last sample takes all the remaining transmittance, so solids are opaque.
                weight, optical_depth = state.transmittance, 0.0
            distance = remoteness(space, t)
            state.distortion += 2.0 * weight * (distance * state.opacity - state.weighted_distance)
            state.opacity += weight
            state.weighted_distance += weight * distance
            state.transmittance -= weight
            state.sample_count += 1
    state.t_offset += time_for(position, length)
    return vec3(t, optical_depth, weight)


@qd.func
def resample(outputs: MarchOutputs, ray: int, resampler: Static, t: float, weight: float) -> float:
    """Offer a sample for shading. Return its unnormalised shading weight, or 0 if it is skipped."""
    shading_weight = 0.0
    resampler.phase += qd.min(weight / resampler.threshold, 1.0)
    if resampler.phase >= 1.0 and resampler.count < outputs.shading_t.shape[1]:
        shading_weight = qd.max(weight, resampler.threshold)
        outputs.shading_t[ray, resampler.count] = t
        outputs.shading_weights[ray, resampler.count] = shading_weight
        resampler.phase -= 1.0
        resampler.count += 1
        resampler.total_weight += shading_weight
    return shading_weight


@qd.func
def finish_march(outputs: MarchOutputs, ray: int, state: Static, resampler: Static) -> None:
    """Store the totals, and normalise the shading weights."""
    outputs.totals[ray, 0] = state.opacity
    outputs.totals[ray, 1] = state.weighted_distance
    outputs.totals[ray, 2] = state.distortion
    outputs.shading_counts[ray] = resampler.count
    for index in range(resampler.count):
        outputs.shading_weights[ray, index] /= resampler.total_weight


@Kernel
def march(
    space: SpaceArrays,
    field: DensityArrays,
    occupancy: OccupancyArrays,
    parameters: MarchParameters,
    cones: ConeArrays,
    offsets: NDArray[vec2, 1],
    outputs: MarchOutputs,
    buffer: SampleBuffer,
) -> None:
    """Fill `outputs` and `buffer`. `offsets`, from 0 to 1, jitter the steps and the resampling."""
    qd.loop_config(block_dim=64)
    for ray in range(offsets.shape[0]):
        cone, bounds = load_cone(space, cones, ray), vec2(cones.near[ray], cones.far[ray])
        state = start_march(space, parameters, cone, bounds, offsets[ray].x)
        while can_advance(parameters, state, parameters.max_sample_count):
            index = state.sample_count
            sample = advance(space, field, occupancy, parameters, cone, state)
            if state.sample_count > index:
                for part in qd.static(range(3)):
                    buffer.samples[ray, index, part] = sample[part]
        buffer.counts[ray] = state.sample_count
        threshold = parameters.shading_weight_threshold * state.opacity
        resampler = Resampler(threshold, offsets[ray].y, 0, 0.0)
        for index in range(state.sample_count):
            t, weight = buffer.samples[ray, index, 0], buffer.samples[ray, index, 2]
            shading_weight = resample(outputs, ray, resampler, t, weight)
            buffer.samples[ray, index, 3] = qd.select(
                shading_weight > 0, shading_weight / weight, 0.0
            )
        for index in range(state.sample_count):
            buffer.samples[ray, index, 3] /= resampler.total_weight
        finish_march(outputs, ray, state, resampler)


@Kernel
def march_inference(
    space: SpaceArrays,
    field: DensityArrays,
    occupancy: OccupancyArrays,
    parameters: MarchParameters,
    cones: ConeArrays,
    offsets: NDArray[vec2, 1],
    outputs: MarchOutputs,
) -> None:
    """Fill `outputs` as `march` does, with no sample buffer.

    The resampling threshold is a fraction of the final opacity, so the first pass assumes an opaque
    cone. A translucent one is marched again, from its first sample to its last. Shadow rays, whose
    `outputs` have no columns for shading samples, always take one pass.
    """
    qd.loop_config(block_dim=64)
    for ray in range(offsets.shape[0]):
        cone, bounds = load_cone(space, cones, ray), vec2(cones.near[ray], cones.far[ray])
        start = start_march(space, parameters, cone, bounds, offsets[ray].x)
        opacity, max_sample_count = 1.0, parameters.max_sample_count
        for pass_index in range(2):
            state = start
            threshold = parameters.shading_weight_threshold * opacity
            resampler = Resampler(threshold, offsets[ray].y, 0, 0.0)
            while can_advance(parameters, state, max_sample_count):
                if state.sample_count == 0:
                    start.t_offset = state.t_offset
                t, _, weight = advance(space, field, occupancy, parameters, cone, state)
                if weight > 0:
                    resample(outputs, ray, resampler, t, weight)
            is_translucent = state.opacity > 0 and state.transmittance > 0
            if pass_index == 1 or not is_translucent or outputs.shading_t.shape[1] == 0:
                finish_march(outputs, ray, state, resampler)
                break
            opacity, max_sample_count = state.opacity, state.sample_count


@Kernel
def march_backward(
    space: SpaceArrays,
    outputs: MarchOutputs,
    buffer: SampleBuffer,
    grad_totals: NDArray[qd.f32, 2],
    grad_shading_weights: NDArray[qd.f32, 2],
) -> None:
    """Replace each sample's optical depth by the loss's derivative by its log density."""
    qd.loop_config(block_dim=64)
    for ray in range(grad_totals.shape[0]):
        opacity, weighted_distance, _ = row_of(outputs.totals, ray)
        grad_opacity, grad_distance, grad_distortion = row_of(grad_totals, ray)
        shading_index = outputs.shading_counts[ray]
        mean_grad_shading = 0.0
        for index in range(shading_index):
            shading_weight = outputs.shading_weights[ray, index]
            mean_grad_shading += grad_shading_weights[ray, index] * shading_weight
        # Sums over the samples behind the current one.
        opacity_behind, distance_behind, loss_behind = 0.0, 0.0, 0.0
        for reverse_index in range(buffer.counts[ray]):
            index = buffer.counts[ray] - 1 - reverse_index
            t, optical_depth, weight, shading_derivative = load_sample(buffer, ray, index)
            distance = remoteness(space, t)
            gaps = distance * (opacity - 2.0 * opacity_behind) - (
                weighted_distance - 2.0 * distance_behind
            )
            grad_weight = grad_opacity + grad_distance * distance + grad_distortion * 2.0 * gaps
            if shading_derivative > 0:
                shading_index -= 1
                grad_shading = grad_shading_weights[ray, shading_index] - mean_grad_shading
                grad_weight += shading_derivative * grad_shading
            transmittance_after = qd.max(1.0 - opacity, 0.0) + opacity_behind
            grad_optical_depth = transmittance_after * grad_weight - loss_behind
            buffer.samples[ray, index, 1] = optical_depth * grad_optical_depth
            opacity_behind += weight
            distance_behind += weight * distance
            loss_behind += weight * grad_weight
