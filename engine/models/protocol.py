"""What the trainer and the renderer ask of a model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from engine.data.pyramid import Pyramid
from engine.geometry.cones import Cones
from engine.jobs import Slices
from engine.lighting.beams import Surface
from engine.lighting.direct import DirectLight
from engine.lighting.sight import Sight
from engine.lighting.staging import Staging
from engine.lighting.tables import RayLights
from engine.models.probe import ConeProbe
from engine.scene import Scene


@dataclass(frozen=True, slots=True)
class Batch:
    cones: Cones
    colours: Float[Tensor, "rays 4"]  # premultiplied
    weights: Float[Tensor, " rays"]  # of each ray in the loss
    lights: RayLights | None = None  # for a model that relights
    # For a model that is `Refinable`: what to multiply renders by, for their photos' exposures.
    gains: Float[Tensor, "rays 4"] | None = None
    depths: Float[Tensor, " rays"] | None = None  # the t at which each is known to stop, or 0

    def __getitem__(self, index: slice) -> "Batch":
        gains, depths = (
            None if each is None else each[index] for each in (self.gains, self.depths)
        )
        lights = self.lights and self.lights[index]
        return Batch(
            self.cones[index], self.colours[index], self.weights[index], lights, gains, depths
        )


@dataclass(frozen=True, slots=True)
class Phase:
    """Where training stands."""

    step: int
    progress: float  # through the first schedule, from 0; 1 ever after
    rate: float  # learning rate, as a share of its peak


class Model(Protocol):
    scene: Scene
    device: torch.device
    # Rays in a training step, and to render at a time. Both are halved if memory runs out.
    batch_size: int
    chunk_size: int

    @property
    def buffers_offered(self) -> tuple[str, ...]:
        """At least "colour" and "depth". The renderer derives opacity and footprint itself."""

    @property
    def divides_cones(self) -> bool:
        """Whether `divide` makes any difference."""

    @property
    def seconds_per_ray(self) -> float:
        """A rough guess at rendering's cost, to size work by until it has been timed."""

    def prepare(self, pyramid: Pyramid) -> None:
        """Take what can be known from the photos before the first step."""

    def compile(self, training: bool) -> None:
        """Do any slow first-call work now, leaving the weights as they are."""

    def render(
        self, cones: Cones, buffer: str, divide: bool = True
    ) -> Slices[Float[Tensor, "rays 4"]]:
        """A buffer as three values premultiplied by a fourth, alpha. Scalars are repeated.

        With `divide`, a model may render a wide cone as several narrower ones.
        """

    def probe(self, cone: Cones, divide: bool = True) -> ConeProbe:
        """How a single cone is sampled and filtered."""

    def train_step(
        self, batch: Batch, phase: Phase, random: torch.Generator
    ) -> Slices[Float[Tensor, " rays"]]:
        """Learn from a batch, and return each ray's mean squared error.

        Between slices the model may be rendered, so it must be whole at each.
        """

    def parameters(self) -> Iterator[torch.nn.Parameter]: ...

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> object: ...

    def optimiser_state(self) -> dict[str, Tensor]:
        """The live tensors: copying into them restores a saved state."""


@runtime_checkable
class Refinable(Protocol):
    """A model whose step passes gradients back to its batch's cones and gains."""

    def compile_aiming(self) -> None:
        """As `Model.compile`, for the backward pass to the cones."""

    def follow(self, matrix: Float[Tensor, "3 3"], shift: Float[Tensor, "3"]) -> None:
        """From now on, show at x what was at `matrix @ x + shift`. It is nearly the identity."""


@runtime_checkable
class Sparse(Model, Protocol):
    """A model that can quickly rule out cones, so that a picture's clear parts cost nothing."""

    @property
    def culls(self) -> bool:
        """Whether `may_meet` can be asked. A cone that meets nothing must then be clear."""

    def may_meet(self, cones: Cones) -> Bool[Tensor, " rays"]:
        """False only if nothing lies anywhere within the square that a cone stands for."""


@runtime_checkable
class Adopting(Protocol):
    def adopt(self, weights: Mapping[str, Tensor]) -> None:
        """In place of `prepare`: go on from what another model has learnt of the same scene."""


@runtime_checkable
class Relightable(Protocol):
    """What a model also offers if it has learned materials. Its `render` uses the run's lights."""

    direct: DirectLight

    def look(self, cones: Cones, divide: bool = True) -> Slices[Sight]:
        """The surfaces that the cones see, to be shaded under any lights."""

    def render_photos(self, cones: Cones, lights: RayLights) -> Slices[Float[Tensor, "rays 4"]]:
        """Colour, with each cone under its own rig. It may sample light as roughly as training."""

    def bounced_along(
        self, surface: Surface, directions: Float[Tensor, "beams 3"], staging: Staging
    ) -> Slices[Float[Tensor, "beams 3"]]:
        """The radiance that other surfaces send to a single point from these directions."""
