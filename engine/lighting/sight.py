"""What some cones saw, kept so that it can be lit again and again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.jobs import Slices
from engine.lighting.beams import Beams, Surface, cosines, reflected
from engine.lighting.brdf import LEAST_ROUGHNESS
from engine.lighting.direct import DirectLight
from engine.lighting.lights import Rig, parts
from engine.lighting.staging import Staging
from engine.lighting.tables import RayLights

BUFFERS = ("colour", "depth", "normal", "albedo", "roughness", "shadow", "direct", "indirect")
LIT_BUFFERS = ("colour", "direct", "indirect")  # those that hold radiance
_MATERIALS = ("normal", "albedo", "roughness")


@dataclass(frozen=True, slots=True)
class Spots:
    """Surface points, each with its share of one of `count` pixels."""

    surface: Surface
    pixels: Int[Tensor, " points"]
    weights: Float[Tensor, " points"]
    count: int

    @classmethod
    def joined(
        cls, parts: Sequence[tuple[Surface, Tensor, Tensor]], count: int, device: torch.device
    ) -> "Spots":
        """From any number of surfaces, each with its pixels and weights."""
        if not parts:
            vectors, values = torch.zeros(0, 3, device=device), torch.zeros(0, device=device)
            nothing = Surface(vectors, vectors, vectors, values, vectors, values)
            return cls(nothing, values.long(), values, count)
        surfaces, pixels, weights = zip(*parts, strict=True)
        return cls(Surface.joined(surfaces), torch.cat(pixels), torch.cat(weights), count)

    def __getitem__(self, index: Tensor) -> "Spots":
        return Spots(self.surface[index], self.pixels[index], self.weights[index], self.count)

    def composite(self, values: Float[Tensor, "points 3"]) -> Float[Tensor, "count 3"]:
        weighted = values * self.weights[:, None]
        return weighted.new_zeros(self.count, 3).index_add(0, self.pixels, weighted)


@dataclass(frozen=True, slots=True)
class Unlit:
    """What lies outside the part that is relit. Its albedo stands for its colour in the photos."""

    spots: Spots
    glow: float  # the radiance of an albedo of 1

    def shade(self, buffer: str) -> Float[Tensor, "count 3"]:
        surface = self.spots.surface
        if buffer in _MATERIALS:
            return self.spots.composite(_material(surface, buffer))
        return self.spots.composite(surface.albedo * (self.glow * (buffer in ("colour", "direct"))))


def _material(surface: Surface, buffer: str) -> Float[Tensor, "points 3"]:
    if buffer == "roughness":
        return surface.roughness[:, None].expand(-1, 3)
    return surface.normals if buffer == "normal" else surface.albedo


def edited(surface: Surface, staging: Staging) -> Surface:
    return replace(
        surface,
        albedo=surface.albedo * surface.albedo.new_tensor(staging.tint),
        roughness=(surface.roughness * staging.roughness).clamp(LEAST_ROUGHNESS, 1),
    )


class Sight:
    """Each part of a rig is shaded once, so moving one light costs the same among many."""

    def __init__(
        self,
        spots: Spots,
        depths: Float[Tensor, "count 2"],
        direct: DirectLight,
        bounced: Callable[[Staging], Slices[Float[Tensor, "count 3"]]],
        backdrop: Float[Tensor, "count 4"] | None = None,
        unlit: Unlit | None = None,
    ) -> None:
        """`depths` holds each pixel's premultiplied depth, and its opacity."""
        self._spots, self._depths, self._direct = spots, depths, direct
        self._bounced, self._backdrop, self._unlit = bounced, backdrop, unlit
        self._shaded: dict[object, Float[Tensor, "points 8"]] = {}

    @property
    def size(self) -> int:
        """About how many floats it holds."""
        return (
            len(self._spots.surface) * (64 + 8 * len(self._shaded))
            + 2 * self._spots.count
            + (20 * len(self._unlit.spots.surface) if self._unlit else 0)
        )

    def main_surface(self) -> Surface | None:
        """Of a single cone, the point with most weight; None if the cone is mostly clear."""
        spots = self._spots
        return spots.surface[spots.weights.argmax()[None]] if spots.weights.sum() > 0.5 else None

    @torch.no_grad()
    def shade(self, buffer: str, staging: Staging) -> Slices[Float[Tensor, "count 4"]]:
        """As `Model.render`. The staging must have lights."""
        spots, alpha = self._spots, self._depths[:, 1:]
        staging = replace(staging, lights=self._direct.resolved(staging.lights or ()))
        if buffer == "depth":
            return torch.cat([self._depths[:, :1].expand(-1, 3), alpha], dim=-1)
        values = alpha.new_zeros(spots.count, 3)
        if len(spots.surface):
            if buffer != "indirect":
                values = spots.composite((yield from self._values(buffer, staging)))
            if buffer in ("colour", "indirect") and staging.bounce:
                values += yield from self._bounced(staging)
        if self._unlit is not None:
            values = values + self._unlit.shade(buffer)
        pixels = torch.cat([values, alpha], dim=-1)
        if buffer == "colour" and self._backdrop is not None and not staging.sky_behind:
            pixels += (1 - alpha) * self._backdrop
        return pixels

    def _values(self, buffer: str, staging: Staging) -> Slices[Float[Tensor, "points 3"]]:
        surface = edited(self._spots.surface, staging)
        if buffer in _MATERIALS:
            return _material(surface, buffer)
        assert staging.lights is not None
        sharing = buffer == "shadow"
        keys = [
            (part, sharing, staging.visibility, staging.roughness) for part in parts(staging.lights)
        ]
        self._shaded = {key: self._shaded[key] for key in keys if key in self._shaded}
        total = surface.widths.new_zeros(len(surface), 2 if sharing else 6)
        for key in keys:
            if (shaded := self._shaded.get(key)) is None:
                shaded = yield from self._shade_part(surface, key[0], staging, sharing)
                self._shaded[key] = shaded
            total += shaded
        if sharing:
            return (total[:, :1] / total[:, 1:].clamp_min(1e-30)).expand(-1, 3)
        return surface.albedo * total[:, :3] + total[:, 3:]

    def _shade_part(
        self, surface: Surface, part: Rig, staging: Staging, sharing: bool
    ) -> Slices[Tensor]:
        lights = RayLights(self._direct.lighting([part]))
        totals = surface.widths.new_zeros(len(surface), 2 if sharing else 6)
        for span in self._direct.in_slices(len(surface), lights, staging.visibility):
            some = surface[span]
            for beams in self._direct.arriving(some, lights, staging.visibility):
                values = _arrivals(some, beams) if sharing else reflected(some, beams)
                totals[span] += torch.cat(values, dim=-1)
            yield
        return totals


def _arrivals(surface: Surface, beams: Beams) -> tuple[Tensor, Tensor]:
    """The light that arrives, and that which would with nothing in the way."""
    seen = beams.seen * (cosines(surface.normals, beams.directions) > 0)
    arrived, possible = (beams.total(each) for each in (seen, torch.ones_like(seen)))
    return arrived.mean(dim=-1, keepdim=True), possible.mean(dim=-1, keepdim=True)
