import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from engine.geometry import bounds
from engine.geometry.bounds import Box
from engine.geometry.cameras import Camera, CameraBatch
from engine.geometry.cones import square_grid
from engine.geometry.framing import frame_photo, overlap
from engine.geometry.hull import box_from_silhouettes, carve
from engine.geometry.orbit import Orbit
from engine.geometry.outlines import Outlines
from engine.geometry.subject import find_subject
from tests import balls
from tests.helpers import CPU


def camera_at(matrix, size=balls.SIZE):
    focal = size / 2 / math.tan(balls.ANGLE / 2)
    return Camera(size, size, (focal, focal), (size / 2, size / 2), matrix[:3].tolist())


def cast(camera, pixels):
    return CameraBatch.of([camera], CPU).cast(torch.tensor(pixels, dtype=torch.float32), near=0)


def silhouettes(count=20):
    masks = ((pose, balls.photo(pose)[..., 3] > 0) for pose in balls.poses(count))
    return [(camera_at(pose), torch.from_numpy(mask)) for pose, mask in masks]


def test_a_known_point_lands_on_its_pixel():
    # From +x with z up, world +y is to the right.
    camera = Camera(100, 60, (50, 40), (45, 35), balls.look_at((4.0, 0, 0))[:3].tolist())
    point = torch.tensor([[2.0, 0.62, 0.225]])

    pixels, depths = CameraBatch.of([camera], CPU).project(point)
    cone = cast(camera, [[60, 30]])

    assert_close(pixels, torch.tensor([[60.5, 30.5]]))
    assert_close(cone.origins + depths * cone.directions, point)


def test_a_coarse_pixel_is_the_mean_of_its_block_and_twice_as_wide():
    camera = replace(camera_at(balls.look_at((1.0, 2, 3))), width=65, centre=(30.2, 33.0))

    block, coarse = cast(camera, [[6, 2], [7, 2], [6, 3], [7, 3]]), cast(camera.shrunk(2), [[3, 1]])

    assert camera.shrunk(2).width == 32
    assert_close(coarse.directions[0], block.directions.mean(dim=0))
    assert_close(coarse.radii[0], 2 * block.radii[0])
    # A disc of radius r has variance r^2 / 4, and a square of side s has s^2 / 12.
    side = (block.directions[1] - block.directions[0]).norm()
    assert_close(block.radii[0] ** 2 / 4, side**2 / 12)


def test_distorted_rays_follow_the_opencv_model():
    k1, k2, k3, p1, p2 = lens = (-0.2, 0.05, 0.01, 0.004, -0.006)
    camera = Camera(200, 200, (150, 150), (100, 100), np.eye(4)[:3].tolist(), lens)
    x, y = 0.5, -0.3
    r2 = x * x + y * y
    gain = 1 + k1 * r2 + k2 * r2**2 + k3 * r2**3
    column = 100 + 150 * (x * gain + 2 * p1 * x * y + p2 * (r2 + 2 * x * x))
    row = 100 + 150 * (y * gain + p1 * (r2 + 2 * y * y) + 2 * p2 * x * y)

    cones = cast(camera, [[column - 0.5, row - 0.5], [99.5, 99.5]])

    assert_close(cones.directions[0], torch.tensor([x, -y, -1]))
    assert cones.radii[0] > 1.1 * cones.radii[1]  # barrel distortion squeezes the edge


def test_the_hull_holds_the_object_and_little_else():
    box = box_from_silhouettes(silhouettes())
    hull, centres = carve(box, 40, silhouettes()) > 0, box.cell_centres(40, CPU).numpy()

    outside = np.min([np.linalg.norm(centres - c, axis=-1) - r for c, r in balls.BALLS], axis=0)
    assert hull[outside < 0].all()
    assert not hull[outside > 0.3].any()
    margins = np.r_[np.subtract((-0.6,) * 3, box.lower), np.subtract(box.upper, (0.95, 0.75, 0.6))]
    assert ((margins >= 0) & (margins < 0.2)).all()


def test_the_box_does_not_trail_off_under_a_table_top():
    top = torch.cartesian_prod(*[torch.linspace(-0.8, 0.8, 200)] * 2, torch.zeros(1))
    views = []
    for pose in balls.poses(60):
        if pose[2, 3] > 0.3:
            camera, mask = camera_at(pose), torch.zeros(64, 64, dtype=torch.bool)
            column, row = CameraBatch.of([camera], CPU).project(top)[0].long().clamp(0, 63).T
            mask[row, column] = True
            views.append((camera, mask))

    box = box_from_silhouettes(views)

    assert -0.6 < box.lower[2] < 0 < box.upper[2]
    assert min(box.sides[:2]) > 1.6


def test_one_blank_mask_among_many_does_not_erase_the_object():
    views = silhouettes(45)
    views[3][1].zero_()

    assert box_from_silhouettes(views).longest > 1.5


def test_cameras_alone_find_the_centre_and_up():
    tilt = np.eye(4)
    tilt[:3] = [[1, 0, 0, 5], [0, 0.6, -0.8, -2], [0, 0.8, 0.6, 9]]
    cameras = [camera_at(tilt @ pose) for pose in balls.poses(12)]

    assert find_subject(cameras, [None] * len(cameras)).box.centre == pytest.approx(
        (5, -2, 9), abs=0.01
    )
    assert bounds.up_direction(cameras) == pytest.approx((0, -0.8, 0.6), abs=0.01)


@pytest.mark.parametrize("count", [1, 4])
def test_parallel_cameras_get_a_box_ahead_of_them(count):
    cameras = [camera_at(balls.look_at((0.0, y, 0), (-1, y, 0))) for y in range(count)]

    box = find_subject(cameras, [None] * len(cameras)).box

    assert box.upper[0] < 0 < box.longest


unit_vectors = (
    st.tuples(*[st.floats(-1, 1)] * 3)
    .filter(lambda v: np.linalg.norm(v) > 0.1)
    .map(lambda v: tuple(np.divide(v, np.linalg.norm(v))))
)


@given(unit_vectors, st.floats(-9, 9), st.floats(-9, 9))
def test_an_orbit_is_level_and_looks_at_its_target(up, yaw, pitch):
    orbit = Orbit((1, 2, 3), up, 0, 0, 5.0, 40).turned(yaw, pitch)

    right, above, back, position = np.array(orbit.pose()).T

    assert np.cross(right, above) == pytest.approx(back, abs=1e-6)
    assert np.linalg.norm([right, above, back], axis=-1) == pytest.approx(1)
    assert position - 5 * back == pytest.approx((1, 2, 3))
    assert right @ up == pytest.approx(0, abs=1e-6)
    assert above @ up > 0


def test_home_is_the_first_camera_and_panning_follows_the_hand():
    first = camera_at(balls.look_at((3.0, -2, 1)))
    home = Orbit.home(Box((-1, -1, -1), (1, 1, 1)), (0, 0, 1), first, math.sqrt(14))

    panned = home.panned(right=-0.1, up=0.2).camera(300, 200)

    assert np.array(home.pose()) == pytest.approx(np.array(first.pose))
    pixels, _ = CameraBatch.of([panned], CPU).project(torch.zeros(1, 3))
    assert_close(pixels, torch.tensor([[150.0 + 20, 100 + 40]]))


@pytest.mark.parametrize("across", [2, 3])
def test_a_split_cone_is_the_cones_of_a_finer_camera(across):
    camera = replace(camera_at(balls.look_at((1.0, 2, 3))), focal=(80.0, 95.0))
    fine = camera.resized(64 * across, 64 * across)

    parts = cast(camera, [[5, 40]]).split(across)

    expected = cast(fine, (square_grid(across, CPU) + across * torch.tensor([5, 40])).tolist())
    assert_close(parts.directions, expected.directions)
    assert_close(parts.radii, expected.radii)


def test_an_orbit_can_start_from_any_level_camera():
    cameras = [camera_at(balls.look_at(place, (0.3, 0, 0.2))) for place in ((3, 1, 2), (-2, 2, -1))]

    orbit = Orbit.at(cameras[1], Box((-1, -1, -1), (1, 1, 1)), (0, 0, 1))

    assert np.array(orbit.pose()) == pytest.approx(np.array(cameras[1].pose))
    assert orbit.turned(0.2, 0.1).nearest(cameras) == 1
    assert orbit.magnified(3).camera(64, 64).focal[0] == pytest.approx(3 * cameras[1].focal[0])


@given(*[st.integers(40, 5000)] * 2, *[st.integers(320, 2000)] * 2, st.sampled_from([1, 2, 8]))
def test_a_framed_photos_pixels_are_the_rendered_ones(columns, rows, width, height, scale):
    photo = Camera(
        columns, rows, (900.0, 910.0), (columns / 2 + 3.3, rows / 2), np.eye(4)[:3].tolist()
    )

    screen, size = frame_photo(photo, width, height, scale)

    picture = screen.shrunk(size)
    if min(columns, rows) * picture.focal[0] < photo.focal[0]:
        return  # less than a pixel of so thin a photo is left
    shrinking, in_photo, in_picture = overlap(photo, picture)
    ours, theirs = (
        cast(camera, [[region[1].start, region[0].start], [region[1].stop, region[0].stop]])
        for camera, region in ((picture, in_picture), (photo.shrunk(shrinking), in_photo))
    )
    assert_close(ours.directions, theirs.directions)
    assert 0.49 < max(columns / width, rows / height) * screen.focal[0] / 900 <= 1.25


def test_outlines_run_from_a_camera_to_the_corners_of_its_view():
    viewer = camera_at(balls.look_at((9.0, 0, 0)))
    cameras = [camera_at(balls.look_at((x, 0.0, 0))) for x in (20, 4)]

    strokes = Outlines(cameras, depth=1.0).seen_by(viewer)

    assert list(strokes) == [1]  # the other is behind the viewer
    assert strokes[1][0] == pytest.approx((32, 32))
    assert np.abs(strokes[1] - 32).max(axis=0) == pytest.approx([32 / 6] * 2)
