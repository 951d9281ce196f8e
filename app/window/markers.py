"""The dataset's cameras and the probed pixel, drawn over the picture."""

import math
from collections.abc import Sequence

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.scaling import px
from app.window.theme import ACCENT, WARM, Item
from engine.data.dataset import Dataset
from engine.geometry.cameras import Camera
from engine.geometry.outlines import Outlines
from engine.rendering.probing import ProbeRequest

_DEPTH = 0.09  # of a camera's pyramid, in training distances
_MOST_CAMERAS = 400  # of more, an even selection is drawn
_REACH = px(14)  # pixels from a camera's middle within which a click chooses it
_LEAST_MARK = px(9)


class Markers:
    def __init__(self, parent: Item) -> None:
        self._cameras = dpg.add_draw_layer(parent=parent, tag="cameras layer")
        self._mark = dpg.add_draw_layer(parent=parent)
        self._outlines: Outlines | None = None
        self._viewer: Camera | None = None
        self._middles: dict[int, np.ndarray] = {}  # on screen, by each photo's index
        self._every, self._training = 1, 0

    def load(self, dataset: Dataset, cameras: Sequence[Camera], distance: float) -> None:
        """The cameras are all of the dataset's, with the training views first."""
        self._every = math.ceil(len(cameras) / _MOST_CAMERAS)
        self._training = len(dataset.splits["train"])
        self._outlines, self._viewer = Outlines(cameras[:: self._every], _DEPTH * distance), None

    def show_cameras(self, viewer: Camera | None) -> None:
        if viewer == self._viewer:
            return
        self._viewer, self._middles = viewer, {}
        dpg.delete_item(self._cameras, children_only=True)
        if viewer is None or self._outlines is None:
            return
        for drawn, stroke in self._outlines.seen_by(viewer).items():
            index = drawn * self._every
            self._middles[index] = stroke.mean(axis=0)
            colour = (*(ACCENT if index < self._training else WARM)[:3], 170)
            dpg.draw_polyline(stroke.tolist(), color=colour, parent=self._cameras)

    def camera_at(self, place: tuple[int, int]) -> int | None:
        distances = {index: math.dist(middle, place) for index, middle in self._middles.items()}
        nearest = min(distances, key=distances.__getitem__, default=None)
        return nearest if nearest is not None and distances[nearest] <= _REACH else None

    def show_probe(self, probe: ProbeRequest | None) -> None:
        dpg.delete_item(self._mark, children_only=True)
        if probe is None:
            return
        size = probe.view.scale
        reach = max(size, _LEAST_MARK) / 2 + 1
        x, y = ((index + 0.5) * size for index in probe.pixel)
        for colour, thickness in (((0, 0, 0), 4), (WARM, 2)):
            corners = (x - reach, y - reach), (x + reach, y + reach)
            dpg.draw_rectangle(*corners, color=colour, thickness=thickness, parent=self._mark)
