"""Empty-space skipping: which cells hold density, and how far the others are from one."""

from dataclasses import dataclass

import quadrants as qd
from quadrants.math import vec3
from quadrants.types import NDArray

from engine.kernels.density import DensityArrays, log_density
from engine.kernels.quick import larger, smaller
from engine.kernels.runtime import Kernel
from engine.kernels.space import (
    ConeArrays,
    Place,
    SpaceArrays,
    cell_of,
    load_cone,
    row_of,
    span,
    to_grid,
)


@dataclass(frozen=True)
class OccupancyArrays:
    clearance: NDArray[qd.u8, 3]  # chessboard distance to an occupied cell, in cells
    resolution: float  # cells per unit length
    reach: float  # how far a cone sees to each side, in footprints


@qd.func
def free_cells(occupancy: OccupancyArrays, point: vec3, footprint: float) -> int:
    """How many lie empty all round a cone's own. Negative if it is touching something."""
    cell = cell_of(point * occupancy.resolution)
    clearance = qd.cast(occupancy.clearance[cell.x, cell.y, cell.z], qd.i32)
    return clearance - 1 - int(occupancy.reach * footprint * occupancy.resolution)


@qd.func
def cells_ahead(space: SpaceArrays, occupancy: OccupancyArrays, place: Place, free: int) -> float:
    """How far a cone can go and meet nothing: out of its own cell, then across the `free` ones."""
    scaled = place.point * occupancy.resolution
    within = scaled - qd.floor(scaled)
    per_cell = 1.0 / larger(larger(place.heading, 0.0 - place.heading), vec3(1e-6))
    out = qd.select(place.heading > 0.0, 1.0 - within, within) * per_cell
    # A contracted cone bends, so it may come to go straight along an axis.
    slant = qd.select(space.nearness > 0, 1.0, smaller(smaller(per_cell.x, per_cell.y), per_cell.z))
    return smaller(smaller(out.x, out.y), out.z) + free * slant


@Kernel
def first_touch(
    space: SpaceArrays, occupancy: OccupancyArrays, cones: ConeArrays, widths: NDArray[qd.f32, 1]
) -> None:
    """Each cone's true width where any part of it may first meet density; -1 if none can."""
    qd.loop_config(block_dim=64)
    for ray in range(widths.shape[0]):
        cone = load_cone(space, cones, ray)
        corner = 0.71 * cone.widening  # from the axis to a corner of the square, per unit of t
        farthest = (cone.origin.norm() + cone.extent.norm()) * cone.pace
        start, end = span(space, cone, cones.near[ray], cones.far[ray], corner * farthest)
        width, travelled = -1.0, 0.0
        while width < 0 and travelled < end - start:
            t = start + travelled
            point = to_grid(space, cone, t).point
            outside = (cone.origin + t * cone.direction - point).norm()
            free = (
                qd.max(free_cells(occupancy, point, 0.0) / occupancy.resolution, outside - 1e-3)
                - corner * t
            )
            if free < 0:
                width = cone.widening * t
            travelled += qd.max(free, 0.5 / occupancy.resolution, 0.25 * corner * t) * cone.pace
        widths[ray] = width


@Kernel
def find_occupied(
    space: SpaceArrays,
    field: DensityArrays,
    cells: NDArray[qd.f32, 2],
    resolution: float,
    divisions: int,
    threshold: float,
    occupied: NDArray[qd.u8, 1],
) -> None:
    """Whether log density passes the threshold on a lattice of `divisions` across each cell."""
    side = divisions + 1
    qd.loop_config(block_dim=128)
    for index in range(cells.shape[0]):
        found = False
        for z, y, x in qd.ndrange(side, side, side):
            if not found:
                point = (
                    row_of(cells, index) + vec3(float(x), float(y), float(z)) / divisions
                ) / resolution
                inside = qd.min(point, row_of(space.frame, 1))
                found = log_density(field, inside, space.narrowest) > threshold
        occupied[index] = qd.cast(found, qd.u8)


@Kernel
def widen_clearance(before: NDArray[qd.u8, 3], after: NDArray[qd.u8, 3]) -> None:
    """One axis, the middle one, of the separable chessboard distance transform."""
    length = before.shape[1]
    qd.loop_config(block_dim=16)
    for outer, inner in qd.ndrange(before.shape[0], before.shape[2]):
        for middle in range(length):
            best = qd.cast(before[outer, middle, inner], qd.i32)
            gap = 1
            while gap < best:
                below = qd.cast(before[outer, qd.max(middle - gap, 0), inner], qd.i32)
                above = qd.cast(before[outer, qd.min(middle + gap, length - 1), inner], qd.i32)
                best = qd.min(best, qd.max(gap, qd.min(below, above)))
                gap += 1
            after[outer, middle, inner] = qd.cast(best, qd.u8)
