"""Laying a mesh out flat, and finding the point that each texel stands for."""

from pathlib import Path

import lagrange
import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from engine.apart.reporting import report

_PADDING = 2  # texels between charts
_MOST_FACES = 2000
_MESH_EXTENT, _PIECE_OFFSET = 100.0, 0.01


def unwrap(given: Path, out: Path) -> None:
    """Vertices are split along seams. Texel (column, row) is at u, v = (column, row) / side."""
    with np.load(given) as arrays:
        vertices, faces, normals = (arrays[name] for name in ("vertices", "faces", "normals"))
        side = int(arrays["side"])
    report("Unwrapping", 0.0)
    source_indices, faces, places = _compute_atlas(vertices, faces, side)
    vertices, normals = vertices[source_indices], normals[source_indices]
    corners = places[faces] * side

    report("Unwrapping", 0.9)
    owners = Image.new("I", (side, side), -1)
    pen = ImageDraw.Draw(owners)
    for index, triangle in enumerate(corners.reshape(-1, 6).tolist()):
        pen.polygon(triangle, fill=index)
    used = np.asarray(owners) >= 0
    owner = np.asarray(owners)[used]
    weights = _barycentric(np.argwhere(used)[:, ::-1] + 0.5, corners[owner])[..., None]
    # Every other texel copies the nearest of these, so that filtering finds no gaps.
    nearest = ndimage.distance_transform_edt(~used, return_distances=False, return_indices=True)
    np.savez(
        out,
        vertices=vertices,
        faces=faces,
        normals=normals,
        places=places,
        texel_points=(weights * vertices[faces[owner]]).sum(axis=1, dtype=np.float32),
        texel_normals=(weights * normals[faces[owner]]).sum(axis=1, dtype=np.float32),
        texels=(used.cumsum(dtype=np.int32) - 1).reshape(side, side)[*nearest],
    )


def _compute_atlas(
    vertices: np.ndarray, faces: np.ndarray, side: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each output vertex's index in `vertices`, the output faces, and the vertices' UVs.

    The charts fit one texture of about `side` texels across.
    """
    # xatlas has absolute tolerances, so the mesh is given one size whatever its units.
    positions = (vertices - vertices.min(axis=0)) * (_MESH_EXTENT / np.ptp(vertices, axis=0).max())
    # One mesh, since Lagrange scales each mesh of a scene to the whole texture, and they overlap.
    mesh, pieces = lagrange.SurfaceMesh(), _pieces(vertices, faces)
    for index, piece in enumerate(pieces):
        vertex_indices, piece_faces = np.unique(piece, return_inverse=True)
        piece_faces = piece_faces.reshape(-1, 3) + mesh.num_vertices
        # xatlas would join the pieces again at coincident vertices.
        mesh.add_vertices((positions[vertex_indices] + index * _PIECE_OFFSET).astype(np.float64))
        mesh.add_triangles(piece_faces.astype(np.uint32))
    unwrapped = lagrange.xatlas.unwrap_mesh(
        mesh,
        padding=_PADDING,
        resolution=side,
        multi_atlas_policy=lagrange.xatlas.MultiAtlasPolicy.ErrorIfMultiple,
    )
    uv = unwrapped.indexed_attribute("@uv")
    corner_keys = np.stack([np.concatenate(pieces).ravel(), uv.indices.data.ravel()], axis=1)
    keys, corner_indices = np.unique(corner_keys, axis=0, return_inverse=True)
    return keys[:, 0], corner_indices.reshape(-1, 3), uv.values.data[keys[:, 1]].astype(np.float32)


def _pieces(vertices: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    """Compact groups of faces. xatlas takes ever longer for each face of a large chart."""
    if len(faces) <= _MOST_FACES:
        return [faces]
    places = vertices[faces[:, 0]]
    halves = np.array_split(faces[places[:, np.ptp(places, axis=0).argmax()].argsort()], 2)
    return [piece for half in halves for piece in _pieces(vertices, half)]


def _barycentric(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """A point just outside its triangle is brought to its edge."""
    offsets = corners - points[:, None]
    first, second = np.roll(offsets, -1, axis=1), np.roll(offsets, -2, axis=1)
    areas = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    areas = (areas * np.sign(areas.sum(axis=1, keepdims=True))).clip(1e-12)
    return (areas / areas.sum(axis=1, keepdims=True)).astype(np.float32)
