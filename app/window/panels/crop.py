"""The crop box's size and turn, in a card over the picture."""

import math
from functools import partial

import dearpygui.dearpygui as dpg

from app.window.captions import TIMES
from app.window.scaling import px
from app.window.theme import MUTED, Theme
from app.window.view import ViewStore
from app.window.widgets import MARGIN, SIDEBAR_WIDTH, button, fixed_window, tip

_WIDTH = px(216)


class CropCard:
    def __init__(self, store: ViewStore, theme: Theme) -> None:
        self._store, self._turn = store, 0.0  # the slider's, which springs back when it is let go
        self._card = fixed_window(autosize=True, show=False, tag="crop card")
        dpg.bind_item_theme(self._card, theme.card)
        dpg.push_container_stack(self._card)
        dpg.bind_item_font(dpg.add_text("Crop box"), theme.heading_font)
        dpg.add_text(tag="crop size", color=MUTED)
        turn = dpg.add_slider_float(
            tag="crop turn",
            min_value=-45,
            max_value=45,
            no_input=True,
            format="Turn %+.0f\N{DEGREE SIGN}",
            width=_WIDTH,
            callback=self._on_turn,
        )
        tip(turn, "Turn the box about the vertical. Drag a dot in the picture to move a face.")
        with dpg.group(horizontal=True, horizontal_spacing=px(4)):
            for label, text, changes in (
                ("Done", "Hide the handles, and keep the crop (X).", {}),
                (
                    "Reset",
                    "Back around the subject.",
                    {"crop": store.scene.whole(), "cropping": True},
                ),
                ("Remove", "Show the whole scene again.", {"crop": None}),
            ):
                act = partial(store.change, **{"cropping": False, **changes})
                button(f"{label.lower()} crop", label, text, act, (_WIDTH + px(4)) // 3 - px(4))
        dpg.pop_container_stack()

    def sync(self, room: tuple[int, int], below: int) -> None:
        crop = self._store.view.crop if self._store.view.cropping else None
        dpg.configure_item(self._card, show=crop is not None)
        if crop is None:
            return
        dpg.set_value("crop size", f" {TIMES} ".join(f"{side:.3g}" for side in crop.sides))
        if not dpg.is_mouse_button_down(dpg.mvMouseButton_Left):
            self._turn = 0.0
            dpg.set_value("crop turn", 0.0)
        dpg.set_item_pos(
            self._card, [SIDEBAR_WIDTH + room[0] - _WIDTH - px(32) - MARGIN, below + MARGIN]
        )

    def _on_turn(self, _: int, degrees: float) -> None:
        if crop := self._store.view.crop:
            self._store.change(crop=crop.turned(math.radians(degrees - self._turn)))
            self._turn = degrees
