"""The size of the pixels and the width of their cones."""

import dearpygui.dearpygui as dpg

from app.window.scaling import px
from app.window.theme import Theme
from app.window.view import MAX_CONE, SCALES, ViewStore
from app.window.widgets import FIELD_WIDTH, labelled, switch, tip
from engine.status import Status

_SCALE_TIP = "Render fewer, larger pixels, and magnify them so that they show (keys 1 to 4)."
_CONE_TIP = "In multiples of the pixel's own. 0 casts rays, which alias; above 1 blurs."
_DIVIDE_TIP = "Render each as a few narrower ones: truer edges, but several times slower."


class SamplingPanel:
    def __init__(self, store: ViewStore, theme: Theme) -> None:
        self._store, self._theme = store, theme
        with labelled("Scale"), dpg.group(horizontal=True, horizontal_spacing=px(4)):
            for scale in SCALES:
                button = dpg.add_button(
                    tag=f"scale {scale}",
                    label=f"1/{scale}" if scale > 1 else "1",
                    width=(FIELD_WIDTH + px(4)) // len(SCALES) - px(4),
                    user_data=scale,
                    callback=lambda _, __, chosen: store.change(scale=chosen),
                )
                tip(button, _SCALE_TIP)
        with labelled("Cone radius"):
            cone = dpg.add_slider_float(
                tag="cone",
                max_value=MAX_CONE,
                clamped=True,
                format="%.1f\N{MULTIPLICATION SIGN}",
                width=FIELD_WIDTH,
                callback=lambda _, radius: store.change(cone=round(radius, 1)),
            )
        tip(cone, _CONE_TIP)
        with dpg.group(tag="divide row"), labelled(""):
            switch("divide", "Divide wide cones", _DIVIDE_TIP, store.change)

    def sync(self, status: Status) -> None:
        view = self._store.view
        able = any(run and run.divides_cones for run in (status.run, status.second))
        dpg.configure_item("divide row", show=able)
        dpg.set_value("divide", view.divide)
        dpg.set_value("cone", view.cone)
        for scale in SCALES:
            dpg.bind_item_theme(f"scale {scale}", self._theme.chosen if scale == view.scale else 0)
