"""Aliasing as it is mostly seen: error that changes from one frame to the next."""

import math
from collections import deque
from statistics import fmean

from torch import Tensor

ORBIT_STEP = math.radians(0.5)  # between frames; figures compare only at equal steps


class Shimmer:
    def __init__(self, memory: int | None = None) -> None:
        """Averages over the last `memory` pairs of frames, or over all."""
        self._changes: deque[float] = deque(maxlen=memory)
        self._last_error: Tensor | None = None

    @property
    def value(self) -> float | None:
        """The root mean square change in the error, in 8-bit levels. None before two frames."""
        return 255 * math.sqrt(fmean(self._changes)) if self._changes else None

    def add(self, image: Tensor, reference: Tensor) -> None:
        error = image - reference
        if self._last_error is not None:
            self._changes.append(float((error - self._last_error).square().mean()))
        self._last_error = error
