"""Changes to every surface's material at once."""

import math

import dearpygui.dearpygui as dpg

from app.window.rig import RigEditor
from app.window.scaling import px
from app.window.view import ViewStore
from app.window.widgets import FIELD_WIDTH, from_swatch, labelled, tip, to_swatch
from engine.status import Status

_STOPS = 2.0


class MaterialsPanel:
    def __init__(self, store: ViewStore, rig: RigEditor) -> None:
        self._store, self._rig = store, rig
        with labelled("Albedo tint"), dpg.group(horizontal=True, horizontal_spacing=px(4)):
            dpg.add_color_edit(
                to_swatch(store.view.staging.tint),
                tag="tint",
                no_alpha=True,
                no_inputs=True,
                no_drag_drop=True,
                no_tooltip=True,
                callback=lambda: rig.stage(tint=from_swatch(dpg.get_value("tint"))),
            )
            dpg.add_button(
                tag="reset materials",
                label="Reset materials",
                width=FIELD_WIDTH - px(28),
                callback=self._reset,
            )
        with labelled("Roughness"):
            roughness = dpg.add_slider_float(
                tag="roughness",
                min_value=-_STOPS,
                max_value=_STOPS,
                no_input=True,
                width=FIELD_WIDTH,
                callback=lambda _, stops: rig.stage(roughness=2 ** round(stops, 1)),
            )
        tip(roughness, "Multiplies the learned roughness. Less gives sharper highlights.")

    def sync(self, _: Status) -> None:
        times = self._store.view.staging.roughness
        dpg.set_value("roughness", math.log2(times))
        dpg.configure_item("roughness", format=f"{times:.2f}\N{MULTIPLICATION SIGN}")

    def _reset(self) -> None:
        self._rig.stage(tint=(1.0, 1.0, 1.0), roughness=1.0)
        dpg.set_value("tint", (255, 255, 255))
