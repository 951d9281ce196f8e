"""What is drawn, and on what."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, get_args

import dearpygui.dearpygui as dpg

from app.window.view import BACKDROPS, ViewStore
from app.window.widgets import FIELD_WIDTH, labelled, tip
from engine.rendering.tone import Curve
from engine.status import Status

_BUFFER_TIP = """\
Depth: near is bright.
Opacity: how much of each cone is stopped.
Normal: world x, y, z as red, green, blue.
Footprint: a cone's width where it lands, in pixels of the photos."""
_LIT_TIP = """
Albedo, roughness: the learned material.
Shadow: the share of the light that arrives.
Direct, indirect: the two parts of the colour."""
_TONE_TIP = "Clip cuts off what is brighter than white. The others roll it off."


class PicturePanel:
    def __init__(
        self, store: ViewStore, buffers: Sequence[str], screenshot: Callable[[], None]
    ) -> None:
        self._store = store
        self._add_choice("Buffer", "buffer", buffers, _BUFFER_TIP + _LIT_TIP * bool(store.rig))
        self._add_choice("Background", "backdrop", list(BACKDROPS), "What shows through the scene.")
        with labelled("Exposure"):
            dpg.add_slider_float(
                tag="exposure",
                min_value=-6,
                max_value=6,
                no_input=True,
                format="%+.1f stops",
                width=FIELD_WIDTH,
                callback=lambda _, stops: self._retone(exposure=round(stops * 5) / 5),
            )
        with labelled("Tone map"):
            curves = dpg.add_combo(
                [curve.capitalize() for curve in get_args(Curve)],
                tag="tone",
                width=FIELD_WIDTH,
                callback=lambda _, curve: self._retone(curve=curve.lower()),
            )
        tip(curves, _TONE_TIP)
        with labelled(""):
            button = dpg.add_button(
                tag="screenshot", label="Screenshot", width=FIELD_WIDTH, callback=screenshot
            )
        tip(button, "Save this view at full quality in the screenshots folder (F12).")

    def sync(self, _: Status) -> None:
        view = self._store.view
        dpg.set_value("buffer", view.buffer.capitalize())
        dpg.set_value("backdrop", view.backdrop.capitalize())
        dpg.set_value("exposure", view.tone.exposure)
        dpg.set_value("tone", view.tone.curve.capitalize())

    def _retone(self, **changes: Any) -> None:
        self._store.change(tone=replace(self._store.view.tone, **changes))

    def _add_choice(self, label: str, field: str, choices: Sequence[str], help_text: str) -> None:
        with labelled(label):
            combo = dpg.add_combo(
                [choice.capitalize() for choice in choices],
                tag=field,
                width=FIELD_WIDTH,
                callback=lambda _, chosen: self._store.change(**{field: chosen.lower()}),
            )
        tip(combo, help_text)
