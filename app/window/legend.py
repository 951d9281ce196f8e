"""The key to a false-colour picture."""

import itertools

import dearpygui.dearpygui as dpg

from app.window.scaling import px
from app.window.theme import MUTED, TEXT, Theme
from app.window.widgets import fixed_window
from engine.rendering.pictures import ERROR_COLOURS, FOOTPRINT_COLOURS
from engine.rendering.views import Frame

_KEYS = {
    "Error, in 8-bit levels": ERROR_COLOURS,
    "Footprint, in pixels of the photos": FOOTPRINT_COLOURS,
}
_STOP, _INSET = px(34), px(14)  # pixels between stops, and before the first


class Legend:
    def __init__(self, theme: Theme) -> None:
        self._boxes = [fixed_window(autosize=True, show=False) for _ in _KEYS]
        for box, (title, colours) in zip(self._boxes, _KEYS.items(), strict=True):
            dpg.bind_item_theme(box, theme.badge)
            dpg.add_text(title, parent=box, color=MUTED)
            stops = [
                (_INSET + _STOP * index, [255 * value for value in (*colour, 1)])
                for index, colour in enumerate(colours.values())
            ]
            with dpg.drawlist(stops[-1][0] + _INSET, px(32), parent=box):
                for (x, low), (end, high) in itertools.pairwise(stops):
                    corners = [low, high, high, low]
                    dpg.draw_rectangle(
                        (x, 0),
                        (end, px(10)),
                        color=(0, 0, 0, 0),
                        multicolor=True,
                        corner_colors=corners,
                    )
                for (x, _), value in zip(stops, colours, strict=True):
                    text = f"{value:g}"
                    dpg.draw_text(
                        (x - px(7) / 2 * len(text), px(12)), text, size=px(16), color=TEXT
                    )

    def place(self, left: int, bottom: int) -> None:
        for box in self._boxes:
            dpg.set_item_pos(box, [left, bottom - dpg.get_item_rect_size(box)[1]])

    def show(self, frame: Frame) -> None:
        errors = frame.request.errors and any(side.psnr is not None for side in frame.sides)
        for box, shown in zip(
            self._boxes, (errors, frame.request.buffer == "footprint"), strict=True
        ):
            dpg.configure_item(box, show=shown)
