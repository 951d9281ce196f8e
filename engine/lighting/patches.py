"""Bounced light, worked out between small patches of the surface and blended across them.

There is at most one patch for each cell of a coarse grid and each of the six ways to face. A patch
is *linked* to those that its rays land on. Links depend on shape alone, so for any lights, a bounce
is one sum over them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.geometry.bounds import Box
from engine.jobs import Slices
from engine.lighting.beams import Surface
from engine.lighting.sphere import hemispheres

_OPEN, _UNKNOWN = -1, -2  # links to the sky, and to a surface that no photo shows
_GLANCING = 0.8
_COLUMNS = 10  # of a saved patch, before its links

# From surface points along directions: whether each ray is stopped, and where.
Cast = Callable[[Surface, Tensor], tuple[Bool[Tensor, " rays"], Float[Tensor, "rays 3"]]]


@dataclass(frozen=True, slots=True)
class Blend:
    """The patches around each of some points, end to end, with weights that sum to 1 for each."""

    patches: Int[Tensor, " pairs"]
    weights: Float[Tensor, " pairs"]
    counts: Int[Tensor, " points"]

    @classmethod
    def of(cls, patches: Int[Tensor, "points slots"], weights: Tensor) -> "Blend":
        used = weights > 0
        (kept,) = used.view(-1).nonzero().T
        patches, weights = (part.view(-1).index_select(0, kept) for part in (patches, weights))
        return cls(patches, weights, used.sum(dim=1, dtype=torch.int32))

    def __call__(self, table: Float[Tensor, "patches _"], first: Tensor | None = None) -> Tensor:
        """`first` is the row at which each point's own part of the table starts."""
        rows = self.patches
        if first is not None:
            rows = rows + first.int().repeat_interleave(self.counts, output_size=len(rows))
        starts = self.counts.cumsum(0, dtype=torch.int32) - self.counts
        return F.embedding_bag(rows, table, starts, mode="sum", per_sample_weights=self.weights)


class _Cells:
    """The coarse grid, with a spare cell all round so that every point has eight neighbours."""

    def __init__(self, box: Box, resolution: int, device: torch.device) -> None:
        x, y, z = (count + 2 for count in box.cell_counts(resolution))
        self.slots, self._scale = 6 * x * y * z, resolution / box.longest
        self._lower = torch.tensor(box.lower, device=device)
        self._last = torch.tensor(box.sides, device=device) * self._scale
        self._strides = torch.tensor([6 * y * z, 6 * z, 6], dtype=torch.int32, device=device)
        self._corners = (torch.cartesian_prod(*[torch.arange(2, device=device)] * 3)).int()
        self._axes = torch.arange(0, 6, 2, dtype=torch.int32, device=device)

    def slot_of(self, points: Tensor, normals: Tensor) -> Int[Tensor, " points"]:
        faces = self._faces(normals).gather(1, normals.abs().argmax(dim=1, keepdim=True))[:, 0]
        return self._first_slot((self._scaled(points) + 1).int()) + faces

    def around(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's 24 slots, weighted by nearness and by how well they face its way."""
        scaled = self._scaled(points) + 0.5
        cells = scaled.int()
        x, y, z = (torch.stack([1 - part, part], dim=1) for part in (scaled - cells).unbind(dim=1))
        nearness = ((x[:, :, None] * y[:, None]).view(-1, 4, 1) * z[:, None]).view(-1, 1, 8)
        slots = (self._first_slot(cells)[:, None] + self._faces(normals))[:, :, None]
        weights = normals.square().square()[:, :, None] * (nearness + 1e-4)
        return (slots + self._first_slot(self._corners)).flatten(1), weights.flatten(1)

    def _scaled(self, points: Tensor) -> Tensor:
        return ((points - self._lower) * self._scale).nan_to_num().clamp_min(0).minimum(self._last)

    def _first_slot(self, cells: Tensor) -> Tensor:
        x, y, z = (cells * self._strides).unbind(dim=1)
        return x + y + z

    def _faces(self, normals: Tensor) -> Tensor:
        return self._axes + (normals < 0)


class Patches:
    """Immutable. Each row of `saved` is a point, normal, albedo and width, and then its links."""

    def __init__(self, saved: Float[Tensor, "patches _"], box: Box, resolution: int) -> None:
        """Raises ValueError if `saved` is not such a table."""
        links = saved[..., _COLUMNS:]
        if (
            saved.ndim != 2
            or not links.numel()
            or not _UNKNOWN <= links.min() <= links.max() < len(saved)
        ):
            raise ValueError("the patches are not linked to each other")
        self.saved, self._cells = saved, _Cells(box, resolution, saved.device)
        points, normals, albedo = (saved[:, at : at + 3].contiguous() for at in (0, 3, 6))
        widths = saved[:, 9].contiguous()
        self.surface = Surface(points, normals, albedo, torch.ones_like(widths), normals, widths)
        self._index = torch.full((self._cells.slots,), -1, dtype=torch.int32, device=saved.device)
        order = torch.arange(len(saved), dtype=torch.int32, device=saved.device)
        self._index[self._cells.slot_of(points, normals)] = order
        # What no photo shows is taken to be half as bright as what the other rays land on.
        known, unknown = (mask.sum(dim=1, keepdim=True) for mask in (links >= 0, links == _UNKNOWN))
        share = (1 + 0.5 * unknown / known.clamp_min(1)) / links.shape[1]
        self._links = Blend.of(links.int(), (links >= 0) * share)

    def __len__(self) -> int:
        return len(self.saved)

    def blend(self, points: Float[Tensor, "points 3"], normals: Tensor) -> Blend:
        patches, weights = self._around(points, normals)
        weights = F.threshold(weights / weights.sum(dim=1, keepdim=True).clamp_min(1e-30), 1e-3, 0)
        return Blend.of(patches, weights)

    def nearest(self, points: Float[Tensor, "rays 3"], directions: Tensor) -> Int[Tensor, " rays"]:
        """The patch that each ray has landed on; negative if there is none."""
        # Roots, since a ray may land on a surface at any slant.
        against = -directions.sign() * directions.abs() ** 0.25
        found = self._likeliest(points, against)
        # A glancing ray may even run partly along the axis that its surface mostly faces.
        (lost,) = (found < 0).nonzero(as_tuple=True)
        along = -against[lost] * (directions[lost].abs() < _GLANCING)
        found[lost] = self._likeliest(points[lost], along)
        return found

    def bounced(self, direct: Tensor, reflectance: Tensor, bounces: int) -> Tensor:
        """The irradiance of each patch by others, from that by lights. Both are patches x any."""
        indirect = torch.zeros_like(direct)
        for _ in range(bounces):
            indirect = self._links(reflectance * (direct + indirect))
        return indirect

    def _likeliest(self, points: Tensor, normals: Tensor) -> Int[Tensor, " points"]:
        patches, weights = self._around(points, normals)
        best, slots = weights.max(dim=1, keepdim=True)
        return patches.gather(1, slots).where(best > 0, -1)[:, 0]

    def _around(self, points: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
        slots, weights = self._cells.around(points, normals)
        patches = self._index.index_select(0, slots.view(-1)).view(slots.shape)
        return patches, weights * (patches >= 0)


@torch.no_grad()
def find_patches(
    seen: Surface,
    cast: Cast,
    box: Box,
    *,
    resolution: int,
    most: int,
    links: int,
    rays_at_once: int,
    random: torch.Generator,
) -> Slices[Patches]:
    """Average surface points into at most `most` patches, and link them."""
    slots = _Cells(box, resolution, seen.points.device).slot_of(seen.points, seen.normals)
    _, owners, counts = slots.unique(return_inverse=True, return_counts=True)
    values = torch.cat([seen.points, seen.normals, seen.albedo, seen.widths[:, None]], dim=1)
    means = values.new_zeros(len(counts), _COLUMNS).index_add_(0, owners, values) / counts[:, None]
    if len(means) > most:
        means = means[counts.topk(most).indices.sort().values]
    means[:, 3:6] = F.normalize(means[:, 3:6], dim=-1)
    table = torch.cat([means, means.new_full((len(means), links), _OPEN)], dim=1)
    yield
    unlinked = Patches(table, box, resolution)
    size = math.ceil(rays_at_once / links)
    for start in range(0, len(table), size):
        some = unlinked.surface[start : start + size]
        shifts = torch.rand(len(some), 2, generator=random, device=table.device)
        directions = hemispheres(some.normals, links, shifts, by_cosine=True).flatten(0, 1)
        owners = torch.arange(len(directions), device=table.device) // links
        stopped, points = cast(some[owners], directions)
        found = unlinked.nearest(points[stopped], directions[stopped])
        ends = directions.new_full((len(directions),), _OPEN)
        ends[stopped] = found.where(found >= 0, _UNKNOWN).float()
        table[start : start + size, _COLUMNS:] = ends.view(-1, links)
        yield
    return Patches(table, box, resolution)
