"""Magnifying and splitting pictures with the shaders, in any OpenGL context."""

from collections.abc import Sequence
from importlib import resources

import moderngl
import numpy as np
from jaxtyping import Float32, UInt8


def load_program(context: moderngl.Context, vertex: str, fragment: str) -> moderngl.Program:
    sources = (
        (resources.files("shaders") / n).read_text(encoding="utf-8") for n in (vertex, fragment)
    )
    return context.program(vertex_shader=next(sources), fragment_shader=next(sources))


class Composer:
    def __init__(self, context: moderngl.Context) -> None:
        self._context = context
        self._program = load_program(context, "screen.vert", "compose.frag")
        self._triangle = context.vertex_array(self._program, [])
        self._targets: dict[tuple[int, int], moderngl.Framebuffer] = {}
        self._textures: list[moderngl.Texture] = []

    def load(self, pictures: Sequence[UInt8[np.ndarray, "h w 3"]]) -> None:
        """One picture, or a left and a right one of the same size."""
        for texture in self._textures:
            texture.release()
        self._textures = [
            self._context.texture(picture.shape[1::-1], 3, picture.tobytes())
            for picture in pictures
        ]
        for unit, texture in enumerate(self._textures):
            texture.use(unit)
        self._program["left"], self._program["right"] = 0, len(pictures) - 1

    def draw(
        self,
        size: tuple[int, int],
        magnification: int,
        divider: int,
        loupe_corner: tuple[int, int] | None = None,
    ) -> Float32[np.ndarray, "height width 4"]:
        """An image of this (width, height), filled from its top left corner."""
        if size not in self._targets:
            storage = self._context.renderbuffer(size, dtype="f4")
            self._targets[size] = self._context.framebuffer(storage)
        target, program = self._targets[size], self._program
        program["magnification"], program["divider"] = magnification, divider
        program["loupe"], program["corner"] = loupe_corner is not None, loupe_corner or (0, 0)
        target.use()
        self._triangle.render(vertices=3)
        pixels = np.empty((size[1], size[0], 4), dtype=np.float32)
        target.read_into(pixels, components=4, dtype="f4")
        return pixels
