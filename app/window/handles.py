"""The point lights, drawn over the picture to be dragged."""

import math
from dataclasses import dataclass

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.display import Canvas
from app.window.rig import RigEditor
from app.window.scaling import px
from app.window.theme import TEXT, Item
from app.window.widgets import to_swatch
from engine.geometry.cameras import Camera
from engine.lighting import placing
from engine.lighting.lights import point_lights
from engine.rendering.views import Frame
from engine.scene import Scene

_RADIUS, _REACH = px(9), px(17)
_INSET = px(22)  # from the picture's edge, of a light that is out of view
_FARTHER_PER_NOTCH = 1.06
_SHADE, _NONE = (0, 0, 0, 150), (0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class _Handle:
    place: tuple[float, float]
    colour: tuple[int, ...]
    hidden: bool  # behind part of the scene
    outside: bool  # of the picture, and so shown at its edge


class Handles:
    def __init__(self, parent: Item, rig: RigEditor, scene: Scene) -> None:
        self._rig, self._scene = rig, scene
        self._layer = dpg.add_draw_layer(parent=parent, tag="handles layer")
        self.handles: list[_Handle] = []
        self._camera: Camera | None = None
        self._drawn: object = None
        self._grip = (0.0, 0.0)  # from the pointer to the middle of the handle that it holds

    def show(self, shown: Canvas | None, pointer: tuple[int, int] | None) -> None:
        """They follow the rig at once, and are tested against the depth of the picture on show."""
        rig, pointed = self._rig, None if pointer is None else self.at(pointer)
        state = shown and (shown.camera, shown.frame.hidden, rig.lights, rig.selected, pointed)
        if state == self._drawn:
            return
        self._drawn, self._camera = state, shown.camera if shown else None
        self.handles = self._lay_out(shown.camera, shown.frame) if shown else []
        dpg.delete_item(self._layer, children_only=True)
        dpg.push_container_stack(self._layer)
        for index, handle in enumerate(self.handles):
            label = str(index + 1) if len(self.handles) > 1 else ""
            _draw(handle, label, index == rig.selected, index == pointed)
        dpg.pop_container_stack()

    def at(self, place: tuple[int, int]) -> int | None:
        gaps = [math.dist(handle.place, place) for handle in self.handles]
        return gaps.index(min(gaps)) if gaps and min(gaps) <= _REACH else None

    def grab(self, place: tuple[int, int]) -> bool:
        """Select the light here, if there is one."""
        if (index := self.at(place)) is None:
            return False
        x, y = self.handles[index].place
        self._rig.selected, self._grip = index, (x - place[0], y - place[1])
        return True

    def drag(self, place: tuple[int, int], first: bool) -> None:
        light, camera = self._rig.light, self._camera
        if light is None or camera is None or self._rig.selected >= len(self.handles):
            return
        pixel = (place[0] + self._grip[0], place[1] + self._grip[1])
        if first and self.handles[self._rig.selected].outside:
            self._rig.swap(light, placing.fetched(light, self._scene, camera, pixel))
        else:
            self._rig.swap(light, placing.dragged(light, camera, pixel))

    def push(self, notches: float) -> None:
        """Move the selected light along the line of sight."""
        if (light := self._rig.light) and self._camera:
            self._rig.swap(light, placing.pushed(light, self._camera, _FARTHER_PER_NOTCH**notches))

    def _lay_out(self, camera: Camera, frame: Frame) -> list[_Handle]:
        lights = point_lights(self._rig.lights)
        middle = np.array([camera.width, camera.height]) / 2
        hidden = frame.hidden if len(frame.hidden) == len(lights) else (False,) * len(lights)
        handles = []
        for light, place, ahead, behind_scene in zip(
            lights, *placing.seen_at(self._rig.lights, camera), hidden, strict=True
        ):
            offset = place - middle + (0, -1e-3)
            outside = not ahead or bool((np.abs(offset) > middle).any())
            if outside:
                offset /= (np.abs(offset) / np.maximum(middle - _INSET, 1)).max()
            x, y = (middle + offset).tolist()
            colour = to_swatch(np.divide(light.intensity, max(*light.intensity, 1e-30)).tolist())
            handles.append(_Handle((x, y), colour, behind_scene and not outside, outside))
        return handles


def _draw(handle: _Handle, label: str, selected: bool, pointed: bool) -> None:
    place, colour, radius = handle.place, handle.colour, _RADIUS + px(2) * pointed
    if handle.hidden:
        for dash in range(0, 16, 2):
            ends = [_beside(place, radius, turn / 16) for turn in (dash, dash + 1)]
            dpg.draw_line(*ends, color=_SHADE, thickness=px(4))
            dpg.draw_line(*ends, color=(*colour, 200), thickness=px(2))
    elif handle.outside:
        corners = [_beside(place, radius, turn / 4) for turn in range(4)]
        dpg.draw_quad(*corners, color=_SHADE, fill=colour, thickness=px(2))
    else:
        for ring in (3, 2, 1):
            dpg.draw_circle(place, radius + px(4) * ring, color=_NONE, fill=(*colour, 26))
        dpg.draw_circle(place, radius, color=_SHADE, fill=colour, thickness=px(2))
    if selected:
        dpg.draw_circle(place, radius + px(5), color=_SHADE, thickness=px(3))
        dpg.draw_circle(place, radius + px(5), color=(*TEXT, 110 if handle.hidden else 255))
    ink = TEXT if handle.hidden or sum(colour) < 300 else (0, 0, 0)
    dpg.draw_text(
        (place[0] - px(7) / 2 * len(label), place[1] - px(7)), label, size=px(14), color=ink
    )


def _beside(place: tuple[float, float], radius: float, turn: float) -> tuple[float, float]:
    angle = 2 * math.pi * turn
    return place[0] + radius * math.cos(angle), place[1] + radius * math.sin(angle)
