"""What the window needs and Dear PyGui lacks: a second OpenGL context, monitors and the pointer."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

import moderngl

type Rectangle = tuple[int, int, int, int]  # left, top, width and height, in pixels
# A context, and a function that waits for its commands to finish.
type CurrentContext = tuple[moderngl.Context, Callable[[], None]]


class Desktop:
    """The implementation without glfw, for macOS.

    There Dear PyGui contains a copy of GLFW, and a second would define the same Objective-C classes
    again. macOS itself scales windows and keeps them on a monitor.
    """

    def get_scale(self) -> float:
        """Return the factor by which the desktop enlarges text."""
        return 1.0

    def get_work_areas(self) -> list[Rectangle]:
        """Return each monitor's usable area, the primary one first; none if they are unknown."""
        return []

    def get_pointer_position(self) -> tuple[float, float] | None:
        """Return the position without drawing a frame, or None if that is not possible."""
        return None

    @contextlib.contextmanager
    def activate_context(self) -> Iterator[CurrentContext]:
        """Make an offscreen OpenGL 3.3 context current on the calling thread."""
        context = moderngl.create_context(standalone=True, require=330)
        try:
            yield context, context.finish
        finally:
            context.release()

    def close(self) -> None:
        """Release the desktop's resources. Call this on the main thread, with no context active."""

    def fit_window(self, position: tuple[int, int], size: tuple[int, int]) -> Rectangle:
        """Return the window moved and shrunk to fit a monitor that is connected now."""
        areas = self.get_work_areas()
        containing = (
            area
            for area in areas
            if all(0 <= position[axis] - area[axis] < area[2 + axis] for axis in (0, 1))
        )
        left, top, max_width, max_height = next(
            containing, areas[0] if areas else (*position, *size)
        )
        width, height = min(size[0], max_width), min(size[1], max_height)
        x = min(max(position[0], left), left + max_width - width)
        y = min(max(position[1], top), top + max_height - height)
        return x, y, width, height


def connect_to_desktop() -> Desktop:
    """Raises InputError if there is no display, without which Dear PyGui would abort."""
    if sys.platform == "darwin":
        return Desktop()
    # Dear PyGui supports only X11, so a Wayland session is used through XWayland. Without this
    # variable, importing glfw in such a session loads a library that has no X11 support.
    os.environ["PYGLFW_LIBRARY_VARIANT"] = "x11"
    from app.window.glfw_desktop import GlfwDesktop

    return GlfwDesktop()
