"""Training on captures: backgrounds, coordinates, masks, and refined poses and exposures."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from engine import api
from engine.colour import straight
from engine.errors import InputError
from engine.geometry.drift import shared_drift
from engine.jobs import finish
from tests import balls, room
from tests.helpers import CPU, edit_json, held_out_psnr, starting, train

FILE = "transforms.json"
SMALL = {"holdout": 8, "occupancy_resolution": 48}


def move_poses(path, change):
    def each(document):
        for index, frame in enumerate(document["frames"]):
            frame["transform_matrix"] = change(index, np.array(frame["transform_matrix"])).tolist()

    edit_json(path, each)


def depth_errors(session, unit=1.0):
    """Of a held-out view, as shares of the truth: on the ball, and on the far walls."""
    pose = list(room.poses(32))[8]
    camera = session.load_dataset().held_out[1].camera
    depths = straight(api.render(session, camera, "depth"))[..., 0].cpu().numpy() / unit
    truth = room.depths(pose[:3, 3], room.directions(pose))
    errors = np.abs(depths / truth - 1)
    return np.median(errors[truth < 3]), np.median(errors[truth > 8])


def test_a_room_is_learnt_with_its_walls_where_they_are(capture, tmp_path, device):
    session = train(capture, tmp_path / "run", device, steps=400, **SMALL)

    scene, (ball, walls) = session.model.scene, depth_errors(session)
    assert held_out_psnr(session) > 24
    assert ball < 0.03
    assert walls < 0.15
    assert max(scene.box.upper) < 3  # so the walls are far outside it
    assert scene.up == pytest.approx((0, 0, 1), abs=0.01)
    assert not scene.surrounds


def test_map_coordinates_in_millimetres_with_y_up_do_as_well(own_capture, tmp_path):
    def to_map(_, pose):
        pose[:3] = Rotation.from_euler("x", -90, degrees=True).as_matrix() @ pose[:3]
        pose[:3, 3] = pose[:3, 3] * 1000 + (4e8, 1e5, 5.6e9)
        return pose

    move_poses(own_capture / FILE, to_map)

    session = api.open_run(train(own_capture, tmp_path / "run", steps=400, **SMALL).folder, "cpu")

    assert held_out_psnr(session) > 24
    assert depth_errors(session, unit=1000)[0] < 0.03
    assert session.model.scene.up == pytest.approx((0, 1, 0), abs=0.01)
    assert session.model.scene.home().target == pytest.approx((4e8, 1e5, 5.6e9), abs=100)


def test_cameras_that_look_outwards_get_a_scene_around_them(tmp_path):
    cameras = [
        balls.look_at(pose[:3, 3] * 0.5, pose[:3, 3] * [1, 1, 0.5]) for pose in room.poses(32)
    ]

    session = train(
        room.write_dataset(tmp_path / "out", cameras), tmp_path / "run", steps=300, **SMALL
    )

    assert session.model.scene.surrounds
    assert held_out_psnr(session) > 22


@pytest.mark.parametrize("style", ["nerfstudio", "instant-ngp"])
def test_masked_pixels_are_neither_learnt_nor_scored(own_capture, tmp_path, style):
    def spoil(document):
        for index, frame in enumerate(document["frames"]):
            photo = Image.open(own_capture / frame["file_path"])
            mask = np.full((30, 40), 255, np.uint8)
            if index % 4 == 0:
                photo.paste("magenta", (24, 16, 56, 40))
                mask[8:20, 12:28] = 0
            photo.save(own_capture / frame["file_path"])
            if style == "nerfstudio":
                frame["mask_path"] = f"mask {index}.png"
                Image.fromarray(mask).save(own_capture / frame["mask_path"])
            else:
                Image.fromarray(~mask).save(own_capture / f"images/dynamic_mask_{index:03d}.png")

    edit_json(own_capture / FILE, spoil)

    session = train(own_capture, tmp_path / "run", steps=150, **SMALL)

    assert held_out_psnr(session) > 19
    pixels = api.render(session, session.dataset.splits["train"][3].camera)[16:40, 24:56, :3]
    clean = np.array(room.photo(list(room.poses(32))[4]))[16:40, 24:56] / 255
    assert np.abs(pixels.numpy() - clean).mean() < 0.07


def test_wrong_poses_are_put_right_in_the_datasets_own_coordinates(own_dataset, tmp_path):
    axes = Rotation.random(30, rng=0).as_rotvec()
    turns = Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1)[:, None], degrees=True)

    def jog(index, pose):
        pose[:3, :3] = turns[index].as_matrix() @ pose[:3, :3]
        return pose

    move_poses(own_dataset / "transforms_train.json", jog)

    left, refined = (
        held_out_psnr(
            api.open_run(train(own_dataset, tmp_path / str(on), steps=400, refine_poses=on).folder)
        )
        for on in (False, True)
    )

    assert refined > left + 4


def test_drift_is_told_from_errors_by_what_varies_least():
    poses = torch.tensor(np.array(list(room.poses(40)))[:, :3])
    axes, places = poses[..., :3], poses[..., 3] / 3
    turn, shift = Rotation.from_rotvec([0.002, -0.001, 0.003]), torch.tensor([0.004, 0.001, -0.002])
    shifts = 1.003 * torch.tensor(turn.apply(places)) + shift - places
    swivels = torch.tensor(turn.as_rotvec()) - torch.linalg.cross(axes[..., 2], shifts)
    errors = 0.02 * torch.randn(40, 3, generator=torch.Generator().manual_seed(0))

    shared, matrix, found = shared_drift(torch.stack([swivels + errors, shifts], 1), axes, places)

    assert matrix.numpy() == pytest.approx(1.003 * turn.as_matrix(), abs=5e-5)
    assert found.numpy() == pytest.approx(shift.numpy(), abs=5e-5)
    assert shared[:, 1].numpy() == pytest.approx(shifts.numpy(), abs=5e-5)


def test_each_photos_exposure_is_found(own_capture, tmp_path):
    gains = np.random.default_rng(0).uniform(0.6, 1.0, (32, 3))
    for path, gain in zip(sorted(own_capture.glob("images/*")), gains, strict=True):
        Image.fromarray((np.array(Image.open(path)) * gain).round().astype(np.uint8)).save(path)
    options = {"refine_exposure": True, "occupancy_resolution": 48}
    session = finish(starting(own_capture, tmp_path / "run", CPU, 300, **options))

    finish(session.train())

    found = session.trainer.corrections.exposures.detach().numpy()
    wanted = np.log(gains) - np.log(gains).mean(axis=0)
    assert np.abs(found - found.mean(axis=0) - wanted).mean() < 0.25 * np.abs(wanted).mean()


def test_a_resumed_capture_ends_as_an_unbroken_one(own_capture, tmp_path):
    (own_capture / FILE).unlink()
    names = [path.name for path in sorted(own_capture.glob("images/*"))]
    room.write_colmap(own_capture / "sparse/0", names, list(room.poses(32)))
    options = {"refine_poses": True, "refine_exposure": True, **SMALL}
    whole = train(own_capture, tmp_path / "whole", steps=70, **options)
    session = finish(starting(own_capture, tmp_path / "broken", CPU, 70, **options))
    for _ in range(53):
        finish(session.train_step())
    finish(session.save())
    session.close()
    (own_capture / FILE).write_text("{}")  # a later arrival must not take the model's place

    session = api.open_run(session.folder, "cpu")
    finish(session.resume(None))
    finish(session.train())

    torch.testing.assert_close(session.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("model", ["nerf", "mipnerf"])
def test_the_published_models_use_ndc_when_the_cameras_face_one_way(tmp_path, capture, model):
    folder = room.write_llff(tmp_path / "llff", list(room.facing_poses(9)))
    session = finish(starting(folder, tmp_path / "run", CPU, 3, model=model))
    finish(session.train())
    camera = session.model.scene.camera.shrunk(8)

    depths = api.render(session, camera, "depth")

    assert session.record.settings["bounds"] == "ndc"
    assert (straight(depths)[depths[..., 3] > 0] > 1.5).all()
    assert api.render(session, camera, "normal").isfinite().all()
    cone = session.model.scene.caster(camera, CPU).cast(torch.ones(1, 2), near=0.1)
    assert session.model.probe(cone).depths.min() > 1.5
    with pytest.raises(InputError, match="face one way"):
        finish(starting(capture, tmp_path / "other", model=model, bounds="ndc"))
