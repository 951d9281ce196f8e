"""Driving the real window under Xvfb with xdotool."""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import ImageGrab

from app.arguments import parse
from tests.helpers import CPU, wait_for

MARKS = [
    pytest.mark.window,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Xvfb and xdotool"),
]
SIDEBAR = 320


def grab():
    return np.asarray(ImageGrab.grab(xdisplay=os.environ["DISPLAY"]))


class Driver:
    def __init__(self, window, dpg):
        self.window, self.dpg = window, dpg

    @property
    def view(self):
        return self.window.store.view

    @property
    def status(self):
        return self.window.worker.status

    def until(self, condition):
        return wait_for(lambda: self.window.draw() or condition())

    def do(self, *commands):
        for command in commands:
            subprocess.run(["xdotool", *command.split()], check=True)
            for _ in range(4):
                time.sleep(0.01)
                self.window.draw()

    def choose(self, combo, row):
        """Lists open below their box, with rows of 22 pixels; near the bottom, above it."""
        top = self.click(combo)
        rows = len(self.dpg.get_item_configuration(combo)["items"])
        below = top + 48 + 22 * rows <= 800
        self.do(f"mousemove_relative -- 0 {32 + 22 * row if below else -10 - 22 * (rows - row)}")
        self.do("click 1")

    def label(self, index):
        return self.dpg.get_value(f"side {index}")

    def sides(self, reference=8):
        """Both pictures at their size on screen, once the reference has converged."""
        self.final()
        self.until(lambda: self.window.viewport.picture.canvas.frame.quality.reference == reference)
        self.final()
        frame = self.window.viewport.picture.canvas.frame
        size = frame.magnification
        return [side.picture.repeat(size, axis=0).repeat(size, axis=1) for side in frame.sides]

    def click(self, item, across=0.5):
        tab = item
        while tab and self.dpg.get_item_type(tab) != "mvAppItemType::mvTab":
            tab = self.dpg.get_item_parent(tab)
        if tab and tab != item:
            self.click(tab)
        (x, y), (width, height) = (
            self.dpg.get_item_rect_min(item),
            self.dpg.get_item_rect_size(item),
        )
        self.do(f"mousemove {int(x + across * width)} {int(y + height / 2)}", "click 1")
        return y

    def pick(self, *labels):
        """A menu's entry. A number is a place in a list."""
        for before, label in zip((None, *labels), labels, strict=False):
            item = f"menu {label}"
            if isinstance(label, int):
                item = self.dpg.get_item_children(f"menu {before}", 1)[label]
            self.do("mousemove {} {}".format(*self._place_in_menu(item)), "click 1")

    def _place_in_menu(self, item):
        """Dear PyGui tells only an entry's place within its own list."""
        dpg, parent = self.dpg, self.dpg.get_item_parent(item)
        siblings = dpg.get_item_children(parent, 1)
        before = siblings[
            : siblings.index(dpg.get_alias_id(item) if isinstance(item, str) else item)
        ]
        if "MenuBar" in dpg.get_item_type(parent):
            return int(
                sum(dpg.get_text_size(dpg.get_item_label(i))[0] + 16 for i in before)
            ) + 28, 12
        x, y = self._place_in_menu(parent)
        rows = sum(22 if dpg.get_item_label(i) else 7 for i in before)
        return (x, 44 + rows) if y == 12 else (x + 260, y + rows + 2)

    def answer(self, text):
        self.do("key ctrl+a", *(f"type -- {letter}" for letter in text), "key Return")

    def drag(self, button, right, down):
        self.do("mousemove 800 400", f"mousedown {button}")
        self.do(f"mousemove {800 + right} {400 + down}", f"mouseup {button}")

    def find(self, words):
        """The first text or button that says these words."""
        for item in self.dpg.get_all_items():
            if words in f"{self.dpg.get_item_label(item)} {self.dpg.get_value(item)!s:.999}":
                return item
        return None

    def final(self):
        """The picture that the engine made, once the screen shows it in full."""
        self.window.draw()
        self.until(lambda: self.window.viewport.picture.canvas)
        self.until(lambda: self.dpg.get_value("badge").startswith("Final"))
        self.until(lambda: self.window.viewport.picture.canvas.frame.step == self.status.run.step)
        self.until(lambda: not self.window.viewport.picture.settling)
        return self.window.viewport.picture.canvas.frame.sides[0].picture


@contextlib.contextmanager
def window_on(*arguments):
    import dearpygui.dearpygui as dpg

    from app.commands.view import prepare
    from app.window.desktop import connect_to_desktop
    from app.window.window import Window

    launch = prepare(parse([str(each) for each in arguments]), CPU)
    with Window(launch, connect_to_desktop()) as window:
        yield Driver(window, dpg)
