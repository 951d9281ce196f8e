"""The thread that owns the OpenGL context. Dear PyGui's thread can hold no second one."""

import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float32

from app.window.composer import Composer
from app.window.desktop import Desktop
from app.window.scaling import px
from app.window.warper import Warper
from engine.geometry.cameras import Camera
from engine.rendering.views import Frame, ViewRequest

LOUPE_SIZE = 180 * max(px(1), 1)
_LOUPE_CELLS = [LOUPE_SIZE // count for count in (15, 9, 5)]  # odd, so that one is in the middle
_WARP_SECONDS = 1 / 40  # more often would take the time that sharper frames need
_SIZE_STEP = 64
_MOST_WASTE = 4
_GROWTH = 1.25


@dataclass(frozen=True, slots=True, eq=False)
class Canvas:
    """A frame, ready for the screen, in the top left corner of `pixels`."""

    frame: Frame
    pixels: Float32[np.ndarray, "height width 4"]
    stretch: int  # screen pixels across one of these; in a loupe, across one of the frame's
    divider: int  # the screen's column at which a second side starts
    pixel: tuple[int, int] | None = None  # the frame's, at the centre of a loupe
    warped_to: Camera | None = None

    @property
    def camera(self) -> Camera:
        return self.warped_to or self.frame.request.camera


class Display:
    def __init__(
        self, desktop: Desktop, on_canvas: Callable[[], None], on_failure: Callable[[str], None]
    ) -> None:
        self.canvas: Canvas | None = None  # the newest
        self.loupe: Canvas | None = None
        self._on_canvas, self._on_failure = on_canvas, on_failure
        self._desktop = desktop
        self._frame: Frame | None = None
        self._loaded: Frame | None = None  # into the composer
        self._wanted: ViewRequest | None = None
        self._divider = 0.5
        self._pointer: tuple[int, int] | None = None
        self._sizes: list[tuple[int, int]] = []
        self._wake, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="display", daemon=True)
        self._thread.start()

    def submit(self, frame: Frame | None) -> None:
        self._frame = frame
        self._wake.set()

    def aim(self, request: ViewRequest) -> None:
        """Until it has a frame of its own, the newest is warped to stand in, if it can be."""
        if request != self._wanted:
            self._wanted = request
            self._wake.set()

    def arrange(self, divider: float, loupe: tuple[int, int] | None) -> None:
        """Where the divider is, as a share of the width, and the pointer if it has a loupe."""
        if (divider, loupe) != (self._divider, self._pointer):
            self._divider, self._pointer = divider, loupe
            self._wake.set()

    def stop(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        try:
            with self._desktop.activate_context() as (context, finish):
                self._draw_frames(Composer(context), Warper(context, finish))
        except Exception as error:
            logging.getLogger(__name__).exception("The display failed")
            self._on_failure(f"The picture cannot be drawn: {error}")

    def _draw_frames(self, composer: Composer, warper: Warper) -> None:
        while not self._stopping:
            self._wake.wait()
            self._wake.clear()
            frame, share, pointer = self._frame, self._divider, self._pointer
            if frame is None:
                continue
            before, started = (self.canvas, self.loupe), time.perf_counter()
            if warped := self._warp(warper, frame, self._wanted):
                self.canvas, self.loupe = warped, None
            else:
                if self._loaded is not frame:
                    self._loaded = frame
                    composer.load([side.picture for side in frame.sides])
                self.canvas = self._compose(composer, frame, share)
                self.loupe = self._magnify(composer, frame, pointer)
            if (self.canvas, self.loupe) != before:
                self._on_canvas()
            if self.canvas.warped_to and self.canvas is not before[0]:
                time.sleep(max(started + _WARP_SECONDS - time.perf_counter(), 0))

    def _warp(self, warper: Warper, frame: Frame, wanted: ViewRequest | None) -> Canvas | None:
        if not (wanted and frame.relief and wanted.only_moves(frame.request)):
            return None
        camera, last = wanted.camera, self.canvas
        if camera == frame.request.camera and frame.backing is None:
            return None
        if last is not None and (last.frame, last.warped_to) == (frame, camera):
            return last
        size = _canvas_size(self._sizes, camera.width, camera.height)
        return Canvas(frame, warper.draw(frame, camera, size), 1, 0, warped_to=camera)

    def _compose(self, composer: Composer, frame: Frame, share: float) -> Canvas:
        # Dear PyGui stretches smoothly. That would hide a final picture's aliasing, but it is
        # quick, and a smooth preview cannot be taken for the chosen scale.
        stretch = frame.magnification if frame.quality.coarseness > 1 else 1
        camera = frame.request.camera
        divider = round(share * camera.width) if len(frame.sides) > 1 else 0
        last = self.canvas
        if last and (last.frame, last.divider, last.warped_to) == (frame, divider, None):
            return last
        size = _canvas_size(self._sizes, camera.width / stretch, camera.height / stretch)
        pixels = composer.draw(size, frame.magnification // stretch, round(divider / stretch))
        return Canvas(frame, pixels, stretch, divider)

    def _magnify(
        self, composer: Composer, frame: Frame, pointer: tuple[int, int] | None
    ) -> Canvas | None:
        # A preview's pixels are not the ones that the user has come to see.
        if pointer is None or frame.quality.coarseness > 1:
            return None
        rows, columns, _ = frame.sides[0].picture.shape
        x, y = pixel = (pointer[0] // frame.magnification, pointer[1] // frame.magnification)
        if not (0 <= x < columns and 0 <= y < rows):
            return None
        if self.loupe is not None and (self.loupe.frame, self.loupe.pixel) == (frame, pixel):
            return self.loupe
        cell = next(
            (cell for cell in _LOUPE_CELLS if cell > 2 * frame.magnification), _LOUPE_CELLS[-1]
        )
        reach, size = LOUPE_SIZE // cell // 2, (LOUPE_SIZE * len(frame.sides), LOUPE_SIZE)
        pixels = composer.draw(size, cell, LOUPE_SIZE, (x - reach, y - reach))
        return Canvas(frame, pixels, cell, LOUPE_SIZE, pixel)


def _canvas_size(used: list[tuple[int, int]], width: float, height: float) -> tuple[int, int]:
    """A size that holds this much. Each one costs a texture for good, so they are reused."""
    wanted = [math.ceil(side / _SIZE_STEP) * _SIZE_STEP for side in (width, height)]
    roomy = [size for size in used if size[0] >= width and size[1] >= height]
    best = min(roomy, key=math.prod, default=None)
    if best is None or math.prod(best) > _MOST_WASTE * math.prod(wanted):
        # A window that has just outgrown the largest is probably still growing.
        largest = max(map(math.prod, used), default=0)
        spare = _GROWTH if best is None and 2 * largest > math.prod(wanted) else 1
        best = (round(wanted[0] * spare), round(wanted[1] * spare))
        used.append(best)
    return best
