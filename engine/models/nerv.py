"""NeRV (Srinivasan et al., 2021): shape, reflectance and visibility networks, for known lights."""

import functools
import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine import team
from engine.colour import comparable, unclipped
from engine.geometry.cones import Cones
from engine.geometry.frustums import points_at
from engine.jobs import Slices
from engine.lighting.beams import Beams, Surface, radiance
from engine.lighting.direct import DirectLight, SkySample
from engine.lighting.sight import BUFFERS, Sight, Spots, edited
from engine.lighting.sphere import hemispheres
from engine.lighting.staging import AS_TRAINED, Staging
from engine.lighting.tables import RayLights
from engine.models.nerv_fields import HEAD_COST, March, NervFields
from engine.models.nerv_networks import POSITION_DEGREES
from engine.models.nerv_settings import NervSettings
from engine.models.network_model import NetworkModel
from engine.models.probe import Bands, ConeProbe
from engine.models.protocol import Batch, Phase
from engine.scene import Scene
from engine.volume.hull_depth import HullDepth
from engine.volume.sampling import quantiles

_SURFACE_COST = 4  # evaluations for a point's material, normal and visibility features
_FAINTEST = 1e-5  # in rendering, a sample of less weight is not shaded


class Nerv(NetworkModel):
    settings: NervSettings
    buffers_offered = BUFFERS

    def __init__(self, settings: NervSettings, scene: Scene, device: torch.device) -> None:
        self._shaded = settings.shaded_samples or settings.samples
        self._point_cost = _SURFACE_COST + HEAD_COST * settings.sky_directions / 2
        points = self._shaded + settings.bounces * settings.render_bounce_directions
        super().__init__(
            settings, round(settings.samples + points * self._point_cost), scene, device
        )
        size = scene.box.longest
        self.fields = NervFields(settings, self.limits, self._centre, self._scale, size).to(device)
        self.direct = DirectLight(
            self.fields, scene, device, visibility=settings.visibility, suns=settings.suns
        )
        self._equip()
        self._even = torch.full((2,), 0.5, device=device)
        self._second_sky = self.direct.sample_sky(settings.sky_directions, self._even)

    def render(
        self, cones: Cones, buffer: str, divide: bool = True
    ) -> Slices[Float[Tensor, "rays 4"]]:
        sight = yield from self.look(cones)
        return (yield from sight.shade(buffer, Staging(self.scene.lights)))

    @torch.no_grad()
    def look(self, cones: Cones, divide: bool = True) -> Slices[Sight]:
        cones, count = self.limits(cones), len(cones)
        shaded, ends, depths = [], [], cones.radii.new_zeros(count, 2)
        cost = self.settings.samples + (self._shaded + 1) * _SURFACE_COST
        for rays in self._in_slices((cones.near < cones.far).nonzero()[:, 0], cost):
            march = self.fields.march(cones[rays])
            spots = self._shaded_spots(cones[rays], march, None, _FAINTEST)
            shaded.append((spots.surface, rays[spots.pixels], spots.weights))
            opacity = march.weights.sum(dim=1)
            ends.append((self._end(cones[rays], march), rays, opacity))
            depths[rays] = torch.stack([(march.weights * march.t).sum(dim=1), opacity], dim=-1)
            yield
        stops = Spots.joined(ends, count, self.device)
        spots = Spots.joined(shaded, count, self.device)
        return Sight(spots, depths, self.direct, lambda staging: self._bounced(stops, staging))

    @torch.no_grad()
    def render_photos(self, cones: Cones, lights: RayLights) -> Slices[Float[Tensor, "rays 4"]]:
        cones, pixels = self.limits(cones), cones.radii.new_zeros(len(cones), 4)
        for rays in self._training_slices((cones.near < cones.far).nonzero()[:, 0]):
            pixels[rays] = self.pixels(cones[rays], lights[rays], self._second_sky)
            yield
        return pixels

    @torch.no_grad()
    def bounced_along(
        self, surface: Surface, directions: Float[Tensor, "beams 3"], staging: Staging
    ) -> Slices[Float[Tensor, "beams 3"]]:
        light = torch.zeros_like(directions)
        lights = RayLights(self.direct.lighting([staging.lights or ()]))
        beams = torch.arange(len(directions) * self.settings.bounces, device=self.device)
        for some in self._in_slices(beams, self._second_cost(lights, staging)):
            ways = directions[None, some]
            found = self._second_light(surface, ways, lights, self._second_sky, staging)
            light[some] = (found.light * found.seen[..., None])[0]
            yield
        return light

    @torch.no_grad()
    def probe(self, cone: Cones, divide: bool = True) -> ConeProbe:
        cone = self.limits(cone)
        depths = weights = cone.radii.new_zeros(0)
        if cone.near < cone.far:
            march = self.fields.march(cone)
            depths, weights = march.t[0], march.weights[0]
        longest = math.pi / (self._scale * self.scene.pixel_width)
        sizes = tuple(longest / 2**degree for degree in range(POSITION_DEGREES))
        # Its samples are points, which filter nothing out.
        bands, none = Bands("Frequencies", sizes, (1.0,) * len(sizes)), torch.zeros_like(depths)
        return ConeProbe.of(
            depths=depths, offsets=none, along=none, across=none, weights=weights, bands=(bands,)
        )

    def train_step(
        self, batch: Batch, phase: Phase, random: torch.Generator
    ) -> Slices[Float[Tensor, " rays"]]:
        """In a team, every process has the whole batch, and takes its share of the rays."""
        assert batch.lights is not None
        self.zero_grad()  # a step may have been dropped part way
        settings, cones = self.settings, self.limits(batch.cones)
        columns = 5 + settings.samples + settings.shaded_samples + 2
        noise = torch.rand(len(cones), columns, generator=random, device=self.device)
        backgrounds = noise[:, :3] * settings.random_backgrounds
        sky = self.direct.sample_sky(settings.sky_directions, noise[0, 3:5])
        shares, met = batch.weights / batch.weights.sum().clamp_min(1e-12), cones.near < cones.far
        errors = torch.zeros_like(shares)
        for rays in self._training_slices(team.share(met.nonzero()[:, 0])):
            pixels = self.pixels(cones[rays], batch.lights[rays], sky, noise[rays, 5:])
            wrong = self._squared_errors(pixels, batch.colours[rays], backgrounds[rays])
            errors[rays] = wrong.detach() / 3
            yield
            (wrong @ shares[rays]).backward()
            yield
        yield from self._learn_visibility(random)
        yield from self._learn_hull(phase, random)
        team.add_up([errors, *self._adam.gradients()])
        self._adam.update(settings.rate * phase.rate)
        blank = self._squared_errors(torch.zeros_like(batch.colours), batch.colours, backgrounds)
        return errors.where(met, blank / 3)

    def pixels(
        self, cones: Cones, lights: RayLights, sky: SkySample, noise: Tensor | None = None
    ) -> Float[Tensor, "rays 4"]:
        """The paper's estimate for rays that meet the scene. Training gives random numbers."""
        settings = self.settings
        jitter, draws, shifts = (
            (None, None, self._even.expand(len(cones), 2))
            if noise is None
            else noise.split([settings.samples, settings.shaded_samples, 2], dim=1)
        )
        march = self.fields.march(cones, 0.5 if jitter is None else jitter)
        spots = self._shaded_spots(cones, march, draws, 0.0)
        arriving = self.direct.arriving(spots.surface, lights[spots.pixels], sky=sky)
        colour = spots.composite(radiance(spots.surface, arriving))
        opacity = march.weights.sum(dim=1, keepdim=True)
        if settings.bounces:
            end = self._end(cones, march)
            directions = hemispheres(end.normals.detach(), settings.bounce_directions, shifts)
            colour = colour + opacity * self._indirect(end, directions, lights, sky, AS_TRAINED)
        return torch.cat([colour, opacity], dim=-1)

    def _squared_errors(self, pixels: Tensor, photos: Tensor, backgrounds: Tensor) -> Tensor:
        photos = unclipped(photos, pixels) if self.scene.clipped else photos
        ours, theirs = (comparable(each, "linear", backgrounds) for each in (pixels, photos))
        return (ours - theirs).square().sum(dim=-1)

    def _training_slices(self, rays: Tensor) -> tuple[Tensor, ...]:
        points = self._shaded + self.settings.bounces * self.settings.bounce_directions
        return self._in_slices(rays, self.settings.samples + points * self._point_cost)

    def _shaded_spots(
        self, cones: Cones, march: March, draws: Tensor | None, faintest: float
    ) -> Spots:
        t, weights = march.t, march.weights
        if count := self.settings.shaded_samples:
            sums = weights.detach().cumsum(dim=1)
            shares = quantiles(t, count, t.new_full((1, 1), 0.5) if draws is None else draws, True)
            picks = torch.searchsorted(sums, shares * sums[:, -1:]).clamp_max(t.shape[1] - 1)
            # Each counts alike, yet keeps the gradient of its weight against the others'.
            ratios = weights.gather(1, picks) + 1e-12
            ratios = ratios / ratios.detach()
            opacity = weights.sum(dim=1, keepdim=True)
            t, weights = t.gather(1, picks), ratios * (opacity / ratios.sum(dim=1, keepdim=True))
        rays, samples = (weights >= faintest).nonzero(as_tuple=True)
        views = -F.normalize(cones.directions, dim=-1)
        surface = self.fields.surface(points_at(cones, t)[rays, samples], views[rays])
        return Spots(surface, rays, weights[rays, samples], len(cones))

    def _end(self, cones: Cones, march: March) -> Surface:
        """A hard surface at each ray's expected termination depth."""
        weights = march.weights.detach() + 1e-12
        depths = (weights * march.t).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True)
        views = -F.normalize(cones.directions, dim=-1)
        return self.fields.surface(points_at(cones, depths)[:, 0], views)

    def _bounced(self, ends: Spots, staging: Staging) -> Slices[Float[Tensor, "rays 3"]]:
        surface, count = edited(ends.surface, staging), self.settings.render_bounce_directions
        lights = RayLights(self.direct.lighting([staging.lights or ()]))
        light = torch.zeros_like(surface.albedo)
        points = torch.arange(len(surface) * self.settings.bounces, device=self.device)
        for some in self._in_slices(points, count * self._second_cost(lights, staging)):
            directions = hemispheres(surface.normals[some], count, self._even.expand(len(some), 2))
            light[some] = self._indirect(
                surface[some], directions, lights, self._second_sky, staging
            )
            yield
        return ends.composite(light)

    def _second_cost(self, lights: RayLights, staging: Staging) -> float:
        """Of finding and lighting one second surface."""
        lamps, cells = lights.lighting.places.shape[1], self.settings.sky_directions
        traced = self.direct.traced_beams(lamps, cells + 2, staging.visibility)
        return self._point_cost + HEAD_COST * lamps + traced * self.settings.samples / 2

    def _indirect(
        self, ends: Surface, directions: Tensor, lights: RayLights, sky: SkySample, staging: Staging
    ) -> Float[Tensor, "rays 3"]:
        """From directions that are uniform over each point's hemisphere."""
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.settings.second_gradients):
            beams = self._second_light(ends, directions, lights, sky, staging)
        return radiance(ends, [beams]) * (2 * math.pi / directions.shape[1])

    def _second_light(
        self,
        ends: Surface,
        directions: Float[Tensor, "rays beams 3"],
        lights: RayLights,
        sky: SkySample,
        staging: Staging,
    ) -> Beams:
        """The radiance of the directly lit surface in each direction. An open one sends none."""
        ways, count = directions.flatten(0, 1), directions.shape[1]
        owners = torch.arange(len(ways), device=self.device) // count
        if (staging.visibility or self.settings.visibility) == "traced":
            seen, points = self.fields.trace(
                ends[owners], ways, torch.full_like(ways[:, 0], math.inf)
            )
        else:
            seen, points = self.fields.predict(ends, directions)
        second = edited(self.fields.surface(points.reshape(-1, 3), -ways), staging)
        light = radiance(
            second, self.direct.arriving(second, lights[owners], staging.visibility, sky)
        )
        return Beams(directions, light.view(directions.shape), 1 - seen.view(-1, count))

    def _learn_visibility(self, random: torch.Generator) -> Slices[None]:
        """From random rays through the volume."""
        settings, box, count = self.settings, self.scene.local_box, self.settings.visibility_rays
        noise = torch.rand(count, 3 + settings.samples, generator=random, device=self.device)
        through = noise.new_tensor(box.lower) + noise[:, :3] * noise.new_tensor(box.sides)
        ways = F.normalize(torch.randn(count, 3, generator=random, device=self.device), dim=-1)
        lines = Cones.rays(through - 2 * box.longest * ways, ways)
        held, (enters, leaves) = self.limits.within(lines), box.span(lines.origins, ways)
        # It must also learn of the open space near surfaces, where `lift` asks about it.
        met, spare = held.near < held.far, 2 * settings.lift * box.longest
        near, far = held.near.where(met, enters) - spare, held.far.where(met, leaves) + spare
        rays, own = (
            replace(lines, near=near, far=far),
            team.share(torch.arange(count, device=self.device)),
        )
        for some in self._in_slices(own, 2 * settings.samples):
            errors = self.fields.visibility_errors(rays[some], noise[some, 3:])
            (errors.sum() * (settings.visibility_weight / count)).backward()
            yield

    def _learn_hull(self, phase: Phase, random: torch.Generator) -> Slices[None]:
        """From few rays, the shape would long stay a fog, whose normals mean nothing."""
        settings, count = self.settings, self.settings.hull_points
        weight = settings.hull_weight * max(1 - phase.progress / settings.hull_share, 0) ** 2
        if count and weight and self.scene.has_alpha and settings.bounds != "box":
            noise = torch.rand(count, 4, generator=random, device=self.device)
            for some in self._in_slices(team.share(torch.arange(count, device=self.device)), 1):
                loss = self.fields.start_loss(*self._hull.draw(noise[some]))
                (loss * (weight / count)).backward()
                yield

    @functools.cached_property
    def _hull(self) -> HullDepth:
        return HullDepth(self.limits, self.scene.local_box)
