"""The controls, listed over the picture."""

import dearpygui.dearpygui as dpg

from app.window.scaling import px
from app.window.theme import ACCENT, MUTED, Theme
from app.window.widgets import SIDEBAR_WIDTH, fixed_window

_COLUMNS = (
    {
        "Camera": {
            "Drag, arrows": "Orbit",
            "Right- or Shift-drag": "Pan",
            "Wheel, + -": "Zoom",
            "Double-click": "Orbit around that point",
            "W A S D, Q Z": "Fly; Shift hurries",
            "F": "Look around, or orbit",
            "R": "Back to the first view",
            "C; P , .": "Show the photos' cameras; go to them",
        },
        "Run": {
            "Space": "Train or pause",
            "Ctrl+O": "Open a dataset or a run",
            "Ctrl+S, Ctrl+Shift+S": "Save, save as",
            "F12": "Screenshot",
        },
    },
    {
        "Inspect": {
            "Click; Esc": "See a pixel's cone or light; close",
            "1 2 3 4": "Scale",
            "V, E, L, O": "Split, error map, loupe, auto orbit",
        },
        "Lights": {
            "Drag one": "Move it",
            "Wheel over one": "Push or pull it",
            "H, B": "Handles, bounced light",
        },
        "Results": {"T": "Timeline", "K, G": "Add a keyframe, play", "X": "Crop box"},
    },
)


class HelpCard:
    def __init__(self, theme: Theme) -> None:
        self._card = fixed_window(autosize=True, show=False, tag="help")
        dpg.bind_item_theme(self._card, theme.card)
        with dpg.group(parent=self._card, horizontal=True, horizontal_spacing=px(36)):
            for sections, indent in zip(_COLUMNS, (150, 120), strict=True):
                with dpg.group():
                    for title, rows in sections.items():
                        dpg.bind_item_font(dpg.add_text(title), theme.heading_font)
                        for keys, meaning in rows.items():
                            with dpg.group(horizontal=True, xoffset=px(indent)) as row:
                                dpg.add_text(keys, color=ACCENT)
                                dpg.add_text(meaning)
                            dpg.bind_item_theme(row, theme.tight)
        dpg.add_text(
            "Rest the pointer on any control to learn more. F1 closes this.",
            parent=self._card,
            color=MUTED,
        )

    def toggle(self) -> None:
        dpg.configure_item(self._card, show=not dpg.is_item_shown(self._card))
        dpg.focus_item(self._card)

    def sync(self, width: int, height: int) -> None:
        if dpg.is_key_pressed(dpg.mvKey_Escape):
            dpg.hide_item(self._card)
        wide, high = dpg.get_item_rect_size(self._card)
        centred = (width + SIDEBAR_WIDTH - wide) // 2
        dpg.set_item_pos(
            self._card, [max(min(centred, width - wide), 0), max((height - high) // 2, 0)]
        )
