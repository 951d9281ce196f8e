"""mipgrid: cones through grid pyramids whose levels fade with the footprint.

Density needs no network. Features are averaged along each cone and shaded once, so the
network's batch has a fixed size and costs one row per pixel.
"""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from engine.colour import activate, comparable
from engine.geometry.cones import Cones
from engine.jobs import Slices, finish
from engine.models.grid_model import TOY_SIZES, GridModel, small_network
from engine.models.mipgrid_settings import MipGridSettings
from engine.models.protocol import Batch, Phase
from engine.scene import Scene
from engine.volume.density import Picks
from engine.volume.features import CHANNELS, mean_features

_VIEW_TERMS = 16  # the direction, its sines and cosines at two frequencies, and the footprint
_MOSTLY = 0.6  # if this share of the cones hit, shading all is quicker than sorting those out


class MipGrid(GridModel):
    view_dependence: Tensor
    buffers_offered = ("colour", "depth", "normal")

    def __init__(self, settings: MipGridSettings, scene: Scene, device: torch.device) -> None:
        super().__init__(settings, scene, device)
        self.seconds_per_ray = 2e-6 if device.type == "cpu" else 1e-7
        inputs = settings.feature_levels * CHANNELS + _VIEW_TERMS
        self.network = small_network(inputs, settings.width, settings.width, 3).to(device)
        self._adam = self._make_adam([self.network])
        self.register_buffer("view_dependence", torch.zeros((), device=device))

    def compile(self, training: bool) -> None:
        toy, cones = self._toy(), self._any_cone()
        trace = toy.density.trace_inference(cones, toy._render_march)
        toy._colour(cones, trace.picks, trace.depth.detach())
        toy.density.normals(cones, trace.picks)
        toy.density.occupancy.touching_widths(cones)
        if training:
            toy._step_on(cones)
            finish(toy.density.prune(1e-9))

    @torch.no_grad()
    def render(
        self, cones: Cones, buffer: str, divide: bool = True
    ) -> Slices[Float[Tensor, "rays 4"]]:
        pixels = cones.radii.new_zeros(len(cones), 4)
        for chosen, across in self._groups(cones, divide):
            if chosen is None:
                pixels = self._render_split(cones, across, buffer)
            else:
                yield
                pixels[chosen] = self._render_split(cones[chosen], across, buffer)
        return self._add_backdrop(pixels, cones) if buffer == "colour" else pixels

    @property
    def culls(self) -> bool:
        return self.backdrop is None and not self.settings.contract

    def may_meet(self, cones: Cones) -> Bool[Tensor, " rays"]:
        return self.density.occupancy.touching_widths(cones) >= 0

    def train_step(
        self, batch: Batch, phase: Phase, random: torch.Generator
    ) -> Slices[Float[Tensor, " rays"]]:
        cones, refined = batch.cones, (yield from self._tend(phase))
        # Early on, view-dependent colour could stand in for geometry that is missing.
        self.view_dependence.fill_(max(1.5 * refined - 0.5, 0))
        noise = torch.rand(len(cones), 5, generator=random, device=self.device)
        trace = self.density.trace(cones, self._training_march, noise[:, :2].contiguous())
        yield
        opacity = trace.opacity[:, None]
        colour = self._colour(cones, trace.picks, trace.depth.detach())
        pixels = self._add_backdrop(torch.cat([colour * opacity, opacity], dim=-1), cones)
        if batch.gains is not None:
            pixels = pixels * batch.gains
        # Random backgrounds, so that no colour can pass for transparency.
        space, background = self.scene.colour_space, noise[:, 2:] if self.scene.has_alpha else 1.0
        wrong = comparable(pixels, space, background) - comparable(batch.colours, space, background)
        errors = wrong.square().mean(dim=-1)
        loss = (errors + self._shape_losses(trace, batch, phase)) @ batch.weights
        yield
        self._descend(loss, phase)
        return errors.detach()

    def compile_aiming(self) -> None:
        cones = self._any_cone()
        cones.origins.requires_grad_()
        self._toy()._step_on(cones)

    def follow(self, matrix: Float[Tensor, "3 3"], shift: Float[Tensor, "3"]) -> None:
        self.space.follow(matrix, shift)

    def _toy(self) -> "MipGrid":
        """Sizes are arguments of the kernels, so a tiny model compiles the very same ones."""
        return MipGrid(MipGridSettings().changed(TOY_SIZES), self.scene, self.device)

    def _step_on(self, cones: Cones) -> None:
        batch = Batch(cones, cones.radii.new_zeros(1, 4), cones.radii.new_ones(1))
        finish(self.train_step(batch, Phase(1, 0.0, 0.0), torch.Generator(self.device)))

    def _render_split(self, cones: Cones, across: int, buffer: str) -> Float[Tensor, "rays 4"]:
        parts, marching, offsets = self._divide(cones, across)
        trace = self.density.trace_inference(parts, marching, offsets)
        opacity = trace.opacity[:, None]
        values = opacity.new_zeros(len(parts), 3)
        hit = trace.picks.counts.nonzero()[:, 0]
        if len(hit) > _MOSTLY * len(parts):
            values = self._shade(buffer, parts, trace.picks, trace.depth)
        elif len(hit):
            values[hit] = self._shade(buffer, parts[hit], trace.picks[hit], trace.depth[hit])
        pixels = torch.cat([values * opacity, opacity], dim=-1)
        return pixels if across == 1 else pixels.view(len(cones), -1, 4).mean(dim=1)

    def _shade(self, buffer: str, cones: Cones, picks: Picks, depth: Tensor) -> Tensor:
        match buffer:
            case "colour":
                return self._colour(cones, picks, depth)
            case "normal":
                return self._density_normals(cones, picks)
            case "depth":
                return depth[:, None].expand(-1, 3)
        raise ValueError(f"mipgrid has no buffer '{buffer}'")

    def _colour(self, cones: Cones, picks: Picks, depth: Tensor) -> Float[Tensor, "rays 3"]:
        directions = F.normalize(cones.directions.detach(), dim=-1)
        angles = torch.cat([directions * 2, directions * 4], dim=-1)
        features = mean_features(self.features, cones, picks)
        waves = torch.cat([angles, angles + torch.pi / 2], dim=-1).sin()  # each call wakes threads
        view = torch.cat([directions, waves], dim=-1) * self.view_dependence
        inputs = torch.cat([features, view, self._octaves(cones, depth)], dim=-1)
        return activate(self.network(inputs), self.scene.colour_space)
