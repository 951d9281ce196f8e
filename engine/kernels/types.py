"""Types for kernels' signatures, beyond the compiler's own."""

from typing import TYPE_CHECKING, Any

import quadrants as qd

LANES = 8  # in a vector that has one for each level of a grid
if TYPE_CHECKING:
    Lanes = Any
    IntLanes = Any
    Static = Any
else:
    Lanes, IntLanes = qd.types.vector(LANES, qd.f32), qd.types.vector(LANES, qd.i32)
    Static = qd.Template()  # only an instance keeps a function's argument a constant
