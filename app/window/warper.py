"""Showing a frame from another camera with the shaders, in any OpenGL context."""

from collections.abc import Callable

import moderngl
import numpy as np
from jaxtyping import Float32

from app.window.composer import load_program
from engine.geometry.cameras import Camera
from engine.rendering.pursuit import backing_trust
from engine.rendering.relief import Relief
from engine.rendering.views import Frame

_UNITS = {"picture": 2, "backing": 3, "backing_nearness": 4}  # the composer has the first two


class Warper:
    def __init__(self, context: moderngl.Context, finish: Callable[[], None]) -> None:
        """`finish` waits for OpenGL. moderngl would do that itself, but with the GIL held."""
        self._context, self._finish = context, finish
        self._program = load_program(context, "warp.vert", "warp.frag")
        for name, unit in _UNITS.items():
            self._program[name] = unit
        self._targets: dict[tuple[int, int], moderngl.Framebuffer] = {}
        self._textures: dict[str, tuple[np.ndarray, moderngl.Texture]] = {}
        self._buffers: list[moderngl.Buffer] = []
        self._mesh: moderngl.VertexArray | None = None
        self._frame: Frame | None = None

    def draw(
        self, frame: Frame, camera: Camera, size: tuple[int, int]
    ) -> Float32[np.ndarray, "height width 4"]:
        """An image of this (width, height), with the camera's picture in its top left corner."""
        relief, context = _relief(frame), self._context
        if frame is not self._frame:
            self._load(frame)
        if size not in self._targets:
            self._targets[size] = context.framebuffer(
                context.renderbuffer(size), context.depth_renderbuffer(size)
            )
        target, screen = self._targets[size], (camera.width, camera.height)
        self._program["to_canvas"] = _in_shares(relief.matrix_to(camera), screen)
        self._program["most_trust"] = backing_trust(frame, camera)
        target.use()
        target.viewport = (0, 0, *screen)
        # The opacity buffer alone is not shown over the background.
        red, green, blue = (
            (0, 0, 0) if frame.request.buffer == "opacity" else frame.request.background
        )
        target.clear(color=(red, green, blue, 1))
        if self._mesh is not None:
            context.enable(moderngl.DEPTH_TEST)
            self._mesh.render()
            context.disable(moderngl.DEPTH_TEST)
        self._finish()
        levels = np.empty((size[1], size[0], 4), dtype=np.uint8)
        target.read_into(levels, components=4)
        return levels * np.float32(1 / 255)

    def _load(self, frame: Frame) -> None:
        self._frame, backing, program = frame, frame.backing or frame, self._program
        relief, behind = _relief(frame), _relief(backing)
        for name, each in (("picture", frame), ("backing", backing)):
            self._upload(name, each.sides[0].picture, smooth=each.quality.coarseness > 1)
        self._upload("backing_nearness", behind.nearness, smooth=False)
        program["per_pixel"] = tuple(1 / _extent(frame))
        program["to_backing"] = _in_shares(relief.matrix_to(behind.camera), _extent(backing))
        counts = np.array(behind.nearness.shape[::-1])
        program["to_nearness"] = (*_extent(backing) / behind.cell / counts, *0.5 / counts)
        program["nearness_ratio"] = behind.depth / relief.depth
        program["parallax"] = behind.baseline(relief.camera) * relief.camera.focal[0] / relief.cell
        if self._mesh is not None:
            self._mesh.release()
        for buffer in self._buffers:
            buffer.release()
        self._buffers, self._mesh = [], None
        if len(relief.triangles):
            self._buffers = [
                self._context.buffer(part) for part in (relief.vertices, relief.triangles)
            ]
            self._mesh = self._context.vertex_array(
                program, [(self._buffers[0], "3f", "vertex")], self._buffers[1]
            )

    def _upload(self, name: str, values: np.ndarray, smooth: bool) -> None:
        if name in self._textures:
            if self._textures[name][0] is values:
                return
            self._textures[name][1].release()
        channels, kind = (3, "f1") if values.ndim == 3 else (1, "f4")
        texture = self._context.texture(values.shape[1::-1], channels, values.tobytes(), dtype=kind)
        texture.filter = (moderngl.LINEAR if smooth else moderngl.NEAREST,) * 2
        texture.repeat_x = texture.repeat_y = False
        texture.use(_UNITS[name])
        self._textures[name] = (values, texture)


def _relief(frame: Frame) -> Relief:
    assert frame.relief is not None
    return frame.relief


def _extent(frame: Frame) -> np.ndarray:
    """The width and height of its picture, in the screen's pixels."""
    return np.array(frame.sides[0].picture.shape[1::-1]) * frame.magnification


def _in_shares(matrix: np.ndarray, size: tuple[int, int] | np.ndarray) -> tuple[float, ...]:
    """A column at a time, as GLSL takes it."""
    return tuple((matrix.T / (*size, 1)).ravel().tolist())
