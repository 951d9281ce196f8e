"""Flying by held keys."""

import time

import dearpygui.dearpygui as dpg
import numpy as np

from app.window.view import ViewStore

# Right, up and ahead.
_WAYS = {
    dpg.mvKey_W: (0, 0, 1),
    dpg.mvKey_S: (0, 0, -1),
    dpg.mvKey_A: (-1, 0, 0),
    dpg.mvKey_D: (1, 0, 0),
    dpg.mvKey_Q: (0, 1, 0),
    dpg.mvKey_Z: (0, -1, 0),
}
_SPEED, _HURRY = 0.4, 4.0  # typical distances a second; and times that with Shift
_FIRST_SECONDS, _LONGEST_SECONDS = 0.03, 0.15  # that a frame counts for, so a stall is no leap


class Flight:
    def __init__(self, store: ViewStore) -> None:
        self._store = store
        self._moved_at: float | None = None
        self._saving = False

    @property
    def moving(self) -> bool:
        return self._moved_at is not None

    def poll(self, typing: bool) -> None:
        """Call this once a frame."""
        held = [way for key, way in _WAYS.items() if dpg.is_key_down(key)]
        # After Ctrl+S, the S may be let go last.
        self._saving = bool(held) and (self._saving or dpg.is_key_down(dpg.mvKey_ModCtrl))
        if not held or typing or self._saving:
            self._moved_at = None
            return
        now = time.perf_counter()
        seconds = min(now - self._moved_at, _LONGEST_SECONDS) if self._moved_at else _FIRST_SECONDS
        speed = _SPEED * (_HURRY if dpg.is_key_down(dpg.mvKey_ModShift) else 1)
        self._moved_at = now
        self._store.fly(*(np.sum(held, axis=0) * speed * seconds).tolist())
