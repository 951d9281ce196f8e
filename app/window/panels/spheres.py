"""The light at a clicked surface point, direction by direction."""

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.scaling import px
from app.window.theme import MUTED, Theme
from app.window.view import ViewStore
from app.window.widgets import fixed_window, place_card, tip
from engine.rendering.probing import Probed
from engine.rendering.surroundings import SIZE, SPHERES

_SIDE, _GAP = px(99), px(8)
_WIDTH = len(SPHERES) * (_SIDE + _GAP) - _GAP
_TIP = """\
Each is the half sphere above the point, with the normal at its centre and the horizon at its rim.
Visibility: white where the sky is open.
Direct light: the sky and the point lights, less what is blocked.
Indirect light: what other surfaces send.
BRDF: how much of the light from there goes on to the camera.
The last three each have their own exposure."""


class SpheresCard:
    def __init__(self, store: ViewStore, theme: Theme) -> None:
        self._drawn: Probed | None = None
        self._textures = [f"sphere {name}" for name in SPHERES]
        if not dpg.does_item_exist(self._textures[0]):  # or else an earlier run's card made them
            with dpg.texture_registry():
                for tag in self._textures:
                    dpg.add_dynamic_texture(
                        SIZE, SIZE, np.zeros(SIZE * SIZE * 4, np.float32), tag=tag
                    )
        self._card = fixed_window(autosize=True, show=False, tag="spheres card")
        dpg.bind_item_theme(self._card, theme.card)
        dpg.push_container_stack(self._card)
        with dpg.group(horizontal=True, xoffset=_WIDTH - px(108)):
            dpg.bind_item_font(dpg.add_text(tag="spheres title"), theme.heading_font)
            with dpg.group(horizontal=True):
                cone = dpg.add_button(
                    tag="show cone", label="Cone", callback=lambda: store.change(probe_light=False)
                )
                tip(cone, "Show how this pixel is sampled instead.")
                dpg.add_button(label="Close", callback=lambda: store.change(probe=None))
        dpg.add_text(tag="spheres facts", color=MUTED)
        with dpg.group(horizontal=True, horizontal_spacing=_GAP, tag="spheres") as figure:
            for name, texture in zip(SPHERES, self._textures, strict=True):
                with dpg.group():
                    dpg.add_image(texture, width=_SIDE, height=_SIDE)
                    dpg.add_text(name, indent=round((_SIDE - px(62) / 10 * len(name)) / 2))
        tip(figure, _TIP)
        dpg.pop_container_stack()

    def sync(self, probed: Probed | None, room: tuple[int, int]) -> None:
        dpg.configure_item(self._card, show=probed is not None)
        if probed is None:
            return
        around = probed.surroundings
        pixel = [index * probed.request.view.scale for index in probed.request.pixel]
        place_card(
            self._card, (_WIDTH + px(32), px(78) + (_SIDE + px(52)) * bool(around)), pixel, room
        )
        if probed is self._drawn:
            return
        self._drawn = probed
        dpg.set_value("spheres title", "Light at pixel {}, {}".format(*probed.request.pixel))
        dpg.configure_item("spheres", show=around is not None)
        if around is None:
            dpg.set_value("spheres facts", "There is no surface with a material here.")
            return
        albedo = ", ".join(f"{value:.2f}" for value in around.albedo)
        dpg.set_value(
            "spheres facts",
            f"Albedo {albedo}    roughness {around.roughness:.2f}\n"
            f"Irradiance {around.direct:.3g} direct, {around.indirect:.3g} indirect",
        )
        for texture, picture in zip(self._textures, around.pictures, strict=True):
            dpg.set_value(texture, (picture / np.float32(255)).ravel())
