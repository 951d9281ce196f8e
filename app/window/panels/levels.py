"""Widgets for amounts of light, which span many doublings."""

import math
from collections.abc import Callable

import dearpygui.dearpygui as dpg

from app.window.scaling import px
from app.window.widgets import FIELD_WIDTH, from_swatch, tip, to_swatch
from engine.geometry.cameras import Vector
from engine.lighting.lights import MAX_VALUE

_STOPS = (-7.0, 4.0)  # from the usual level; the lowest is off
_SWATCH_WIDTH = px(28)


class Level:
    def __init__(
        self,
        tag: str,
        usual: float,
        help_text: str,
        change: Callable[[float], None],
        width: int = FIELD_WIDTH,
    ) -> None:
        self._tag, self._usual = tag, usual
        slider = dpg.add_slider_float(
            tag=tag,
            min_value=_STOPS[0],
            max_value=_STOPS[1],
            no_input=True,
            width=width,
            callback=lambda _, stops: change(
                min(usual * 2**stops, MAX_VALUE) * (stops > _STOPS[0])
            ),
        )
        tip(slider, help_text)

    def show(self, level: float) -> None:
        dpg.set_value(self._tag, math.log2(level / self._usual) if level else _STOPS[0])
        dpg.configure_item(self._tag, format=f"{level:.3g}" if level else "off")


class ColouredLevel:
    """A swatch and a slider, whose product is the light."""

    def __init__(
        self, tag: str, usual: float, help_text: str, change: Callable[[Vector], None]
    ) -> None:
        self._swatch, self._change = f"{tag} colour", change
        # Kept apart, or the picker would jump whenever it was not at its brightest.
        self._colour: Vector = (1.0, 1.0, 1.0)
        self._level = 0.0
        with dpg.group(horizontal=True, horizontal_spacing=px(4)):
            dpg.add_color_edit(
                to_swatch(self._colour),
                tag=self._swatch,
                no_alpha=True,
                no_inputs=True,
                no_drag_drop=True,
                no_tooltip=True,
                callback=lambda: self._set(from_swatch(dpg.get_value(self._swatch)), self._level),
            )
            self._slider = Level(
                tag,
                usual,
                help_text,
                lambda level: self._set(self._colour, level),
                FIELD_WIDTH - _SWATCH_WIDTH,
            )

    def show(self, light: Vector) -> None:
        if light != self._light:
            self._level = max(light)
            red, green, blue = (value / self._level if self._level else 1.0 for value in light)
            self._colour = (red, green, blue)
            dpg.set_value(self._swatch, to_swatch(self._colour))
        self._slider.show(self._level)

    @property
    def _light(self) -> Vector:
        red, green, blue = (value * self._level for value in self._colour)
        return red, green, blue

    def _set(self, colour: Vector, level: float) -> None:
        self._colour, self._level = colour, level
        self._change(self._light)
