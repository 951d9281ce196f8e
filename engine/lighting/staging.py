"""What can be changed about a trained scene's light and materials."""

from dataclasses import dataclass
from typing import Literal

from engine.geometry.cameras import Vector
from engine.lighting.lights import Rig

# "mixed" traces towards point lights and suns, and asks the learned field about the rest.
Visibility = Literal["mixed", "learned", "traced"]


@dataclass(frozen=True, slots=True)
class Staging:
    lights: Rig | None = None  # None for the run's own
    tint: Vector = (1.0, 1.0, 1.0)  # multiplies albedo
    roughness: float = 1.0  # multiplies it
    visibility: Visibility | None = None  # None for the run's own setting
    bounce: bool = True
    sky_behind: bool = False  # whether distant light shows through the scene


AS_TRAINED = Staging()
