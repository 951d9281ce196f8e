"""The lights that the user has set up, which the panels and the handles both edit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from engine.geometry.cameras import Camera
from engine.lighting import placing
from engine.lighting.lights import MAX_LIGHTS, Light, PointLight, Rig, point_lights

if TYPE_CHECKING:
    from app.window.view import ViewStore

_ANY_SIZE = (960, 800)  # of picture, to place the first light in


class RigEditor:
    def __init__(self, store: "ViewStore") -> None:
        self._store = store
        self.selected = 0  # among the point lights
        self.earlier: list[Rig] = []  # the user's own rigs, whose place others have taken
        self._first = placing.first_rig(store.scene, store.view.orbit.camera(*_ANY_SIZE))
        self._taken: Rig | None = None
        self.stage(lights=self._first)

    @property
    def lights(self) -> Rig:
        return self._store.view.staging.lights or ()

    @property
    def light(self) -> PointLight | None:
        """The selected one."""
        points = point_lights(self.lights)
        return points[self.selected] if self.selected < len(points) else None

    @property
    def full(self) -> bool:
        return len(self.lights) >= MAX_LIGHTS

    def first_of[Kind](self, kind: type[Kind]) -> Kind | None:
        return next((light for light in self.lights if isinstance(light, kind)), None)

    def stage(self, **changes: Any) -> None:
        self._store.change(staging=replace(self._store.view.staging, **changes))

    def swap(self, old: Light | None, new: Light | None) -> None:
        """With no `old` this adds a light, and with no `new` it removes one."""
        if old is None:
            lights = self.lights if new is None or self.full else (*self.lights, new)
        else:
            # By identity: two lights may be alike.
            at = next(index for index, light in enumerate(self.lights) if light is old)
            lights = (*self.lights[:at], *([new] if new else []), *self.lights[at + 1 :])
        self.stage(lights=lights)
        self.selected = max(min(self.selected, len(point_lights(lights)) - 1), 0)

    def edit(self, light: Light | None, **changes: Any) -> None:
        if light is not None:
            self.swap(light, light.model_copy(update=changes))

    def add(self, camera: Camera) -> None:
        self.swap(None, placing.new_light(self._store.scene, camera, self.lights))
        self.selected = len(point_lights(self.lights)) - 1

    def take(self, rig: Rig) -> None:
        """Replace all the lights. A run of these is undone as one."""
        if self.lights is not self._taken:
            self.earlier.append(self.lights)
        self._taken, self.selected = rig, 0
        self.stage(lights=rig)

    def reset(self) -> None:
        self.take(self._first)

    def undo(self) -> None:
        if self.earlier:
            self._taken, self.selected = None, 0
            self.stage(lights=self.earlier.pop())
