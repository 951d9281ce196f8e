"""Surface points, the light that reaches them, and what they send on."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from jaxtyping import Float
from torch import Tensor

from engine.lighting.brdf import Cosines, lobes, reflectance


@dataclass(frozen=True, slots=True)
class Surface:
    """Lengths are in the dataset's units, and directions are unit vectors."""

    points: Float[Tensor, "points 3"]
    normals: Float[Tensor, "points 3"]
    albedo: Float[Tensor, "points 3"]
    roughness: Float[Tensor, " points"]
    views: Float[Tensor, "points 3"]  # towards the viewer
    widths: Float[Tensor, " points"]  # of the cones that found them
    specular: Float[Tensor, " points"] | None = None  # the share of the usual gloss; None for all

    @classmethod
    def joined(cls, parts: Sequence["Surface"]) -> "Surface":
        columns = zip(*(part._values for part in parts), strict=True)
        return cls(*map(torch.cat, columns))

    def __len__(self) -> int:
        return self.widths.shape[0]

    def __getitem__(self, index: slice | Tensor) -> "Surface":
        if isinstance(index, slice):
            return Surface(*(each[index] for each in self._values))
        return Surface(*(each.index_select(0, index) for each in self._values))

    def detached(self) -> "Surface":
        return Surface(*(each.detach() for each in self._values))

    @property
    def reflectance(self) -> Float[Tensor, "points 3"]:
        return reflectance(self.albedo, 1.0 if self.specular is None else self.specular[:, None])

    @property
    def _values(self) -> list[Tensor]:
        values = (getattr(self, field.name) for field in fields(self))
        return [each for each in values if each is not None]


@dataclass(frozen=True, slots=True)
class Beams:
    """Light from a few directions, which are the same for every point unless each has its own."""

    directions: Float[Tensor, "*points beams 3"]  # towards the light
    light: Float[Tensor, "*points beams 3"]  # the irradiance of a surface that faces it
    seen: Float[Tensor, "points beams"]  # the share that nothing blocks
    # A beam that stands for a patch of sky cannot show a highlight sharper than that patch.
    least_roughness: float = 0.0

    def total(self, weights: Float[Tensor, "points beams"]) -> Float[Tensor, "points 3"]:
        if self.light.ndim == 2:
            return weights @ self.light
        return (weights[..., None] * self.light).sum(dim=1)


def cosines(
    vectors: Float[Tensor, "points 3"], directions: Float[Tensor, "*points beams 3"]
) -> Float[Tensor, "points beams"]:
    if directions.ndim == 2:
        return vectors @ directions.T
    # Far quicker than a sum over so short an axis.
    return (directions * vectors[:, None]) @ vectors.new_ones(3)


def reflected(
    surface: Surface, beams: Beams
) -> tuple[Float[Tensor, "points 3"], Float[Tensor, "points 3"]]:
    """The radiance towards the viewer: the part that albedo multiplies, and the glossy part."""
    matte, glossy = transfer(surface, beams)
    return beams.total(matte), beams.total(glossy)


def transfer(
    surface: Surface, beams: Beams
) -> tuple[Float[Tensor, "points beams"], Float[Tensor, "points beams"]]:
    """The same two parts, for each unit of each beam's light."""
    angles = Cosines(
        light=cosines(surface.normals, beams.directions),
        view=cosines(surface.normals, surface.views[:, None]),
        between=cosines(surface.views, beams.directions),
    )
    matte, glossy = lobes(angles, surface.roughness.clamp_min(beams.least_roughness)[:, None])
    glossy = glossy if surface.specular is None else glossy * surface.specular[:, None]
    return matte * beams.seen, glossy * beams.seen


def radiance(surface: Surface, arriving: list[Beams]) -> Float[Tensor, "points 3"]:
    total = torch.zeros_like(surface.albedo)
    for beams in arriving:
        matte, glossy = reflected(surface, beams)
        total = total + surface.albedo * matte + glossy
    return total


def irradiance(surface: Surface, arriving: list[Beams]) -> Float[Tensor, "points 3"]:
    total = torch.zeros_like(surface.albedo)
    for beams in arriving:
        total += beams.total(cosines(surface.normals, beams.directions).relu() * beams.seen)
    return total
