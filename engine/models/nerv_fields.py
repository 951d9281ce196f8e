"""NeRV's networks as fields over the dataset's own space: shape, material and visibility."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine.geometry.cones import Cones
from engine.geometry.frustums import points_at
from engine.lighting.beams import Surface, cosines
from engine.lighting.brdf import material
from engine.models.nerv_networks import PointNetwork, VisibilityNetwork
from engine.models.nerv_settings import NervSettings
from engine.models.network_model import get_slice_size
from engine.volume.compositing import onward_visibility, ray_weights
from engine.volume.limits import RayLimits

HEAD_COST = 0.15  # of the visibility network's head, in evaluations of a whole network
_LEAST_SLOPE = 1e-6
_HULL_SLOPE = 1.5  # of raw density, for each cell of depth
_FREE_RAW, _SPARSENESS = 2.5, 8


@dataclass(frozen=True, slots=True)
class March:
    t: Float[Tensor, "rays samples"]
    density: Float[Tensor, "rays samples"]
    intervals: Float[Tensor, "rays samples"]
    weights: Float[Tensor, "rays samples"]


class NervFields(nn.Module):
    def __init__(
        self, settings: NervSettings, limits: RayLimits, centre: Tensor, scale: float, size: float
    ) -> None:
        """The networks see `(point - centre) * scale`. `size` is the box's length."""
        super().__init__()
        self._settings, self._centre, self._scale = settings, centre, scale
        self._within, self._lift = limits.within, settings.lift * size
        self.shape = PointNetwork(1, settings.shape_falloff)
        self.reflectance = PointNetwork(7 if settings.normals == "predicted" else 4)
        self.visibility = VisibilityNetwork()

    def density(self, points: Float[Tensor, "points 3"]) -> Float[Tensor, " points"]:
        raw = self.shape(self._own(points))[:, 0]
        return F.softplus(raw) * (self._settings.density_unit * self._scale)

    def march(self, cones: Cones, jitter: Float[Tensor, "rays samples"] | float = 0.5) -> March:
        """One sample in each of equal steps from near to far."""
        count = self._settings.samples
        step = ((cones.far - cones.near) / count)[:, None]
        t = cones.near[:, None] + step * (torch.arange(count, device=step.device) + jitter)
        density = self.density(points_at(cones, t).flatten(0, 1)).view(t.shape)
        intervals = step.expand_as(t)
        return March(t, density, intervals, ray_weights(density, intervals, cones.directions))

    def surface(self, points: Float[Tensor, "points 3"], views: Tensor) -> Surface:
        raw = self.reflectance(self._own(points))
        outward = raw[:, 4:] if self._settings.normals == "predicted" else -self._slopes(points)
        normals = F.normalize(outward, dim=-1, eps=_LEAST_SLOPE)
        return Surface(points, normals, *material(raw[:, :4]), views, torch.zeros_like(raw[:, 0]))

    @torch.no_grad()
    def predict(
        self, surface: Surface, directions: Float[Tensor, "*points beams 3"]
    ) -> tuple[Float[Tensor, "points beams"], Float[Tensor, "points beams 3"]]:
        """Each direction's visibility, and where it ends. Behind a surface, 0 and the start."""
        starts = self._above(surface)
        facing = cosines(surface.normals, directions) > 0
        points, beams = facing.nonzero(as_tuple=True)
        directions = directions.expand(*facing.shape, 3)
        features = self.visibility.features(self._own(starts))
        seen, depths = torch.zeros(2, *facing.shape, device=starts.device)
        seen[facing], depths[facing] = self.visibility(features[points], directions[points, beams])
        return seen, starts[:, None] + directions * (depths / self._scale)[..., None]

    @torch.no_grad()
    def trace(
        self, surface: Surface, directions: Float[Tensor, "rays 3"], distances: Tensor
    ) -> tuple[Float[Tensor, " rays"], Float[Tensor, "rays 3"]]:
        """As `predict`, but through the shape network, and no farther than `distances`."""
        starts = self._above(surface)
        rays = self._within(replace(Cones.rays(starts, directions), far=distances))
        seen, depths = torch.ones_like(distances), torch.zeros_like(distances)
        size = max(get_slice_size(starts.device) // self._settings.samples, 1)
        (met,) = (rays.near < rays.far).nonzero(as_tuple=True)
        for some in met.split(size) if len(met) else ():
            march = self.march(rays[some])
            seen[some] = (1 - march.weights.sum(dim=1)).clamp_min(0)
            depths[some] = (march.weights * march.t).sum(dim=1)
        return seen, starts + directions * depths[:, None]

    def escape(self, surface: Surface, directions: Tensor) -> Float[Tensor, "points beams"]:
        return self.predict(surface, directions)[0]

    def transmit(self, surface: Surface, directions: Tensor, distances: Tensor) -> Tensor:
        return self.trace(surface, directions, distances)[0]

    def points_at_once(self, beams: int, traced: int) -> int:
        cost = 1 + HEAD_COST * beams + traced * self._settings.samples
        return int(get_slice_size(self._centre.device) / cost)

    def visibility_errors(self, rays: Cones, jitter: Tensor) -> Float[Tensor, " rays"]:
        """Of the visibility network, at every sample of unit rays. Shape gets no gradient."""
        with torch.no_grad():
            march = self.march(rays, jitter)
            seen, depths = onward_visibility(march.density * march.intervals, march.t)
        features = self.visibility.features(self._own(points_at(rays, march.t).flatten(0, 1)))
        directions = rays.directions.repeat_interleave(march.t.shape[1], dim=0)
        learned, learned_depths = (
            each.view(seen.shape) for each in self.visibility(features, directions)
        )
        errors = (learned - seen).square() + (learned_depths - depths * self._scale).square()
        mean: Tensor = errors.mean(dim=1)
        return mean

    def start_loss(self, points: Float[Tensor, "points 3"], depths: Tensor) -> Float[Tensor, ""]:
        """Summed over points at these depths in the hull. It draws raw density to a ramp."""
        positions = self._own(points)
        errors: Tensor = (self.shape(positions)[:, 0] - _HULL_SLOPE * depths).square().sum()
        # While all is too dark, albedo would run to where its sigmoid has no slope to come back by.
        raw = self.reflectance(positions[::_SPARSENESS])[:, :4]
        return errors + F.softshrink(raw, _FREE_RAW).square().sum()

    def _own(self, points: Tensor) -> Tensor:
        return (points - self._centre) * self._scale

    def _above(self, surface: Surface) -> Tensor:
        return (surface.points + self._lift * surface.normals).detach()

    def _slopes(self, points: Tensor) -> Tensor:
        """Along the gradient of density: softplus turns it not at all, and can make it vanish."""
        training = torch.is_grad_enabled()
        with torch.enable_grad():
            positions = self._own(points)
            positions = positions if positions.requires_grad else positions.requires_grad_()
            raw = self.shape(positions).sum()
            return torch.autograd.grad(raw, positions, create_graph=training)[0]
