"""Asking for a file or a folder, by typing its path or browsing to it."""

import contextlib
import itertools
import os
from collections.abc import Callable
from pathlib import Path

import dearpygui.dearpygui as dpg

from app.terminal import typed_path
from app.window.fonts import escape_label, prepare_text, unescape_label
from app.window.scaling import px
from app.window.theme import ALARM, Theme
from engine.errors import ConelightError

_WIDTH = px(460)
_MOST_LISTED = 2000
_ENTER = (dpg.mvKey_Return, dpg.mvKey_NumPadEnter)
_UP = f"..{os.sep}"


class PathPrompt:
    """Dear PyGui's own dialog garbles a path that is typed or pasted."""

    def __init__(self, theme: Theme) -> None:
        self._accept: Callable[[Path], None] = lambda _: None
        self._saving = False
        self._listed: Path | None = None
        options = {"modal": True, "show": False, "autosize": True, "no_title_bar": True}
        with dpg.window(tag="path prompt", pos=(px(130), px(40)), **options) as window:
            dpg.add_text(tag="path question", wrap=_WIDTH)
            dpg.add_input_text(tag="path", width=_WIDTH, auto_select_all=True)
            dpg.add_listbox(tag="path entries", width=_WIDTH, num_items=7, callback=self._browse)
            dpg.add_group(tag="path fields")
            dpg.add_text(tag="path problem", color=ALARM, wrap=_WIDTH)
            with dpg.group(horizontal=True):
                dpg.add_button(tag="path button", callback=self._submit)
                dpg.bind_item_theme("path button", theme.chosen)
                dpg.add_button(tag="path cancel", label="Cancel", callback=self.close)
        dpg.bind_item_theme(window, theme.card)

    def ask(
        self,
        question: str,
        verb: str,
        accept: Callable[[Path], None],
        path: str = "",
        add_fields: Callable[[], None] = lambda: None,
    ) -> None:
        """If `accept` raises ConelightError, the prompt stays open and says why."""
        self._accept, self._listed = accept, None
        self._saving = bool(path) and not os.path.lexists(path)
        dpg.set_value("path question", prepare_text(question))
        dpg.set_value("path", prepare_text(path))
        dpg.delete_item("path fields", children_only=True)
        dpg.push_container_stack("path fields")
        add_fields()
        dpg.pop_container_stack()
        dpg.configure_item("path button", label=verb)
        dpg.hide_item("path problem")
        dpg.show_item("path prompt")
        dpg.focus_item("path")

    def close(self) -> None:
        dpg.hide_item("path prompt")

    def sync(self) -> None:
        if not dpg.is_item_shown("path prompt"):
            return
        self._list()
        if dpg.is_key_pressed(dpg.mvKey_Escape):
            self.close()
        # Not by the text box's own callback, which misses an offered path that is left as it is.
        elif any(map(dpg.is_key_pressed, _ENTER)):
            self._submit()

    def _list(self) -> None:
        """The nearest folder that there is, at or above what has been typed."""
        typed = typed_path(prepare_text(dpg.get_value("path"))) or Path()
        folder = next((each for each in (typed, *typed.parents) if os.path.isdir(each)), Path())  # noqa: PTH112  (Path's own can raise)
        if folder == self._listed:
            return
        self._listed, names = folder, []
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            shown = (e for e in entries if not e.name.startswith(".") and e.name.isprintable())
            names = [e.name + os.sep * e.is_dir() for e in itertools.islice(shown, _MOST_LISTED)]
        names.sort(key=lambda name: (not name.endswith(os.sep), name.casefold()))
        dpg.configure_item("path entries", items=[_UP, *map(escape_label, names)], default_value="")

    def _browse(self, _: int, label: str) -> None:
        name = unescape_label(label)
        typed, folder = typed_path(dpg.get_value("path")) or Path(), self._listed or Path()
        chosen = folder.resolve().parent if name == _UP else folder / name
        keeps_name = self._saving and name.endswith(os.sep) and typed != folder
        dpg.set_value("path", str(chosen / typed.name if keeps_name else chosen))

    def _submit(self) -> None:
        try:
            if path := typed_path(dpg.get_value("path")):
                self._accept(path)
        except (ConelightError, OSError) as error:
            dpg.set_value("path problem", prepare_text(str(error)))
            dpg.show_item("path problem")
            dpg.focus_item("path")
        else:
            self.close()
