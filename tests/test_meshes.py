"""Meshes against the true shapes, read back by readers that did not write them."""

import io

import numpy as np
import pygltflib
import pytest
import trimesh
from PIL import Image

from engine.meshing import atlas, files
from engine.meshing.surface import polygonise
from tests import balls, lit


def from_balls(points):
    """Each point's signed distance, and the normal there."""
    offsets = np.array([points - centre for centre, _ in balls.BALLS])
    gaps = np.linalg.norm(offsets, axis=-1) - [[radius] for _, radius in balls.BALLS]
    return gaps.min(axis=0), lit.unit(offsets[gaps.argmin(axis=0), range(len(points))])


def read_glb(path):
    """Each triangle's centre, and a function that samples one of the material's textures there."""
    glb = pygltflib.GLTF2().load(str(path))
    blob, primitive = glb.binary_blob(), glb.meshes[0].primitives[0]

    def stored(view):
        view = glb.bufferViews[view]
        return blob[view.byteOffset : view.byteOffset + view.byteLength]

    def values(index, kind, width):
        return np.frombuffer(stored(glb.accessors[index].bufferView), kind).reshape(-1, width)

    faces = values(primitive.indices, "<u4", 3)
    places = values(primitive.attributes.TEXCOORD_0, "<f4", 2)[faces].mean(axis=1)

    def sample(texture):
        image = Image.open(
            io.BytesIO(stored(glb.images[glb.textures[texture.index].source].bufferView))
        )
        column, row = (places * image.size).astype(int).T
        return np.asarray(image)[row, column] / 255

    return (
        values(primitive.attributes.POSITION, "<f4", 3)[faces].mean(axis=1),
        glb.materials[0],
        sample,
    )


def test_a_ply_is_the_closed_coloured_outside_of_the_scene_within_its_budget(
    command, run, tmp_path
):
    command("export", run, "--mesh", "a.ply", "--triangles", 6000)

    mesh = trimesh.load(tmp_path / "a.ply")
    gaps, normals = from_balls(mesh.vertices)
    assert 5000 < len(mesh.faces) <= 6000
    assert mesh.is_watertight
    assert np.abs(gaps).mean() < 0.025
    assert np.abs(gaps).max() < 0.12, "no floater, and no inner shell"
    assert mesh.volume == pytest.approx(sum(4.19 * r**3 for _, r in balls.BALLS), rel=0.12)
    truth = 0.5 + 0.4 * np.sin(normals * [5, 9, 22])
    assert np.abs(mesh.visual.vertex_colors[:, :2] / 255 - truth[:, :2]).mean() < 0.07


def test_an_obj_keeps_to_the_crop(command, run, tmp_path):
    command("export", run, "--mesh", "a.obj", "--crop", "-1,-1,-1,1,1,0", "--resolution", 40)

    rows = [line.split() for line in (tmp_path / "a.obj").read_text().splitlines()]
    vertices = np.array([row[1:] for row in rows if row[:1] == ["v"]], dtype=float)
    assert vertices[:, :3].min(axis=0) == pytest.approx([-0.6] * 3, abs=0.07)
    assert vertices[:, :3].max(axis=0) == pytest.approx([0.6, 0.6, 0], abs=0.07)
    assert vertices[:, 3:].std() > 0.1
    assert "exists already" in command("export", run, "--mesh", "a.obj", status=2)


def test_a_relightable_run_gives_albedo_and_roughness_textures(command, lit_run, tmp_path):
    command("export", lit_run, "--mesh", "a.glb", "--triangles", 3000)

    centres, material, sample = read_glb(tmp_path / "a.glb")
    pbr = material.pbrMetallicRoughness
    albedo, finish = sample(pbr.baseColorTexture) ** 2.2, sample(pbr.metallicRoughnessTexture)
    on_ball = (np.linalg.norm(centres - lit.BALL, axis=1) < 0.45) & (centres[:, 2] > 0)
    on_wall = (np.abs(centres - (0, 0.6, 0)) < (0.6, 0.06, 0.2)).all(axis=1)
    assert np.median(albedo[on_ball], axis=0) == pytest.approx(lit.BLUE, abs=0.15)
    assert np.median(albedo[on_wall], axis=0) == pytest.approx(lit.RED, abs=0.2)
    assert np.median(finish[on_ball, 1]) == pytest.approx(lit.ROUGHNESS, abs=0.2)
    assert (pbr.metallicFactor, material.extensions) == (0, {})


def count_texel_coverage(uv_triangles, side):
    """Return how many triangles strictly contain each texel's centre, by half-plane tests."""
    counts = np.zeros((side, side), dtype=int)
    for triangle in uv_triangles.astype(np.float64) * side:
        lower, upper = np.floor(triangle.min(axis=0)), np.ceil(triangle.max(axis=0))
        columns, rows = np.meshgrid(*map(np.arange, lower.astype(int), upper.astype(int)))
        edges = np.roll(triangle, -1, axis=0) - triangle
        sides = np.stack(
            [
                edge[0] * (rows + 0.5 - corner[1]) - edge[1] * (columns + 0.5 - corner[0])
                for corner, edge in zip(triangle, edges, strict=True)
            ]
        )
        counts[rows, columns] += (sides > 0).all(axis=0) | (sides < 0).all(axis=0)
    return counts


@pytest.mark.parametrize("scale", [1e-4, 1e3])
def test_atlas_has_no_overlaps_and_even_texel_density(tmp_path, scale):
    mesh = trimesh.creation.torus(1.0, 0.4, major_sections=90, minor_sections=45)
    assert len(mesh.faces) > 4 * atlas._MOST_FACES, "it must be unwrapped in several pieces"
    vertices = scale * (mesh.vertices + 0.1 * np.sin(7 * mesh.vertices[:, ::-1]))
    arrays = {"vertices": vertices, "faces": mesh.faces, "normals": mesh.vertex_normals}
    np.savez(tmp_path / "input.npz", side=512, **arrays)

    atlas.unwrap(tmp_path / "input.npz", tmp_path / "output.npz")

    output = np.load(tmp_path / "output.npz")
    triangles, uv_triangles = (output[name][output["faces"]] for name in ("vertices", "places"))
    assert sorted(map(bytes, triangles)) == sorted(map(bytes, vertices[mesh.faces]))
    assert 0 <= uv_triangles.min() < uv_triangles.max() <= 1
    coverage = count_texel_coverage(uv_triangles, 1024)
    assert coverage.max() == 1
    assert coverage.mean() > 0.4
    uv_areas = np.abs(np.linalg.det(uv_triangles[:, 1:] - uv_triangles[:, :1]))
    densities = uv_areas / trimesh.triangles.area(triangles / scale)
    assert np.quantile(densities, 0.01) > 0.5 * np.median(densities)


def test_floaters_and_hollows_are_left_out(tmp_path):
    places = np.moveaxis(np.indices((48,) * 3), 0, -1)
    radii = np.linalg.norm(places - 24, axis=-1)
    values = np.minimum(
        np.maximum(radii - 18, 8 - radii), np.linalg.norm(places - 5, axis=-1) - 1.6
    )
    np.savez(tmp_path / "in.npz", values=values.clip(-1, 1), seen=radii >= 0, triangles=10**6)

    polygonise(tmp_path / "in.npz", tmp_path / "out.npz")

    vertices = np.load(tmp_path / "out.npz")["vertices"]
    assert np.linalg.norm(vertices - 24, axis=1) == pytest.approx(18, abs=0.3)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb"])
def test_a_mesh_on_a_map_keeps_its_millimetres(tmp_path, suffix):
    origin, vertices = np.array([5e5, 5e6, 100.0]), np.eye(3) / 1000
    paint = np.full((3, 3, 4) if suffix == ".glb" else (3, 4), 200, np.uint8)
    mesh = {
        "vertices": vertices,
        "faces": [[0, 1, 2]],
        "normals": np.eye(3),
        "places": np.eye(3)[:, :2],
        "up": [0, 1, 0],
        "is_closed": True,
    }
    np.savez(tmp_path / "in.npz", suffix=suffix, origin=origin, lit=False, paint=paint, **mesh)

    files.write(tmp_path / "in.npz", tmp_path / f"a{suffix}")

    read = trimesh.load_mesh(tmp_path / f"a{suffix}", process=False)
    assert read.vertices - origin == pytest.approx(vertices, abs=1e-6)


@pytest.mark.parametrize("up", [(0, 0, 1), (0, -1, 0), (0.6, 0, -0.8)])
def test_glb_has_y_up_and_an_open_mesh_is_double_sided(tmp_path, up):
    across = np.cross(up, [1, 1, 1])
    mesh = {"vertices": [(0, 0, 0), up, across], "faces": [[0, 1, 2]], "normals": np.eye(3)}
    texture = {"places": np.eye(3)[:, :2], "paint": np.zeros((3, 3, 4), np.uint8)}
    facts = {"suffix": ".glb", "origin": np.multiply(up, 5.0), "up": up, "is_closed": False}
    np.savez(tmp_path / "in.npz", lit=False, **mesh, **texture, **facts)

    files.write(tmp_path / "in.npz", tmp_path / "a.glb")

    vertices = trimesh.load_mesh(tmp_path / "a.glb", process=False).vertices
    assert vertices[:2] == pytest.approx(np.array([[0, 5, 0], [0, 6, 0]]), abs=1e-6)
    assert read_glb(tmp_path / "a.glb")[1].doubleSided


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["a.stl"], "End it in .glb"),
        (["a.ply", "--resolution", 9999], "from 16 to 640"),
        (["a.ply", "--crop", "5,5,5,6,6,6", "--resolution", 16], "no surface"),
        (["a.ply", "--crop=-900,-900,-900,1000,1000,1000", "--resolution", 16], "box smaller"),
    ],
)
def test_a_mesh_that_cannot_be_made_is_explained(command, run, tmp_path, options, message):
    assert message in command("export", run, "--mesh", *options, status=2)
    assert not list(tmp_path.iterdir())
