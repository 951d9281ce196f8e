"""Painted Mitsuba shapes, with z up."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import mitsuba as mi
import numpy as np

Colour = tuple[float, float, float]
Point = Sequence[float] | np.ndarray
Shape = Any  # a Mitsuba shape, or the dictionary that describes one


def paint(colour: Colour, roughness: float = 0.5) -> dict[str, Any]:
    base = {"type": "rgb", "value": list(colour)}
    surface = {"type": "principled", "base_color": base, "roughness": roughness}
    return {"type": "twosided", "bsdf": surface}


def around(centre: Point, radius: float, turn: float, height: float = 0.0) -> np.ndarray:
    """The point `turn` of the way round a level circle, raised by `height`."""
    angle = 2 * math.pi * turn
    return np.add(centre, (radius * math.cos(angle), radius * math.sin(angle), height))


class Workshop:
    """Collects triangles by paint, so that a scene of thousands of parts is a few meshes."""

    def __init__(self) -> None:
        self._patches: dict[tuple[Colour, float], list[np.ndarray]] = {}

    def patch(self, points: np.ndarray, colour: Colour, roughness: float = 0.5) -> None:
        """A smooth surface through a rows x columns x 3 grid of points."""
        self._patches.setdefault((colour, roughness), []).append(np.asarray(points, dtype=float))

    def turned(
        self,
        centre: Point,
        outline: Sequence[tuple[float, float]],
        colour: Colour,
        turns: tuple[float, float] = (0, 1),
        roughness: float = 0.5,
    ) -> None:
        """Part of a surface of revolution. `outline` is (radius, height), smooth throughout."""
        steps = np.linspace(*turns, max(round(96 * (turns[1] - turns[0])), 2) + 1)
        rings = [[around(centre, r, turn, z) for turn in steps] for r, z in outline]
        self.patch(np.array(rings), colour, roughness)

    def drum(self, centre: Point, radius: float, height: float, colour: Colour) -> None:
        for edge in ([(0, 0), (radius, 0)], [(radius, 0), (radius, height)]):
            self.turned(centre, edge, colour)
        self.turned(centre, [(radius, height), (0, height)], colour)

    def ball(self, centre: Point, radius: float, colour: Colour, roughness: float = 0.25) -> None:
        angles = np.linspace(0, math.pi, 17)
        outline = [(radius * math.sin(angle), -radius * math.cos(angle)) for angle in angles]
        self.turned(centre, outline, colour, roughness=roughness)

    def rod(self, start: Point, end: Point, radius: float, colour: Colour) -> None:
        axis = np.subtract(end, start)
        side = np.cross(axis, np.eye(3)[np.abs(axis).argmin()])
        other = np.cross(axis, side)
        angles = np.linspace(0, 2 * math.pi, 11)[:, None]
        ring = np.cos(angles) * side / np.linalg.norm(side)
        ring = radius * (ring + np.sin(angles) * other / np.linalg.norm(other))
        self.patch(np.array([ring + start, ring + end]), colour, 0.4)

    def wire(self, points: Sequence[Point], radius: float, colour: Colour) -> None:
        for start, end in itertools.pairwise(points):
            self.rod(start, end, radius, colour)

    def meshes(self) -> list[Shape]:
        return [_mesh(patches, paint(*finish)) for finish, patches in self._patches.items()]


def _mesh(patches: list[np.ndarray], material: dict[str, Any]) -> Shape:
    faces, first = [], 0
    for patch in patches:
        rows, columns, _ = patch.shape
        index = first + np.arange(rows * columns).reshape(rows, columns)
        a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
        faces += [np.stack(corners, axis=-1).reshape(-1, 3) for corners in ((a, b, c), (a, c, d))]
        first += rows * columns
    points, triangles = np.concatenate([p.reshape(-1, 3) for p in patches]), np.concatenate(faces)
    a, b, c = points[triangles].swapaxes(0, 1)
    triangles = triangles[np.linalg.norm(np.cross(b - a, c - a), axis=-1) > 1e-12]
    properties = mi.Properties()
    properties["bsdf"] = mi.load_dict(material)
    mesh = mi.Mesh("part", len(points), len(triangles), properties, has_vertex_normals=True)
    buffers = mi.traverse(mesh)
    buffers["vertex_positions"] = points.astype(np.float32).ravel()
    buffers["faces"] = triangles.astype(np.uint32).ravel()
    buffers.update()
    return mesh
