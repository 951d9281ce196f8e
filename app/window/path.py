"""The camera path that the user is making, and its preview."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from engine.paths.motion import Motion
from engine.paths.path import CameraPath, Shot
from engine.paths.presets import PRESETS

if TYPE_CHECKING:
    from app.window.view import ViewStore

_MOST_UNDOS = 100


class PathEditor:
    def __init__(self, store: "ViewStore") -> None:
        self._store = store
        self.path = CameraPath(store.scene.box.centre)
        self.selected, self.time = 0, 0.0
        self.earlier: list[CameraPath] = []
        self._motion: Motion | None = None
        self._played: tuple[float, Shot] | None = None  # while playing: when, and what it set

    @property
    def playing(self) -> bool:
        return self._played is not None

    @property
    def shot(self) -> Shot:
        """The view as it is now."""
        view = self._store.view
        return Shot(view.orbit.magnified(view.magnification), view.cone, view.staging.lights)

    def take(self, path: CameraPath, selected: int | None = None, undoable: bool = True) -> None:
        if undoable and path != self.path:
            self.earlier = [*self.earlier[-_MOST_UNDOS:], self.path]
        self.path, self._played, self.time = path, None, min(self.time, path.seconds)
        wanted = self.selected if selected is None else selected
        self.selected = max(min(wanted, len(path.keyframes) - 1), 0)

    def undo(self) -> None:
        if self.earlier:
            self.take(self.earlier.pop(), undoable=False)

    def add(self) -> None:
        """After the selected keyframe."""
        index = min(self.selected + 1, len(self.path.keyframes))
        self.take(self.path.inserted(index, self.shot), index)
        self.time = self.path.keyframes[index].time
        self._store.change(timeline=True)

    def update(self) -> None:
        if self.path.keyframes:
            self.take(self.path.reshot(self.selected, self.shot))

    def delete(self) -> None:
        self.take(self.path.without(self.selected))

    def move(self, places: int) -> None:
        if 0 <= (other := self.selected + places) < len(self.path.keyframes):
            self.take(self.path.swapped(self.selected, other), other)
            self.go_to(other)

    def use_preset(self, name: str) -> None:
        """From the view as it is now."""
        made = PRESETS[name](self._store.scene, self.shot)
        self.take(replace(made, fps=self.path.fps, size=self.path.size), 0)
        self.time = 0.0

    def go_to(self, index: int) -> None:
        self.selected, self._played = index, None
        self.seek(self.path.keyframes[index].time)

    def seek(self, seconds: float) -> None:
        if not self.path.keyframes:
            return
        if self._motion is None or self._motion.path is not self.path:
            self._motion = Motion(self.path)
        self.time, store = min(max(seconds, 0), self.path.seconds), self._store
        shot = self._motion.at(self.time)
        # Rounded, or a radius that is held would differ from frame to frame.
        store.change(orbit=shot.orbit, cone=round(shot.cone, 6), keep_size=False, turn=None)
        if store.rig is not None and shot.lights not in (None, store.rig.lights):
            store.rig.take(shot.lights or ())
        if self._played is not None:
            self._played = (time.perf_counter(), self.shot)

    def toggle_play(self) -> None:
        if self.playing or not self.path.seconds:
            self._played = None
            return
        self._played = (time.perf_counter(), self.shot)
        self.seek(0 if self.time >= self.path.seconds else self.time)

    def advance(self) -> None:
        """Call this once a frame. It plays in real time, until the user changes the view."""
        if self._played is None:
            return
        (last, shot), length = self._played, self.path.seconds
        seconds = self.time + time.perf_counter() - last
        if shot != self.shot or (seconds >= length and not self.path.loop):
            self._played = None
        if shot == self.shot:
            self.seek(seconds % length if self.path.loop else seconds)
