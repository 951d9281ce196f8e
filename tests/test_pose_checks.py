"""Pose conventions, misplaced cameras, and lenses that do not fit their images."""

import json

import numpy as np
import pytest

from engine import api
from engine.data.loading import load_dataset
from engine.errors import InputError
from tests import balls, room
from tests.helpers import edit_json, train

OPENCV_AXES = np.diag([1.0, -1, -1, 1])


def edit_poses(path, change):
    def edit(document):
        for index, frame in enumerate(document["frames"]):
            matrix = np.array(frame["transform_matrix"])
            frame["transform_matrix"] = change(matrix, index).tolist()

    edit_json(path, edit)


def get_poses(dataset):
    return np.array([view.camera.pose for views in dataset.splits.values() for view in views])


@pytest.fixture(params=["capture", "dataset"])
def clean_and_copy(request):
    return request.getfixturevalue(request.param), request.getfixturevalue(f"own_{request.param}")


@pytest.mark.parametrize(
    "change",
    [
        lambda matrix, _: matrix @ OPENCV_AXES,
        lambda matrix, _: np.linalg.inv(matrix),
        lambda matrix, _: np.linalg.inv(matrix @ OPENCV_AXES),
        lambda matrix, _: matrix * [-1, 1, 1, 1],
    ],
    ids=["OpenCV axes", "inverse", "OpenCV inverse", "x negated"],
)
def test_other_conventions_are_converted_with_a_note(clean_and_copy, change):
    clean, copy = clean_and_copy
    for path in copy.glob("transforms*.json"):
        edit_poses(path, change)

    dataset = load_dataset(copy)

    assert np.allclose(get_poses(dataset), get_poses(load_dataset(clean)), atol=1e-9)
    assert "pose_convention=RUB" in " ".join(dataset.notes)


def test_native_poses_give_no_message(capture):
    dataset = load_dataset(capture)

    assert (dataset.pose_convention, dataset.notes, dataset.doubts) == ("RUB", (), ())


def test_stated_convention_is_not_second_guessed(own_capture, command):
    edit_poses(own_capture / "transforms.json", lambda matrix, _: matrix @ OPENCV_AXES)

    facts = command("inspect", own_capture, "--set", "pose_convention=RUB", "--json")

    assert not facts["notes"]
    assert "RDF" in command("inspect", own_capture, "--set", "pose_convention=cv", status=2)


@pytest.mark.parametrize("distance", [120, 4000])
def test_outliers_are_named_and_do_not_set_the_bounds(capture, own_capture, tmp_path, distance):
    def displace(matrix, index):
        matrix[0, 3] += distance * (index in (7, 20))
        return matrix

    edit_poses(own_capture / "transforms.json", displace)

    clean, strayed = (
        train(path, tmp_path / name, steps=1) for name, path in (("a", capture), ("b", own_capture))
    )

    assert "007.png, 020.png" in " ".join(strayed.warnings)
    for corner in ("lower", "upper"):
        expected = getattr(clean.record.scene.box, corner)
        assert getattr(strayed.record.scene.box, corner) == pytest.approx(expected, abs=0.2)


def test_cameras_at_several_distances_are_not_outliers(own_capture):
    def recede(matrix, index):
        matrix[:3, 3] *= 1.1**index
        return matrix

    edit_poses(own_capture / "transforms.json", recede)

    assert not load_dataset(own_capture).outliers


def test_lens_for_larger_images_is_refused_with_the_remedy(own_capture):
    def state_old_lens(document):
        del document["w"], document["h"]
        document.update(fl_x=4 * room.FOCAL, cx=2 * room.WIDTH, cy=2 * room.HEIGHT)

    edit_json(own_capture / "transforms.json", state_old_lens)

    with pytest.raises(InputError, match=r"principal point.*outside.*Add w and h"):
        load_dataset(own_capture)


def test_run_that_cannot_fit_its_images_says_so(own_capture, tmp_path):
    path = own_capture / "transforms.json"
    matrices = [frame["transform_matrix"] for frame in json.loads(path.read_text())["frames"]]
    shuffled = np.random.default_rng(0).permutation(matrices)
    edit_poses(path, lambda _, index: shuffled[index])

    with pytest.warns(UserWarning, match="cannot fit its own training images.*poses"):
        api.train(own_capture, tmp_path / "run", steps=120, preset="small", device="cpu", rays=1024)


def test_strays_at_graded_distances_are_outliers(own_capture):
    def displace(matrix, index):
        matrix[2, 3] += {3: 36, 9: 80, 14: 180, 25: 400}.get(index, 0)
        return matrix

    edit_poses(own_capture / "transforms.json", displace)

    assert {path.stem for path in load_dataset(own_capture).outliers} == {
        "003",
        "009",
        "014",
        "025",
    }


def test_far_side_of_the_subject_and_a_long_trajectory_are_not_outliers(tmp_path):
    sweep = list(room.facing_poses(26))
    trajectory = [balls.look_at(np.array([3.5, y, 0.3]), (0, y, 0.3)) for y in range(1, 30, 2)]

    for name, poses in (("around", list(room.poses(6))), ("along", trajectory)):
        assert not load_dataset(room.write_dataset(tmp_path / name, sweep + poses)).outliers


def test_opencv_axes_are_detected_when_the_camera_moves_forwards(tmp_path):
    poses = [balls.look_at(np.array([x, 2, 0.3]), (-9, 2, 0.3)) for x in np.linspace(5, -2, 12)]
    room.write_dataset(tmp_path, poses)
    assert load_dataset(tmp_path).pose_convention == "RUB"

    edit_poses(tmp_path / "transforms.json", lambda matrix, _: matrix @ OPENCV_AXES)

    assert load_dataset(tmp_path).pose_convention == "RDF"


def test_image_with_two_poses_is_skipped(own_capture):
    edit_json(
        own_capture / "transforms.json",
        lambda each: each["frames"][5].update(file_path="images/004.png"),
    )

    dataset = load_dataset(own_capture)

    assert len(dataset.splits["train"]) == 30 and "different poses" in dataset.skipped[0].reason
