"""What a live view keeps and checks so that lights can be dragged."""

from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F

from engine.geometry.cameras import Camera
from engine.geometry.cones import Cones
from engine.jobs import Slices
from engine.lighting.lights import Rig, point_lights
from engine.models.protocol import Model
from engine.rendering.frames import Sights

_MOST_FLOATS = 100_000_000
_STALE_SHARE = 0.15  # of the steps so far, by which a preview's surfaces may lag


@dataclass(slots=True)
class _Kept:
    step: int
    sights: Sights = field(default_factory=dict)


class KeptSights:
    """The surfaces of one camera's latest pictures, which a change of light leaves as they are."""

    def __init__(self) -> None:
        self._camera: Camera | None = None
        self._kept: dict[object, _Kept] = {}  # the most lately used last

    def get(self, camera: Camera, key: object, step: int, stale: bool) -> Sights:
        """For `render_frame`. With `stale`, those from a little earlier in training will do."""
        if camera != self._camera:
            self._camera, self._kept = camera, {}
        kept = self._kept.pop(key, None)
        if kept is None or step - kept.step > stale * _STALE_SHARE * step:
            kept = _Kept(step)
        self._kept[key] = kept
        while len(self._kept) > 1 and self._floats() > _MOST_FLOATS:
            del self._kept[next(iter(self._kept))]
        return kept.sights

    def _floats(self) -> int:
        return sum(sight.size for kept in self._kept.values() for sight in kept.sights.values())


def hidden_lights(model: Model, camera: Camera, rig: Rig) -> Slices[tuple[bool, ...]]:
    """Whether the scene stands between the camera and each point light."""
    if not (lights := point_lights(rig)):
        return ()
    place = np.array(camera.pose)[:, 3]
    eye = torch.tensor((place - model.scene.origin).tolist(), device=model.device)
    offsets = eye.new_tensor(([light.position for light in lights] - place).tolist())
    rays = Cones.rays(eye.repeat(len(lights), 1), F.normalize(offsets + 1e-20, dim=-1, eps=0))
    depths, _, _, opacity = (yield from model.render(rays, "depth", False)).unbind(dim=-1)
    return tuple(((opacity > 0.5) & (depths < opacity * offsets.norm(dim=-1))).tolist())
