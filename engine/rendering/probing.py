"""Following one pixel as the view and the model change: its cone, or the light where it lands."""

import time
from dataclasses import dataclass

from engine.jobs import Slices
from engine.models.probe import ConeProbe
from engine.rendering.comparison import Comparison, cone_of
from engine.rendering.surroundings import Surroundings, surroundings
from engine.rendering.views import Source, ViewRequest

_REFRESH_SECONDS = 0.5  # while training...
_PATIENCE = 10  # ...or this many times what an answer costs


@dataclass(frozen=True, slots=True)
class ProbeRequest:
    view: ViewRequest
    source: Source
    pixel: tuple[int, int]  # column and row, among the rendered pixels
    light: bool = False  # whether the surroundings are wanted too

    @property
    def pixel_widening(self) -> float:
        """The pixel's width at a depth of 1."""
        return self.view.scale / self.view.camera.focal[0]

    @property
    def cone(self) -> float:
        return cone_of(self.view, self.source)


@dataclass(frozen=True, slots=True, eq=False)
class Probed:
    request: ProbeRequest
    cone: ConeProbe
    surroundings: Surroundings | None
    step: int  # of training


class Prober:
    def __init__(self, subject: Comparison) -> None:
        self.probed: Probed | None = None
        self._subject, self._due = subject, 0.0
        self._work: tuple[ProbeRequest, Slices[None]] | None = None

    def advance(self, request: ProbeRequest, step: int) -> bool:
        """Do a slice towards an answer, unless the last still holds. Says whether it did."""
        if self._work is None or self._work[0] != request:
            self._work, last = None, self.probed
            fresh = last and (last.step == step or time.perf_counter() < self._due)
            if last and last.request == request and fresh:
                return False
        work, self._work = self._work or (request, self._answer(request, step)), None
        for _ in work[1]:
            self._work = work
            break
        return True

    def _answer(self, request: ProbeRequest, step: int) -> Slices[None]:
        started, view = time.perf_counter(), request.view
        model, cone = self._subject.cone_at(view, request.source, request.pixel)
        around = (yield from surroundings(model, cone, view.staging)) if request.light else None
        self.probed = Probed(request, model.probe(cone, view.divide), around, step)
        now = time.perf_counter()
        self._due = now + max(_REFRESH_SECONDS, _PATIENCE * (now - started))
