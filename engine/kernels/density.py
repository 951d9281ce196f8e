"""Density as the exponential of a sum of grid levels, and its backward pass.

Each vertex holds two values. The first fades out with its level. The second fades in as the
next finer level fades out, because the mean of a density is not the mean of its opacity.
"""

from dataclasses import dataclass

import quadrants as qd
from quadrants.math import vec2, vec3, vec4
from quadrants.types import NDArray

from engine.kernels.lookup import (
    LevelArrays,
    Stencil,
    blend,
    count_tasks,
    fade,
    lanes_of,
    locate,
    share_of_work,
    spread,
    visibility,
)
from engine.kernels.runtime import Kernel
from engine.kernels.space import ConeArrays, SpaceArrays, load_cone, to_grid
from engine.kernels.types import Lanes, Static


@dataclass(frozen=True)
class DensityArrays:
    levels: LevelArrays
    table: NDArray[qd.f32, 1]
    bias: float  # log density where the table is zero


@qd.func
def channel_weights(levels: LevelArrays, footprint: float) -> tuple[Lanes, Lanes]:
    seen = visibility(levels, footprint)
    return seen, seen * (1.0 - fade(0.5 * lanes_of(levels.sizes, 1), footprint))


@qd.func
def sum_levels(field: DensityArrays, stencil: Stencil, footprint: float) -> float:
    first, second = channel_weights(field.levels, footprint)
    total = vec2(0.0)
    for level in qd.static(range(first.n)):
        if first[level] > 0:
            total += vec2(first[level], second[level]) * blend(field.table, 2, stencil, level)
    return total.sum()


@qd.func
def log_density(field: DensityArrays, point: vec3, footprint: float) -> float:
    """Log of the density per unit length of grid space, as a cone of this footprint sees it."""
    return field.bias + sum_levels(field, locate(field.levels, point), footprint)


@qd.func
def spread_levels(
    field: DensityArrays,
    gradient: NDArray[vec2, 1],
    touched: NDArray[qd.u8, 1],
    stencil: Stencil,
    footprint: float,
    own: Lanes,
    value: float,
    part: int,
    atomic: Static,
) -> None:
    """The adjoint of `sum_levels`, on a task's `own` levels."""
    first, second = channel_weights(field.levels, footprint)
    first *= own
    for level in qd.static(range(first.n)):
        if first[level] > 0:
            weights = vec2(first[level], second[level]) * value
            spread(gradient, touched, stencil, level, weights, part, atomic)


@Kernel
def scatter_density(
    space: SpaceArrays,
    field: DensityArrays,
    cones: ConeArrays,
    counts: NDArray[qd.i32, 1],
    samples: NDArray[vec4, 2],
    gradient: NDArray[vec2, 1],
    touched: NDArray[qd.u8, 1],
    writers: int,
    atomic: qd.Template,
) -> None:
    """Add to the table's gradient, from samples that hold (t, d loss / d log density, ...)."""
    rays = counts.shape[0]
    qd.loop_config(block_dim=qd.static(128 if atomic else 1))
    for task in range(count_tasks(field.levels, rays, writers, atomic)):
        own, span = share_of_work(field.levels, task, rays, writers, atomic)
        part = task % writers
        for ray in range(span[0], span[1]):
            cone = load_cone(space, cones, ray)
            for index in range(counts[ray]):
                t, value, _, _ = samples[ray, index]
                place = to_grid(space, cone, t)
                stencil = locate(field.levels, place.point)
                spread_levels(
                    field, gradient, touched, stencil, place.footprint, own, value, part, atomic
                )
