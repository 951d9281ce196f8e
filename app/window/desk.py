"""All of the window that belongs to one run, and goes when another is opened."""

import queue
from collections.abc import Callable
from dataclasses import dataclass

import dearpygui.dearpygui as dpg

from app.window.controls import Controls
from app.window.display import Display
from app.window.exports import Exports
from app.window.loupe import Loupe
from app.window.memory import Memory
from app.window.panels.path_prompt import PathPrompt
from app.window.panels.timeline import Timeline
from app.window.sidebar import Sidebar
from app.window.theme import Theme
from app.window.tools import Tools
from app.window.view import ViewStore
from app.window.viewport import Viewport
from engine.geometry.cameras import Vector
from engine.rendering.views import ViewRequest
from engine.status import Notice, RunStatus, Status
from engine.worker import Worker


@dataclass(frozen=True, slots=True)
class Furniture:
    """What stays from run to run."""

    worker: Worker
    display: Display
    viewport: Viewport
    loupe: Loupe
    sidebar: Sidebar
    prompt: PathPrompt
    theme: Theme
    notify: Callable[[Notice], object]


class Desk:
    def __init__(
        self, room: Furniture, run: RunStatus, choose: Callable[[str], None], remember: bool
    ) -> None:
        """`choose` does what the menus' entry of that name does."""
        self._room, self.run = room, run
        store = self.store = ViewStore(run.scene, run.relights)
        self._memory = Memory(store, run, room.notify) if remember else None
        worker, viewport, before = room.worker, room.viewport, set(dpg.get_all_items())
        self._centres: queue.SimpleQueue[Vector] = queue.SimpleQueue()
        self.exports = Exports(store, worker, room.prompt, lambda: viewport.size, room.notify)
        self._panels = room.sidebar.add_view_panels(
            store,
            run,
            room.prompt,
            choose,
            lambda: self.request.camera,
            room.notify,
        )
        if self._memory and self._memory.tab and dpg.does_item_exist(self._memory.tab):
            dpg.set_value("tabs", self._memory.tab)
        self.tools = Tools(store, viewport, room.display, room.loupe, worker, room.theme)
        self.timeline = Timeline(store.path, room.theme, self.exports.ask_video, room.notify)
        self.controls = Controls(
            store,
            viewport,
            self.tools,
            toggle_training=room.sidebar.training.toggle,
            screenshot=self.exports.screenshot,
            centre_on=self._centre_on,
        )
        made = set(dpg.get_all_items()) - before
        self._items = [item for item in made if _is_ours(item, made)]

    @property
    def request(self) -> ViewRequest:
        return self.store.view.request(*self._room.viewport.size)

    @property
    def in_motion(self) -> bool:
        """Whether the view is changing though no input comes."""
        return self.controls.flight.moving or self.store.path.playing

    def carry_on_from(self, other: "Desk") -> None:
        """Of the same scene, so the camera, the crop box and the path still fit."""
        view = other.store.view
        self.store.change(orbit=view.orbit, crop=view.crop, timeline=view.timeline)
        self.store.path.take(other.store.path.path, undoable=False)

    def sync(self, status: Status) -> None:
        """Call this before every frame."""
        assert status.run is not None
        self.run, viewport = status.run, self._room.viewport
        for panel in self._panels:
            panel.sync(status)
        self.tools.sync(status, self.controls.dragging)
        self.timeline.sync(self.store.view.timeline, viewport.size)
        if self._memory is not None and not self.controls.dragging:
            self._keep(now=False)

    def take_input(self) -> None:
        """Call this after every frame."""
        room = self._room
        self.controls.poll()
        self.store.path.advance()
        while not self._centres.empty():
            self.store.centre_on(self._centres.get())
        if self.controls.just_grabbed:
            room.worker.expect_motion()
        room.display.aim(request := self.request)
        room.worker.show(request, self.run.serial)

    def close(self) -> None:
        self._keep(now=True)
        self._room.prompt.close()
        for item in self._items:
            dpg.delete_item(item)

    def _keep(self, now: bool) -> None:
        if self._memory is not None:
            if tab := dpg.get_value("tabs"):
                self._memory.tab = tab if isinstance(tab, str) else dpg.get_item_alias(tab)
            self._memory.keep(self.run.folder, now)

    def _centre_on(self, place: tuple[int, int]) -> None:
        request = self.request
        pixel = (place[0] // request.scale, place[1] // request.scale)
        self._room.worker.locate(request, pixel, self._centres.put)


def _is_ours(item: int, made: set[int]) -> bool:
    """At the top of what was made. Textures stay, since Dear PyGui cannot safely delete one."""
    parent = dpg.get_item_parent(item)
    parent = dpg.get_alias_id(parent) if isinstance(parent, str) else parent
    return parent not in made and "Texture" not in dpg.get_item_type(item)
