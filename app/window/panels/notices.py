"""Messages over the picture. Errors, warnings and questions stay until they are answered."""

import time
from collections.abc import Callable

import dearpygui.dearpygui as dpg

from app.window.fonts import prepare_text
from app.window.scaling import px
from app.window.theme import ALARM, TEXT, WARM, Item, Theme
from app.window.widgets import MARGIN, SIDEBAR_WIDTH, fixed_window
from engine.status import Notice

_WIDTH = px(400)
_MOST = 6
_INFO_SECONDS = 4.0
_COLOURS = {"info": TEXT, "warning": WARM, "error": ALARM}


class Notices:
    def __init__(self, theme: Theme) -> None:
        self._theme = theme
        self._expiry: dict[Item, float] = {}  # of each card, top to bottom

    def add(self, notice: Notice, action: tuple[str, Callable[[], None]] | None = None) -> Item:
        """Show a notice, perhaps with a labelled button that acts on it."""
        # A new card takes the place of one that says the same, and of the oldest of too many.
        same = [card for card in self._expiry if dpg.get_item_user_data(card) == notice.text]
        for old in same + list(self._expiry)[: 1 - _MOST]:
            self.remove(old)
        card = fixed_window(
            user_data=notice.text, autosize=True, pos=(SIDEBAR_WIDTH + MARGIN, MARGIN)
        )
        dpg.bind_item_theme(card, self._theme.card)
        dpg.add_text(
            prepare_text(notice.text), parent=card, color=_COLOURS[notice.kind], wrap=_WIDTH
        )
        passing = notice.kind == "info" and action is None
        self._expiry[card] = time.monotonic() + (_INFO_SECONDS if passing else float("inf"))
        if passing:
            return card
        with dpg.group(parent=card, horizontal=True):
            if action is not None:
                label, act = action

                def accept() -> None:
                    self.remove(card)
                    act()

                button = dpg.add_button(label=label, callback=accept)
                dpg.bind_item_theme(button, self._theme.chosen)
            dpg.add_button(label="Dismiss", callback=lambda: self.remove(card))
        return card

    def remove(self, card: Item) -> None:
        if self._expiry.pop(card, None) is not None:
            dpg.delete_item(card)

    def clear(self) -> None:
        for card in list(self._expiry):
            self.remove(card)

    def sync(self, below: int) -> None:
        top = below + MARGIN
        for card, expiry in list(self._expiry.items()):
            if time.monotonic() > expiry:
                self.remove(card)
            else:
                dpg.set_item_pos(card, [SIDEBAR_WIDTH + MARGIN, top])
                top += dpg.get_item_rect_size(card)[1] + MARGIN // 2
