"""How finely a wide cone is divided for rendering.

Blurred density cannot say which part of a pixel an edge covers, nor what shows through the rest,
so one wide cone swells silhouettes. A few narrower ones, each still filtered, do not.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.geometry.cones import RADIUS_PER_WIDTH, Cones
from engine.sequences import GOLDEN_STEP
from engine.volume.occupancy import Occupancy

_MOST_ACROSS = 32


@dataclass(frozen=True, slots=True)
class SubCones:
    occupancy: Occupancy
    across: int  # a cone is divided in at most this many each way...
    width: float  # ...each about this many of the narrowest trained footprints wide...
    widest: float  # ...or in more, to stay under this share of the box, which few such cones fill.

    def may_split(self, cones: Cones) -> bool:
        """False if no cone is wide enough to divide, even at the far side of the box."""
        space = self.occupancy.space
        if space.distance is not None:
            return bool(self.counts(cones).max() > 1)
        # Scalars at once: this is asked of every chunk, and the answer is mostly no.
        centre, ones = cones.origins.new_tensor([space.box.centre, (1, 1, 1)])
        reach = math.sqrt(((cones.origins - centre).square() @ ones).max()) + space.box.longest
        farthest = reach / math.sqrt((cones.directions.square() @ ones).min())
        widest = float(cones.radii.max()) * farthest / RADIUS_PER_WIDTH * space.scale
        return widest >= 1.5 * self.width * space.narrowest and self.across > 1

    def counts(self, cones: Cones) -> Int[Tensor, " rays"]:
        """How many parts each cone has each way; 0 if it meets nothing."""
        space = self.occupancy.space
        if space.distance is not None:
            # By angle alone: training, too, saw the background with wider footprints.
            return self._count(cones.radii * (space.distance * space.scale / RADIUS_PER_WIDTH))
        widths = self.occupancy.touching_widths(cones)
        return self._count(widths) * (widths >= 0)

    def _count(self, widths: Tensor) -> Tensor:
        wanted = widths / (self.width * self.occupancy.space.narrowest)
        most = (widths / self.widest).clamp(self.across, _MOST_ACROSS if self.across > 1 else 1)
        return wanted.minimum(most).round().clamp_min(1).int()


def staggered_offsets(across: int, device: torch.device) -> Float[Tensor, "across*across 2"]:
    """Marching offsets for one cone's parts, spread evenly so that their errors cancel."""
    parts = torch.arange(across**2, device=device)
    steps = (parts * (across + 1) % across**2 + 0.5) / across**2
    return torch.stack([steps, (parts * GOLDEN_STEP + 0.3) % 1], dim=-1)
