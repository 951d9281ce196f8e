"""From the world to the grids: the one mapping that every kernel goes through.

Grid space is a box, scaled so that its longest side is 1. A *footprint* is the width of a cone
there. `t` is the parameter along a cone: `origin + t * direction`.

A *contracted* space is a cube. A ball half as wide is mapped as it is, and a point m of its radii
out goes to 2 - 1 / m (mip-NeRF 360, eq. 10), so all the world fits.
"""

from dataclasses import dataclass

import quadrants as qd
from quadrants.math import ivec3, vec2, vec3
from quadrants.types import NDArray

from engine.kernels.quick import larger, smaller


@dataclass(frozen=True)
class SpaceArrays:
    # The box's lower corner in the world; its upper in grid space; then a matrix that turns the
    # world into line with the grid, which is the identity unless poses are refined.
    frame: NDArray[qd.f32, 2]
    scale: float  # grid lengths per world length, before contraction
    narrowest: float  # the range of footprints that training covers
    widest: float
    nearness: float  # if contracted, 1 over the t of a typical surface; otherwise 0


@dataclass(frozen=True)
class ConeArrays:
    origins: NDArray[qd.f32, 2]
    directions: NDArray[qd.f32, 2]
    radii: NDArray[qd.f32, 1]
    near: NDArray[qd.f32, 1]
    far: NDArray[qd.f32, 1]


@qd.dataclass
class Cone:
    """One cone, read from memory once, with the box's lower corner at 0 and its scale."""

    origin: vec3
    direction: vec3
    widening: float  # footprint per unit of t
    pace: float  # t per unit of length
    heading: vec3  # the direction, of unit length
    extent: vec3


@qd.dataclass
class Place:
    point: vec3
    footprint: float
    heading: vec3
    pace: float
    easing: float  # how quickly contraction is slowing it, per unit of length


@qd.dataclass
class Squeeze:
    """The contraction at a point: what it multiplies lengths by."""

    outward: vec3
    around: float
    along: float
    radii: float  # m, or 1 inside the ball


@qd.func
def row_of(array: NDArray[qd.f32, 2], index: int) -> vec3:
    return vec3(array[index, 0], array[index, 1], array[index, 2])


@qd.func
def cell_of(scaled: vec3) -> ivec3:
    return ivec3(int(scaled.x), int(scaled.y), int(scaled.z))


@qd.func
def turned(space: SpaceArrays, vector: vec3) -> vec3:
    x, y, z = row_of(space.frame, 2), row_of(space.frame, 3), row_of(space.frame, 4)
    return vec3(x.dot(vector), y.dot(vector), z.dot(vector))


@qd.func
def load_cone(space: SpaceArrays, cones: ConeArrays, ray: int) -> Cone:
    direction = turned(space, row_of(cones.directions, ray)) * space.scale
    pace = qd.rsqrt(direction.norm_sqr())
    return Cone(
        turned(space, row_of(cones.origins, ray) - row_of(space.frame, 0)) * space.scale,
        direction,
        # A disc of radius r has the variance of a square of side sqrt(3) r.
        1.7320508 * cones.radii[ray] * space.scale,
        pace,
        direction * pace,
        row_of(space.frame, 1),
    )


@qd.func
def span(space: SpaceArrays, cone: Cone, near: float, far: float, margin: float) -> vec2:
    """The part of [near, far] within `margin` of the box; empty if it ends before it starts."""
    start, end = near, far
    reach = qd.select(space.nearness > 0, 100.0, margin)  # farther is within a cell of infinity
    for axis in qd.static(range(3)):
        along = cone.direction[axis]
        inverse = 1.0 / qd.select(qd.abs(along) < 1e-20, 1e-20, along)
        to_lower = (-reach - cone.origin[axis]) * inverse
        to_upper = (cone.extent[axis] + reach - cone.origin[axis]) * inverse
        start = larger(start, smaller(to_lower, to_upper))
        end = smaller(end, larger(to_lower, to_upper))
    return vec2(start, end)


@qd.func
def squeeze_at(point: vec3) -> Squeeze:
    offset = 4.0 * (point - 0.5)
    radii = qd.sqrt(qd.max(offset.norm_sqr(), 1.0))
    inverse = 1.0 / radii
    return Squeeze(offset * inverse, (2.0 - inverse) * inverse, inverse * inverse, radii)


@qd.func
def squeezed(squeeze: Squeeze, vector: vec3) -> vec3:
    """Times the contraction's Jacobian, which is symmetric."""
    outward = (squeeze.along - squeeze.around) * squeeze.outward.dot(vector)
    return squeeze.around * vector + outward * squeeze.outward


@qd.func
def narrowing_by(squeeze: Squeeze, cone: Cone, pace: float) -> float:
    """A slice of a cone changes in volume and in length, which leaves its cross-section."""
    return squeeze.around * qd.sqrt(squeeze.along * pace / cone.pace)


@qd.func
def to_grid(space: SpaceArrays, cone: Cone, t: float) -> Place:
    """A cone at t. Its footprint is held to the trained range: the levels know no other."""
    point, footprint = cone.origin + t * cone.direction, cone.widening * t
    heading, pace, easing = cone.heading, cone.pace, 0.0
    if space.nearness > 0:
        squeeze = squeeze_at(point)
        if squeeze.radii > 1.0:
            point = 0.5 + (point - 0.5) * squeeze.around
            velocity = squeezed(squeeze, cone.direction)
            pace = qd.rsqrt(velocity.norm_sqr())
            heading = velocity * pace
            footprint *= narrowing_by(squeeze, cone, pace)
            easing = 4.0 * pace * squeeze.outward.dot(cone.direction) / squeeze.radii
    return Place(
        smaller(larger(point, vec3(0.0)), cone.extent),
        smaller(larger(footprint, space.narrowest), space.widest),
        heading,
        pace,
        easing,
    )


@qd.func
def time_for(place: Place, length: float) -> float:
    """The t that it takes to move so far in grid space. Exact straight in or out."""
    time = length * place.pace
    if place.easing != 0:
        time /= larger(1.0 - length * place.easing, 0.1)
    return time


@qd.func
def remoteness(space: SpaceArrays, t: float) -> float:
    """t, but if space is contracted, levelling off with distance as parallax does."""
    return t / (1.0 + space.nearness * t)


@qd.func
def slope_to_world(space: SpaceArrays, cone: Cone, t: float, slope: vec3) -> vec3:
    """A gradient in grid space as one in the world, per `scale`."""
    inner = slope
    if space.nearness > 0:
        inner = squeezed(squeeze_at(cone.origin + t * cone.direction), slope)
    x, y, z = row_of(space.frame, 2), row_of(space.frame, 3), row_of(space.frame, 4)
    return inner.x * x + inner.y * y + inner.z * z


@qd.func
def move_to_grid(space: SpaceArrays, cone: Cone, t: float, move: vec3) -> vec3:
    """The adjoint of `slope_to_world`."""
    inner = turned(space, move)
    if space.nearness > 0:
        inner = squeezed(squeeze_at(cone.origin + t * cone.direction), inner)
    return inner
