"""The crop box, drawn over the picture with a handle on each face."""

import itertools
import math

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.scaling import px
from app.window.theme import TEXT, Item
from app.window.view import ViewStore
from engine.geometry.cameras import Camera
from engine.geometry.crop import Crop
from engine.geometry.outlines import lines_seen_from, seen_from

_FACES = list(itertools.product(range(3), (-1, 1)))  # each one's axis, and its side
_EDGES = [(a, b) for a, b in itertools.combinations(range(8), 2) if (a ^ b).bit_count() == 1]
_COLOURS = ((236, 104, 96), (120, 204, 110), (98, 156, 244))
_RADIUS, _REACH = px(7), px(15)
_NUDGE = 0.01  # of the box's size, to find which way a face moves on the screen
_LEAST_PACE = 0.25  # a face that is seen head on still follows the hand at this share of the pace
_SHADE = (0, 0, 0, 150)


class CropBox:
    def __init__(self, parent: Item, store: ViewStore) -> None:
        self._store = store
        self._layer = dpg.add_draw_layer(parent=parent)
        self.places = np.full((len(_FACES), 2), np.nan)  # of the handles, on the screen
        self._paces = np.zeros_like(self.places)  # pixels that each moves for a unit outwards
        self._drawn: object = None
        self._held: tuple[int, tuple[int, int], np.ndarray, Crop] | None = None

    def show(self, camera: Camera | None, pointer: tuple[int, int] | None) -> None:
        view, pointed = self._store.view, pointer and self._at(pointer)
        crop = view.crop if view.cropping else None
        if (state := crop and (crop, camera, pointed)) == self._drawn:
            return
        self._drawn, self.places = state, np.full_like(self.places, np.nan)
        dpg.delete_item(self._layer, children_only=True)
        if crop is None or camera is None:
            return
        outwards = np.array([np.eye(3)[axis] * way for axis, way in _FACES])
        middles, nudge = crop.points(outwards), _NUDGE * max(crop.sides)
        self.places = seen_from(camera, middles)
        self._paces = (
            seen_from(camera, middles + nudge * outwards @ crop.axes) - self.places
        ) / nudge
        dpg.push_container_stack(self._layer)
        for start, end in lines_seen_from(camera, crop.corners()[np.array(_EDGES)]).tolist():
            dpg.draw_line(start, end, color=_SHADE, thickness=px(3))
            dpg.draw_line(start, end, color=(*TEXT[:3], 220), thickness=px(1))
        for face, place in enumerate(self.places.tolist()):
            if math.isfinite(place[0]):
                radius, colour = _RADIUS + px(2) * (face == pointed), _COLOURS[_FACES[face][0]]
                dpg.draw_circle(place, radius, color=_SHADE, fill=colour, thickness=px(2))
        dpg.pop_container_stack()

    def grab(self, place: tuple[int, int]) -> bool:
        face, crop = self._at(place), self._store.view.crop
        if face is None or crop is None or not self._paces[face].any():
            return False
        pace, paces = self._paces[face], np.linalg.norm(self._paces, axis=1)
        self._held = (
            face,
            place,
            pace / paces[face] / max(paces[face], _LEAST_PACE * np.nanmax(paces)),
            crop,
        )
        return True

    def drag(self, place: tuple[int, int], first: bool) -> None:
        if self._held is not None:
            face, start, per_pixel, crop = self._held
            length = float(np.nan_to_num(np.subtract(place, start) @ per_pixel))
            self._store.change(crop=crop.pushed(*_FACES[face], length))

    def _at(self, place: tuple[int, int]) -> int | None:
        gaps = np.nan_to_num(np.linalg.norm(self.places - place, axis=1), nan=np.inf)
        return int(gaps.argmin()) if gaps.min() <= _REACH else None
