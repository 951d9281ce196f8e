"""Directions on the sphere: latitude-longitude grids with z up, and even spreads."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from engine.sequences import GOLDEN_STEP

SKY_ROWS = 12  # of NeRV's grid, which has twice as many columns
SKY_CELLS = 2 * SKY_ROWS**2


def grid_directions(rows: int, device: torch.device) -> Float[Tensor, "rows 2*rows 3"]:
    """The cells' centres, laid out as an environment map is."""
    steps = (torch.arange(2 * rows, device=device) + 0.5) * (math.pi / rows)
    polar, azimuth = torch.meshgrid(steps[:rows], math.pi - steps, indexing="ij")
    level = polar.sin()
    return torch.stack([level * azimuth.cos(), level * azimuth.sin(), polar.cos()], dim=-1)


def solid_angles(rows: int, device: torch.device) -> Float[Tensor, "rows 2*rows"]:
    heights = torch.linspace(0, math.pi, rows + 1, dtype=torch.float64, device=device).cos()
    return (-heights.diff() * (math.pi / rows)).float()[:, None].expand(-1, 2 * rows)


def map_places(directions: Float[Tensor, "*size 3"]) -> tuple[Tensor, Tensor]:
    """How far across and down a map each unit direction lies, from 0 to 1."""
    x, y, z = directions.unbind(dim=-1)
    return 0.5 - torch.atan2(y, x) / (2 * math.pi), z.clamp(-1, 1).acos() / math.pi


def seamless(pictures: Float[Tensor, "*size columns"]) -> Float[Tensor, "*size columns+2"]:
    """With a copy of the far column on each side, as `look_up` wants them."""
    return torch.cat([pictures[..., -1:], pictures, pictures[..., :1]], dim=-1)


def look_up(
    closed: Float[Tensor, "pictures channels rows columns+2"],
    directions: Float[Tensor, "pictures count 3"],
) -> Float[Tensor, "pictures count channels"]:
    """Bilinear reads of maps."""
    (across, down), columns = map_places(directions), closed.shape[-1] - 2
    places = torch.stack([(across * columns + 1) / (columns + 2), down], dim=-1) * 2 - 1
    seen = F.grid_sample(closed, places[:, None], padding_mode="border", align_corners=False)
    return seen[:, :, 0].transpose(1, 2)


def sky_cells(directions: Float[Tensor, "*size 3"]) -> Int[Tensor, "*size"]:
    across, down = map_places(directions)
    row = (down * SKY_ROWS).long().clamp_max(SKY_ROWS - 1)
    return row * (2 * SKY_ROWS) + (across * (2 * SKY_ROWS)).long() % (2 * SKY_ROWS)


def spiral(count: int, shifts: Float[Tensor, "*size 2"]) -> tuple[Tensor, Tensor]:
    """Evenly spread heights from 0 to 1, and angles. Uniform `shifts` make each one uniform."""
    steps = torch.arange(count, device=shifts.device)
    turns = (steps * GOLDEN_STEP + shifts[..., 1:]) % 1
    return (steps + shifts[..., :1]) / count, turns * (2 * math.pi)


def whole_sphere(count: int, shifts: Float[Tensor, "2"]) -> Float[Tensor, "count 3"]:
    heights, angles = spiral(count, shifts)
    z = 2 * heights - 1
    level = (1 - z * z).clamp_min(0).sqrt()
    return torch.stack([level * angles.cos(), level * angles.sin(), z], dim=-1)


def hemispheres(
    normals: Float[Tensor, "points 3"],
    count: int,
    shifts: Float[Tensor, "points 2"],
    by_cosine: bool = False,
) -> Float[Tensor, "points count 3"]:
    """Directions above each point: uniform, or denser by their cosine to its normal."""
    heights, angles = spiral(count, shifts)
    z = heights.sqrt() if by_cosine else heights
    level = (1 - z * z).clamp_min(0).sqrt()
    # Any direction that is not the normal's gives a tangent.
    aside = torch.eye(3, device=normals.device)[normals.abs().argmin(dim=-1)]
    first = F.normalize(torch.linalg.cross(normals, aside), dim=-1)
    frames = torch.stack([first, torch.linalg.cross(normals, first), normals], dim=1)
    return torch.stack([level * angles.cos(), level * angles.sin(), z], dim=-1) @ frames


def turned(directions: Float[Tensor, "*size 3"], degrees: float) -> Float[Tensor, "*size 3"]:
    """Anticlockwise about z."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return directions @ directions.new_tensor([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
