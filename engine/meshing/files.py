"""GLB, PLY and OBJ files, in the dataset's coordinates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.transform import Rotation
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from engine.apart.reporting import report

_UNLIT = "KHR_materials_unlit"
_Arrays = Mapping[str, np.ndarray]


def write(given: Path, out: Path) -> None:
    """Vertices are relative to an `origin`, which may be too far off for float32."""
    report("Writing", 0.0)
    with np.load(given) as arrays:
        encode = {".glb": _glb, ".ply": _ply, ".obj": _obj}[str(arrays["suffix"])]
        out.write_bytes(encode(arrays))


def _glb(arrays: _Arrays) -> bytes:
    paint, lit = arrays["paint"], bool(arrays["lit"])
    material = PBRMaterial(
        baseColorTexture=Image.fromarray(paint[..., :3]),
        metallicFactor=0.0,
        roughnessFactor=1.0,
        doubleSided=not arrays["is_closed"],
    )
    if lit:  # glTF reads roughness from green, and metalness from blue
        material.metallicRoughnessTexture = Image.fromarray(
            paint[..., 3:] * np.array([0, 1, 0], np.uint8)
        )
    # trimesh has v upwards.
    visual = TextureVisuals(uv=arrays["places"] * (1, -1) + (0, 1), material=material)
    scene = trimesh.Scene()
    # glTF has y up. The vertices stay in the dataset's coordinates, and their node rotates them.
    placing = np.eye(4)
    placing[:3, :3] = Rotation.align_vectors([0, 1, 0], arrays["up"])[0].as_matrix()
    placing[:3, 3] = placing[:3, :3] @ arrays["origin"]
    scene.add_geometry(_mesh(arrays, np.zeros(3), visual=visual), transform=placing)

    def unlit(tree: dict[str, Any]) -> None:
        """The photos' light is in the colours already."""
        tree["materials"][0]["extensions"] = {_UNLIT: {}}
        tree["extensionsUsed"] = [_UNLIT]

    return trimesh.exchange.gltf.export_glb(
        scene, include_normals=True, tree_postprocessor=None if lit else unlit
    )


def _obj(arrays: _Arrays) -> bytes:
    mesh = _mesh(arrays, arrays["origin"], vertex_colors=arrays["paint"][:, :3])
    return trimesh.exchange.obj.export_obj(mesh, include_normals=True, header=None).encode()


def _ply(arrays: _Arrays) -> bytes:
    """Not by trimesh, which would round positions on a map to float32."""
    origin, faces = arrays["origin"], arrays["faces"]
    groups = (
        (
            "x y z",
            *(("double", "<f8") if origin.any() else ("float", "<f4")),
            arrays["vertices"] + origin,
        ),
        ("nx ny nz", "float", "<f4", arrays["normals"]),
        ("red green blue", "uchar", "u1", arrays["paint"][:, :3]),
    )
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(arrays['vertices'])}",
        *(f"property {kind} {name}" for names, kind, _, _ in groups for name in names.split()),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    vertices = np.hstack(
        [values.astype(code, order="C").view("u1") for _, _, code, values in groups]
    )
    lists = np.insert(faces.astype("<i4", order="C").view("u1"), 0, 3, axis=1)
    return "\n".join(header).encode() + vertices.tobytes() + lists.tobytes()


def _mesh(arrays: _Arrays, shift: np.ndarray, **colouring: Any) -> trimesh.Trimesh:
    vertices, normals = arrays["vertices"] + shift, arrays["normals"]
    return trimesh.Trimesh(
        vertices, arrays["faces"], vertex_normals=normals, process=False, **colouring
    )
