"""How to follow a moving camera when a shader bridges the time between pictures.

Warping keeps motion smooth, so a picture is needed only once the camera has strayed from the last.
The slower it moves, the longer each may take, and so the sharper it is.
"""

from dataclasses import replace

from engine.geometry.cameras import Camera
from engine.rendering.relief import stray
from engine.rendering.views import Frame, ViewRequest

# Radians from a picture's camera: at which the next is due, past which one still being drawn is no
# use, and past which its detail is no use either.
_DUE, _LOST, _FARTHEST_BACKING = 0.04, 0.25, 0.8
_STRAY_PER_PICTURE = 0.1
_BUSY_SHARE = 0.55  # of the time; kernels hold the GIL, and the window needs the rest
_LONGEST_SECONDS = 0.6
_FIRST_WARP_SECONDS = 0.08
_LONGEST_GAP = 0.1  # between two requests of one motion
_STALE_SHARE = 0.15  # of the steps so far, by which a backing may lag


class Pursuit:
    def __init__(self) -> None:
        self.speed = 0.0  # radians a second
        self._sharpest: Frame | None = None
        self._rest_until = 0.0

    def follow(self, frame: Frame, before: ViewRequest, now: ViewRequest, seconds: float) -> None:
        """Judge the speed from one request to the next."""
        speed = _stray(frame, before, now) / min(max(seconds, 0.01), _LONGEST_GAP)
        self.speed = (speed + max(self.speed * (seconds < _LONGEST_GAP), speed)) / 2

    @property
    def seconds(self) -> float:
        """That the next picture may take."""
        return min(_BUSY_SHARE * _STRAY_PER_PICTURE / max(self.speed, 1e-6), _LONGEST_SECONDS)

    def resting(self, now: float) -> bool:
        return now < self._rest_until

    def begin(self, now: float) -> None:
        """The first warp of a drag has most to set up, and the user is waiting for it."""
        self._rest_until = now + _FIRST_WARP_SECONDS

    def worked(self, seconds: float, now: float) -> None:
        self._rest_until = now + seconds * (1 / _BUSY_SHARE - 1)

    @staticmethod
    def due(frame: Frame, request: ViewRequest) -> bool:
        return _stray(frame, frame.request, request) > _DUE

    @staticmethod
    def still_useful(frame: Frame, drawing: ViewRequest, request: ViewRequest) -> bool:
        return request.only_moves(drawing) and _stray(frame, drawing, request) < _LOST

    def backed(self, frame: Frame) -> Frame:
        """With a sharper picture from another camera, if there is one that shows the same."""
        sharp, request = self._sharpest, frame.request
        if (
            sharp is not None
            and frame.relief is not None
            and sharp.magnification < frame.magnification
            and sharp.step >= (1 - _STALE_SHARE) * frame.step
            and request.only_moves(sharp.request)
            and 0 < _stray(frame, sharp.request, request) < _FARTHEST_BACKING
        ):
            return replace(frame, backing=sharp)
        self._sharpest = frame if frame.relief else None
        return frame


def backing_trust(frame: Frame, camera: Camera) -> float:
    """From 1, and down to 0 as the camera leaves the frame's backing behind."""
    if frame.backing is None or frame.relief is None:
        return 0.0
    away = stray(frame.backing.request.camera, camera, frame.relief.depth)
    return min(max(3 * (1 - away / _FARTHEST_BACKING), 0.0), 1.0)


def _stray(frame: Frame, one: ViewRequest, other: ViewRequest) -> float:
    assert frame.relief is not None
    return stray(one.camera, other.camera, frame.relief.depth)
