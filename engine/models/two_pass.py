"""What nerf and mipnerf have in common: networks, sampled along rays in two passes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import cast

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine import team
from engine.colour import activate, comparable
from engine.geometry.cones import Cones
from engine.geometry.frustums import Moments, points_at, world_variances
from engine.jobs import Slices
from engine.models.nerf_network import NerfNetwork, View
from engine.models.nerf_settings import MipNerfSettings, NerfSettings
from engine.models.network_model import NetworkModel
from engine.models.probe import Bands, ConeProbe, mean_by_weight
from engine.models.protocol import Batch, Phase
from engine.scene import Scene
from engine.volume.compositing import composite, ray_weights
from engine.volume.encodings import damping, encode
from engine.volume.sampling import spaced

_DIRECTION_DEGREES = 4
_EARLY_SHARE = 0.1  # of the first schedule, over which `early_noise` fades


@dataclass(frozen=True, slots=True)
class Samples:
    moments: Moments
    depths: Float[Tensor, "rays samples"]
    intervals: Float[Tensor, "rays samples"]  # of t


@dataclass(frozen=True, slots=True)
class Pass:
    samples: Samples
    points: Float[Tensor, "rays samples 3"]  # as the network sees them
    raw_density: Float[Tensor, "rays samples"]
    weights: Float[Tensor, "rays samples"]
    colours: Float[Tensor, "rays samples 3"]


@dataclass(frozen=True, slots=True)
class Layout:
    """The sizes that tell one of these models from another."""

    networks: int
    degrees: int  # of the position's encoding
    position_values: int
    coarse_knots: int  # values of t: samples, or the edges between them
    new_knots: int
    evaluations: int  # of a network, for each ray
    coarse_loss: float


class TwoPassModel(NetworkModel, ABC):
    settings: NerfSettings | MipNerfSettings
    buffers_offered = ("colour", "depth", "normal")

    def __init__(
        self,
        settings: NerfSettings | MipNerfSettings,
        layout: Layout,
        scene: Scene,
        device: torch.device,
    ) -> None:
        super().__init__(settings, layout.evaluations, scene, device)
        self.layout = layout
        self.networks = nn.ModuleList(
            NerfNetwork(layout.position_values, 3 + 6 * _DIRECTION_DEGREES)
            for _ in range(layout.networks)
        ).to(device)
        self._equip()

    @abstractmethod
    def samples(self, cones: Cones, knots: Tensor) -> Samples:
        """What the network is asked about, given sorted values of t."""

    @abstractmethod
    def resample(self, knots: Tensor, weights: Tensor, noise: Tensor | None) -> Tensor:
        """The fine pass's values of t, from the coarse pass."""

    @abstractmethod
    def encode(self, points: Tensor, variances: Tensor) -> Tensor: ...

    @torch.no_grad()
    def render(
        self, cones: Cones, buffer: str, divide: bool = True
    ) -> Slices[Float[Tensor, "rays 4"]]:
        is_cropped = not cones.endless.all()
        cones, pixels = self._aim(cones), cones.radii.new_zeros(len(cones), 4)
        for rays in self._in_slices(
            (cones.near < cones.far).nonzero()[:, 0], self.layout.evaluations
        ):
            yield
            with torch.set_grad_enabled(buffer == "normal"):
                _, last = self.passes(cones[rays], is_cropped=is_cropped)
                values = self._values(cones[rays], last, buffer)
            pixels[rays] = composite(last.weights, values)
        return pixels

    @torch.no_grad()
    def probe(self, cone: Cones, divide: bool = True) -> ConeProbe:
        cone = self._aim(cone)
        met = bool(cone.near < cone.far)
        if met:
            _, last = self.passes(cone)
            moments, weights = last.samples.moments, last.weights[0]
        else:
            moments, weights = Moments(*cone.radii.new_zeros(3, 1, 0)), cone.radii.new_zeros(0)
        degrees = self.layout.degrees
        marched = self.ndc.warp(cone) if self.ndc and met else cone
        gains = damping(world_variances(marched, moments)[0] * self._scale**2, degrees)
        longest = math.pi / (self._scale * self.scene.pixel_width)
        if self.ndc:
            # A unit there is half a photo. The samples are drawn as they are in the world.
            longest, deviation = math.pi * self.scene.camera.width / 2, moments.along.sqrt()
            t, ahead = (self.ndc.depths(cone, moments.mean + d) for d in (0, -deviation))
            moments = Moments(t, (t - ahead) ** 2, (cone.radii * t / 2) ** 2 * (moments.across > 0))
        bands = Bands(
            "Frequencies",
            tuple(longest / 2**degree for degree in range(degrees)),
            mean_by_weight(gains.unflatten(-1, (degrees, 3)).mean(dim=-1), weights),
        )
        return ConeProbe.of(
            depths=moments.mean[0],
            offsets=torch.zeros_like(weights),
            along=moments.along[0].sqrt(),
            across=moments.across[0].sqrt(),
            weights=weights,
            bands=(bands,),
        )

    def train_step(
        self, batch: Batch, phase: Phase, random: torch.Generator
    ) -> Slices[Float[Tensor, " rays"]]:
        """In a team, every process has the whole batch, and takes its share of the rays."""
        self.zero_grad()  # a step may have been dropped part way
        cones, count, space = self._aim(batch.cones), len(batch.cones), self.scene.colour_space
        backgrounds, jitter, noise = self._draw_noise(count, phase, random)
        targets = comparable(batch.colours, space, backgrounds)
        shares = batch.weights / batch.weights.sum().clamp_min(1e-12)
        met = cones.near < cones.far
        errors = targets.new_zeros(count)
        for rays in self._in_slices(team.share(met.nonzero()[:, 0]), self.layout.evaluations):
            coarse, fine = (
                (
                    comparable(composite(each.weights, each.colours), space, backgrounds[rays])
                    - targets[rays]
                )
                .square()
                .sum(dim=-1)
                for each in self.passes(cones[rays], jitter[rays], noise[rays])
            )
            errors[rays] = fine.detach() / 3
            yield
            ((self.layout.coarse_loss * coarse + fine) @ shares[rays]).backward()
            yield
        team.add_up([errors, *self._adam.gradients()])
        self._adam.update(self.settings.rate * phase.rate)
        blank = comparable(torch.zeros_like(batch.colours), space, backgrounds)
        return errors.where(met, (blank - targets).square().mean(dim=-1))

    def passes(
        self,
        cones: Cones,
        jitter: Tensor | None = None,
        noise: Tensor | None = None,
        is_cropped: bool = False,
    ) -> tuple[Pass, Pass]:
        """Return the coarse pass from near to far, then the fine one.

        Training gives `jitter` and `noise`. With `is_cropped`, no interval extends past `far`.
        """
        split = self.layout.coarse_knots
        first, second = (None, None) if jitter is None else jitter.tensor_split([split], dim=-1)
        directions = encode(F.normalize(cones.directions, dim=-1), _DIRECTION_DEGREES)
        cones = self.ndc.warp(cones) if self.ndc else cones
        knots = spaced(cones.near, cones.far, split, first)
        views = [cast(NerfNetwork, network).look(directions) for network in self.networks]
        coarse = self._evaluate(self.networks[0], views[0], cones, knots, noise, is_cropped)
        knots = self.resample(knots, coarse.weights.detach(), second)
        rest = None if noise is None else noise[:, coarse.weights.shape[1] :]
        return coarse, self._evaluate(self.networks[-1], views[-1], cones, knots, rest, is_cropped)

    def _evaluate(
        self,
        network: nn.Module,
        view: View,
        cones: Cones,
        knots: Tensor,
        noise: Tensor | None,
        is_cropped: bool,
    ) -> Pass:
        samples, settings = self.samples(cones, knots), self.settings
        points = (points_at(cones, samples.moments.mean) - self._centre) * self._scale
        # Outside training, a gradient is wanted only for normals.
        points.requires_grad_(noise is None and torch.is_grad_enabled())
        variances = world_variances(cones, samples.moments) * self._scale**2
        raw_density, raw_colours = network(self.encode(points, variances), view)
        noisy = raw_density if noise is None else raw_density + noise[:, : raw_density.shape[1]]
        density = F.softplus(noisy - 1) if settings.misc else noisy.relu()
        colours = activate(raw_colours, self.scene.colour_space)
        if settings.misc:
            colours = 1.002 * colours - 0.001
        density = density * (settings.density_unit * self._scale)
        intervals = samples.intervals
        if is_cropped:  # NeRF's last interval is infinite, which would make the far face opaque
            intervals = intervals.minimum(
                (cones.far[:, None] - knots[:, : intervals.shape[1]]).clamp_min(0)
            )
        weights = ray_weights(density, intervals, cones.directions)
        return Pass(samples, points, raw_density, weights, colours)

    def _values(self, cones: Cones, last: Pass, buffer: str) -> Float[Tensor, "rays samples 3"]:
        match buffer:
            case "colour":
                return last.colours
            case "depth":
                t = last.samples.depths
                return (self.ndc.depths(cones, t) if self.ndc else t)[..., None].expand(-1, -1, 3)
            case "normal":
                (slopes,) = torch.autograd.grad(last.raw_density.sum(), last.points)
                if self.ndc:
                    slopes = self.ndc.slopes_to_world(last.points.detach(), slopes)
                return -F.normalize(slopes, dim=-1)
        raise ValueError(f"there is no buffer '{buffer}'")

    def _aim(self, cones: Cones) -> Cones:
        if self.settings.corner_pixels:
            cones = cones.shifted(cones.radii.new_full((2,), -0.5))
        if self.ndc:
            return replace(cones, far=cones.far * self.ndc.reaches(cones))
        limited: Cones = self.limits(cones)
        return limited

    def _draw_noise(
        self, count: int, phase: Phase, random: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each ray's background, its jitter, and the noise on its raw densities."""
        settings, layout = self.settings, self.layout
        columns = 3 + layout.coarse_knots + layout.new_knots
        uniform = torch.rand(count, columns, generator=random, device=self.device)
        backgrounds = uniform[:, :3] if settings.random_backgrounds else uniform.new_ones(count, 3)
        early = settings.early_noise * max(1 - phase.progress / _EARLY_SHARE, 0)
        normal = torch.randn(count, layout.evaluations, generator=random, device=self.device)
        return backgrounds, uniform[:, 3:], normal * (settings.density_noise + early)
