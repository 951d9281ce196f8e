"""Keeping patches in step with a model that is training."""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn

from engine.devices import CPU_RAYS
from engine.geometry.bounds import Box
from engine.jobs import Slices
from engine.lighting.beams import Surface
from engine.lighting.bounce import BouncedLight
from engine.lighting.direct import DirectLight
from engine.lighting.patches import Cast, Patches, find_patches
from engine.lighting.tables import RayLights

_POINTS_PER_FACE = 48  # gathered for each finding, per cell of one side of the grid
_PATCHES_PER_FACE = 6  # kept at most
_MOST_ENTRIES = 24_000_000  # patches times photos, at 12 bytes each
_USUAL_PHOTOS = 100  # with more, patches are found less often, since each is lit for every photo


class PatchKeeper(nn.Module):
    """Patches are made of the points that training sees, and are saved with the weights."""

    found_at: Tensor

    def __init__(
        self,
        direct: DirectLight,
        cast: Cast,
        box: Box,
        device: torch.device,
        *,
        resolution: int,
        links: int,
        steps: int,
        bounces: int,
    ) -> None:
        super().__init__()
        self.light: BouncedLight | None = None
        self._direct, self._box, self._device = direct, box, device
        self._resolution, self._steps, self._bounces = resolution, steps, bounces
        rays = CPU_RAYS if device.type == "cpu" else 2**18
        self._find = partial(
            find_patches, cast=cast, box=box, resolution=resolution, links=links, rays_at_once=rays
        )
        self._seen: list[Surface] = []
        # The step at which they were last found. So a save between two findings skips none.
        self.register_buffer("found_at", torch.zeros((), dtype=torch.long, device="cpu"))

    def arriving(self, surface: Surface, lights: RayLights) -> Slices[Float[Tensor, "points 3"]]:
        """What white surfaces would reflect of bounced light, under the photos' lights."""
        if (light := self.light) is None:
            return torch.zeros_like(surface.albedo)
        table = yield from light.for_photos(lights.lighting)
        blend = light.patches.blend(surface.points.detach(), surface.normals.detach())
        first = None if lights.rigs is None else lights.rigs * len(light.patches)
        return blend(table, first)

    def tend(
        self, surface: Surface, opacity: Tensor, step: int, photos: int, random: torch.Generator
    ) -> Slices[None]:
        """Take a training step's points, and find new patches when they are due."""
        wanted = _POINTS_PER_FACE * self._resolution**2
        period = self._steps * max(round(photos / _USUAL_PHOTOS), 1)
        # Sooner at first, while the shape is changing quickly.
        period = min(period, 2 ** max(step.bit_length() - 1, 6))
        if not self._bounces or step - step % period <= int(self.found_at):
            return
        surface, cell = surface.detached(), self._box.longest / self._resolution
        fine = surface.widths <= max(cell / 2, 1.5 * float(surface.widths.median()))
        self._seen.append(surface[((opacity > 0.5) & fine).nonzero()[:, 0]])
        if sum(map(len, self._seen)) < wanted and len(self._seen) < period // 2:
            return
        seen, self._seen = Surface.joined(self._seen), []
        if len(seen):
            most = min(_PATCHES_PER_FACE * self._resolution**2, _MOST_ENTRIES // photos)
            patches = yield from self._find(seen, most=most, random=random)
            self.light = BouncedLight(patches, self._direct, self._bounces)
        self.found_at.fill_(step)

    def get_extra_state(self) -> Tensor:
        return self.light.patches.saved if self.light else torch.zeros((), device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.light, self._seen = None, []
        if state.ndim:
            patches = Patches(state.float().to(self._device), self._box, self._resolution)
            self.light = BouncedLight(patches, self._direct, self._bounces)
