"""nervgrid: NeRV's light transport on mipgrid's cones and grids.

A cone is shaded only where it stops. Shadows of lamps are traced, the sky's are learned, and
bounced light comes from patches.
"""

import functools
from collections.abc import Mapping
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.colour import comparable, encoded, over, unclipped
from engine.devices import scale_to_memory
from engine.geometry.cones import Cones
from engine.jobs import Slices, finish
from engine.lighting.beams import Surface, radiance
from engine.lighting.brdf import material
from engine.lighting.direct import DirectLight, SkySample
from engine.lighting.finder import LightFinder
from engine.lighting.keeper import PatchKeeper
from engine.lighting.patches import Blend
from engine.lighting.placing import usual_brightness
from engine.lighting.sight import BUFFERS, Sight, Spots, Unlit, edited
from engine.lighting.sphere import hemispheres
from engine.lighting.staging import Staging
from engine.lighting.tables import RayLights
from engine.models.grid_model import TOY_SIZES, GridModel, small_network
from engine.models.nervgrid_priors import oddness, unevenness
from engine.models.nervgrid_settings import NervGridSettings
from engine.models.protocol import Batch, Phase
from engine.scene import Scene
from engine.volume.density import Picks, Trace
from engine.volume.features import CHANNELS, mean_features
from engine.volume.layers import Layers, layers_of
from engine.volume.shadows import SurfaceRays
from engine.volume.sky_field import SkyField

_SKY_ROUGHNESS = 0.33  # a highlight as wide as a cell of the sky
_EVEN_ONE_IN = 4
_FADE = 0.08  # of the way from the relit part's faces to its centre
_GLOW = 1.5  # the radiance of an albedo of 1 outside the relit part, in usual brightnesses
_BEAMS_AT_ONCE = {"cpu": (2**20, 16_000), "cuda": (2**25, 2**19)}  # learned, and traced


class NervGrid(GridModel):
    settings: NervGridSettings
    buffers_offered = BUFFERS

    def __init__(self, settings: NervGridSettings, scene: Scene, device: torch.device) -> None:
        super().__init__(settings, scene, device)
        self.seconds_per_ray = 5e-6 if device.type == "cpu" else 2e-7
        inputs = settings.feature_levels * CHANNELS + 1
        outputs = 7 + scene.recovers_light  # albedo, roughness, normal, and perhaps gloss
        self.network = small_network(inputs, settings.width, settings.width, outputs).to(device)
        self.sky = SkyField(self.space)
        marching = replace(self._training_march, step=settings.shadow_step)
        self._rays = SurfaceRays(self.density, marching, settings.lift, scene)
        self.direct = DirectLight(
            self,
            scene,
            device,
            visibility=settings.visibility,
            suns=settings.suns,
            sky_roughness=_SKY_ROUGHNESS,
        )
        self.patches = PatchKeeper(
            self.direct,
            self._rays.cast,
            scene.relit.bounds().moved(scene.origin, -1) if scene.relit else scene.local_box,
            device,
            resolution=settings.patch_resolution,
            links=settings.patch_links,
            steps=settings.patch_steps,
            bounces=settings.bounces,
        )
        self.finder: LightFinder | None = None
        if scene.recovers_light:
            self.finder = LightFinder(
                self.direct,
                self.patches.arriving,
                scene,
                settings.light_points,
                settings.light_steps,
            )
        self._adam = self._make_adam([self.network, self.sky.network])

    def compile(self, training: bool) -> None:
        # Sizes are arguments of the kernels, so a toy model compiles the very same ones.
        toy = NervGrid(NervGridSettings().changed(TOY_SIZES), self.scene, self.device)
        cones = self._any_cone()
        trace = toy.density.trace_inference(cones, toy._render_march)
        normals = toy._density_normals(cones, trace.picks)
        features = mean_features(toy.features, cones, trace.picks)
        toy.density.occupancy.touching_widths(cones)
        if training:
            opacity = toy.density.trace(cones, toy._training_march).opacity
            toy._descend(opacity.sum() + normals.sum() + features.sum(), Phase(1, 0.0, 0.0))
            finish(toy.density.prune(1e-9))

    def render(
        self, cones: Cones, buffer: str, divide: bool = True
    ) -> Slices[Float[Tensor, "rays 4"]]:
        sight = yield from self.look(cones, divide)
        return (yield from sight.shade(buffer, Staging(self.scene.lights)))

    @torch.no_grad()
    def look(self, cones: Cones, divide: bool = True) -> Slices[Sight]:
        spots, depths = yield from self._find_spots(cones, divide)
        spots, unlit = self._parted(spots)
        light = self.patches.light

        @functools.cache
        def blend() -> Blend:
            assert light is not None
            return light.patches.blend(spots.surface.points, spots.surface.normals)

        def bounced(staging: Staging) -> Slices[Tensor]:
            if light is None:
                return depths.new_zeros(spots.count, 3)
            table = yield from light.for_staging(staging)
            return spots.composite(edited(spots.surface, staging).reflectance * blend()(table))

        behind = (
            self._add_backdrop(depths.new_zeros(len(cones), 4), cones) if self.backdrop else None
        )
        return Sight(spots, depths, self.direct, bounced, behind, unlit)

    @torch.no_grad()
    def render_photos(self, cones: Cones, lights: RayLights) -> Slices[Float[Tensor, "rays 4"]]:
        spots, depths = yield from self._find_spots(cones, divide=True)
        sky = self.direct.sample_sky(64, depths.new_full((2,), 0.5))
        colours = yield from self._colours(spots, lights, sky)
        return self._add_backdrop(torch.cat([colours, depths[:, 1:]], 1), cones)

    @torch.no_grad()
    def bounced_along(
        self, surface: Surface, directions: Float[Tensor, "beams 3"], staging: Staging
    ) -> Slices[Float[Tensor, "beams 3"]]:
        if (light := self.patches.light) is None:
            return torch.zeros_like(directions)
        leaving = yield from light.leaving(staging)
        copies = surface[directions.new_zeros(len(directions), dtype=torch.long)]
        stopped, points = self._rays.cast(copies, directions)
        return light.patches.blend(points, -directions)(leaving) * stopped[:, None]

    def escape(self, surface: Surface, directions: Tensor) -> Float[Tensor, "points beams"]:
        seen: Tensor = self.sky(surface, directions)
        return seen

    def transmit(self, surface: Surface, directions: Tensor, distances: Tensor) -> Tensor:
        return self._rays.transmit(surface, directions, distances)

    def points_at_once(self, beams: int, traced: int) -> int:
        most_learned, most_traced = _BEAMS_AT_ONCE[self.device.type]
        most_learned = scale_to_memory(most_learned, self.device)
        return min(most_learned // beams, most_traced // max(traced, 1))

    def train_step(
        self, batch: Batch, phase: Phase, random: torch.Generator
    ) -> Slices[Float[Tensor, " rays"]]:
        settings, cones, finder = self.settings, batch.cones, self.finder
        lights = finder.lights if finder else batch.lights
        assert lights is not None
        yield from self._tend(phase)
        noise = torch.rand(len(cones), 7, generator=random, device=self.device)
        trace = self.density.trace(cones, self._training_march, noise[:, :2].contiguous())
        yield
        layers = self._layers(cones, trace)
        hit, shares = layers.cones, layers.weights.detach() * batch.weights[layers.cones]
        colours = noise.new_zeros(len(cones), 3)
        loss = self._shape_losses(trace, batch, phase) @ batch.weights
        lit = None
        if len(hit):
            surface = self._surface(met := cones[hit], layers.picks, layers.depths)
            if finder:
                sky = self.direct.sample_by_power(
                    settings.sky_directions, lights.lighting, noise[0, 5]
                )
            else:
                sky = self.direct.sample_sky(settings.sky_directions, noise[0, 5:])
            # Under one light, shading could paint any picture by tilting normals.
            normals = torch.lerp(surface.normals.detach(), surface.normals, settings.normal_shading)
            spots = Spots(replace(surface, normals=normals), hit, layers.weights, len(cones))
            colours = yield from self._colours(spots, lights, sky)
            yield
            predicted = settings.normals == "predicted"
            sloped = self._density_normals(met, layers.picks) if predicted else None
            loss = loss + oddness(surface, sloped, settings) @ shares
            if settings.even_albedo or settings.even_normals:
                loss = loss + self._unevenness(met, layers, surface, shares, random)
            if len((lit := self._parted(spots)[0]).surface):
                loss = loss + self._visibility_loss(lit.surface, random)
        pixels = self._add_backdrop(torch.cat([colours, trace.opacity[:, None]], dim=-1), cones)
        errors = self._errors(pixels, batch.colours, noise[:, 2:5])
        yield
        self._descend(loss + errors @ batch.weights, phase)
        self.sky.grid.update(settings.feature_rate * phase.rate, settings.memory)
        if lit is not None and len(lit.surface):
            photo_count = len(lights.lighting.rigs)
            yield from self.patches.tend(lit.surface, lit.weights, phase.step, photo_count, random)
            if finder:
                yield from finder.tend(lit, batch.colours, phase, random)
        return errors.detach()

    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """Take the shape, features and backdrop of a mipgrid with the same grids."""
        own = ("frame", "density.", "features.", "backdrop.")
        self.load_state_dict(
            {n: each for n, each in weights.items() if n.startswith(own)}, strict=False
        )
        if self.backdrop is not None and self.scene.clipped:
            self.backdrop.decode()

    def optimiser_state(self) -> dict[str, Tensor]:
        return super().optimiser_state() | {"sky": self.sky.grid.moments}

    def _find_spots(self, cones: Cones, divide: bool) -> Slices[tuple[Spots, Tensor]]:
        """Also each pixel's premultiplied depth and its opacity."""
        found, depths = [], cones.radii.new_zeros(len(cones), 2)
        for chosen, across in self._groups(cones, divide):
            parts, marching, offsets = self._divide(
                cones if chosen is None else cones[chosen], across
            )
            trace = self.density.trace_inference(parts, marching, offsets)
            layers = self._layers(parts, trace)
            if len(hit := layers.cones):
                pixels = hit if chosen is None else chosen[hit // across**2]
                weights = layers.weights / across**2
                depths.index_add_(
                    0, pixels, torch.stack([layers.depths * weights, weights], dim=-1)
                )
                found.append(
                    (self._surface(parts[hit], layers.picks, layers.depths), pixels, weights)
                )
            yield
        return Spots.joined(found, len(cones), self.device), depths

    def _layers(self, cones: Cones, trace: Trace) -> Layers:
        cell = self.space.box.longest / self.density.finest
        depth = trace.depth.detach()
        thickness = cones.widths(depth).clamp_min(cell)
        return layers_of(trace, thickness / (1 + trace.nearness * depth).square())

    def _surface(self, cones: Cones, picks: Picks, depth: Tensor) -> Surface:
        features = mean_features(self.features, cones, picks)
        raw = self.network(torch.cat([features, self._octaves(cones, depth)], dim=-1))
        if self.settings.normals == "predicted":
            normals = F.normalize(raw[:, 4:7], dim=-1)
        else:
            normals = self._density_normals(cones, picks)
        points = cones.origins + cones.directions * depth[:, None]
        views = -F.normalize(cones.directions, dim=-1)
        # Real surfaces can be darker than full gloss allows.
        specular = (raw[:, 7] + 2).sigmoid() if self.finder else None
        return Surface(points, normals, *material(raw[:, :4]), views, cones.widths(depth), specular)

    def _parted(self, spots: Spots) -> tuple[Spots, Unlit | None]:
        """Those that are relit, and the rest. The one fades into the other, to leave no seam."""
        if (relit := self.scene.relit) is None:
            return spots, None
        inwardness = relit.inwardness(spots.surface.points.detach(), self.scene.origin)
        shares = (inwardness / _FADE).clamp(0, 1)
        rest = replace(spots, weights=spots.weights * (1 - shares))
        glow = _GLOW * usual_brightness(self.scene) * self.scene.light_gain
        lit = replace(spots, weights=spots.weights * shares)
        return lit[shares.nonzero()[:, 0]], Unlit(rest, glow)

    def _colours(self, spots: Spots, lights: RayLights, sky: SkySample) -> Slices[Tensor]:
        """Of each pixel, under its photo's lights."""
        spots, unlit = self._parted(spots)
        surface, lights, lit = spots.surface, lights[spots.pixels], spots.surface.albedo
        if len(surface):
            bounced = surface.reflectance * (yield from self.patches.arriving(surface, lights))
            lit = bounced + radiance(surface, self.direct.arriving(surface, lights, sky=sky))
        colours = spots.composite(lit)
        return colours if unlit is None else colours + unlit.shade("colour")

    def _errors(self, pixels: Tensor, photos: Tensor, noise: Float[Tensor, "rays 3"]) -> Tensor:
        photos = unclipped(photos, pixels) if self.scene.clipped else photos
        # Random backgrounds, so that no colour can pass for transparency.
        background = noise if self.scene.has_alpha else 1.0
        if self.scene.clipped and self.finder:  # as the photos' own noise and rounding are
            ours, theirs = (over(encoded(each), background) for each in (pixels, photos))
        else:
            ours, theirs = (comparable(each, "linear", background) for each in (pixels, photos))
        return (ours - theirs).square().mean(dim=-1)

    def _unevenness(
        self,
        cones: Cones,
        layers: Layers,
        surface: Surface,
        shares: Tensor,
        random: torch.Generator,
    ) -> Tensor:
        """Between some of the points and others a step aside, along the surface."""
        settings = self.settings
        some = torch.arange(0, len(surface), _EVEN_ONE_IN, device=self.device)
        cones, here = cones[some], surface[some]
        ways = torch.randn(len(some), 3, generator=random, device=self.device)
        reach = settings.even_reach * here.widths.clamp_min(self.space.narrowest / self.space.scale)
        steps = torch.linalg.cross(here.normals.detach(), ways) * reach[:, None]
        beside = replace(cones, origins=cones.origins + steps)
        there = self._surface(beside, layers.picks[some].detached(), layers.depths[some])
        return _EVEN_ONE_IN * unevenness(here, there, settings) @ shares[some]

    def _visibility_loss(self, surface: Surface, random: torch.Generator) -> Tensor:
        some = surface.detached()[:: len(surface) // self.settings.visibility_rays + 1]
        shifts = torch.rand(len(some), 2, generator=random, device=self.device)
        directions = hemispheres(some.normals, 1, shifts)[:, 0]
        traced = self.transmit(some, directions, torch.full_like(some.widths, torch.inf))
        return self.sky.loss(some, directions, traced)
