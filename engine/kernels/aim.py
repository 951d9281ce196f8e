"""The backward pass to the cones themselves, which is how poses are refined.

Samples keep their t, and their footprints and lengths are taken as fixed.
"""

import quadrants as qd
from quadrants.math import vec3, vec4
from quadrants.types import NDArray

from engine.kernels.density import DensityArrays
from engine.kernels.features import PickArrays
from engine.kernels.lookup import LevelArrays, blend, locate, visibility
from engine.kernels.runtime import Kernel
from engine.kernels.slopes import log_density_slope
from engine.kernels.space import ConeArrays, SpaceArrays, load_cone, slope_to_world, to_grid


@qd.func
def store(grads: NDArray[qd.f32, 3], ray: int, by_origin: vec3, by_direction: vec3) -> None:
    for axis in qd.static(range(3)):
        grads[0, ray, axis] = by_origin[axis]
        grads[1, ray, axis] = by_direction[axis]


@Kernel
def aim_by_density(
    space: SpaceArrays,
    field: DensityArrays,
    cones: ConeArrays,
    counts: NDArray[qd.i32, 1],
    samples: NDArray[vec4, 2],
    grads: NDArray[qd.f32, 3],
) -> None:
    """Write the origins' gradient, then the directions'. Samples are as `scatter_density`'s."""
    qd.loop_config(block_dim=64)
    for ray in range(counts.shape[0]):
        cone = load_cone(space, cones, ray)
        by_origin, by_direction = vec3(0.0), vec3(0.0)
        for index in range(counts[ray]):
            t, by_log, _, _ = samples[ray, index]
            place = to_grid(space, cone, t)
            slope = log_density_slope(field, place.point, place.footprint)
            pull = slope_to_world(space, cone, t, slope) * (by_log * space.scale)
            by_origin += pull
            by_direction += t * pull
        store(grads, ray, by_origin, by_direction)


@Kernel
def aim_by_features(
    space: SpaceArrays,
    levels: LevelArrays,
    table: NDArray[qd.f32, 1],
    cones: ConeArrays,
    picks: PickArrays,
    mean_grads: NDArray[vec4, 2],
    grads: NDArray[qd.f32, 3],
) -> None:
    """The same, from the gradient of the mean features."""
    qd.loop_config(block_dim=64)
    for ray in range(mean_grads.shape[0]):
        cone = load_cone(space, cones, ray)
        by_origin, by_direction = vec3(0.0), vec3(0.0)
        for pick in range(picks.counts[ray]):
            t, slope = picks.t[ray, pick], vec3(0.0)
            place = to_grid(space, cone, t)
            seen = visibility(levels, place.footprint)
            for axis in range(3):
                stencil = locate(levels, place.point, axis)
                for level in range(levels.active):
                    change = blend(table, 4, stencil, level).dot(mean_grads[ray, level])
                    slope[axis] += seen[level] * change
            pull = slope_to_world(space, cone, t, slope) * (picks.shares[ray, pick] * space.scale)
            by_origin += pull
            by_direction += t * pull
        store(grads, ray, by_origin, by_direction)
