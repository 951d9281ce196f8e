"""Relighting photos of unknown light: a ball, a wall and a floor under an unstated sun."""

import json
import math

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from engine import api, keepsakes, runs
from engine.colour import scored, straight
from engine.export.mesh import MeshOutput, export_mesh
from engine.geometry.crop import Crop
from engine.jobs import finish
from engine.lighting import maps
from engine.lighting.environment import Environment
from engine.lighting.lights import OWN, AmbientLight, MapLight, PointLight
from engine.lighting.sphere import solid_angles
from engine.lighting.staging import Staging
from engine.rendering.comparison import Comparison
from engine.rendering.metrics import psnr
from engine.rendering.views import Quality, ViewRequest
from tests import balls, lit
from tests.helpers import CPU, contents, train

SUN = lit.unit(np.array([-0.6, -0.5, 0.65]))
# With y up and far from the origin, as a COLMAP model or a map may have it.
TURN, SHIFT = Rotation.from_euler("x", -90, degrees=True).as_matrix(), np.array([4e5, 100, -2e5])


def daylight():
    """The sun, and a ring of faint lamps for a sky."""
    sky = [lit.lamp(lit.above(index, 10, 0.3, 100), [2500] * 3) for index in range(10)]
    return [lit.lamp(100 * SUN, [22000] * 3), *sky]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("data"), []
    for index in range(36):
        pose = balls.look_at(lit.above(index, 36, 0.0, 3.6), (0, 0, -0.2))
        lit.write_photo(folder / f"{index}.png", lit.photo(pose, daylight()), bits=8)
        pose[:3] = TURN @ pose[:3]
        pose[:3, 3] += SHIFT
        frames.append({"file_path": f"{index}.png", "transform_matrix": pose.tolist()})
    (folder / "transforms.json").write_text(
        json.dumps({"camera_angle_x": balls.ANGLE, "frames": frames})
    )
    return folder


@pytest.fixture(scope="module")
def recovered(photos, tmp_path_factory):
    # These photos have no bounced light. In half the steps, most seeds miss the sun.
    settings = {"bounces": 0, "light_points": 2000, "light_steps": 100, "holdout": 12}
    folder = tmp_path_factory.mktemp("runs") / "run"
    return api.open_run(
        train(photos, folder, steps=1000, model="nervgrid", **settings).folder, "cpu"
    )


def true_pose(camera):
    pose = np.vstack([camera.pose, (0, 0, 0, 1)])
    pose[:3, 3] -= SHIFT
    pose[:3] = TURN.T @ pose[:3]
    return pose


def test_the_sun_is_found_and_the_scene_looks_like_its_photos(recovered):
    found, view = recovered.environment, recovered.load_dataset().held_out[1]

    way = recovered.model.scene.from_sky(found.directions[found.irradiances.sum(-1).argmax()])

    assert math.degrees(math.acos(min(way.numpy() @ TURN @ SUN, 1))) < 20
    assert (
        psnr(*(scored(p, "linear") for p in (api.render(recovered, view.camera), view.read(True))))
        > 29
    )


def test_albedo_is_rid_of_the_shading_and_holds_under_a_new_light(recovered):
    view, place = recovered.load_dataset().held_out[1], np.array([2.0, -2.0, 2.5])
    _, depth, _, albedo = lit.see(pose := true_pose(view.camera))
    solid = np.isfinite(depth) & (view.read()[..., 3] == 1).view(-1).numpy()

    def fitted(values):
        """The gain, and the error that is left."""
        ours, true = straight(values).view(-1, 3).numpy()[solid], albedo[solid]
        gain = (ours * true).sum() / (ours * ours).sum()
        return gain, np.abs(gain * ours - true).mean()

    gain, error = fitted(api.render(recovered, view.camera, "albedo"))
    lamp = PointLight(position=tuple(TURN @ place + SHIFT), intensity=40.0 * float(gain))
    relit = api.render(recovered, view.camera, staging=Staging((lamp,)))

    assert error < 0.75 * fitted(view.read(True))[1]
    truth = scored(torch.tensor(lit.photo(pose, [lit.lamp(place)])).float(), "linear")
    assert psnr(scored(relit, "linear"), truth) > 4 + psnr(scored(view.read(True), "linear"), truth)


@pytest.mark.parametrize("name", ["light.hdr", "light.exr"])
def test_the_exported_map_lights_the_scene_as_the_runs_own_does(command, recovered, tmp_path, name):
    camera, own = recovered.model.scene.camera, recovered.model.scene.lights[0]

    command("export", recovered.folder, "--environment", name)

    def picture(light):
        return scored(api.render(recovered, camera, staging=Staging((light,))), "linear")

    for angle in (0, 130):
        exported = maps.checked(MapLight(file_path=tmp_path / name, rotation_degrees=angle))
        assert (
            psnr(picture(exported), picture(own.model_copy(update={"rotation_degrees": angle})))
            > 36
        )
    assert psnr(picture(exported), picture(own)) < 28
    assert "exists already" in command("export", recovered.folder, "--environment", name, status=2)


def test_an_environments_picture_holds_its_light():
    sky = torch.rand(288, 3, generator=torch.Generator().manual_seed(0))
    environment = Environment(sky, torch.tensor([[0.6, 0, 0.8]]), torch.tensor([[5.0, 4, 3]]))

    total = torch.einsum("rc,rck->k", solid_angles(96, CPU), environment.picture(96))

    torch.testing.assert_close(
        total, solid_angles(12, CPU).flatten() @ sky + torch.tensor([5, 4, 3]), rtol=0.01, atol=0
    )


def test_a_mipgrid_run_is_made_relightable_with_its_shape_and_left_intact(
    command, own_run, tmp_path
):
    before, parent = contents(own_run), api.open_run(own_run, "cpu")

    command("train", own_run, "--model", "nervgrid", "--steps", 60, "--set", "rays=1024")

    child = api.open_run(tmp_path / "run-relightable", "cpu")
    assert contents(own_run) == before
    assert child.model.scene.lights[0].preset == OWN
    depths = [api.render(each, parent.model.scene.camera, "depth") for each in (parent, child)]
    assert (depths[0] - depths[1]).abs().mean() < 0.01
    assert "cannot be changed" in command(
        "train", own_run, "--model", "nervgrid", "--set", "density_cell=2", status=2
    )


def test_of_a_capture_only_the_crop_box_is_relit(command, capture, tmp_path):
    parent = train(capture, tmp_path / "room", steps=250).folder
    keepsakes.write_crop(parent, Crop((0, 0, 0), (2.4, 2.4, 2.4)))

    command("train", parent, "--model", "nervgrid", "--steps", 40, "--set", "rays=1024")

    child = api.open_run(tmp_path / "room-relightable", "cpu")
    dim, bright = (
        api.render(
            child, child.model.scene.camera, staging=Staging((AmbientLight(radiance=level),))
        )[..., :3]
        for level in (0.1, 1.0)
    )
    assert bright[25:35, 35:45].mean() > 3 * dim[25:35, 35:45].mean()
    assert dim[:, :6].mean() > 0.05
    torch.testing.assert_close(dim[:, :6], bright[:, :6])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "nerv"], "needs the lights"),
        (["--model", "nerv", "--light", "unknown"], "cannot recover"),
        (["--model", "nervgrid", "--light", "stated"], "needs the lights"),
        (["--model", "nervgrid", "--crop", "0,0,0,1,1,1"], "of a capture"),
    ],
)
def test_what_cannot_be_recovered_is_refused(command, dataset, arguments, message):
    assert message in command("train", dataset, *arguments, status=2)


def test_stated_lights_can_be_ignored_and_only_a_recovered_one_is_exported(
    command, lit_dataset, lit_run, tmp_path
):
    command("train", lit_dataset, "--light", "unknown", "--steps", 1, "--out", "run")

    assert runs.read_record(tmp_path / "run").scene.recovers_light
    assert "no light" in command("export", lit_run, "--environment", "a.hdr", status=2)
    (tmp_path / "rig.json").write_text('[{"type": "envmap", "preset": "own"}]')
    assert "no light" in command(
        "render", lit_run, "--lights", "rig.json", "--out", "a.png", status=2
    )


def test_recovering_and_exporting_make_no_tensor_without_a_device(capture, tmp_path):
    # As in `test_training`: with "meta" as the default, one that would land on the CPU fails.
    settings = {
        "model": "nervgrid",
        "light_steps": 30,
        "light_points": 200,
        "rays": 512,
    }
    train(capture, tmp_path / "imports", steps=1, **settings)
    with torch.device("meta"):
        session = train(capture, tmp_path / "run", steps=260, **settings)
        model, crop = session.model, session.model.scene.whole()
        camera = model.scene.camera
        request = ViewRequest(
            camera, 4, "colour", 1.0, (1, 1, 1), staging=Staging(sky_behind=True), crop=crop
        )
        frame = finish(Comparison(model).draw(request, Quality(relief=True), 0))
        triangles = finish(
            export_mesh(model, [camera], crop, MeshOutput(tmp_path / "a.ply", resolution=16))
        )

    assert session.environment.sky.std() > 0
    assert (frame.sides[0].picture.any(), triangles > 0) == (True, True)
