"""Small pieces that the panels share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dearpygui.dearpygui as dpg
import torch

from app.window.scaling import px
from app.window.theme import MUTED, Item, Theme
from engine.colour import linear_to_srgb, srgb_to_linear
from engine.geometry.bounds import as_vector
from engine.geometry.cameras import Vector

SIDEBAR_WIDTH = px(320)
CONTENT_WIDTH = SIDEBAR_WIDTH - px(32)
MARGIN = px(12)  # around what floats over the picture
LABEL_WIDTH = px(100)
FIELD_WIDTH = CONTENT_WIDTH - LABEL_WIDTH
_BADGE_ROOM = px(36)


class Resizing:
    """A window learns its own size a frame after its contents change, and moves in the next."""

    def __init__(self) -> None:
        self._frames = 0

    def __bool__(self) -> bool:
        return self._frames > 0

    def start(self) -> None:
        self._frames = 2

    def count_frame(self) -> None:
        self._frames -= 1


def fixed_window(**options: Any) -> Item:
    """A window with no frame, which only the layout moves."""
    flags = dict.fromkeys(("no_title_bar", "no_move", "no_resize", "no_focus_on_appearing"), True)
    return dpg.add_window(min_size=(8, 8), **flags, **options)


def heading(text: str, theme: Theme) -> None:
    dpg.add_spacer(height=1)
    dpg.add_separator()
    dpg.bind_item_font(dpg.add_text(text), theme.heading_font)


def tip(item: Item, text: str) -> Item:
    with dpg.tooltip(item, delay=0.45, hide_on_activity=True):
        dpg.add_text(text, wrap=px(300))
    return item


def button(tag: str, label: str, help_text: str, act: Callable[[], object], width: int = 0) -> None:
    with dpg.group():  # or its tooltip would count as a column of the row
        tip(dpg.add_button(tag=tag, label=label, width=width, callback=lambda: act()), help_text)


def switch(name: str, label: str, help_text: str, change: Callable[..., None]) -> None:
    """A checkbox that calls `change(name=value)`."""
    with dpg.group():  # or its tooltip would count as a column of the row
        box = dpg.add_checkbox(tag=name, label=label, callback=lambda _, on: change(**{name: on}))
        tip(box, help_text)


@contextmanager
def labelled(label: str) -> Iterator[None]:
    """A row with a label on the left, and what is added within on the right."""
    with dpg.group(horizontal=True, xoffset=LABEL_WIDTH):
        dpg.add_text(label, color=MUTED)
        yield


def place_card(
    card: Item, size: tuple[int, int], pixel: Sequence[int], room: tuple[int, int]
) -> None:
    """In a lower corner, clear of the pixel. Dear PyGui knows a size only once it has drawn it."""
    (width, height), (x, y) = size, pixel
    left, top = room[0] - width - MARGIN, max(room[1] - height - MARGIN - _BADGE_ROOM, 0)
    if x > left - MARGIN and y > top - MARGIN:
        left = MARGIN
    dpg.set_item_pos(card, [SIDEBAR_WIDTH + min(left, room[0] - width), top])


def to_swatch(linear: Sequence[float]) -> tuple[int, ...]:
    return tuple(round(255 * value) for value in linear_to_srgb(torch.tensor(linear)).tolist())


def from_swatch(levels: Sequence[float]) -> Vector:
    return as_vector(srgb_to_linear(torch.tensor(levels[:3]) / 255).clamp(0, 1))
