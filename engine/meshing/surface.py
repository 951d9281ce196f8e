"""Triangles from a lattice of distances. Places are in its indices."""

from pathlib import Path

import fast_simplification
import numpy as np
import trimesh
from scipy import ndimage, sparse
from skimage.measure import marching_cubes

from engine.apart.reporting import report
from engine.errors import InputError

_SMALLEST_PART = 0.01  # as a share of the largest's triangles; anything less is a floater
_BLUR = 0.6  # cells


def polygonise(given: Path, out: Path) -> None:
    with np.load(given) as arrays:
        values, seen, budget = arrays["values"], arrays["seen"], int(arrays["triangles"])
    report("Finding the surface", 0.0)
    values = _without_hollows(ndimage.gaussian_filter(values, _BLUR))
    faces = np.zeros((0, 3), dtype=int)
    if values.min() < 0 < values.max():
        vertices, faces, _, _ = marching_cubes(values, 0.0, allow_degenerate=False)
        # Where no view had a say, the mesh is left open.
        faces = faces[seen[*vertices.round().astype(int).T][faces].all(axis=1)]
    if not len(faces):
        np.savez(out, faces=faces)
        return
    mesh = _tidied(vertices, faces)
    report("Simplifying", 0.5)
    # It stops short rather than fold the surface, unless it is pressed.
    for aggression in (5, 7, 10, 15):
        if len(mesh.faces) > budget:
            fewer = fast_simplification.simplify(
                mesh.vertices, mesh.faces, target_count=budget, agg=aggression
            )
            mesh = _tidied(*fewer)
    if not 0 < len(mesh.faces) <= budget:
        raise InputError(f"This shape cannot be made of {budget:,} triangles. Allow more.")
    np.savez(out, vertices=mesh.vertices, faces=mesh.faces, normals=mesh.vertex_normals)


def _without_hollows(values: np.ndarray) -> np.ndarray:
    """The lattice's corner is outside the crop, so all true air is joined to it."""
    labels, _ = ndimage.label(values > 0)
    return np.where((labels > 0) & (labels != labels[0, 0, 0]), np.float32(-0.5), values)


def _tidied(vertices: np.ndarray, faces: np.ndarray) -> trimesh.Trimesh:
    edges = (faces[:, [0, 0]].ravel(), faces[:, 1:].ravel())
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(vertices),) * 2)
    parts = sparse.csgraph.connected_components(graph, directed=False)[1][faces[:, 0]]
    sizes = np.bincount(parts)
    kept = faces[sizes[parts] >= _SMALLEST_PART * sizes.max(initial=0)]
    mesh = trimesh.Trimesh(vertices, kept, process=False)
    mesh.remove_unreferenced_vertices()
    return mesh
