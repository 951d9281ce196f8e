"""When to draw the next frame.

With software OpenGL an uncapped loop takes most of the processor from training, yet Dear PyGui
learns of input only by drawing. So frames are rare at rest, and the pointer is watched between.
"""

import threading
import time
from collections.abc import Callable

# Seconds between frames.
_ACTIVE, _IDLE, _ASLEEP = 1 / 40, 0.1, 0.3
_AWAITING = 0.045  # while the picture for the newest view is being rendered
# Seconds after the last input for which the first two hold.
_ACTIVE_SECONDS, _ATTENTIVE_SECONDS = 0.4, 4.0
_GLANCE = 0.03  # between looks at the pointer
_IGNORE_SECONDS = 1.0  # after the pointer turned out to be in another window


class Pacer:
    def __init__(self, locate_pointer: Callable[[], object]) -> None:
        """If `locate_pointer` returns None, only a frame can detect input, so none is skipped."""
        self._locate_pointer, self._can_idle = locate_pointer, locate_pointer() is not None
        self._wake = threading.Event()
        self._was_settling = False
        self._frame_started = self._last_input = self._last_alarm = 0.0

    def wake(self) -> None:
        """End the wait, from any thread."""
        self._wake.set()

    def note_input(self) -> None:
        self._last_input, self._last_alarm = time.perf_counter(), 0.0

    def wait(self, *, awaiting: bool, settling: bool) -> None:
        """Return when a frame is due. A `settling` picture needs one more to be seen."""
        now = time.perf_counter()
        quiet = now - self._last_input
        idle = _IDLE if quiet < _ATTENTIVE_SECONDS else _ASLEEP
        if settling and not (awaiting and self._was_settling):
            pass  # at once, except in a stream of pictures, where each one's frame shows the last
        elif awaiting:
            self._wake.wait(self._frame_started + _AWAITING - now)
        elif quiet < _ACTIVE_SECONDS or not self._can_idle:
            self._wake.wait(self._frame_started + _ACTIVE - now)
        elif now - self._last_alarm < _IGNORE_SECONDS:
            self._wake.wait(self._frame_started + idle - now)
        else:
            self._watch_pointer(until=self._frame_started + idle)
        self._was_settling = settling
        self._wake.clear()
        self._frame_started = time.perf_counter()

    def _watch_pointer(self, until: float) -> None:
        place = self._locate_pointer()
        while (left := until - time.perf_counter()) > 0 and not self._wake.wait(min(left, _GLANCE)):
            if self._locate_pointer() != place:
                self._last_alarm = time.perf_counter()
                return
