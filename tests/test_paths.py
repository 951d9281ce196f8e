"""Camera paths: what lies between keyframes, their editing, and their files."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from engine.data.loading import load_dataset
from engine.errors import InputError
from engine.geometry.orbit import Orbit
from engine.lighting.lights import AmbientLight, MapLight, PointLight
from engine.paths.files import read_path, write_path
from engine.paths.motion import Motion
from engine.paths.nerfstudio import normalisation
from engine.paths.path import CameraPath, Shot
from engine.paths.presets import PRESETS
from tests import balls
from tests.helpers import analytic_scene, edit_json

SCENE = analytic_scene()
ORBIT = Orbit((0.1, 0.2, 0.0), (0, 0, 1), 0.3, 0.4, 3.0, 40.0)
LAMP = PointLight(position=(2, 0, 1), intensity=(8, 4, 2))


def path_of(*shots, **more):
    path = CameraPath((0, 0, 0), **more)
    for index, shot in enumerate(shots):
        path = path.inserted(index, shot)
    return path


def pose_at(motion, time):
    return np.array(motion.at(time).orbit.pose())


def three_shots():
    far = replace(ORBIT.turned(2, 0.5), distance=9, field_of_view=20, target=(1, 0, 0))
    return Shot(ORBIT, 1, (LAMP,)), Shot(far, 0, (LAMP,)), Shot(ORBIT.turned(4, -0.6), 3, (LAMP,))


@given(st.integers(0, 10**6))
def test_an_orbit_can_take_any_pose_exactly(seed):
    turn = Rotation.random(rng=seed).as_matrix() if seed % 5 else np.eye(3)  # or straight down
    pose = np.column_stack([turn, [1, -2, 3]])

    assert np.array(Orbit.through(pose, (0, 0, 1), 2, 40).pose()) == pytest.approx(pose)


@pytest.mark.parametrize("loop", [False, True])
def test_motion_meets_each_keyframe_with_no_jump_in_speed_and_stays_level(loop):
    path = path_of(*three_shots(), loop=loop)
    motion, tick = Motion(path), 1e-5

    for each in path.keyframes:
        assert pose_at(motion, each.time) == pytest.approx(np.array(each.shot.orbit.pose()))
        assert motion.at(each.time).cone == pytest.approx(each.shot.cone)
        assert motion.at(each.time).orbit.field_of_view == pytest.approx(
            each.shot.orbit.field_of_view
        )
    for end, start in [(2, 2), *[(path.seconds, 0)] * loop]:
        arriving = pose_at(motion, end) - pose_at(motion, end - tick)
        leaving = pose_at(motion, start + tick) - pose_at(motion, start)
        assert arriving / tick == pytest.approx(leaving / tick, abs=1e-2)
    assert max(abs(pose_at(motion, time)[2, 0]) for time in path.times()) < 1e-9
    assert len(path.times()) == (180 if loop else 121)


def test_two_like_keyframes_hold_still():
    first, second, third = three_shots()
    motion = Motion(path_of(first, second, second, third))

    assert pose_at(motion, 3.3) == pytest.approx(np.array(second.orbit.pose()))


def test_a_turntable_is_a_steady_circle_and_a_dolly_a_steady_retreat():
    table, dolly = (
        Motion(PRESETS[name](SCENE, Shot(ORBIT))) for name in ("turntable", "dolly-out")
    )

    for time in table.path.times():
        x, y, z = pose_at(table, time)[:, 3] - ORBIT.target
        wanted = 3 * math.cos(0.4) * np.exp(1j * (0.3 + math.tau * time / 6))
        assert (complex(x, y), z) == pytest.approx((wanted, 3 * math.sin(0.4)))
    assert [dolly.at(time).orbit.distance for time in (0, 2, 4, 6)] == pytest.approx([3, 6, 12, 24])


def test_a_light_orbit_swings_lamps_and_maps_and_needs_one():
    motion = Motion(
        PRESETS["light-orbit"](SCENE, Shot(ORBIT, lights=(LAMP, MapLight(preset="noon"))))
    )

    lamp, sky = motion.at(1).lights

    assert lamp.position == pytest.approx((1, math.sqrt(3), 1))
    assert sky.rotation_degrees == pytest.approx(60)
    assert pose_at(motion, 1) == pytest.approx(np.array(ORBIT.pose()))
    with pytest.raises(InputError, match="can be relit"):
        PRESETS["light-orbit"](SCENE, Shot(ORBIT))


def test_a_light_that_one_keyframe_lacks_fades():
    fill = AmbientLight(radiance=1)
    motion = Motion(path_of(Shot(ORBIT, lights=(LAMP,)), Shot(ORBIT, lights=(fill,))))

    lamp, ambient = motion.at(0.5).lights

    assert (*lamp.position, *lamp.intensity) == pytest.approx((2, 0, 1, 6, 3, 1.5))
    assert ambient.radiance == pytest.approx((0.25,) * 3)
    assert motion.at(2).lights == (fill,)


def test_keyframes_are_inserted_reordered_and_deleted():
    path = path_of(Shot(ORBIT, 0), Shot(ORBIT, 1), Shot(ORBIT, 2))

    def summary(path):
        return [(each.time, each.shot.cone) for each in path.keyframes]

    assert summary(path.inserted(1, Shot(ORBIT, 7))) == [(0, 0), (2, 7), (4, 1), (6, 2)]
    assert summary(path.swapped(0, 1)) == [(0, 1), (2, 0), (4, 2)]
    assert summary(path.without(0)) == [(0, 1), (2, 2)]
    moved, index = path.retimed(0, 3)
    assert (summary(moved), index) == ([(0, 1), (1, 0), (2, 2)], 1)
    assert np.diff([each.time for each in path.retimed(0, 2)[0].keyframes]).min() > 0


def test_the_longest_path_can_still_be_added_to_and_saved(tmp_path):
    path = path_of(*three_shots()).lasting(1e9).inserted(3, Shot(ORBIT))

    write_path(tmp_path / "p.json", path)

    assert read_path(tmp_path / "p.json", SCENE, None).seconds == pytest.approx(36000)


def test_a_saved_path_plays_the_same_and_replaces_nothing(tmp_path):
    path, file = path_of(*three_shots(), loop=True, fps=24, size=(64, 48)), tmp_path / "p.json"

    write_path(file, path)
    again = read_path(file, SCENE, None)

    assert (again.times(), again.size) == (path.times(), (64, 48))
    for time in (0.7, 3.1, 5.5):
        assert pose_at(Motion(again), time) == pytest.approx(pose_at(Motion(path), time))
        assert Motion(again).at(time).lights == Motion(path).at(time).lights
    with pytest.raises(InputError, match="exists already"):
        write_path(file, path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda p: p.update(format_version=2), "Upgrade Conelight"),
        (lambda p: p.update(keyframes=[]), "keyframes"),
        (lambda p: p.update(frames=[]), "render --cameras"),
        (lambda p: p.update(path=p.pop("keyframes")), "instant-ngp camera path"),
        (lambda p: p["keyframes"][1].update(fov=3), "keyframes.1.fov"),
        (lambda p: p["keyframes"][1].update(transform_matrix=[[1]]), "keyframe 1: its transform"),
        (lambda p: p["keyframes"][0]["lights"][0].pop("position"), "keyframe 0: light 0"),
    ],
)
def test_a_bad_path_is_refused_with_its_cause(tmp_path, damage, message):
    write_path(tmp_path / "p.json", path_of(*three_shots()))
    edit_json(tmp_path / "p.json", damage)

    with pytest.raises(InputError, match=message):
        read_path(tmp_path / "p.json", SCENE, None)


def write_nerfstudio(file, poses, width=48, height=64):
    frames = [{"camera_to_world": pose.ravel().tolist(), "fov": 50, "aspect": 1} for pose in poses]
    sizes = {"render_width": width, "render_height": height}
    file.write_text(
        json.dumps({"camera_path": frames, "seconds": len(frames) / 10, "keyframes": [], **sizes})
    )
    return file


def test_a_nerfstudio_path_keeps_every_frame_with_its_roll_and_vertical_view(tmp_path):
    poses = list(balls.poses(5))
    poses[2][:3, :3] = poses[2][:3, :3] @ Rotation.from_rotvec([0, 0, 1.0]).as_matrix()

    path = read_path(write_nerfstudio(tmp_path / "ns.json", poses), SCENE, None)

    cameras = [Motion(path).at(time).orbit.camera(*path.size) for time in path.times()]
    assert np.array([camera.pose for camera in cameras]) == pytest.approx(np.array(poses)[:, :3])
    assert cameras[3].focal[1] == pytest.approx(32 / math.tan(math.radians(25)))
    assert path.fps == 10


@pytest.mark.parametrize("orientation", ["up", "none"])
def test_a_nerfstudio_path_comes_back_from_its_unit_cube(own_capture, tmp_path, orientation):
    def tilt(document):
        document["orientation_override"] = orientation
        for frame in document["frames"]:
            matrix = np.array(frame["transform_matrix"])[:3]
            frame["transform_matrix"] = (
                Rotation.from_rotvec([0.5, 0, 0]).as_matrix() @ matrix
            ).tolist()

    edit_json(own_capture / "transforms.json", tilt)
    dataset = load_dataset(own_capture)
    poses = np.array([view.camera.pose for view in dataset.splits["train"]])
    up = poses[..., 1].mean(axis=0) / np.linalg.norm(poses[..., 1].mean(axis=0))
    axis = np.cross(up, [0, 0, 1])
    turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * math.acos(up[2])).as_matrix()
    theirs = poses.copy()
    theirs[..., 3] -= poses[..., 3].mean(axis=0)
    theirs = turn @ theirs if orientation == "up" else theirs
    theirs[..., 3] /= np.abs(theirs[..., 3]).max()

    path = read_path(write_nerfstudio(tmp_path / "ns.json", theirs), SCENE, lambda: dataset)

    assert np.array([each.shot.orbit.pose() for each in path.keyframes]) == pytest.approx(poses)


def test_nerfstudio_crop_box_is_converted_to_the_datasets_coordinates(capture, tmp_path):
    dataset = load_dataset(capture)
    file = write_nerfstudio(tmp_path / "ns.json", list(balls.poses(2)))
    box = {
        "crop_center": [0.1, 0, 0],
        "crop_scale": [2, 1, 0.5],
        "crop_rot": [math.pi / 2] * 2 + [0],
    }
    edit_json(file, lambda document: document.update(crop=box))

    crop = read_path(file, SCENE, lambda: dataset).crop

    rotation, centre, scale = normalisation(dataset)
    corners = scale * (crop.corners() - centre) @ rotation.T
    # The roll exchanges y and z, and then the pitch exchanges x and z.
    assert np.ptp(corners, axis=0) == pytest.approx([1, 0.5, 2])
    assert corners.mean(axis=0) == pytest.approx([0.1, 0, 0])
