"""The point lights, how their light travels, and saving them."""

from collections.abc import Callable
from pathlib import Path
from typing import get_args

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.launch import own_folder
from app.window.panels.levels import ColouredLevel
from app.window.panels.path_prompt import PathPrompt
from app.window.rig import RigEditor
from app.window.scaling import px
from app.window.view import ViewStore
from app.window.widgets import CONTENT_WIDTH, FIELD_WIDTH, labelled, switch, tip
from engine.folders import free_name
from engine.geometry.bounds import as_vector
from engine.geometry.cameras import Camera
from engine.lighting import placing
from engine.lighting.lights import MAX_VALUE, point_lights
from engine.lighting.rigs import read_rig, write_rig
from engine.lighting.staging import Visibility
from engine.status import Notice, RunStatus, Status

_OWN = "As trained"
_SHADOWS_TIP = """\
Mixed: traced for point lights and suns, and learned for the rest of the sky.
Learned: the visibility field alone, which is softer.
Traced: all marched through the density, which is slow under a sky."""


class LightsPanel:
    def __init__(
        self,
        store: ViewStore,
        rig: RigEditor,
        prompt: PathPrompt,
        camera: Callable[[], Camera],
        notify: Callable[[Notice], object],
    ) -> None:
        self._store, self._rig, self._prompt, self._notify = store, rig, prompt, notify
        self._run: RunStatus | None = None
        self._saved = ""
        with labelled("Point light"), dpg.group(horizontal=True, horizontal_spacing=px(4)):
            dpg.add_combo(tag="light", width=FIELD_WIDTH - px(116), callback=self._select)
            add = dpg.add_button(
                tag="add light", label="Add", width=px(42), callback=lambda: rig.add(camera())
            )
            tip(add, "Drag a light in the picture, and turn the wheel over it to push or pull it.")
            dpg.add_button(
                tag="remove light",
                label="Remove",
                width=px(66),
                callback=lambda: rig.swap(rig.light, None),
            )
        with dpg.group(tag="light controls"):
            with labelled("Intensity"):
                self._intensity = ColouredLevel(
                    "intensity",
                    placing.usual_intensity(store.scene),
                    "The irradiance at a distance of 1, in the dataset's units.",
                    lambda intensity: rig.edit(rig.light, intensity=intensity),
                )
            with labelled("Position"):
                dpg.add_input_floatx(
                    tag="position",
                    size=3,
                    width=FIELD_WIDTH,
                    format="%.3g",
                    callback=self._place,
                )
        with labelled("Shadows"):
            shadows = dpg.add_combo(
                [_OWN, *(name.capitalize() for name in get_args(Visibility))],
                tag="shadows",
                width=FIELD_WIDTH,
                callback=lambda _, name: rig.stage(
                    visibility=None if name == _OWN else name.lower()
                ),
            )
        tip(shadows, _SHADOWS_TIP)
        with dpg.group(horizontal=True, xoffset=px(144)):
            switch(
                "bounce",
                "Bounced light",
                "Light that comes by way of other surfaces (B).",
                rig.stage,
            )
            switch("handles", "Handles", "Show the point lights in the picture (H).", store.change)
        with dpg.group(horizontal=True, horizontal_spacing=px(4)):
            for label, action, text in (
                ("Save", self._ask_to_save, "Write all the lights, sky too, as a rig file."),
                ("Load", self._ask_to_load, "Replace all the lights by those of a rig file."),
                ("Reset", rig.reset, "Go back to the first lights."),
                (
                    "Undo",
                    rig.undo,
                    "Bring back the lights that a photo, a file or a reset replaced.",
                ),
            ):
                width = (CONTENT_WIDTH + px(4)) // 4 - px(4)
                tip(
                    dpg.add_button(
                        tag=f"{label.lower()} rig", label=label, width=width, callback=action
                    ),
                    text,
                )

    def sync(self, status: Status) -> None:
        rig, view, light = self._rig, self._store.view, self._rig.light
        count = len(point_lights(rig.lights))
        self._run = status.run or self._run
        dpg.configure_item("light", items=[str(index + 1) for index in range(count)])
        dpg.set_value("light", str(rig.selected + 1) if light else "none")
        dpg.configure_item("add light", enabled=not rig.full)
        dpg.configure_item("remove light", enabled=light is not None)
        dpg.configure_item("undo rig", enabled=bool(rig.earlier))
        dpg.configure_item("light controls", show=light is not None)
        if light is not None:
            self._intensity.show(light.intensity)
            if not dpg.is_item_active("position"):
                dpg.set_value("position", light.position)
        dpg.set_value("shadows", (view.staging.visibility or _OWN).capitalize())
        dpg.set_value("bounce", view.staging.bounce)
        dpg.set_value("handles", view.handles)

    def _select(self, _: int, number: str) -> None:
        self._rig.selected = int(number) - 1

    def _place(self, _: int, values: list[float]) -> None:
        position = np.nan_to_num(values[:3]).clip(-MAX_VALUE, MAX_VALUE)
        self._rig.edit(self._rig.light, position=as_vector(position))

    def _ask_to_save(self) -> None:
        assert self._run is not None
        free = free_name(own_folder(self._run, "rigs"), self._run.folder.resolve().name, ".json")
        self._prompt.ask("A new file for these lights:", "Save", self._save, str(free))

    def _save(self, path: Path) -> None:
        write_rig(path, self._rig.lights)
        self._saved = str(path)
        self._notify(Notice(f"Saved {path}.", "info"))

    def _ask_to_load(self) -> None:
        question = "A rig file, which is a JSON list of lights:"
        self._prompt.ask(question, "Load", lambda path: self._rig.take(read_rig(path)), self._saved)
