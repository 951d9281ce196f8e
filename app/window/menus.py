"""The menu bar, and the keys that stand for its entries."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import dearpygui.dearpygui as dpg

from app.window.desk import Desk
from app.window.fonts import escape_label
from app.window.launch import Launch, launch_again, launch_on, launch_relightable
from app.window.panels.path_prompt import PathPrompt
from app.window.preferences import change_preferences, read_preferences
from app.window.theme import Item
from engine.errors import ConelightError, MovedDatasetError
from engine.folders import require_empty
from engine.models.registry import MODELS
from engine.neighbours import free_folder
from engine.status import Notice, Status
from engine.worker import Worker

_MORE = "\N{HORIZONTAL ELLIPSIS}"
_UI_SCALES = (None, 1.0, 1.25, 1.5, 2.0, 3.0)
_LONGEST_LABEL = 64


class Menus:
    def __init__(
        self,
        parent: Item,
        launch: Launch,
        worker: Worker,
        prompt: PathPrompt,
        *,
        switch: Callable[[Launch, bool], None],
        toggle_help: Callable[[], None],
        notify: Callable[[Notice], object],
    ) -> None:
        """`switch` opens another run, and is told whether that is of the same scene."""
        self.desk: Desk | None = None
        self._device, self._worker, self._prompt = launch.device, worker, prompt
        self._switch, self._notify = switch, notify
        self._need_a_run: list[Item] = []
        self._held = False
        self._keys: dict[tuple[int, bool, bool], Callable[[], None]] = {  # with Ctrl, and Shift
            (dpg.mvKey_O, True, False): self._ask_to_open,
            (dpg.mvKey_S, True, False): worker.save,
            (dpg.mvKey_S, True, True): self._ask_to_save_as,
            (dpg.mvKey_F1, False, False): toggle_help,
        }
        with dpg.handler_registry():
            for key in {key for key, _, _ in self._keys}:
                dpg.add_key_press_handler(key, callback=self._on_key)
                dpg.add_key_release_handler(key, callback=self._on_release)
        with dpg.menu_bar(parent=parent):
            with dpg.menu(label="File", tag="menu File"):
                self._add(f"Open{_MORE}", self._ask_to_open, "Ctrl+O")
                dpg.add_menu(label="Open recent", tag="menu Open recent")
                self._add("Open the demo", partial(self._open, None))
                dpg.add_separator()
                self._add_for_run("Save", lambda _: worker.save(), "Ctrl+S")
                self._add_for_run(
                    f"Save as{_MORE}", lambda _: self._ask_to_save_as(), "Ctrl+Shift+S"
                )
                dpg.add_separator()
                self._add_for_run(f"Load path{_MORE}", lambda desk: desk.exports.ask_to_load_path())
                self._add_for_run(f"Save path{_MORE}", lambda desk: desk.exports.ask_to_save_path())
                dpg.add_separator()
                self._add("Quit", dpg.stop_dearpygui)
            with dpg.menu(label="Model", tag="menu Model"):
                self._add_for_run("Restart training", lambda _: self._start_again(None))
                self._add_for_run("Make relightable", self._make_relightable)
                dpg.add_separator(label="Train instead")
                for name in MODELS:
                    self._add_for_run(name, partial(self._start_again_with, name))
            with dpg.menu(label="Export", tag="menu Export"):
                self._add_for_run(f"Still{_MORE}", lambda desk: desk.exports.ask_still())
                self._add_for_run(f"Video{_MORE}", lambda desk: desk.exports.ask_video())
                self._add_for_run(f"Mesh{_MORE}", lambda desk: desk.exports.ask_mesh())
                self._add_for_run(
                    f"Recovered light{_MORE}", lambda desk: desk.exports.ask_environment()
                )
                self._add_for_run("Screenshot", lambda desk: desk.exports.screenshot(), "F12")
            with dpg.menu(label="Show", tag="menu Show"):
                self._add_for_run("Timeline", lambda desk: desk.controls.press(dpg.mvKey_T), "T")
                self._add_for_run("Crop box", lambda desk: desk.controls.press(dpg.mvKey_X), "X")
                with dpg.menu(label="Interface size", tag="menu Interface size"):
                    for factor in _UI_SCALES:
                        self._add(
                            f"{factor:.0%}" if factor else "As the desktop",
                            partial(self._resize, factor),
                        )
            with dpg.menu(label="Help", tag="menu Help"):
                self._add("Controls", toggle_help, "F1")
        self.list_recent()

    def list_recent(self) -> None:
        dpg.delete_item("menu Open recent", children_only=True)
        recent = read_preferences().recent
        dpg.configure_item("menu Open recent", enabled=bool(recent))
        for text in recent:
            label = text if len(text) <= _LONGEST_LABEL else _MORE + text[-_LONGEST_LABEL:]
            dpg.add_menu_item(
                label=escape_label(label),
                parent="menu Open recent",
                user_data=partial(self._open, Path(text)),
                callback=self._act,
            )

    def sync(self, status: Status) -> None:
        for item in self._need_a_run:
            dpg.configure_item(item, enabled=self.desk is not None)
        run = status.run
        dpg.configure_item("menu Make relightable", enabled=run is not None and not run.relights)
        dpg.configure_item("menu Recovered light", enabled=bool(run and run.environment))
        for name in MODELS:
            dpg.configure_item(
                f"menu {name}", enabled=status.run is not None and name != status.run.model
            )

    def choose(self, label: str) -> None:
        """Do what an entry does, for a button elsewhere."""
        self._act(0, None, dpg.get_item_user_data(f"menu {label}"))

    def ask_for_dataset(self, cause: str) -> None:
        self._prompt.ask(f"{cause} Where is it now?", "Train on", self._worker.relocate)

    def _add(self, label: str, act: Callable[[], None], keys: str = "") -> Item:
        tag = f"menu {label.removesuffix(_MORE)}"
        return dpg.add_menu_item(
            tag=tag, label=label, shortcut=keys, user_data=act, callback=self._act
        )

    def _add_for_run(self, label: str, act: Callable[[Desk], None], keys: str = "") -> None:
        self._need_a_run.append(
            self._add(label, lambda: act(self.desk) if self.desk else None, keys)
        )

    def _act(self, _: int, __: object, act: Callable[[], None]) -> None:
        try:
            act()
        except MovedDatasetError as error:
            find = partial(self._worker.relocate, train=False)
            self._prompt.ask(f"{error} Say where it is now, and then choose again.", "Find", find)
        except (ConelightError, OSError) as error:
            self._notify(Notice(str(error), "warning"))

    def _on_key(self, _: int, key: int) -> None:
        keys = (key, *map(dpg.is_key_down, (dpg.mvKey_ModCtrl, dpg.mvKey_ModShift)))
        if keys in self._keys and not (self._held or dpg.is_item_shown("path prompt")):
            self._held = True
            self._keys[keys]()

    def _on_release(self) -> None:
        self._held = False

    def _open(self, path: Path | None) -> None:
        self._switch(launch_on(path, self._device), False)

    def _ask_to_open(self) -> None:
        self._prompt.ask("A run, a dataset, a folder of photos or a video:", "Open", self._open)

    def _ask_to_save_as(self) -> None:
        def accept(folder: Path) -> None:
            require_empty(folder, "Choose another.")
            self._worker.save(folder)

        if run := self._worker.status.run:
            here = run.folder.resolve()
            offer = free_folder(here.parent, here.name)
            self._prompt.ask("A new folder, for the run to go on in:", "Save", accept, str(offer))

    def _start_again_with(self, model: str, _: Desk) -> None:
        self._start_again(model)

    def _start_again(self, model: str | None) -> None:
        if run := self._worker.status.run:
            self._switch(launch_again(run, model or run.model, self._device), True)

    def _make_relightable(self, desk: Desk) -> None:
        self._switch(launch_relightable(desk.run, desk.store.view.crop, self._device), True)

    def _resize(self, factor: float | None) -> None:
        change_preferences(ui_scale=factor)
        self._notify(Notice("The interface will have that size from the next start.", "info"))
