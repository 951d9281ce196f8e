"""Whole pixels around the pointer, from each side of the view."""

import dearpygui.dearpygui as dpg

from app.window.display import LOUPE_SIZE, Canvas
from app.window.picture import Picture
from app.window.scaling import px
from app.window.theme import PANEL, TEXT
from app.window.widgets import SIDEBAR_WIDTH

_GAP = px(22)  # from the pointer
_CAPTION = px(24)


class Loupe:
    def __init__(self) -> None:
        self.picture = Picture()
        self._layer = dpg.add_viewport_drawlist(front=True)  # over the cards too

    def show(self, newest: Canvas | None, pointer: tuple[int, int], room: tuple[int, int]) -> None:
        """Call this before every frame."""
        dpg.delete_item(self._layer, children_only=True)
        self.picture.show(newest)
        if newest is None or (canvas := self.picture.canvas) is None or canvas.pixel is None:
            return
        width, height = LOUPE_SIZE * len(canvas.frame.sides), LOUPE_SIZE + _CAPTION
        left = SIDEBAR_WIDTH + min(max(pointer[0] - width // 2, 0), room[0] - width)
        top = (
            pointer[1] + _GAP
            if pointer[1] + _GAP + height <= room[1]
            else pointer[1] - _GAP - height
        )
        dpg.push_container_stack(self._layer)
        dpg.draw_rectangle((left, top), (left + width, top + height), color=PANEL, fill=PANEL)
        dpg.draw_image(self.picture.texture, (left, top), (left + width, top + LOUPE_SIZE))
        (column, row), inset = canvas.pixel, (LOUPE_SIZE - canvas.stretch) // 2
        for index, side in enumerate(canvas.frame.sides):
            x = left + index * LOUPE_SIZE
            dpg.draw_rectangle((x, top), (x + LOUPE_SIZE, top + height), color=TEXT)
            centre = (x + inset, top + inset)
            dpg.draw_rectangle(centre, [edge + canvas.stretch + 1 for edge in centre], color=TEXT)
            text = "R {}   G {}   B {}".format(*side.picture[row, column])
            if canvas.frame.request.errors and side.psnr is not None:
                text = "Error map"
            dpg.draw_text((x + px(8), top + LOUPE_SIZE + px(4)), text, size=px(16), color=TEXT)
        dpg.pop_container_stack()
