"""Trilinear reads and writes on a grid pyramid.

All levels share one table. Vertex (x, y, z) of a level is entry
`offset + ((x + y * stride_y + z * stride_z) & mask)`, which is a dense array when the mask
is all ones and a hash otherwise. Either way x-neighbours are adjacent, so a cell's eight
corners are four *rows* of two entries.

Entries and weights are worked out for all levels at once, each in a *lane* of a vector. On a CPU
that costs about what one level would.
"""

from dataclasses import dataclass
from typing import Any

import quadrants as qd
from quadrants.math import ivec2, ivec4, vec3, vec4
from quadrants.types import NDArray

from engine.kernels.types import IntLanes, Lanes, Static


@dataclass(frozen=True)
class LevelArrays:
    """Both arrays are vectors of lanes, end to end."""

    layout: NDArray[qd.i32, 1]  # offset, stride_y, stride_z, mask
    # Cells per unit length, and the footprint at which the level has faded out.
    sizes: NDArray[qd.f32, 1]
    active: int  # how many levels are in use; training adds the finer ones as it goes


@qd.dataclass
class Stencil:
    """The rows of the cells around a point, their weights, and those of a row's two ends."""

    row_0: IntLanes
    row_1: IntLanes
    row_2: IntLanes
    row_3: IntLanes
    weight_0: Lanes
    weight_1: Lanes
    weight_2: Lanes
    weight_3: Lanes
    low: Lanes
    high: Lanes


@qd.func
def run_of(array: NDArray, first: int, count: Static) -> Any:
    """Neighbouring numbers as a vector. A dataclass cannot hold a tensor of vectors."""
    return qd.Vector([array[first + each] for each in qd.static(range(count))])


@qd.func
def lanes_of(array: NDArray, which: Static) -> Any:
    return run_of(array, which * 8, 8)


@qd.func
def fade(cutoffs: Lanes, footprint: float) -> Lanes:
    """How much of a level a cone sees: all of it up to half the cutoff, none past it."""
    return qd.min(qd.max(cutoffs * (1.0 / footprint) - 1.0, 0.0), 1.0)


@qd.func
def visibility(levels: LevelArrays, footprint: float) -> Lanes:
    """`fade`, except that the coarsest level always shows, and those not in use never."""
    numbers = Lanes(0, 1, 2, 3, 4, 5, 6, 7)
    seen = qd.min(fade(lanes_of(levels.sizes, 1), footprint), float(levels.active) - numbers)
    return qd.max(seen, qd.max(1.0 - numbers, 0.0))


@qd.func
def along_axis(levels: LevelArrays, at: float, slope: bool) -> tuple[IntLanes, Lanes, Lanes]:
    """The vertex before a coordinate, its weight, and the next one's."""
    resolutions = lanes_of(levels.sizes, 0)
    scaled = resolutions * at
    # A cast would go lane by lane. From 2**23, a float's low bits are the whole number itself.
    raised = qd.floor(scaled) + 8388608.0
    before = IntLanes([qd.bit_cast(raised[level], qd.i32) for level in qd.static(range(raised.n))])
    high = scaled - qd.floor(scaled)
    low = 1.0 - high
    if slope:
        low, high = 0.0 - resolutions, resolutions
    return before & 0xFFFFF, low, high


@qd.func
def locate(levels: LevelArrays, point: vec3, slope_axis: int = -1) -> Stencil:
    """To interpolate with; or given an axis, to take the derivative of that along it."""
    x, low, high = along_axis(levels, point.x, slope_axis == 0)
    y, low_y, high_y = along_axis(levels, point.y, slope_axis == 1)
    z, low_z, high_z = along_axis(levels, point.z, slope_axis == 2)
    stride_y, stride_z = lanes_of(levels.layout, 1), lanes_of(levels.layout, 2)
    # Entries that are known to be far from overflow let the compiler read a row in one load.
    offset, mask = lanes_of(levels.layout, 0) & 0x7FFFFFF, lanes_of(levels.layout, 3) & 0x7FFFFFF
    first = x + y * stride_y + z * stride_z  # on a hashed level this wraps
    return Stencil(
        offset + (first & mask),
        offset + ((first + stride_y) & mask),
        offset + ((first + stride_z) & mask),
        offset + ((first + stride_y + stride_z) & mask),
        low_y * low_z,
        high_y * low_z,
        low_y * high_z,
        high_y * high_z,
        low,
        high,
    )


@qd.func
def rows_of(stencil: Stencil, level: Static) -> tuple[ivec4, vec4]:
    s = stencil
    return (
        ivec4(s.row_0[level], s.row_1[level], s.row_2[level], s.row_3[level]),
        vec4(s.weight_0[level], s.weight_1[level], s.weight_2[level], s.weight_3[level]),
    )


@qd.func
def joined(low: Static, high: Static) -> Any:
    """A row's two entries as one vector."""
    return qd.Vector([end[channel] for end in (low, high) for channel in qd.static(range(low.n))])


@qd.func
def halves(row: Static) -> tuple[Any, Any]:
    half = qd.static(row.n // 2)
    low = qd.Vector([row[channel] for channel in qd.static(range(half))])
    return low, qd.Vector([row[half + channel] for channel in qd.static(range(half))])


@qd.func
def blend(table: NDArray[qd.f32, 1], channels: Static, stencil: Stencil, level: Static) -> Any:
    """The weighted sum of a cell's corners, from a flattened table."""
    rows, weights = rows_of(stencil, level)
    total = run_of(table, rows[0] * channels, 2 * channels) * weights[0]
    for row in qd.static(range(1, 4)):
        total += run_of(table, rows[row] * channels, 2 * channels) * weights[row]
    low, high = halves(total)
    return low * stencil.low[level] + high * stencil.high[level]


@qd.func
def spread(
    gradient: NDArray,
    touched: NDArray[qd.u8, 1],
    stencil: Stencil,
    level: Static,
    value: Static,
    part: int,
    atomic: Static,
) -> None:
    """The adjoint of `blend`. Also flags each block of 16 floats that it adds to.

    With atomic adds it covers only one float of each row, which `part` names.
    """
    rows, weights = rows_of(stencil, level)
    ends = joined(value * stencil.low[level], value * stencil.high[level])
    if qd.static(atomic):
        own = 0.0
        for each in qd.static(range(ends.n)):
            own = qd.select(each == part, ends[each], own)
        for row in qd.static(range(4)):
            entry = rows[row] + part // qd.static(value.n)
            # `+=` is not atomic in Quadrants, and would lose other threads' gradients.
            qd.atomic_add(gradient[entry][part % qd.static(value.n)], own * weights[row])
            touched[(entry * qd.static(value.n)) >> 4] = qd.u8(1)
    else:
        for row in qd.static(range(4)):
            entry = rows[row]
            sums = joined(gradient[entry], gradient[entry + 1]) + ends * weights[row]
            gradient[entry], gradient[entry + 1] = halves(sums)
            for side in qd.static(range(2)):
                touched[((entry + side) * qd.static(value.n)) >> 4] = qd.u8(1)


@qd.func
def count_tasks(levels: LevelArrays, rays: int, writers: int, atomic: Static) -> int:
    return rays * writers if qd.static(atomic) else qd.min(writers, levels.active)


@qd.func
def share_of_work(
    levels: LevelArrays, task: int, rays: int, writers: int, atomic: Static
) -> tuple[Lanes, ivec2]:
    """Which levels a scatter task covers, as ones and zeros; and its range of rays.

    With atomic adds, the `writers` share a ray, one for each float of a row: a GPU serves
    neighbouring threads' adds to neighbouring floats as one. Without, each has whole levels, so no
    two write the same entry, and the sums do not depend on how many there are.
    """
    own, first, last = Lanes(1.0), task // writers, task // writers + 1
    if qd.static(not atomic):
        first, last = 0, rays
        for level in qd.static(range(own.n)):
            # Dealt out to and fro from the finest, which is the slowest.
            turn = (levels.active - 1 - level) % (2 * writers)
            own[level] = float(qd.min(turn, 2 * writers - 1 - turn) == task)
    return own, ivec2(first, last)
