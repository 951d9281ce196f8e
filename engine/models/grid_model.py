"""What mipgrid and nervgrid have in common: cones through grids that fade with the footprint."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from engine.data.pyramid import Pyramid
from engine.devices import CPU_RAYS, get_memory_limit
from engine.geometry.cones import Cones
from engine.jobs import Slices
from engine.models.adam import Adam
from engine.models.mipgrid_settings import MipGridSettings
from engine.models.probe import Bands, ConeProbe, mean_by_weight
from engine.models.protocol import Batch, Phase
from engine.scene import Scene
from engine.volume.backdrop import Backdrop
from engine.volume.density import DensityField, Marching, Picks, Trace
from engine.volume.features import CHANNELS
from engine.volume.grid import GridPyramid
from engine.volume.known_depths import depth_error
from engine.volume.occupancy import Occupancy
from engine.volume.space import GridSpace
from engine.volume.subcones import SubCones, staggered_offsets

_EARLY_PRUNES = (16, 32)  # steps; space empties fastest at the start
# With no hull to start in, the whole box is fog, and the backdrop must show through it.
_THINNING_WITHOUT_ALPHA = 0.1
_SUBJECT_RADIUS = 0.7  # as a share of the uncontracted ball's
_COARSEST_START = 32  # cells across a contracted space
_GPU_BYTES_PER_RAY = 2**15  # of a chunk, which then takes about a tenth of the memory
TOY_SIZES = {"density_resolution": 8, "feature_resolution": 8}


def small_network(*sizes: int) -> nn.Sequential:
    """Linear layers from each size to the next, with ReLUs between. It starts on the CPU."""
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(sizes):
        layers += [nn.Linear(inputs, outputs, device="cpu"), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def _chunk_size(device: torch.device) -> int:
    if device.type == "cpu":
        return CPU_RAYS
    # A GPU is done with a small chunk before Python has launched the next.
    return min(get_memory_limit(device) // _GPU_BYTES_PER_RAY, 2**21)


class GridModel(nn.Module):
    """Density and features. A subclass says what the features mean, and makes `_adam`."""

    _adam: Adam

    def __init__(self, settings: MipGridSettings, scene: Scene, device: torch.device) -> None:
        super().__init__()
        self.settings, self.scene, self.device = settings, scene, device
        self.batch_size, self.divides_cones = settings.rays, settings.sub_cones > 1
        self.chunk_size = _chunk_size(device)
        narrowest, widest = (scene.pixel_width * scene.scales[end] for end in (0, -1))
        distance = scene.distance if settings.contract else None
        self.space = GridSpace(scene.local_box, narrowest, widest, device, distance)
        self.register_buffer("frame", self.space.frame)
        thinning = 1.0 if scene.has_alpha else _THINNING_WITHOUT_ALPHA
        self._initial_density = settings.initial_density * thinning
        self.density = self._make_density()
        self.features = self._make_features()
        self.backdrop = None if scene.has_alpha else Backdrop(device)
        self._training_march = Marching(
            settings.step,
            settings.step_per_footprint,
            settings.faintest,
            settings.darkest,
            settings.pick_weight,
        )
        self._render_march = replace(
            self._training_march,
            pick_weight=settings.render_pick_weight,
            magnified_step=settings.magnified_step,
        )
        # Neighbours cover for each other, so fewer picks will do.
        self._sub_cone_march = replace(
            self._render_march, pick_weight=settings.sub_cone_pick_weight
        )
        self._sub_cones = SubCones(
            self.density.occupancy,
            settings.sub_cones,
            settings.sub_cone_width,
            settings.widest_sub_cone,
        )
        self._refine(0.0)

    def prepare(self, pyramid: Pyramid) -> None:
        if self.settings.contract:
            cameras = pyramid.cameras[: len(pyramid.views)]
            nears = [self.scene.likely_near(view) for view in pyramid.views]
            clear = [self.settings.clear_share * near for near in nears]
            self.density.occupancy.confine_to_views(cameras, self.scene.distance, clear)
            if not self.scene.surrounds:
                self.density.grid.paint(self.density.grid.active - 1, self._head_start)
        else:
            self.density.occupancy.confine(pyramid.silhouettes())
        if self.backdrop is not None:
            self.backdrop.fill(pyramid.edge_colour())

    @torch.no_grad()
    def probe(self, cone: Cones, divide: bool = True) -> ConeProbe:
        across = max(int(self._sub_cones.counts(cone)), 1) if divide else 1
        parts, marching, offsets = self._divide(cone, across)
        samples, scale = self.density.samples(parts, marching, offsets), self.space.scale
        rightwards = F.normalize(cone.pixel_axes[0, 0], dim=-1)
        aside = ((parts.directions - cone.directions) @ rightwards)[samples.cones]
        weights, pixels = samples.weights / across**2, 1 / (scale * self.scene.pixel_width)
        bands = (
            Bands(
                f"{name} levels",
                tuple(pixels / resolution for resolution in grid.resolutions),
                mean_by_weight(grid.gains(samples.footprints), weights),
            )
            for name, grid in (("Density", self.density.grid), ("Colour", self.features))
        )
        # A sample stands for a box, a step long and a footprint wide.
        across_each, along_each = samples.uncontracted / (scale * math.sqrt(12))
        return ConeProbe.of(
            depths=samples.t,
            offsets=aside * samples.t,
            along=along_each / cone.directions.norm(),
            across=across_each,
            weights=weights,
            bands=tuple(bands),
            cones=across**2,
        )

    def optimiser_state(self) -> dict[str, Tensor]:
        grids = {"density": self.density.grid.moments, "features": self.features.moments}
        return grids | self._adam.state

    def _make_adam(self, networks: Sequence[nn.Module]) -> Adam:
        modules = [*networks, *([self.backdrop] if self.backdrop else [])]
        parameters = [parameter for module in modules for parameter in module.parameters()]
        return Adam(parameters, memory=0.99, epsilon=1e-12)

    def _any_cone(self) -> Cones:
        pixel = torch.zeros(1, 2, device=self.device)
        return self.scene.caster(self.scene.camera, self.device).cast(pixel, self.scene.near)

    def _groups(self, cones: Cones, divide: bool) -> Iterator[tuple[Tensor | None, int]]:
        """Which cones to render together, or None for all, and in how many parts each way."""
        if not (divide and self._sub_cones.may_split(cones)):
            yield None, 1
            return
        counts = self._sub_cones.counts(cones)
        for across in counts[counts > 0].unique().tolist():
            group = (counts == across).nonzero()[:, 0]
            for chosen in group.split(max(self.chunk_size // across**2, 1)):
                yield chosen, across

    def _divide(self, cones: Cones, across: int) -> tuple[Cones, Marching, Tensor | None]:
        """What is marched in place of these cones, how, and from what offsets."""
        if across == 1:
            return cones, self._render_march, None
        offsets = staggered_offsets(across, self.device).repeat(len(cones), 1)
        return cones.split(across, self.settings.sub_cone_narrowing), self._sub_cone_march, offsets

    def _octaves(self, cones: Cones, depth: Tensor) -> Float[Tensor, "rays 1"]:
        """The footprint, as a network is told it."""
        if self.settings.contract:  # so that the background is not taken for a wide cone's
            depth = torch.full_like(depth, self.scene.distance)
        widening = cones.widths(depth) * (self.space.scale / self.space.narrowest)
        return widening.clamp(1, self.space.widest / self.space.narrowest).log2()[:, None] / 2

    def _density_normals(self, cones: Cones, picks: Picks) -> Float[Tensor, "rays 3"]:
        # The finest level's slope is mostly noise, so look just wide enough to lose it.
        least = self.settings.normal_width * self.settings.density_cutoff / self.density.finest
        return self.density.normals(cones, picks, least)

    def _add_backdrop(self, pixels: Tensor, cones: Cones) -> Tensor:
        if self.backdrop is None:
            return pixels
        behind = self.backdrop(F.normalize(cones.directions.detach(), dim=-1))
        return pixels + (1 - pixels[:, 3:]) * cones.endless[:, None] * F.pad(
            behind, (0, 1), value=1.0
        )

    def _tend(self, phase: Phase) -> Slices[float]:
        """Add levels and prune as they fall due. Says how far refining has come, up to 1."""
        settings = self.settings
        refined = max(phase.progress / settings.refine_share, phase.step / settings.refine_steps)
        refined = min(refined, 1)
        self._refine(refined)
        # A brief or slow run has all its levels within a few steps, and must not keep its fog.
        late = phase.step >= settings.refine_steps
        period = settings.late_prune_steps if late else settings.prune_steps
        due = phase.step in _EARLY_PRUNES or phase.step % period == 0
        if due and phase.step >= settings.first_prune * (1 - refined):
            # At first, only cells that training has thinned out count as empty.
            least = min(self._initial_density / 2, settings.least_density)
            yield from self.density.prune(least + (settings.least_density - least) * refined)
        return refined

    def _shape_losses(self, trace: Trace, batch: Batch, phase: Phase) -> Float[Tensor, " rays"]:
        unit = trace.nearness if self.settings.contract else self.space.scale
        losses = trace.distortion * (self.settings.distortion * unit)
        if self.settings.contract:
            # What the photos leave in doubt goes far away, where it hides nothing.
            losses = losses + self.settings.closeness * trace.closeness
            if batch.depths is not None:
                # They fade, since some are wrong, and the photos will come to know better.
                weight = self.settings.landmark_weight * (1 - phase.progress)
                losses = losses + weight * depth_error(trace, batch.depths)
        return losses if self.backdrop is None else losses + self.settings.clearing * trace.opacity

    def _descend(self, loss: Tensor, phase: Phase) -> None:
        """With no slice between, so that a step which is dropped leaves no gradient behind."""
        # On a GPU, autograd would otherwise launch the kernels from a thread of its own.
        with torch.autograd.set_multithreading_enabled(False):
            loss.backward()
        settings = self.settings
        rate = settings.density_rate * phase.rate * (phase.step >= settings.first_density_step)
        self.density.grid.update(rate, settings.memory, settings.density_decay)
        self.features.update(settings.feature_rate * phase.rate, settings.memory)
        self._adam.update(settings.network_rate * phase.rate)

    def _refine(self, share: float) -> None:
        """Coarse to fine: with all levels from the start, surfaces freeze where they first form."""
        held_back = self.settings.held_back
        if self.settings.contract:  # a coarser grid cannot tell the subject from the air around it
            spare = math.log2(self.density.grid.resolutions[-1] / _COARSEST_START)
            held_back = min(held_back, max(math.floor(spare), 0))
        for grid in (self.density.grid, self.features):
            levels = len(grid.resolutions)
            grid.active = levels - math.ceil(min(held_back, levels - 1) * (1 - share))

    def _head_start(self, points: Float[Tensor, "points 3"]) -> Float[Tensor, " points"]:
        """Thicker fog on the subject. Without it, each photo can be painted on its own far wall."""
        radii = 4 * (points - 0.5).norm(dim=-1)
        return self.settings.head_start * torch.exp(-((radii / _SUBJECT_RADIUS) ** 2))

    def _finest(self, cell: float, limit: int) -> float:
        return max(min(1 / (cell * self.space.narrowest), limit), 8)

    def _make_density(self) -> DensityField:
        settings = self.settings
        finest = self._finest(settings.density_cell, settings.density_resolution)
        resolutions = [finest / 2**level for level in reversed(range(settings.density_levels))]
        cutoffs = [settings.density_cutoff / resolution for resolution in resolutions]
        grid = GridPyramid(self.space, resolutions, cutoffs, 2, settings.density_table_bits)
        cells = min(settings.occupancy_resolution, math.ceil(finest / 2))
        occupancy = Occupancy(self.space, cells, settings.reach)
        return DensityField(grid, occupancy, self._initial_density)

    def _make_features(self) -> GridPyramid:
        settings = self.settings
        finest = self._finest(settings.feature_cell, settings.feature_resolution)
        coarsest = min(settings.coarsest_features, finest / 4)
        growth = (finest / coarsest) ** (1 / (settings.feature_levels - 1))
        resolutions = [coarsest * growth**level for level in range(settings.feature_levels)]
        cutoffs = [settings.feature_cutoff / resolution for resolution in resolutions]
        return GridPyramid(self.space, resolutions, cutoffs, CHANNELS, settings.feature_table_bits)
