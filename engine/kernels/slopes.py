"""The gradient of log density through space, which gives normals, and its backward pass."""

import quadrants as qd
from quadrants.math import vec2, vec3
from quadrants.types import NDArray

from engine.kernels.density import DensityArrays, spread_levels, sum_levels
from engine.kernels.features import PickArrays
from engine.kernels.lookup import count_tasks, locate, share_of_work
from engine.kernels.runtime import Kernel
from engine.kernels.space import (
    ConeArrays,
    SpaceArrays,
    load_cone,
    move_to_grid,
    row_of,
    slope_to_world,
    to_grid,
)


@qd.func
def log_density_slope(field: DensityArrays, point: vec3, footprint: float) -> vec3:
    """The gradient of `log_density` with respect to the point."""
    slope = vec3(0.0)
    for axis in range(3):
        slope[axis] = sum_levels(field, locate(field.levels, point, axis), footprint)
    return slope


@Kernel
def mean_slopes(
    space: SpaceArrays,
    field: DensityArrays,
    cones: ConeArrays,
    picks: PickArrays,
    slopes: NDArray[qd.f32, 2],
) -> None:
    """Each cone's gradient of log density, averaged over its picks."""
    qd.loop_config(block_dim=64)
    for ray in range(slopes.shape[0]):
        cone = load_cone(space, cones, ray)
        total = vec3(0.0)
        for pick in range(picks.counts[ray]):
            place = to_grid(space, cone, picks.t[ray, pick])
            slope = log_density_slope(field, place.point, place.footprint)
            total += picks.shares[ray, pick] * slope_to_world(
                space, cone, picks.t[ray, pick], slope
            )
        for axis in qd.static(range(3)):
            slopes[ray, axis] = total[axis]


@Kernel
def scatter_slopes(
    space: SpaceArrays,
    field: DensityArrays,
    cones: ConeArrays,
    picks: PickArrays,
    slope_grads: NDArray[qd.f32, 2],
    gradient: NDArray[vec2, 1],
    touched: NDArray[qd.u8, 1],
    writers: int,
    atomic: qd.Template,
) -> None:
    """Add to the table's gradient, from that of the mean slopes."""
    rays = slope_grads.shape[0]
    qd.loop_config(block_dim=qd.static(128 if atomic else 1))
    for task in range(count_tasks(field.levels, rays, writers, atomic)):
        own, span = share_of_work(field.levels, task, rays, writers, atomic)
        part = task % writers
        for ray in range(span[0], span[1]):
            cone = load_cone(space, cones, ray)
            for pick in range(picks.counts[ray]):
                t, share = picks.t[ray, pick], picks.shares[ray, pick]
                place = to_grid(space, cone, t)
                by_slope = share * move_to_grid(space, cone, t, row_of(slope_grads, ray))
                for axis in range(3):
                    stencil, value = locate(field.levels, place.point, axis), by_slope[axis]
                    spread_levels(
                        field, gradient, touched, stencil, place.footprint, own, value, part, atomic
                    )
