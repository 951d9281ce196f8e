"""What each side of the view shows, and the tools that measure it."""

from collections.abc import Callable
from pathlib import Path

import dearpygui.dearpygui as dpg

from app.window.fonts import escape_label
from app.window.panels.path_prompt import PathPrompt
from app.window.scaling import px
from app.window.view import SOURCES, ViewStore
from app.window.widgets import FIELD_WIDTH, labelled, switch, tip
from engine.errors import InputError
from engine.neighbours import runs_beside
from engine.status import SecondRun, Status

_SIDE_TIP = """\
Cones: the run, at the cone radius above.
Rays: the same with no radius, which aliases.
Reference: the same, supersampled ever more finely.
Photo: the dataset's, from its own camera.
Second run: the one chosen below."""
_TRUTHS = ("Reference", "Photo")
_BROWSE = "Another folder\N{HORIZONTAL ELLIPSIS}"
_CLOSE = "Close it"


class ComparePanel:
    def __init__(
        self, store: ViewStore, open_second: Callable[[Path | None], None], prompt: PathPrompt
    ) -> None:
        self._store, self._open_second, self._prompt = store, open_second, prompt
        self._listed: Path | None = None  # the run whose neighbours are offered
        self._second: SecondRun | None = None
        self._others: dict[str, Path] = {}
        with dpg.group(horizontal=True, xoffset=px(144)):
            switch("split", "Split view", "Two sides with a divider to drag (V).", store.show_sides)
            switch("errors", "Error map", "Show each side's error as a heat map (E).", store.change)
        with dpg.group(horizontal=True, xoffset=px(144)):
            orbit = "Turn slowly, a final picture at a time, and measure shimmer: how much each "
            orbit += "side's error changes between frames, in 8-bit levels (O)."
            switch("orbiting", "Auto orbit", orbit, lambda orbiting: store.set_orbiting(orbiting))
            switch("loupe", "Loupe", "Show whole pixels around the pointer (L).", store.change)
        for side in ("left", "right"):
            self._add_side(side)
        with labelled("Score against"):
            truth = dpg.add_combo(
                _TRUTHS,
                tag="against",
                width=FIELD_WIDTH,
                callback=lambda _, name: store.show_sides(against_photo=name == "Photo"),
            )
        tip(truth, "What PSNR and the error map compare with. A photo serves only at its camera.")
        with labelled("Second run"):
            second = dpg.add_combo(tag="second", width=FIELD_WIDTH, callback=self._choose_second)
        tip(second, "Another run to show beside this one, such as NeRF beside mip-NeRF.")

    def sync(self, status: Status) -> None:
        if status.second is not self._second:
            self._second = status.second
            if status.second is None:
                view = self._store.view
                left, right = (
                    "cones" if side == "second" else side for side in (view.left, view.right)
                )
                self._store.change(left=left, right=right, split=view.split and left != right)
            elif "second" not in self._store.view.sides:
                self._store.change(split=True, right="second")
        view = self._store.view
        for name in ("split", "errors", "loupe"):
            dpg.set_value(name, getattr(view, name))
        dpg.set_value("orbiting", view.turn is not None)
        dpg.set_value("left", SOURCES[view.left])
        dpg.set_value("right", SOURCES[view.right] if view.split else "None")
        dpg.set_value("against", _TRUTHS[view.against_photo])
        name = status.second.folder.resolve().name if status.second else "None"
        dpg.set_value("second", escape_label(name))
        # Runs may appear while the window is open, so look again whenever the list may open.
        if not dpg.is_item_hovered("second"):
            self._listed = None
        elif status.run is not None and self._listed != status.run.folder:
            self._list_runs(status.run.folder)

    def _add_side(self, side: str) -> None:
        def choose(_: int, name: str) -> None:
            source = next(source for source, label in SOURCES.items() if label == name)
            self._store.show_sides(
                **{side: source}, split=self._store.view.split or side == "right"
            )

        with labelled(side.capitalize()):
            combo = dpg.add_combo(
                list(SOURCES.values()), tag=side, width=FIELD_WIDTH, callback=choose
            )
        tip(combo, _SIDE_TIP)

    def _list_runs(self, folder: Path) -> None:
        try:
            self._others = {escape_label(other.name): other for other in runs_beside(folder)}
        except InputError:  # this run's own folder has been moved
            self._others = {}
        self._listed = folder
        dpg.configure_item("second", items=[*self._others, _BROWSE, *[_CLOSE] * bool(self._second)])

    def _choose_second(self, _: int, name: str) -> None:
        if name in self._others:
            self._open_second(self._others[name])
        elif name == _CLOSE:
            self._open_second(None)
        else:
            self._prompt.ask(
                "The folder of a run to show beside this one:", "Open", self._open_second
            )
