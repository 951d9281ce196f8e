"""The column of panels beside the picture."""

from collections.abc import Callable
from typing import Protocol

import dearpygui.dearpygui as dpg

from app.window.fonts import prepare_text
from app.window.panels.camera import CameraPanel
from app.window.panels.compare import ComparePanel
from app.window.panels.lights import LightsPanel
from app.window.panels.materials import MaterialsPanel
from app.window.panels.path_prompt import PathPrompt
from app.window.panels.photos import PhotosPanel
from app.window.panels.picture import PicturePanel
from app.window.panels.recovery import NoLightsPanel, RecoveredPanel
from app.window.panels.sampling import SamplingPanel
from app.window.panels.sky import SkyPanel
from app.window.panels.training import TrainingPanel
from app.window.theme import MUTED, Theme
from app.window.view import ViewStore
from app.window.widgets import CONTENT_WIDTH, SIDEBAR_WIDTH, fixed_window, heading, tip
from engine.geometry.cameras import Camera
from engine.status import Notice, RunStatus, Status
from engine.worker import Worker

_LONGEST_PATH = 38


class Panel(Protocol):
    def sync(self, status: Status, /) -> None: ...


class Sidebar:
    def __init__(self, device: str, worker: Worker, theme: Theme) -> None:
        self._device, self._worker, self._theme = device, worker, theme
        self.window = fixed_window(pos=(0, 0), width=SIDEBAR_WIDTH, menubar=True)
        dpg.push_container_stack(self.window)
        dpg.bind_item_font(dpg.add_text(tag="title"), theme.title_font)
        about = dpg.add_text(tag="about", color=MUTED, wrap=CONTENT_WIDTH)
        tip(about, "The model, the device that it runs on, and the run's folder.")
        self.training = TrainingPanel(worker, theme)
        dpg.pop_container_stack()

    def add_view_panels(
        self,
        store: ViewStore,
        run: RunStatus,
        prompt: PathPrompt,
        choose: Callable[[str], None],
        camera: Callable[[], Camera],
        notify: Callable[[Notice], object],
    ) -> list[Panel]:
        """These need the scene, so they come once it is known."""
        rig = store.rig
        dpg.push_container_stack(self.window)
        heading("View", self._theme)
        panels: list[Panel] = [SamplingPanel(store, self._theme)]
        with dpg.tab_bar(tag="tabs"):
            if rig is not None:
                with dpg.tab(label="Light", tag="lights tab"):
                    panels.append(LightsPanel(store, rig, prompt, camera, notify))
                with dpg.tab(label="Sky", tag="sky tab"):
                    panels.append(SkyPanel(store, rig, prompt))
                    if run.scene.recovers_light:
                        panels.append(RecoveredPanel(lambda: choose("Recovered light")))
            with dpg.tab(label="Aliasing", tag="aliasing tab"):
                panels.append(ComparePanel(store, self._worker.compare_with, prompt))
            with dpg.tab(label="Camera", tag="camera tab"):
                panels += [CameraPanel(store), PhotosPanel(store)]
            with dpg.tab(label="Image", tag="picture tab"):
                panels.append(PicturePanel(store, run.buffers, lambda: choose("Screenshot")))
                if rig is not None:
                    panels.append(MaterialsPanel(store, rig))
            if rig is None:
                with dpg.tab(label="Light", tag="lights tab"):
                    panels.append(NoLightsPanel(lambda: choose("Make relightable"), self._theme))
        dpg.pop_container_stack()
        return panels

    def sync(self, status: Status, height: int) -> None:
        dpg.configure_item(self.window, height=height)
        run, device = status.run, self._device
        name = run.folder.absolute().name if run else ""
        dpg.set_value("title", prepare_text(name) if name not in ("", "..") else "Conelight")
        # The end of a long path says most.
        folder = prepare_text(str(run.folder)) if run else " "
        folder = (
            folder
            if len(folder) <= _LONGEST_PATH
            else f"\N{HORIZONTAL ELLIPSIS}{folder[-_LONGEST_PATH:]}"
        )
        dpg.set_value("about", f"{run.model} on {device}\n{folder}" if run else f"{device}\n ")
        self.training.sync(status)
