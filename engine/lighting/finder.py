"""Keeping a run's own light in step with a model that is training."""

from collections.abc import Callable
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor, nn

from engine.colour import at_limit
from engine.jobs import Slices
from engine.lighting.beams import Surface
from engine.lighting.direct import DirectLight
from engine.lighting.environment import Environment
from engine.lighting.recovery import Evidence, recover
from engine.lighting.sight import Spots
from engine.lighting.tables import RayLights
from engine.models.protocol import Phase
from engine.scene import Scene

_FIRST_EXCESS = 2.0
_WHOLE, _WIDEST = 0.95, 2.5  # a point's least share of its pixel; its width, in typical ones
_GROWTH = 1.3  # of the step, from one fit to the next
_LEAST_RATE = 0.12  # below it, albedo could not follow a change of light
_FEWEST_POINTS, _MOST_STEPS = 64, 32  # for a fit, and to gather them in
_Bounced = Callable[[Surface, RayLights], Slices[Tensor]]


class LightFinder(nn.Module):
    """Fits the light now and then to points that training sees, and saves it with the weights."""

    found_at: Tensor

    def __init__(
        self, direct: DirectLight, bounced: _Bounced, scene: Scene, points: int, steps: int
    ) -> None:
        super().__init__()
        self._direct, self._bounced, self._scene = direct, bounced, scene
        self._points, self._steps = points, steps
        self._seen: list[tuple[Surface, Tensor]] = []
        self.register_buffer("found_at", torch.zeros((), dtype=torch.long, device="cpu"))
        # Too bright, so that until it is fitted no hollow is darker than an albedo can make up for.
        self._take(replace(even := Environment.even(), sky=_FIRST_EXCESS * even.sky))

    def tend(
        self, spots: Spots, photos: Float[Tensor, "pixels 4"], phase: Phase, random: torch.Generator
    ) -> Slices[None]:
        """Take a training step's points and pixels, and fit the light if that is due."""
        last = int(self.found_at)
        if phase.step < max(last + self._steps, _GROWTH * last) or phase.rate < _LEAST_RATE:
            return
        surface, colours = spots.surface.detached(), photos[spots.pixels]
        fine = surface.widths <= _WIDEST * surface.widths.median()
        (whole,) = ((spots.weights > _WHOLE) & (colours[:, 3] > _WHOLE) & fine).nonzero().T
        self._seen.append((surface[whole], colours[whole]))
        count = sum(len(each) for each, _ in self._seen)
        if count < self._points and len(self._seen) < _MOST_STEPS:
            return
        (surfaces, pixels), self._seen = zip(*self._seen, strict=True), []
        if count >= _FEWEST_POINTS:
            yield from self._fit(
                Surface.joined(surfaces)[: self._points], torch.cat(pixels)[: self._points], random
            )
        self.found_at.fill_(phase.step)

    def get_extra_state(self) -> Tensor:
        return self._direct.environment.saved

    def set_extra_state(self, state: Tensor) -> None:
        self._seen = []
        self._take(Environment.restored(state))

    def _fit(self, surface: Surface, pixels: Tensor, random: torch.Generator) -> Slices[None]:
        bounced, unit = (yield from self._bounced(surface, self.lights)), self._scene.own_scale
        known = ~(at_limit(pixels) & self._scene.clipped)
        evidence = Evidence(surface, pixels[:, :3] / unit, known.float(), bounced / unit)
        self._take((yield from recover(evidence, self._direct, self._scene, random)))

    def _take(self, environment: Environment) -> None:
        self._direct.environment = environment
        self.lights = RayLights(self._direct.lighting([self._scene.lights]))
