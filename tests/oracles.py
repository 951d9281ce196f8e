"""The kernels' maths in slow float64 torch, for autograd to differentiate."""

import itertools
import math

import torch


def read_level(grid, table, level, point):
    offset, stride_y, stride_z, mask = grid.layout[level].tolist()
    scaled = point * grid.resolutions[level]
    cell = scaled.detach().floor()
    total = 0
    for corner in itertools.product((0, 1), repeat=3):
        x, y, z = cell.long().tolist()
        row = (x + (y + corner[1]) * stride_y + (z + corner[2]) * stride_z) & mask
        hat = 1 - (scaled - cell - torch.tensor(corner)).abs()
        total = total + hat.prod() * table[offset + row + corner[0]]
    return total


def fade(cutoff, footprint):
    return min(max(cutoff / footprint - 1, 0), 1)


def seen(grid, level, footprint):
    if level >= grid.active:
        return 0
    return fade(float(grid.sizes[level, 1]), footprint) if level else 1


def log_density(field, table, point, footprint):
    grid, total = field.grid, field.arrays.bias
    for level in range(grid.active):
        own, coarse_only = read_level(grid, table, level, point)
        finer = fade(float(grid.sizes[level, 1]) / 2, footprint)
        total = total + seen(grid, level, footprint) * (own + (1 - finer) * coarse_only)
    return total


def contract(space, world):
    """To grid space, with mip-NeRF 360's contraction if the space has it."""
    point = (world - torch.tensor(space.box.lower)) / space.box.longest
    radii = 4 * (point - 0.5).norm()
    if space.distance is None or radii <= 1:
        return point
    return 0.5 + (point - 0.5) * (2 - 1 / radii) / radii


def place(space, cones, ray, t):
    direction = cones.directions[ray].double()
    world = cones.origins[ray].double() + t * direction
    stretch = 1 / space.box.longest
    if space.distance is not None:
        # The area of a unit square across the cone, once warped, as seen along the warped cone.
        warp = torch.autograd.functional.jacobian(lambda x: contract(space, x), world.detach())
        along, *sides = torch.linalg.svd(direction.detach()[None]).Vh @ warp.T
        stretch = float((torch.linalg.cross(*sides) @ along / along.norm()).abs().sqrt())
    width = float(cones.radii[ray]) * t * math.sqrt(12) / 2 * stretch
    return contract(space, world).clamp_min(0), min(max(width, space.narrowest), space.widest)


def march(field, table, cones, ray, marching, offsets):
    """One cone's (opacity, weighted depth, distortion), and its picks as (t, share)."""
    space = field.grid.space
    origin, direction = (
        cones.origins[ray].double().detach(),
        cones.directions[ray].double().detach(),
    )
    faces = (torch.tensor([space.box.lower, space.box.upper]) - origin) / direction
    start = max(float(faces.amin(dim=0).max()), float(cones.near[ray]))
    end = min(float(faces.amax(dim=0).min()), float(cones.far[ray]))
    speed = float(direction.norm()) / space.box.longest

    width = float(cones.radii[ray]) * (start + end) / 2 * math.sqrt(3) / space.box.longest
    fineness = min(max(1.25 * width / space.narrowest, marching.magnified_step), 1)

    def step(t):
        footprint = place(space, cones, ray, t)[1]
        return fineness * max(marching.step / field.finest, marching.step_per_footprint * footprint)

    t, light, places, weights = start + offsets[0] * step(start) / speed, 1.0, [], []
    while t < end:
        thickness = log_density(field, table, *place(space, cones, ray, t)).exp() * step(t)
        if thickness > marching.faintest * fineness:
            left = light * torch.exp(-thickness)
            last = left <= marching.darkest
            places.append(t)
            weights.append(light - (0 * left if last else left))
            light = left
            if last:
                break
        t += step(t) / speed
    if not weights:
        return torch.zeros(3, dtype=torch.float64), []
    w, t = torch.stack(weights), torch.tensor(places, dtype=torch.float64)
    totals = torch.stack([w.sum(), w @ t, w @ (t[:, None] - t).abs() @ w])
    chances = (w / (marching.pick_weight * w.sum())).clamp_max(1).detach()
    marks = (offsets[1] + torch.cat([torch.zeros(1), chances.cumsum(0)])).floor()
    picked = marks.diff() > 0
    raised = (w / chances)[picked]
    return totals, list(zip(t[picked].tolist(), raised / raised.sum(), strict=True))


def mean_features(grid, table, cones, ray, picks):
    total = torch.zeros(len(grid.resolutions) * 4, dtype=torch.float64)
    for t, share in picks:
        point, footprint = place(grid.space, cones, ray, t)
        levels = range(len(grid.resolutions))
        parts = [seen(grid, k, footprint) * read_level(grid, table, k, point) for k in levels]
        total = total + share * torch.cat(parts)
    return total
