"""Light from far away: an environment map, and ambient light."""

from typing import Any, get_args

import dearpygui.dearpygui as dpg

from app.window.fonts import escape_label
from app.window.panels.levels import ColouredLevel, Level
from app.window.panels.path_prompt import PathPrompt
from app.window.rig import RigEditor
from app.window.theme import WARM
from app.window.view import ViewStore
from app.window.widgets import CONTENT_WIDTH, FIELD_WIDTH, labelled, switch, tip
from engine.errors import InputError
from engine.geometry.cameras import Vector
from engine.lighting import maps, placing
from engine.lighting.lights import OWN, AmbientLight, MapLight, SkyName, point_lights
from engine.status import Status

_NONE, _OWN, _FILE = "None", "Recovered", "A file\N{HORIZONTAL ELLIPSIS}"


class SkyPanel:
    def __init__(self, store: ViewStore, rig: RigEditor, prompt: PathPrompt) -> None:
        self._store, self._rig, self._prompt = store, rig, prompt
        self._usual_scale = 1 / store.scene.light_gain
        with labelled("Map"):
            own = [_OWN] * store.scene.recovers_light
            names = [_NONE, *own, *(name.capitalize() for name in get_args(SkyName)), _FILE]
            combo = dpg.add_combo(names, tag="map", width=FIELD_WIDTH, callback=self._choose)
        tip(combo, "A built-in sky, or an equirectangular .hdr or .exr file.")
        with dpg.group(tag="map controls"):
            with labelled("Rotation"):
                dpg.add_slider_float(
                    tag="map rotation",
                    min_value=-180,
                    max_value=180,
                    no_input=True,
                    format="%.0f\N{DEGREE SIGN}",
                    width=FIELD_WIDTH,
                    callback=lambda _, angle: rig.edit(
                        rig.first_of(MapLight), rotation_degrees=angle
                    ),
                )
            with labelled("Strength"):
                self._scale = Level(
                    "map scale",
                    self._usual_scale,
                    "Multiplies the map.",
                    lambda scale: rig.edit(rig.first_of(MapLight), scale=scale),
                )
        with labelled("Ambient"):
            self._ambient = ColouredLevel(
                "ambient",
                placing.usual_brightness(store.scene) / 4,
                "The same radiance from every direction.",
                self._set_ambient,
            )
        with labelled(""):
            text = "Show the map and the ambient light behind the scene."
            switch("sky_behind", "Show as background", text, rig.stage)
        dpg.add_text(tag="sky note", color=WARM, wrap=CONTENT_WIDTH)

    def sync(self, _: Status) -> None:
        sky, ambient = self._rig.first_of(MapLight), self._rig.first_of(AmbientLight)
        dpg.configure_item("map controls", show=sky is not None)
        name = _NONE
        if sky is not None:
            name = sky.file_path.name if sky.file_path else str(sky.preset).capitalize()
            name = _OWN if sky.preset == OWN else name
            dpg.set_value("map rotation", (sky.rotation_degrees + 180.001) % 360.002 - 180.001)
            self._scale.show(sky.scale)
        dpg.set_value("map", escape_label(name))
        self._ambient.show(ambient.radiance if ambient else (0.0, 0.0, 0.0))
        dpg.set_value("sky_behind", self._store.view.staging.sky_behind)
        others = (
            len(self._rig.lights) - len(point_lights(self._rig.lights)) - bool(sky) - bool(ambient)
        )
        note = f"The rig has {others} more maps or ambient lights besides these." if others else ""
        dpg.set_value(
            "sky note", "The rig is full: remove a light to add one." if self._rig.full else note
        )

        dpg.configure_item("sky note", show=bool(dpg.get_value("sky note")))

    def _choose(self, _: int, name: str) -> None:
        if name == _FILE:
            question = "An equirectangular .hdr or .exr file:"
            self._prompt.ask(question, "Load", lambda path: self._set_map(file_path=path.resolve()))
        elif name == _NONE:
            self._rig.swap(self._rig.first_of(MapLight), None)
        elif name == _OWN:
            self._rig.swap(self._rig.first_of(MapLight), self._store.scene.lights[0])
        else:
            self._set_map(preset=name.lower())

    def _set_map(self, **source: Any) -> None:
        old = self._rig.first_of(MapLight)
        kept = old if old and old.preset != OWN else None  # whose strength is in another measure
        scale, angle = (kept.scale, kept.rotation_degrees) if kept else (self._usual_scale, 0.0)
        try:
            self._rig.swap(
                old, maps.checked(MapLight(**source, scale=scale, rotation_degrees=angle))
            )
        except ValueError as error:
            raise InputError(f"Choose another: {error}.") from error

    def _set_ambient(self, radiance: Vector) -> None:
        light = AmbientLight(radiance=radiance) if any(radiance) else None
        self._rig.swap(self._rig.first_of(AmbientLight), light)
