"""Small learned corrections to each training photo's pose and exposure."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from engine.data.pyramid import Pyramid
from engine.geometry.cones import Cones
from engine.geometry.drift import shared_drift, turns_of
from engine.models.adam import Adam
from engine.models.protocol import Batch, Phase, Refinable
from engine.scene import Scene
from engine.settings import TrainingSettings

POSE_LEEWAY = 0.023  # radians by which a pose may be wrong, when space is carved by silhouettes
_EXPOSURE_RATE = 4e-3
_BUSY_STEPS, _LATER_PERIOD = 800, 2  # poses learn at every step at first, then at one in so many
_FIRST_STEP = 32  # until then there is no scene to agree with


class Corrections:
    """A pose has a *swivel* about its own centre, and a *shift* that keeps it on its subject.

    One moves the picture and the other changes only parallax, so neither can stand in for the
    other. Shifts are in typical distances, so both are angles.
    """

    def __init__(
        self, model: Refinable, scene: Scene, pyramid: Pyramid, settings: TrainingSettings
    ) -> None:
        self._model, self._settings, self._distance = model, settings, scene.distance
        count, device = len(pyramid.views), pyramid.device
        poses = [camera.pose for camera in pyramid.cameras[:count]]
        self._cameras = torch.tensor(poses, dtype=torch.float32, device=device)
        self._centre = self._cameras.new_tensor(scene.local_box.centre)
        self.poses = nn.Parameter(torch.zeros(count, 2, 3, device=device))  # swivel, shift
        self.exposures = nn.Parameter(torch.zeros(count, 3, device=device))  # log gains
        self._pose_adam = Adam([self.poses], memory=0.99, epsilon=1e-15)
        self._exposure_adam = Adam([self.exposures], memory=0.99, epsilon=1e-15)
        if settings.refine_poses:
            model.compile_aiming()

    @property
    def state(self) -> dict[str, Tensor]:
        named = {"poses": self.poses.detach(), "exposures": self.exposures.detach()}
        for name, adam in (("poses", self._pose_adam), ("exposures", self._exposure_adam)):
            named |= {f"{name}.{key}": tensor for key, tensor in adam.state.items()}
        return {f"photos.{name}": tensor for name, tensor in named.items()}

    def apply(self, batch: Batch, views: Int[Tensor, " rays"], step: int | None = None) -> Batch:
        """The batch as corrected. Given the step, backward reaches what is due to learn."""
        started = step is not None and step >= _FIRST_STEP
        if self._settings.refine_poses:
            due = step is not None and (step < _BUSY_STEPS or step % _LATER_PERIOD == 0)
            poses = self.poses if started and due else self.poses.detach()
            batch = replace(batch, cones=self._moved(batch.cones, poses, views))
        if self._settings.refine_exposure:
            logs = self.exposures if started else self.exposures.detach()
            # Their mean stays as the photos have it.
            gains = F.pad((logs - logs.mean(dim=0)).exp(), (0, 1), value=1.0)
            batch = replace(batch, gains=gains.index_select(0, views))
        return batch

    def update(self, phase: Phase) -> None:
        if self.poses.grad is not None:
            self._pose_adam.update(self._settings.pose_rate * phase.rate)
        if self.exposures.grad is not None:
            self._exposure_adam.update(_EXPOSURE_RATE * phase.rate)

    @torch.no_grad()
    def anchor(self) -> None:
        """Take out what all the poses share, and move the scene to match.

        Photos say nothing of where the whole scene is, so it would drift from the dataset's
        coordinates, in which held-out poses and users' cameras are given.
        """
        if not self._settings.refine_poses:
            return
        places = (self._cameras[..., 3] - self._centre) / self._distance
        shared, matrix, shift = shared_drift(self.poses.detach(), self._cameras[..., :3], places)
        self.poses.sub_(shared)
        self._model.follow(matrix, self._centre - matrix @ self._centre + shift * self._distance)

    def _moved(self, cones: Cones, poses: Tensor, views: Tensor) -> Cones:
        turns = turns_of(poses, self._cameras[..., :3]).index_select(0, views)
        shifts = poses[:, 1].index_select(0, views)
        return replace(
            cones,
            origins=cones.origins + shifts * self._distance,
            directions=_turned(cones.directions, turns),
        )


def _turned(vectors: Float[Tensor, "rays 3"], turns: Float[Tensor, "rays 3"]) -> Tensor:
    """Rodrigues' formula to second order, which at two degrees is out by 1e-5."""
    across = torch.linalg.cross(turns, vectors)
    return vectors + across + torch.linalg.cross(turns, across) / 2
