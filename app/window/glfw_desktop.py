"""The desktop on Linux and Windows. Import this only through `connect_to_desktop`."""

import contextlib
import ctypes
import os
import sys
import warnings
from collections.abc import Iterator

import glfw
import moderngl

from app.window.desktop import CurrentContext, Desktop, Rectangle
from engine.errors import InputError

_HEADLESS_HINT = "To train without a window, run: train DATASET --out RUN"


class GlfwDesktop(Desktop):
    """The OpenGL context is that of a hidden window. Create this on the main thread."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            glfw.init_hint(glfw.PLATFORM, glfw.PLATFORM_X11)
        with warnings.catch_warnings(action="ignore", category=glfw.GLFWError):
            if not glfw.init():
                raise InputError(f"{_explain_missing_display()} {_HEADLESS_HINT}")
            glfw.window_hint(glfw.VISIBLE, False)
            glfw.window_hint(glfw.CONTEXT_VERSION_MAJOR, 3)
            glfw.window_hint(glfw.CONTEXT_VERSION_MINOR, 3)
            glfw.window_hint(glfw.OPENGL_PROFILE, glfw.OPENGL_CORE_PROFILE)
            glfw.window_hint(glfw.OPENGL_FORWARD_COMPAT, True)
            self._window = glfw.create_window(16, 16, "Conelight display", None, None)
        if not self._window:
            raise InputError(
                "The display has no OpenGL 3.3. Install its graphics driver, or Mesa (on Debian: "
                f"libgl1 and libgl1-mesa-dri). {_HEADLESS_HINT}"
            )

    def get_scale(self) -> float:
        monitor = glfw.get_primary_monitor()
        scale = glfw.get_monitor_content_scale(monitor)[0] if monitor else 1
        return min(max(float(scale), 1.0), 4.0)

    def get_work_areas(self) -> list[Rectangle]:
        return [glfw.get_monitor_workarea(monitor) for monitor in glfw.get_monitors()]

    def get_pointer_position(self) -> tuple[float, float] | None:
        x, y = glfw.get_cursor_pos(self._window)
        return x, y

    @contextlib.contextmanager
    def activate_context(self) -> Iterator[CurrentContext]:
        glfw.make_context_current(self._window)
        try:
            # Unlike moderngl's `finish`, a ctypes call releases the GIL while it waits.
            finish = ctypes.CFUNCTYPE(None)(glfw.get_proc_address("glFinish"))
            yield moderngl.create_context(), finish
        finally:
            glfw.make_context_current(None)

    def close(self) -> None:
        glfw.terminate()


def _explain_missing_display() -> str:
    if os.environ.get("WAYLAND_DISPLAY"):
        return (
            "This Wayland session has no X11 display, which the window needs. Install or enable "
            "XWayland, and check that DISPLAY is set."
        )
    return "There is no display to open a window on."
