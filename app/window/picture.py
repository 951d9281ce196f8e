"""Getting canvases onto the screen through Dear PyGui's raw textures.

A raw texture in a registry is uploaded whole at every frame, and shows what it was given one
frame earlier. Deleting one is not safe. So there is one for each size of canvas, and it rests
on a stage, where it costs nothing, once its picture has arrived.
"""

import dearpygui.dearpygui as dpg

from app.window.display import Canvas
from app.window.theme import Item


class Picture:
    def __init__(self) -> None:
        self.canvas: Canvas | None = None  # what the next frame shows
        self._arriving: Canvas | None = None
        self._frames_left = 0  # until it has arrived
        self._registry, self._stage = dpg.add_texture_registry(), dpg.add_stage()
        self._textures: dict[tuple[int, ...], Item] = {}
        self._uploading: set[Item] = set()

    @property
    def settling(self) -> bool:
        """Whether the newest canvas needs another frame to reach the screen."""
        return self._arriving is not None

    @property
    def texture(self) -> Item:
        assert self.canvas is not None
        return self._textures[self.canvas.pixels.shape]

    def show(self, newest: Canvas | None) -> bool:
        """Call this before every frame. Says whether `canvas` has changed."""
        uploading, before = set(), self.canvas
        self._frames_left -= 1
        if self._arriving is not None and self._frames_left <= 0:
            self.canvas, self._arriving = self._arriving, None
            uploading.add(self.texture)
        if self._arriving is None and newest is not None and newest is not self.canvas:
            self._arriving = newest
            # A new texture spends one more frame on being made.
            self._frames_left = 1 if newest.pixels.shape in self._textures else 2
        if self._arriving is not None:
            uploading.add(self._fill(self._arriving))
        for texture in uploading ^ self._uploading:
            dpg.move_item(texture, parent=self._registry if texture in uploading else self._stage)
        self._uploading = uploading
        return self.canvas is not before

    def _fill(self, canvas: Canvas) -> Item:
        height, width, _ = shape = canvas.pixels.shape
        if shape not in self._textures:
            pixels = canvas.pixels.ravel()
            self._textures[shape] = dpg.add_raw_texture(
                width, height, pixels, parent=self._registry
            )
        dpg.set_value(self._textures[shape], canvas.pixels.ravel())
        return self._textures[shape]
