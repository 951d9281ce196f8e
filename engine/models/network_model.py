"""What the papers' models have in common: large networks, asked about points along rays."""

import math

import torch
from torch import Tensor, nn

from engine.data.pyramid import Pyramid
from engine.devices import has_bfloat16, scale_to_memory
from engine.errors import InputError
from engine.geometry.ndc import Ndc
from engine.models.adam import Adam
from engine.models.nerf_network import Trunk
from engine.models.nerf_settings import NetworkSettings
from engine.scene import Scene
from engine.volume.limits import RayLimits

# Network evaluations at a time. They keep a CPU responsive, and bound a GPU's memory.
SLICE = {"cpu": 4096, "cuda": 2**17}
_SECONDS_PER_EVALUATION = {"cpu": 5e-6, "cuda": 1e-7}


def get_slice_size(device: torch.device) -> int:
    """Return the number of network evaluations to run at a time."""
    return scale_to_memory(SLICE[device.type], device)


class NetworkModel(nn.Module):
    """A subclass makes the networks, and then calls `_equip`."""

    divides_cones = False
    _adam: Adam

    def __init__(
        self, settings: NetworkSettings, evaluations: int, scene: Scene, device: torch.device
    ) -> None:
        """Rendering a ray costs about as much as `evaluations` of an 8 x 256 network."""
        super().__init__()
        self.settings, self.scene, self.device = settings, scene, device
        self.batch_size = settings.rays
        self.chunk_size = 4096 if device.type == "cpu" else 2**16
        self.seconds_per_ray = evaluations * _SECONDS_PER_EVALUATION[device.type]
        fixed = (settings.near, settings.far) if settings.bounds == "fixed" else None
        self.limits = RayLimits(scene.local_box, fixed, scene.distance, device)
        self._scale = settings.span / scene.box.longest or 1.0
        self._centre = torch.tensor(scene.local_box.centre, device=device) * bool(settings.span)
        self.ndc = None
        if settings.bounds == "ndc":
            if scene.facing is None:
                raise InputError(
                    "bounds=ndc needs cameras that all face one way, and the depths that LLFF and "
                    "COLMAP datasets give. Use --set bounds=hull."
                )
            self.ndc, self._scale = Ndc(scene.facing, scene.origin, device), 1.0
            self._centre.zero_()

    def prepare(self, pyramid: Pyramid) -> None:
        settings, distance = self.settings, self.scene.distance
        if settings.bounds == "fixed" and not settings.near < distance < settings.far:
            raise InputError(
                f"The scene is about {distance:.3g} from its cameras, which is not between near "
                f"({settings.near:g}) and far ({settings.far:g}). Set those to suit it, or "
                "--set bounds=hull."
            )
        self.limits.suit(pyramid.cameras)
        # Without alpha the far side of the box has to hold the background.
        if self.settings.bounds != "box" and self.scene.has_alpha:
            self.limits.confine(pyramid.silhouettes())

    def compile(self, training: bool) -> None:
        """There is nothing to compile."""

    def optimiser_state(self) -> dict[str, Tensor]:
        return self._adam.state

    def _equip(self) -> None:
        self._adam = Adam(list(self.parameters()), self.settings.adam_memory, epsilon=1e-8)
        for module in self.modules():
            if isinstance(module, Trunk):
                module.mixed = self.settings.precision == "mixed" and has_bfloat16(self.device)

    def _in_slices(self, rays: Tensor, evaluations: float) -> tuple[Tensor, ...]:
        """Each ray costs so many."""
        count = math.ceil(len(rays) * evaluations / get_slice_size(self.device))
        return rays.tensor_split(min(count, len(rays))) if count else ()
