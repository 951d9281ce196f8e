"""A bar over the picture while something loads or renders."""

import time
from collections.abc import Callable

import dearpygui.dearpygui as dpg

from app.window.captions import duration
from app.window.fonts import prepare_text
from app.window.scaling import px
from app.window.theme import Theme
from app.window.widgets import SIDEBAR_WIDTH, fixed_window
from engine.status import Status

_WIDTH = px(320)
_SECONDS_TO_SHOW, _SECONDS_TO_JUDGE = 0.3, 1.5


class LoadingCard:
    def __init__(self, theme: Theme, cancel: Callable[[], None]) -> None:
        self._card = fixed_window(autosize=True, show=False)
        self._task, self._started = "", 0.0
        dpg.bind_item_theme(self._card, theme.card)
        dpg.add_text(tag="loading task", parent=self._card)
        dpg.add_progress_bar(tag="loading bar", parent=self._card, width=_WIDTH, height=px(8))
        dpg.add_button(tag="cancel", label="Cancel", parent=self._card, callback=cancel)

    def sync(self, status: Status, room: tuple[int, int]) -> None:
        progress = status.loading
        if (task := progress.task if progress else "") != self._task:
            self._task, self._started = task, time.monotonic()
        # Work that is over at once would only flash.
        shown = (
            status.run is None
            or status.cancellable
            or time.monotonic() > self._started + _SECONDS_TO_SHOW
        )
        dpg.configure_item(self._card, show=progress is not None and shown)
        if progress is None:
            return
        text, spent = f"{task}\N{HORIZONTAL ELLIPSIS}", time.monotonic() - self._started
        # Loading's stages are too uneven to foretell; a render's are not.
        if task.startswith("Rendering") and spent > _SECONDS_TO_JUDGE and progress.share > 0:
            text += f" about {duration(spent / progress.share - spent)} left"
        dpg.set_value("loading task", prepare_text(text))
        dpg.set_value("loading bar", progress.share)
        dpg.configure_item("cancel", show=status.cancellable)
        left = SIDEBAR_WIDTH + (room[0] - _WIDTH) // 2 - px(16)
        dpg.set_item_pos(self._card, [left, room[1] // 2 - px(32)])
