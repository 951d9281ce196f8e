"""Reporting what the other kernels decide, for a user who inspects a cone."""

import quadrants as qd
from quadrants.types import NDArray

from engine.kernels.lookup import LevelArrays, visibility
from engine.kernels.march import MarchParameters, compute_step_length, compute_step_scale
from engine.kernels.runtime import Kernel
from engine.kernels.space import (
    ConeArrays,
    SpaceArrays,
    load_cone,
    narrowing_by,
    span,
    squeeze_at,
    time_for,
    to_grid,
)


@Kernel
def describe_samples(
    space: SpaceArrays,
    parameters: MarchParameters,
    cones: ConeArrays,
    t: NDArray[qd.f32, 1],
    sizes: NDArray[qd.f32, 2],
) -> None:
    """The footprint and the step length of one sample on each cone; then both, uncontracted."""
    for ray in range(t.shape[0]):
        cone = load_cone(space, cones, ray)
        step_scale = compute_step_scale(
            space, parameters, cone, span(space, cone, cones.near[ray], cones.far[ray], 0.0)
        )
        place = to_grid(space, cone, t[ray])
        length, narrowing = compute_step_length(parameters, place.footprint) * step_scale, 1.0
        if space.nearness > 0:
            narrowing = narrowing_by(
                squeeze_at(cone.origin + t[ray] * cone.direction), cone, place.pace
            )
        sizes[ray, 0] = place.footprint
        sizes[ray, 1] = length
        sizes[ray, 2] = place.footprint / narrowing
        sizes[ray, 3] = time_for(place, length) / cone.pace


@Kernel
def level_gains(
    levels: LevelArrays, footprints: NDArray[qd.f32, 1], gains: NDArray[qd.f32, 2]
) -> None:
    for sample, level in qd.ndrange(footprints.shape[0], levels.active):
        gains[sample, level] = visibility(levels, footprints[sample])[level]
