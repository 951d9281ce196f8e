"""From any brightness to what a screen can show."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

Curve = Literal["clip", "reinhard", "filmic"]


@dataclass(frozen=True, slots=True)
class Tone:
    exposure: float = 0.0  # in stops
    curve: Curve = "clip"

    def __call__(self, linear: Tensor) -> Tensor:
        """Linear light from 0 to 1."""
        x = (linear * 2**self.exposure).clamp_max(1e6)
        if self.curve == "reinhard":
            return x / (1 + x)
        if self.curve == "filmic":
            # Narkowicz's fit to the ACES curve, which expects this exposure.
            x = 0.6 * x
            x = x * (2.51 * x + 0.03) / (x * (2.43 * x + 0.59) + 0.14)
        return x.clamp_max(1)


PLAIN = Tone()
