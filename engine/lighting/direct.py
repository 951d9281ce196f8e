"""Light that comes straight from lamps and the sky, less what the scene blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.errors import InputError
from engine.lighting import maps
from engine.lighting.beams import Beams, Surface, cosines
from engine.lighting.environment import Environment
from engine.lighting.lights import NO_OWN_LIGHT, Rig, names_own_light, with_own
from engine.lighting.sphere import (
    SKY_CELLS,
    SKY_ROWS,
    grid_directions,
    sky_cells,
    solid_angles,
    whole_sphere,
)
from engine.lighting.staging import Visibility
from engine.lighting.tables import Lighting, RayLights
from engine.scene import Scene

_NEAREST = 1e-3  # that a point light comes to a surface, in lengths of the box


class Occluder(Protocol):
    """A model's two answers to what blocks light. Neither passes a gradient to the field."""

    def escape(
        self, surface: Surface, directions: Float[Tensor, "*points beams 3"]
    ) -> Float[Tensor, "points beams"]:
        """The learned share of each direction that leaves the scene."""

    def transmit(
        self, surface: Surface, directions: Float[Tensor, "points 3"], distances: Tensor
    ) -> Float[Tensor, " points"]:
        """The share that gets so far, traced through the density. Distances may be infinite."""

    def points_at_once(self, beams: int, traced: int) -> int:
        """How many to shade in one slice, if each has so many beams, and so many of them traced."""


@dataclass(frozen=True, slots=True)
class SkySample:
    """Some of the grid's cells, and the solid angle that each stands for."""

    cells: Tensor
    angles: Tensor


class DirectLight:
    def __init__(
        self,
        occluder: Occluder,
        scene: Scene,
        device: torch.device,
        *,
        visibility: Visibility,
        suns: int,
        sky_roughness: float = 0.0,
    ) -> None:
        """`sky_roughness` is the `least_roughness` of the sky's beams."""
        self._occluder, self._scene, self._device = occluder, scene, device
        self.visibility, self._suns, self._sky_roughness = visibility, suns, sky_roughness
        self._directions = scene.from_sky(grid_directions(SKY_ROWS, device).view(-1, 3))
        cells = torch.arange(SKY_CELLS, device=device)
        self.whole_sky = SkySample(cells, solid_angles(SKY_ROWS, device).reshape(-1))
        self._corners = self._directions.new_tensor([scene.local_box.lower, scene.local_box.upper])
        self.environment = Environment.even()  # what stands for the run's own map

    def lighting(self, rigs: Sequence[Rig]) -> Lighting:
        return Lighting([*map(self.resolved, rigs)], self._suns, self._scene, self._device)

    def resolved(self, rig: Rig) -> Rig:
        """Do this before keeping anything by its rig, since the run's own map changes."""
        if not self._scene.recovers_light and names_own_light(rig):
            raise InputError(NO_OWN_LIGHT)
        return with_own(rig, self.environment)

    def distant(self, rig: Rig, directions: Float[Tensor, "rays 3"], angle: float) -> Tensor:
        """As `maps.radiance`, along directions in the world."""
        ways = self._scene.to_sky(directions)
        return maps.radiance(self.resolved(rig), ways, angle) * self._scene.light_gain

    def sample_sky(self, count: int, shifts: Float[Tensor, "2"]) -> SkySample:
        """With uniform `shifts`, a sum over these is on average that over the whole grid."""
        if count >= SKY_CELLS:
            return self.whole_sky
        return SkySample(
            sky_cells(whole_sphere(count, shifts)), shifts.new_full((count,), 4 * torch.pi / count)
        )

    def sample_by_power(self, count: int, lighting: Lighting, shift: Tensor) -> SkySample:
        """The same for one uneven sky, with more of them where it is bright."""
        assert lighting.skies is not None
        powers = lighting.skies[0].mean(dim=-1) * self.whole_sky.angles
        steps = (torch.arange(count, device=powers.device) + shift) / count
        cells = torch.searchsorted(powers.cumsum(0), steps * powers.sum()).clamp_max(SKY_CELLS - 1)
        return SkySample(cells, (self.whole_sky.angles / powers)[cells] * (powers.sum() / count))

    def traced_beams(self, lamps: int, cells: int, visibility: Visibility | None = None) -> int:
        return {"learned": 0, "mixed": lamps, "traced": lamps + cells}[
            visibility or self.visibility
        ]

    def in_slices(
        self, count: int, lights: RayLights, visibility: Visibility | None = None
    ) -> list[slice]:
        """Ranges of so many points, each of which is quick to light from the whole sky."""
        lamps, cells = (
            lights.lighting.places.shape[1],
            SKY_CELLS * (lights.lighting.skies is not None),
        )
        traced = self.traced_beams(lamps, cells, visibility)
        size = max(self._occluder.points_at_once(max(lamps + cells, 1), traced), 1)
        return [slice(start, start + size) for start in range(0, count, size)]

    def arriving(
        self,
        surface: Surface,
        lights: RayLights,
        visibility: Visibility | None = None,
        sky: SkySample | None = None,
    ) -> list[Beams]:
        lighting, found = lights.lighting, []
        if lighting.places.shape[1]:
            found.append(self.from_lamps(surface, lights, visibility))
        if lighting.skies is not None:
            sky = sky or self.whole_sky
            light = lights.own(lighting.skies[:, sky.cells] * sky.angles[:, None])
            found.append(self.from_sky(surface, light, sky.cells, visibility))
        return found

    def from_sky(
        self, surface: Surface, light: Tensor, cells: Tensor, visibility: Visibility | None = None
    ) -> Beams:
        directions = self._directions[cells]
        seen = self.openness(surface, directions, visibility)
        return Beams(directions, light, seen, self._sky_roughness)

    def from_lamps(
        self, surface: Surface, lights: RayLights, visibility: Visibility | None
    ) -> Beams:
        places, powers = lights.own(lights.lighting.places), lights.own(lights.lighting.powers)
        positions, finite = places[..., :3], places[..., 3]
        offsets = positions - surface.points.detach()[:, None] * finite[..., None]
        squares = offsets.square() @ offsets.new_ones(3)
        lengths = squares.sqrt()
        directions = offsets / lengths.clamp_min(1e-30)[..., None]
        nearest = (_NEAREST * self._scene.box.longest) ** 2
        light = powers / squares.clamp_min(nearest).where(finite > 0, 1.0)[..., None]
        distances = lengths.where(finite > 0, torch.inf)
        wanted = (powers.amax(dim=-1) > 0).expand_as(lengths)
        if (visibility or self.visibility) != "learned":
            return Beams(directions, light, self._trace(surface, directions, distances, wanted))
        # The field knows only of leaving the whole scene, so a light within it is traced.
        lower, upper = self._corners
        inside = wanted & (finite > 0) & ((positions > lower) & (positions < upper)).all(dim=-1)
        traced = self._trace(surface, directions, distances, inside)
        return Beams(
            directions, light, traced.where(inside, self._occluder.escape(surface, directions))
        )

    def openness(
        self,
        surface: Surface,
        directions: Float[Tensor, "*points beams 3"],
        visibility: Visibility | None = None,
    ) -> Float[Tensor, "points beams"]:
        """The share of each direction that is open to the sky."""
        if (visibility or self.visibility) != "traced":
            return self._occluder.escape(surface, directions)
        endless = directions.new_full((len(surface), directions.shape[-2]), torch.inf)
        return self._trace(surface, directions, endless, endless > 0)

    def _trace(
        self,
        surface: Surface,
        directions: Tensor,
        distances: Float[Tensor, "points beams"],
        wanted: Bool[Tensor, "points beams"],
    ) -> Float[Tensor, "points beams"]:
        """0 where it is not wanted, and behind the surface."""
        surface, (count, beams) = surface.detached(), distances.shape
        (chosen,) = (wanted & (cosines(surface.normals, directions) > 0)).view(-1).nonzero().T
        seen = distances.new_zeros(count * beams)
        if len(chosen):
            ways = directions.reshape(-1, 3)
            shares = self._occluder.transmit(
                surface[chosen // beams],
                ways.index_select(0, chosen % len(ways)),
                distances.view(-1)[chosen],
            )
            seen = seen.index_copy(0, chosen, shares)
        return seen.view(count, beams)
