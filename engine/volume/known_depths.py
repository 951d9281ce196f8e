"""The loss that draws cones to stop at known depths, in a contracted space."""

from jaxtyping import Float
from torch import Tensor

from engine.volume.density import Trace


def depth_error(trace: Trace, depths: Float[Tensor, " rays"]) -> Float[Tensor, " rays"]:
    """About how far from its known depth a cone stops, in closeness; 0 where that depth is 0."""
    closeness = trace.closeness
    # A right mean is not enough: half of the cone could stop too soon, and half too late.
    spread = trace.distortion * trace.nearness / 2 + (1 - trace.opacity) * closeness
    return ((closeness - 1 / (1 + trace.nearness * depths)).abs() + spread) * (depths > 0)
