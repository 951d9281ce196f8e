"""Feature vectors read at each cone's picks and averaged, and the backward pass of that."""

from dataclasses import dataclass

import quadrants as qd
from quadrants.math import vec4
from quadrants.types import NDArray

from engine.kernels.lookup import (
    LevelArrays,
    blend,
    count_tasks,
    locate,
    share_of_work,
    spread,
    visibility,
)
from engine.kernels.runtime import Kernel
from engine.kernels.space import ConeArrays, SpaceArrays, load_cone, to_grid


@dataclass(frozen=True)
class PickArrays:
    counts: NDArray[qd.i32, 1]
    t: NDArray[qd.f32, 2]
    shares: NDArray[qd.f32, 2]


@Kernel
def gather_features(
    space: SpaceArrays,
    levels: LevelArrays,
    table: NDArray[qd.f32, 1],
    cones: ConeArrays,
    picks: PickArrays,
    each: NDArray[vec4, 3],
    means: NDArray[vec4, 2],
) -> None:
    """Write the faded features' mean by share; and each pick's, if `each` has room for them."""
    qd.loop_config(block_dim=64)
    for ray in range(means.shape[0]):
        cone = load_cone(space, cones, ray)
        for level in range(means.shape[1]):
            means[ray, level] = vec4(0.0)
        for pick in range(picks.counts[ray]):
            place = to_grid(space, cone, picks.t[ray, pick])
            stencil, share = locate(levels, place.point), picks.shares[ray, pick]
            seen = visibility(levels, place.footprint)
            for level in qd.static(range(seen.n)):
                if level < levels.active:
                    value = vec4(0.0)
                    if seen[level] > 0:
                        value = seen[level] * blend(table, 4, stencil, level)
                    if ray < each.shape[0]:
                        each[ray, pick, level] = value
                    means[ray, level] = means[ray, level] + share * value


@Kernel
def scatter_features(
    space: SpaceArrays,
    levels: LevelArrays,
    cones: ConeArrays,
    picks: PickArrays,
    each: NDArray[vec4, 3],
    mean_grads: NDArray[vec4, 2],
    share_grads: NDArray[qd.f32, 2],
    gradient: NDArray[vec4, 1],
    touched: NDArray[qd.u8, 1],
    writers: int,
    atomic: qd.Template,
) -> None:
    """From the gradient of the means, add to the table's; and write the shares', given `each`."""
    rays = mean_grads.shape[0]
    qd.loop_config(block_dim=64)
    for ray in range(qd.min(rays, each.shape[0])):
        for pick in range(picks.counts[ray]):
            total = vec4(0.0)
            for level in range(levels.active):
                total += mean_grads[ray, level] * each[ray, pick, level]
            share_grads[ray, pick] = total.sum()

    qd.loop_config(block_dim=qd.static(128 if atomic else 1))
    for task in range(count_tasks(levels, rays, writers, atomic)):
        own, span = share_of_work(levels, task, rays, writers, atomic)
        part = task % writers
        for ray in range(span[0], span[1]):
            cone = load_cone(space, cones, ray)
            for pick in range(picks.counts[ray]):
                place = to_grid(space, cone, picks.t[ray, pick])
                stencil, share = locate(levels, place.point), picks.shares[ray, pick]
                seen = own * visibility(levels, place.footprint)
                for level in qd.static(range(seen.n)):
                    if seen[level] > 0:
                        value = mean_grads[ray, level] * (seen[level] * share)
                        spread(gradient, touched, stencil, level, value, part, atomic)
