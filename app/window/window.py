"""The window: puts the panels, the viewport and the threads together, and paces them."""

import gc
import queue
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Self

import dearpygui.dearpygui as dpg

from app.window.desk import Desk, Furniture
from app.window.desktop import Desktop
from app.window.display import Display
from app.window.launch import Launch, reopening
from app.window.loupe import Loupe
from app.window.menus import Menus
from app.window.pacing import Pacer
from app.window.panels import timeline
from app.window.panels.help import HelpCard
from app.window.panels.loading import LoadingCard
from app.window.panels.notices import Notices
from app.window.panels.path_prompt import PathPrompt
from app.window.preferences import Preferences, change_preferences, note_recent, read_preferences
from app.window.scaling import px, unscaled
from app.window.sidebar import Sidebar
from app.window.theme import apply_theme
from app.window.view import BACKDROPS, ViewStore
from app.window.viewport import Viewport
from app.window.widgets import SIDEBAR_WIDTH
from engine import runs
from engine.devices import describe_device
from engine.jobs import Job
from engine.memory import release_pages
from engine.neighbours import last_run
from engine.status import Notice, RunStatus, Status
from engine.training.session import Session
from engine.worker import Worker

_FIRST_SIZE = (1280, 800)
_PATIENCE = 2.5  # seconds for the worker to end in, if it has nothing to save


class Window:
    def __init__(self, launch: Launch, desktop: Desktop) -> None:
        """The window closes `desktop` when it exits."""
        self._launch, self._desktop = launch, desktop
        self.closed = threading.Event()
        self.desk: Desk | None = None
        self._own_notices: queue.SimpleQueue[Notice] = queue.SimpleQueue()
        self._last_notice: Notice | None = None
        # How each run was opened, by its serial; and whether it is of the scene before it.
        self._opened: dict[int, tuple[Launch, bool]] = {}
        self._pointer = [0.0, 0.0]
        self._pacer = Pacer(desktop.get_pointer_position)
        self._display = Display(
            desktop, self._pacer.wake, lambda text: self._own_notices.put(Notice(text, "error"))
        )
        _create_viewport(Preferences() if launch.fresh else read_preferences(), desktop)
        theme = apply_theme()
        worker = self.worker = Worker(self._display.submit)
        self.viewport, self._notices = Viewport(theme), Notices(theme)
        self._loading, self._help = LoadingCard(theme, worker.cancel), HelpCard(theme)
        sidebar, prompt = Sidebar(describe_device(launch.device), worker, theme), PathPrompt(theme)
        self._room = Furniture(
            worker, self._display, self.viewport, Loupe(), sidebar, prompt, theme, self._notify
        )
        self._menus = Menus(
            sidebar.window,
            launch,
            worker,
            prompt,
            switch=self.open,
            toggle_help=self._help.toggle,
            notify=self._notify,
        )

    def __enter__(self) -> Self:
        dpg.setup_dearpygui()
        dpg.show_viewport()
        self.open(self._launch)
        for warning in self._launch.warnings:
            self._notify(Notice(warning, "warning"))
        return self

    def __exit__(self, *_: object) -> None:
        self.worker.stop(_PATIENCE)
        if self.desk is not None:
            self.desk.close()
        if not self._launch.fresh:
            size = [
                unscaled(side) for side in (dpg.get_viewport_width(), dpg.get_viewport_height())
            ]
            change_preferences(place=[*map(int, dpg.get_viewport_pos())], size=size)
        self._display.stop()
        dpg.destroy_context()
        self._desktop.close()
        self.closed.set()

    @property
    def store(self) -> ViewStore | None:
        return self.desk.store if self.desk else None

    def run(self, should_stop: Callable[[], bool]) -> Status:
        """Show the window until it is closed, save, and return the worker's last status."""
        with self:
            while dpg.is_dearpygui_running() and not should_stop():
                self.draw()
                self._wait()
        return self.worker.status

    def draw(self) -> None:
        """One frame: show the newest state, then take the input that came with it."""
        self._sync(self.worker.status)
        dpg.render_dearpygui_frame()
        callbacks = dpg.get_callback_queue()
        dpg.run_callbacks(callbacks)
        if self.desk is not None:
            self.desk.take_input()
            if self.desk.controls.just_grabbed:
                self._pacer.wake()  # Dear PyGui holds back the first move for a frame
        pointer = dpg.get_mouse_pos(local=False)
        if callbacks or pointer != self._pointer or (self.desk and self.desk.in_motion):
            self._pointer = pointer
            self._pacer.note_input()

    def _wait(self) -> None:
        awaiting, settling = False, self.viewport.picture.settling or bool(self.viewport.resizing)
        if (desk := self.desk) is not None:
            canvas = self._display.canvas
            awaiting = desk.tools.awaiting or bool(canvas and canvas.frame.request != desk.request)
            settling = settling or desk.tools.settling
        self._pacer.wait(awaiting=awaiting, settling=settling)

    def open(self, launch: Launch, same_scene: bool = False, discard_brief: bool = False) -> None:
        """Switch to another run, once it has loaded."""

        def opening() -> Job[Session]:
            session = yield from launch.opening
            run = self.worker.status.run
            self._opened = {run.serial + 1 if run else 1: (launch, same_scene)}
            return session

        self.worker.open(opening(), discard_brief, launch.train, launch.budget)
        if launch.compare is not None:
            self.worker.compare_with(launch.compare)

    def _change_desk(self, run: RunStatus) -> None:
        old, (launch, same_scene) = self.desk, self._opened.get(run.serial, (None, False))
        if old is not None:
            old.close()
            self._notices.clear()
            self._display.submit(None)
        self.desk = self._menus.desk = Desk(
            self._room, run, self._menus.choose, remember=not self._launch.fresh
        )
        if old is not None and same_scene:
            self.desk.carry_on_from(old)
        if launch is not None and launch.may_offer:
            self._offer_last(run, launch)
        self._note_recent(run)

    def _note_recent(self, run: RunStatus) -> None:
        if not self._launch.fresh:
            note_recent(run.folder, Path(run.record.dataset))
            self._menus.list_recent()

    def _offer_last(self, run: RunStatus, launch: Launch) -> None:
        if last := last_run(run.folder.parent, Path(run.record.dataset), run.model):
            instead = Launch(launch.device, reopening(last[0], launch.device), True, launch.budget)
            text = (
                f"This is a new run. The last one, {last[0]}, reached step {last[1].step:,}. "
                f"Resuming it deletes this one, if under {runs.BRIEF_SECONDS:.0f} s are trained."
            )
            accept = partial(self.open, instead, discard_brief=True)
            self._notices.add(Notice(text, "info"), ("Resume that instead", accept))

    def _notify(self, notice: Notice) -> None:
        if notice.asks_for_dataset:
            self._menus.ask_for_dataset(notice.text)
        else:
            self._notices.add(notice)

    def _sync(self, status: Status) -> None:
        if (run := status.run) is not None:
            if self.desk is None or self.desk.run.serial != run.serial:
                self._change_desk(run)
                _sweep()
            elif self.desk.run.folder != run.folder:
                self._notices.clear()  # an offer to delete the new run no longer holds
                self._note_recent(run)
        width, height = dpg.get_viewport_client_width(), dpg.get_viewport_client_height()
        desk = self.desk
        self.viewport.place(
            width, height - timeline.HEIGHT * bool(desk and desk.store.view.timeline)
        )
        self._loading.sync(status, self.viewport.size)
        self._room.sidebar.sync(status, height)
        self._room.prompt.sync()
        self._menus.sync(status)
        self._help.sync(width, height)
        if desk is not None:
            if canvas := self._display.canvas:
                self.viewport.show(canvas, desk.request, self.worker.outlook, status.second)
            desk.sync(status)
        self._show_notices(status.notices)

    def _show_notices(self, notices: tuple[Notice, ...]) -> None:
        seen = notices.index(self._last_notice) + 1 if self._last_notice in notices else 0
        for notice in notices[seen:]:
            self._last_notice = notice
            self._notify(notice)
        while not self._own_notices.empty():
            self._notify(self._own_notices.get())
        self._notices.sync(below=self.viewport.labels_bottom)


def _sweep() -> None:
    """Free the last run now, and spare what is left from sweeps that would stall a drag."""
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    release_pages()


def _create_viewport(preferences: Preferences, desktop: Desktop) -> None:
    dpg.create_context()
    # Callbacks run in our loop, not on a thread of Dear PyGui's own.
    dpg.configure_app(manual_callback_management=True, keyboard_navigation=False)
    width, height = map(px, preferences.size or _FIRST_SIZE)
    x, y, width, height = desktop.fit_window(preferences.place, (width, height))
    dpg.create_viewport(
        title="Conelight",
        width=width,
        height=height,
        x_pos=x,
        y_pos=y,
        min_width=SIDEBAR_WIDTH + px(320),
        min_height=px(400),
        vsync=False,
        clear_color=[round(255 * value) for value in (*BACKDROPS["slate"], 1)],
    )
