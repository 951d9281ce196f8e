"""Where datasets keep their files, and the pose formats of other tools."""

import json
import math
import re

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from engine import api
from engine.data.formats import detect
from engine.data.loading import load_dataset
from engine.errors import InputError
from tests import room
from tests.helpers import edit_json, train
from tests.test_captures import FILE, NAMES, as_binary, as_colmap, assert_same, views_of

POSES = list(room.poses(32))


def project(camera, points):
    return camera.framing(torch.tensor(points, dtype=torch.float32))[1].numpy()


def make_camera_points():
    """Return points in front of a camera, in OpenCV's axes."""
    return np.random.default_rng(0).uniform([-1, -0.8, 2], [1, 0.8, 3], (20, 3))


@pytest.mark.parametrize("is_binary", [False, True])
def test_colmap_model_with_the_most_images_is_used(capture, own_capture, is_binary):
    large = as_colmap(own_capture, "sparse/1")
    room.write_colmap(small := own_capture / "sparse/0", NAMES[:3], POSES[:3])
    for model in (small, large) if is_binary else ():
        as_binary(model)

    dataset = load_dataset(own_capture)

    assert_same(dataset.splits["train"], views_of(capture))
    assert "sparse/0 has 3, sparse/1 has 32" in " ".join(dataset.notes)
    assert len(views_of(small)) == 3


def test_run_keeps_its_colmap_model_when_a_larger_one_appears(own_capture, tmp_path):
    (own_capture / FILE).unlink()
    room.write_colmap(own_capture / "sparse/0", NAMES[:8], POSES[:8])
    directory = train(own_capture, tmp_path / "run", steps=1).folder
    room.write_colmap(own_capture / "sparse/1", NAMES, [make_roll(0.05) @ pose for pose in POSES])

    dataset = api.open_run(directory, "cpu").load_dataset()

    assert dataset.source.origin.name == "0" and len(dataset.splits["train"]) == 8


def test_tracks_of_a_removed_image_are_dropped(capture, own_capture):
    path = as_colmap(own_capture) / "images.txt"
    path.write_text("\n".join(path.read_text().splitlines()[:-2]))

    dataset = load_dataset(own_capture)

    assert_same(dataset.splits["train"], views_of(capture)[:-1])
    assert "tracks" in " ".join(dataset.doubts)
    assert all(view.depths for view in dataset.splits["train"])


def test_blank_tracks_still_give_depths(capture, own_capture):
    model = as_colmap(own_capture)
    expected = views_of(own_capture)
    points, images = (model / "points3D.txt", model / "images.txt")
    points.write_text(
        "\n".join(" ".join(line.split()[:8]) for line in points.read_text().splitlines())
    )
    images.write_text("\n\n".join(images.read_text().splitlines()[1::2]) + "\n\n")

    views = views_of(own_capture)

    assert_same(views, expected)
    assert views[0].depths.typical == pytest.approx(expected[0].depths.typical, rel=0.5)


def test_only_pose_file_is_used_whatever_its_name(capture, own_capture):
    (own_capture / FILE).rename(own_capture / "poses.json")
    (own_capture / "notes.json").write_text("{}")

    dataset = load_dataset(own_capture)

    assert_same(dataset.splits["train"], views_of(capture))
    assert "poses.json" in " ".join(dataset.notes)
    (own_capture / "other.json").write_bytes((own_capture / "poses.json").read_bytes())
    with pytest.raises(InputError, match=r"other\.json, poses\.json"):
        load_dataset(own_capture)


@pytest.mark.parametrize("pattern", ["{name}", "images/cam{parity}/{name}"])
def test_images_that_were_flattened_or_sorted_are_found(capture, own_capture, pattern):
    for index, name in enumerate(NAMES):
        target = own_capture / pattern.format(name=name, parity=index % 2)
        target.parent.mkdir(exist_ok=True)
        (own_capture / "images" / name).rename(target)
    if pattern == "{name}":
        (own_capture / "images").rmdir()

    assert_same(views_of(own_capture), views_of(capture))


def move_into_rig_directories(directory):
    names = [f"cam{index % 2}/{index // 2:03d}.png" for index in range(32)]
    for old, new in zip(NAMES, names, strict=True):
        (directory / "images" / new).parent.mkdir(exist_ok=True)
        (directory / "images" / old).rename(directory / "images" / new)
    return names


def test_unposed_images_in_subdirectories_are_one_capture(own_capture):
    move_into_rig_directories(own_capture)
    (own_capture / FILE).unlink()

    source = detect(own_capture)

    assert (source.format, source.origin) == ("photos", own_capture / "images")


def test_repeated_names_keep_their_directories_in_eval(own_capture, command, tmp_path):
    as_colmap(own_capture, names=(names := move_into_rig_directories(own_capture)))
    command("train", own_capture, "--out", "run", "--steps", 1, "--device", "cpu")

    command("eval", "run", "--split", "train", "--scales", 8, "--images", "out")

    written = (tmp_path / "out/8").rglob("*.png")
    assert {path.relative_to(tmp_path / "out/8").as_posix() for path in written} == set(names)


def test_fractional_size_describes_the_same_lens(capture, own_capture):
    stated = {"w": room.WIDTH * 0.755, "h": room.HEIGHT * 0.755, "fl_x": room.FOCAL * 0.755}
    edit_json(own_capture / FILE, lambda document: document.update(stated))

    assert_same(views_of(own_capture), views_of(capture))


def write_metashape(directory, calibration=f"<f>{room.FOCAL}</f>", scale=1.0):
    """Its cameras have OpenCV's axes, in the component's internal coordinates."""
    rotation, translation = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]), np.array([4.0, 5, 6])
    cameras = []
    for index, pose in enumerate(POSES):
        matrix = pose * [1, -1, -1, 1]
        matrix[:3, 3] = (matrix[:3, 3] - translation) / scale
        matrix[:3] = rotation.T @ matrix[:3]
        numbers = " ".join(map(str, matrix.flat))
        cameras.append(
            f'<camera id="{index}" sensor_id="0" component_id="0" label="{index:03d}">'
            f"<transform>{numbers}</transform></camera>"
        )
    (directory / FILE).unlink()
    (directory / "cameras.xml").write_text(f"""<?xml version="1.0" encoding="UTF-8"?>
<document version="2.0.0"><chunk label="Chunk 1"><sensors><sensor id="0" type="frame">
<resolution width="{room.WIDTH}" height="{room.HEIGHT}"/>
<calibration type="frame" class="adjusted">{calibration}</calibration></sensor></sensors>
<components><component id="0"><transform><rotation>{" ".join(map(str, rotation.flat))}</rotation>
<translation>4 5 6</translation><scale>{scale}</scale></transform></component></components>
<cameras><group id="0">{"".join(cameras)}</group><camera id="32" sensor_id="0" label="lost"/>
</cameras></chunk></document>""")


def test_metashape_poses_are_in_world_coordinates(capture, own_capture):
    write_metashape(own_capture, scale=2.5)

    dataset = load_dataset(own_capture)

    assert_same(dataset.splits["train"], views_of(capture))
    assert [entry.file for entry in dataset.skipped] == ["lost"]


def test_repeated_metashape_labels_are_resolved_by_group_or_refused(capture, own_capture):
    write_metashape(own_capture)
    path = own_capture / "cameras.xml"
    text = path.read_text().replace('label="031"', 'label="000"')
    path.write_text(text)
    with pytest.raises(InputError, match="several cameras have the label"):
        load_dataset(own_capture)
    for group, name in (("a", "000.png"), ("b", "031.png")):
        (own_capture / "images" / group).mkdir()
        (own_capture / "images" / name).rename(own_capture / "images" / group / "000.png")
    text = text.replace('<camera id="31"', '</group><group label="b"><camera id="31"')

    path.write_text(text.replace('<group id="0"', '<group label="a"'))

    assert_same(views_of(own_capture), views_of(capture))


def test_video_is_preferred_to_a_subdirectory_of_images(own_capture):
    (own_capture / FILE).unlink()
    (own_capture / "images").rename(own_capture / "renders")
    (own_capture / "clip.mp4").touch()

    assert detect(own_capture).format == "video"


def test_metashape_lens_follows_its_manual(own_capture):
    terms = {"f": 70, "cx": 2, "cy": -1, "b1": 0.8, "b2": 0.5, "k1": 0.1, "k2": -0.05}
    terms |= {"k3": 0.02, "p1": 0.01, "p2": -0.02}
    write_metashape(own_capture, "".join(f"<{key}>{value}</{key}>" for key, value in terms.items()))
    f, cx, cy, b1, b2, k1, k2, k3, p1, p2 = terms.values()
    points = make_camera_points()
    x, y = (points[:, :2] / points[:, 2:]).T
    r2 = x**2 + y**2
    radial = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    x, y = (
        x * radial + p1 * (r2 + 2 * x**2) + 2 * p2 * x * y,
        y * radial + p2 * (r2 + 2 * y**2) + 2 * p1 * x * y,
    )
    expected = [room.WIDTH / 2 + cx + x * f + x * b1 + y * b2, room.HEIGHT / 2 + cy + y * f]

    world = (points * [1, -1, -1]) @ POSES[0][:3, :3].T + POSES[0][:3, 3]
    pixels = project(views_of(own_capture)[0].camera, world)

    assert np.allclose(pixels.T, expected, atol=1e-3)


def write_realitycapture(directory, lens="0,0"):
    """The rotation is Rz(-heading) Rx(pitch) Ry(roll), which is solved here for the angles."""
    rows = ["#name,x,y,alt,heading,pitch,roll,f,px,py,k1,k2,k3,k4,t1,t2"]
    poses = [pose @ make_roll(0.1) for pose in POSES]
    for name, pose in zip(NAMES, poses, strict=True):
        angles = (
            math.atan2(pose[0, 1], pose[1, 1]),
            math.asin(pose[2, 1]),
            math.atan2(-pose[2, 0], pose[2, 2]),
        )
        values = [*pose[:3, 3], *np.degrees(angles), 36 * room.FOCAL / room.WIDTH]
        rows.append(f"{name},{','.join(map(str, values))},{lens},0,0,0,0,0,0")
    (directory / FILE).unlink()
    (directory / "cameras.csv").write_text("\n".join(rows))
    return poses


def make_roll(angle):
    matrix = np.eye(4)
    matrix[:2, :2] = [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    return matrix


@pytest.mark.parametrize("has_decimal_commas", [False, True])
def test_realitycapture_csv_gives_poses_and_lens(own_capture, has_decimal_commas):
    poses = write_realitycapture(own_capture, lens="0.025,-0.0125")
    if has_decimal_commas:
        text = (own_capture / "cameras.csv").read_text().replace(",", ";")
        (own_capture / "cameras.csv").write_text("sep=;\n" + re.sub(r"\.(?=\d)", ",", text))

    cameras = [view.camera for view in views_of(own_capture)]

    assert np.allclose([camera.pose for camera in cameras], np.array(poses)[:, :3])
    assert np.allclose([*cameras[0].focal, *cameras[0].centre], [room.FOCAL, room.FOCAL, 42, 29])


def test_polycam_keyframes_are_read_without_their_border(capture, own_capture):
    (own_capture / FILE).unlink()
    (directory := own_capture / "keyframes/corrected_cameras").mkdir(parents=True)
    (own_capture / "images").rename(own_capture / "keyframes/corrected_images")
    lens = {"fx": room.FOCAL, "fy": room.FOCAL, "cx": 40, "cy": 30, "width": 80, "height": 60}
    y_up_poses = np.array(POSES)[:, [1, 2, 0]]
    for index, pose in enumerate(y_up_poses):
        matrix = {f"t_{row}{column}": pose[row, column] for row, column in np.ndindex(3, 4)}
        (directory / f"{index:03d}.json").write_text(json.dumps(lens | matrix))

    views = views_of(own_capture)

    assert np.allclose([view.camera.pose for view in views], y_up_poses)
    image = views[0].load()
    assert torch.equal(image.pixels, views_of(capture)[0].read())
    assert image.ignored[0].all() and not image.ignored[1:-1, 1:-1].any()


@pytest.mark.parametrize(
    "keys",
    [{"equirectangular": True}, {"ftheta_p1": 0.002}, {"orthographic": True}, {"tau_x": 0.1}],
)
def test_unsupported_lens_key_is_refused_by_name(own_capture, keys):
    edit_json(own_capture / FILE, lambda document: document.update(keys))

    with pytest.raises(InputError, match=next(iter(keys))):
        load_dataset(own_capture)


@pytest.mark.parametrize(("key", "angle"), [("camera_angle_x", 1.0), ("x_fov", math.degrees(1))])
def test_frames_field_of_view_overrides_the_files_focal_length(own_capture, key, angle):
    edit_json(own_capture / FILE, lambda document: document["frames"][1].update({key: angle}))

    focals = [view.camera.focal[0] for view in views_of(own_capture)[:2]]

    assert focals == pytest.approx([room.FOCAL, room.WIDTH / 2 / math.tan(0.5)])


def test_angle_in_degrees_is_refused_with_its_value_in_radians(own_dataset):
    edit_json(own_dataset / "transforms_train.json", lambda each: each.update(camera_angle_x=90))

    with pytest.raises(InputError, match=r"must be in radians: 90 degrees is 1\.5708"):
        load_dataset(own_dataset)


def test_latlong_is_a_panorama(own_capture):
    edit_json(own_capture / FILE, lambda document: document.update(latlong=True))

    assert views_of(own_capture)[0].camera.projection == "equirectangular"


def test_optimised_pose_replaces_the_matrix(capture, own_capture):
    def optimise(document):
        for frame, pose in zip(document["frames"], POSES, strict=True):
            inverse = np.linalg.inv(pose * [1, -1, -1, 1])
            frame.update(R_opt=inverse[:3, :3].T.tolist(), T_opt=inverse[:3, 3].tolist())
            frame["transform_matrix"][0][3] += 0.05

    edit_json(own_capture / FILE, optimise)

    assert_same(views_of(own_capture), views_of(capture))


@pytest.mark.parametrize(("key", "level"), [("white_transparent", 255), ("black_transparent", 0)])
def test_key_colour_becomes_transparent(dataset, own_dataset, key, level):
    for path in own_dataset.glob("train/*.png"):
        pixels = np.array(Image.open(path))
        pixels[pixels[..., 3] == 0] = level
        Image.fromarray(pixels[..., :3]).save(path)
    edit_json(own_dataset / "transforms_train.json", lambda document: document.update({key: True}))

    alpha, expected = (views_of(path)[0].read()[..., 3] for path in (own_dataset, dataset))

    assert torch.equal(alpha > 0, expected > 0)


def test_point_cloud_gives_depths(own_capture):
    pose = POSES[0]
    directions = room.directions(pose).reshape(-1, 3)
    depths = room.depths(pose[:3, 3], directions)
    trimesh.PointCloud(pose[:3, 3] + depths[:, None] * directions).export(own_capture / "a.ply")
    edit_json(own_capture / FILE, lambda document: document.update(ply_file_path="a.ply"))

    measured = views_of(own_capture)[0].depths

    assert measured.near == pytest.approx(depths.min(), rel=0.1)
    assert np.quantile(depths, 0.3) < measured.typical < np.quantile(depths, 0.7)


def test_json_comments_are_ignored(capture, own_capture):
    text = (own_capture / FILE).read_text().replace("{", '{"url": "a//b", // "note"\n/* } */', 1)
    (own_capture / FILE).write_text(text)

    assert_same(views_of(own_capture), views_of(capture))
