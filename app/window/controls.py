"""The mouse and the keys."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import dearpygui.dearpygui as dpg

from app.window.crop_box import CropBox
from app.window.flight import Flight
from app.window.handles import Handles
from app.window.scaling import px
from app.window.tools import Tools
from app.window.view import SCALES, ViewStore
from app.window.viewport import Viewport

_RADIANS_PER_PIXEL = math.radians(35) / px(100)
_ZOOM_PER_NOTCH = 1.15
_FLIGHT_PER_NOTCH = 0.08  # typical distances
_LOOK_GAIN = 2.0
_PIXELS_PER_KEY = px(16)
_CLICK_SLACK = px(2)
_DOUBLE_CLICK_SECONDS = 0.4
_DIVIDER_REACH = px(14)
_BUTTONS = (dpg.mvMouseButton_Left, dpg.mvMouseButton_Right, dpg.mvMouseButton_Middle)
# Dear PyGui's own constants for these are stale; the values are Dear ImGui's.
_KEY_EQUAL, _KEY_PAGE_UP, _KEY_PAGE_DOWN = 602, 517, 518
_KEY_COMMA, _KEY_PERIOD = 597, 599
# Widgets that can take the keys.
_TYPED_IN = (
    "field of view",
    "cone",
    "position",
    "tint",
    "intensity colour",
    "ambient colour",
    "path seconds",
)


@dataclass(slots=True)
class _Drag:
    kind: Literal["orbit", "pan", "divider", "handle"]
    last: tuple[int, int]
    moved: bool = False
    handle: Handles | CropBox | None = None


class Controls:
    def __init__(
        self,
        store: ViewStore,
        viewport: Viewport,
        tools: Tools,
        *,
        toggle_training: Callable[[], None],
        screenshot: Callable[[], None],
        centre_on: Callable[[tuple[int, int]], None],
    ) -> None:
        self._store, self._viewport, self._tools = store, viewport, tools
        self._centre_on = centre_on
        self._clicked = (0.0, (0, 0))  # when and where, last
        self._drag: _Drag | None = None  # if a button went down on the picture
        self.flight = Flight(store)
        self._was_down = self.just_grabbed = False
        zoom_in, zoom_out = partial(self._zoom, 1), partial(self._zoom, -1)
        self._repeating: dict[int, Callable[[], None]] = {
            dpg.mvKey_Left: partial(self._move, -_PIXELS_PER_KEY, 0),
            dpg.mvKey_Right: partial(self._move, _PIXELS_PER_KEY, 0),
            dpg.mvKey_Up: partial(self._move, 0, -_PIXELS_PER_KEY),
            dpg.mvKey_Down: partial(self._move, 0, _PIXELS_PER_KEY),
            **dict.fromkeys((_KEY_EQUAL, dpg.mvKey_Add, _KEY_PAGE_UP), zoom_in),
            **dict.fromkeys((dpg.mvKey_Minus, dpg.mvKey_Subtract, _KEY_PAGE_DOWN), zoom_out),
            _KEY_COMMA: partial(store.step_photo, -1),
            _KEY_PERIOD: partial(store.step_photo, 1),
        }
        self._once: dict[int, Callable[[], None]] = {
            **dict.fromkeys((dpg.mvKey_R, dpg.mvKey_Home), store.reset_camera),
            **{dpg.mvKey_1 + i: partial(store.change, scale=k) for i, k in enumerate(SCALES)},
            dpg.mvKey_V: lambda: store.show_sides(split=not store.view.split),
            dpg.mvKey_E: lambda: store.change(errors=not store.view.errors),
            dpg.mvKey_F: lambda: store.change(flying=not store.view.flying),
            dpg.mvKey_L: lambda: store.change(loupe=not store.view.loupe),
            dpg.mvKey_O: lambda: store.set_orbiting(store.view.turn is None),
            dpg.mvKey_C: lambda: store.show_cameras(bool(store.photos) and not store.view.cameras),
            dpg.mvKey_P: partial(store.step_photo, 0),
            dpg.mvKey_Escape: partial(store.change, probe=None),
            dpg.mvKey_Spacebar: toggle_training,
            dpg.mvKey_T: lambda: store.change(timeline=not store.view.timeline),
            dpg.mvKey_K: store.path.add,
            dpg.mvKey_G: store.path.toggle_play,
            dpg.mvKey_X: lambda: store.show_crop(not store.view.cropping),
            dpg.mvKey_F12: screenshot,
        }
        if rig := store.rig:
            self._once |= {
                dpg.mvKey_B: lambda: rig.stage(bounce=not store.view.staging.bounce),
                dpg.mvKey_H: lambda: store.change(handles=not store.view.handles),
            }
        self._held: set[int] = set()
        with dpg.handler_registry():
            dpg.add_mouse_wheel_handler(callback=self._on_wheel)
            for key in (*self._repeating, *self._once):
                dpg.add_key_press_handler(key, callback=self._on_key)
                dpg.add_key_release_handler(key, callback=lambda _, key: self._held.discard(key))

    def poll(self) -> None:
        """Follow a drag, a click or held keys. Call this once a frame."""
        self.flight.poll(_typing())
        pointer, store = self._viewport.pointer, self._store
        down = [button for button in _BUTTONS if dpg.is_mouse_button_down(button)]
        self.just_grabbed = False
        if down and not self._was_down and self._viewport.hovered:
            gap = abs(pointer[0] - store.view.divider * self._viewport.size[0])
            left = down[0] == dpg.mvMouseButton_Left
            divider = left and store.view.split and gap <= _DIVIDER_REACH
            self._drag = _Drag("divider" if divider else "orbit" if left else "pan", pointer)
            for handles in (self._tools.handles, self._tools.crop_box):
                if left and handles and not self._drag.handle and handles.grab(pointer):
                    self._drag.kind, self._drag.handle = "handle", handles
            self.just_grabbed = self._drag.kind != "divider"
        elif self._drag is not None:
            self._follow(self._drag, pointer)
            if not down:
                if self._drag.kind == "orbit" and not self._drag.moved:
                    self._click(self._drag.last)
                self._drag = None
        self._was_down = bool(down)

    def press(self, key: int) -> None:
        self._once[key]()

    @property
    def dragging(self) -> bool:
        return self._drag is not None

    def _follow(self, drag: _Drag, pointer: tuple[int, int]) -> None:
        # A hand wobbles a little in a click.
        if math.dist(pointer, drag.last) <= (0 if drag.moved else _CLICK_SLACK):
            return
        if drag.kind == "divider":
            self._store.change(divider=min(max(pointer[0] / self._viewport.size[0], 0.01), 0.99))
        elif drag.handle is not None:
            drag.handle.drag(pointer, first=not drag.moved)
        else:
            self._store.set_orbiting(False)
            self._move(pointer[0] - drag.last[0], pointer[1] - drag.last[1], drag.kind == "pan")
        drag.last, drag.moved = pointer, True

    def _click(self, place: tuple[int, int]) -> None:
        (then, there), self._clicked = self._clicked, (time.monotonic(), place)
        if (
            time.monotonic() - then < _DOUBLE_CLICK_SECONDS
            and math.dist(place, there) <= 2 * _CLICK_SLACK
        ):
            self._store.change(probe=None)
            self._centre_on(place)
        elif (camera := self._tools.markers.camera_at(place)) is not None:
            self._store.go_to_photo(camera)
        else:
            self._store.change(probe=place)

    def _move(self, right: float, down: float, pan: bool = False) -> None:
        """The scene follows a hand that moves this many pixels; in flight, the gaze does."""
        orbit = self._store.view.orbit
        if pan or dpg.is_key_down(dpg.mvKey_ModShift):
            side = min(self._viewport.size)
            orbit = orbit.panned(-right / side, down / side)
        elif self._store.view.flying:
            angle = math.radians(orbit.field_of_view) / min(self._viewport.size)
            orbit = orbit.looked(-right * angle * _LOOK_GAIN, down * angle * _LOOK_GAIN)
        else:
            orbit = orbit.turned(-right * _RADIANS_PER_PIXEL, down * _RADIANS_PER_PIXEL)
        self._store.change(orbit=orbit)

    def _zoom(self, notches: float) -> None:
        if self._store.view.flying:
            self._store.fly(0, 0, _FLIGHT_PER_NOTCH * notches)
        else:
            self._store.set_distance(self._store.view.orbit.distance / _ZOOM_PER_NOTCH**notches)

    def _on_wheel(self, _: int, notches: float) -> None:
        handles, viewport = self._tools.handles, self._viewport
        holding = self._drag is not None and self._drag.handle is handles
        if handles and (holding or (viewport.hovered and handles.grab(viewport.pointer))):
            handles.push(notches)
        elif viewport.hovered:
            self._zoom(notches)

    def _on_key(self, _: int, key: int) -> None:
        if _typing() or dpg.is_key_down(dpg.mvKey_ModCtrl):  # those are the menus'
            return
        if key in self._repeating:
            self._repeating[key]()
        elif key not in self._held:
            self._held.add(key)
            self.press(key)


def _typing() -> bool:
    fields = filter(dpg.does_item_exist, _TYPED_IN)
    return any(map(dpg.is_item_active, fields)) or dpg.is_item_shown("path prompt")
