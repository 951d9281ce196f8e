"""The camera path's keyframes on a track below the picture, and what edits them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import dearpygui.dearpygui as dpg

from app.window.path import PathEditor
from app.window.scaling import px
from app.window.theme import ACCENT, FIELD, MUTED, TEXT, WARM, Theme
from app.window.widgets import SIDEBAR_WIDTH, button, fixed_window, switch, tip
from engine.errors import InputError
from engine.paths.path import MAX_SECONDS, CameraPath
from engine.paths.presets import PRESETS
from engine.status import Notice

HEIGHT = px(104)
_TRACK_HEIGHT, _INSET, _KEY = px(46), px(12), px(8)
_MIDDLE = px(16)
_MOST_DRAWN = 400  # of more keyframes, an even selection
_NAMES = {name.replace("-", " ").capitalize(): name for name in PRESETS}
_NONE = (0, 0, 0, 0)


class Timeline:
    def __init__(
        self,
        editor: PathEditor,
        theme: Theme,
        render: Callable[[], None],
        notify: Callable[[Notice], object],
    ) -> None:
        self._editor, self._notify = editor, notify
        self._drawn: object = None
        self._width = 1
        # While a button is down on the track: the path as it was, any keyframe taken, and where.
        self._held: tuple[CameraPath, int | None, float] | None = None
        self._window = fixed_window(
            show=False, tag="timeline", height=HEIGHT, horizontal_scrollbar=True
        )
        dpg.push_container_stack(self._window)
        with dpg.group(horizontal=True, horizontal_spacing=px(4)):
            button("play", "Play", "Preview the path in real time (G).", editor.toggle_play, px(52))
            dpg.bind_item_theme("play", theme.chosen)
            for tag, label, text, act in (
                (
                    "add",
                    "Add",
                    "This view, with its lights and cone, after the selected keyframe (K).",
                    editor.add,
                ),
                ("update", "Update", "Make the selected keyframe this view.", editor.update),
                ("delete", "Delete", "Remove the selected keyframe.", editor.delete),
                ("earlier", "Earlier", "Swap it with the one before.", partial(editor.move, -1)),
                ("later", "Later", "Swap it with the one after.", partial(editor.move, 1)),
                ("undo", "Undo", "Take back the last change to the path.", editor.undo),
            ):
                button(f"{tag} key", label, text, act)
            dpg.add_spacer(width=px(6))
            switch(
                "loop",
                "Loop",
                "Come back to the first keyframe.",
                lambda loop: editor.take(replace(editor.path, loop=loop)),
            )
            with dpg.group():
                length = dpg.add_input_float(
                    tag="path seconds",
                    width=px(64),
                    step=0,
                    format="%.3g s",
                    on_enter=True,
                    callback=lambda _, seconds: editor.take(
                        editor.path.lasting(min(max(0.1, seconds), MAX_SECONDS))
                    ),
                )
                tip(length, "The path's length. Type another, and press Enter.")
            with dpg.group():
                presets = dpg.add_combo(
                    list(_NAMES), tag="preset", width=px(104), callback=self._use_preset
                )
                tip(presets, "Replace the path by a ready-made one that starts from this view.")
            button(
                "render path", "Render\N{HORIZONTAL ELLIPSIS}", "As an MP4, or as frames.", render
            )
        self._track = dpg.add_drawlist(1, _TRACK_HEIGHT, tag="track")
        dpg.pop_container_stack()

    def place_of(self, seconds: float, path: CameraPath) -> float:
        """In pixels along the track."""
        return _INSET + (self._width - 2 * _INSET) * seconds / (path.seconds or 1)

    def sync(self, shown: bool, room: tuple[int, int]) -> None:
        """`room` is what is left for the picture."""
        dpg.configure_item(self._window, show=shown, pos=(SIDEBAR_WIDTH, room[1]), width=room[0])
        if not shown:
            return
        editor, self._width = self._editor, max(room[0] - px(32), 4 * _INSET)
        self._follow_pointer()
        path, count = editor.path, len(editor.path.keyframes)
        dpg.configure_item("play", label="Stop" if editor.playing else "Play")
        able = {
            "play": count > 1,
            "render path": count > 1,
            "update key": count > 0,
            "delete key": count > 0,
            "earlier key": editor.selected > 0,
            "later key": editor.selected < count - 1,
            "undo key": bool(editor.earlier),
            "path seconds": count > 1,
        }
        for tag, enabled in able.items():
            dpg.configure_item(tag, enabled=enabled)
        dpg.set_value("loop", path.loop)
        dpg.set_value("preset", "Preset")
        if not dpg.is_item_active("path seconds"):
            dpg.set_value("path seconds", path.seconds)
        if (state := (path, editor.selected, editor.time, self._width)) != self._drawn:
            self._drawn = state
            self._draw(path)

    def _use_preset(self, _: int, label: str) -> None:
        try:
            self._editor.use_preset(_NAMES[label])
        except InputError as error:
            self._notify(Notice(str(error), "warning"))

    def _follow_pointer(self) -> None:
        """A keyframe is dragged to another time; anywhere else, the preview is."""
        editor, corner = self._editor, dpg.get_item_rect_min(self._track)
        x, y = (at - edge for at, edge in zip(dpg.get_mouse_pos(local=False), corner, strict=True))
        if not dpg.is_mouse_button_down(dpg.mvMouseButton_Left):
            self._held = None
        elif (
            self._held is None
            and dpg.is_item_hovered(self._track)
            and dpg.is_item_active(self._track)
        ):
            gaps = [
                abs(self.place_of(each.time, editor.path) - x) for each in editor.path.keyframes
            ]
            on_key = gaps and min(gaps) <= _KEY and abs(y - _MIDDLE) <= 1.5 * _KEY
            self._held = (editor.path, gaps.index(min(gaps)) if on_key else None, x)
            if self._held[1] is not None:
                editor.go_to(self._held[1])
        if self._held is None:
            return
        path, index, start = self._held
        seconds = (x - _INSET) / (self._width - 2 * _INSET) * path.seconds
        if index is None:
            editor.seek(seconds)
        elif abs(x - start) > _KEY / 2 or editor.path is not path:
            moved, at = path.retimed(index, min(seconds, MAX_SECONDS))
            editor.take(moved, at, undoable=editor.path is path)
            editor.time = moved.keyframes[at].time

    def _draw(self, path: CameraPath) -> None:
        editor, size = self._editor, px(14)
        dpg.configure_item(self._track, width=self._width)
        dpg.delete_item(self._track, children_only=True)
        dpg.push_container_stack(self._track)
        dpg.draw_rectangle(
            (0, 0), (self._width, 2 * _MIDDLE), color=_NONE, fill=FIELD, rounding=px(4)
        )
        if not path.keyframes:
            hint = "Move the camera and press Add for each keyframe, or choose a preset."
            dpg.draw_text((_INSET, _MIDDLE / 2), hint, size=px(16), color=MUTED)
        else:
            x, text = self.place_of(editor.time, path), f"{editor.time:.2f} s"
            dpg.draw_line((x, 0), (x, 2 * _MIDDLE), color=TEXT, thickness=px(2))
            width = dpg.get_text_size(text)[0]
            dpg.draw_text(
                (min(max(x - width / 2, 0), self._width - width), 2 * _MIDDLE),
                text,
                size=size,
                color=MUTED,
            )
        count = len(path.keyframes)
        for index in [*range(0, count, count // _MOST_DRAWN + 1), editor.selected] if count else []:
            x, selected = self.place_of(path.keyframes[index].time, path), index == editor.selected
            reach = _KEY if selected or count * _KEY < self._width / 2 else _KEY / 4
            corners = (
                (x - reach, _MIDDLE),
                (x, _MIDDLE - reach),
                (x + reach, _MIDDLE),
                (x, _MIDDLE + reach),
            )
            dpg.draw_quad(*corners, color=FIELD, fill=WARM if selected else ACCENT)
        dpg.pop_container_stack()
