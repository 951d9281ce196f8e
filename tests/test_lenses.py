"""Cones through lenses, and through normalised device coordinates."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

from engine.data.dataset import View
from engine.geometry.bounds import Depths
from engine.geometry.cameras import Camera, CameraBatch
from engine.geometry.frustums import cylinder_moments, points_at
from engine.geometry.ndc import Ndc, find_facing
from tests import room
from tests.helpers import CPU

PIXELS = torch.tensor([[0.0, 0], [79, 59], [40, 30], [12, 47], [66, 9]])


def camera_at(pose, focal=70.0, **lens):
    return Camera(80, 60, (focal, focal), (40, 30), tuple(map(tuple, pose[:3].tolist())), **lens)


@pytest.mark.parametrize(
    "lens",
    [
        {"distortion": (-0.3, 0.1, 0.01, 0.01, -0.02, 0.005, 0.003, -0.002)},
        {"focal": 26.0, "projection": "fisheye", "distortion": (0.02, -0.004)},  # past 180 degrees
        {"focal": 20.0, "projection": "equirectangular"},
    ],
)
def test_a_cone_is_as_wide_as_the_gap_to_its_neighbours_and_projects_back(lens):
    cameras = CameraBatch.of([camera_at(next(room.poses(1)), **lens)], CPU)

    cones = cameras.cast(PIXELS, near=0)

    gaps = [
        (cameras.cast(PIXELS + step, 0).directions - cameras.cast(PIXELS - step, 0).directions) * 5
        for step in 0.1 * torch.eye(2)
    ]
    assert_close(cones.pixel_axes, torch.stack(gaps, dim=1), atol=2e-4, rtol=0)
    areas = torch.linalg.cross(*gaps).norm(dim=-1)
    assert_close(cones.radii, (areas / 3).sqrt(), atol=0, rtol=0.01)
    pixels, t = cameras.project(cones.origins + 2.5 * cones.directions)
    assert_close(pixels, PIXELS + 0.5, atol=2e-3, rtol=0)
    assert_close(t, torch.full((5,), 2.5))


@pytest.fixture
def sweep():
    cameras = [camera_at(pose) for pose in room.facing_poses(7)]
    facing = find_facing(cameras, [Depths(2.0, 5.0)] * 7)
    return facing, Ndc(facing, (0, 0, 0), CPU), CameraBatch.of(cameras[4:5], CPU).cast(PIXELS, 0.1)


def to_ndc(facing, points):
    """The usual perspective matrix, with its far plane at infinity."""
    pose = torch.tensor(facing.pose)
    x, y, z = ((points - pose[:, 3]) @ pose[:, :3] / 1.5).unbind(dim=-1)
    return torch.stack([-70 / 40 * x / z, -70 / 30 * y / z, 1 + 2 / z], dim=-1)


def test_projected_points_lie_on_the_ndc_ray_from_minus_one_to_one(sweep):
    facing, ndc, cones = sweep
    shares = torch.tensor([0.0, 0.3, 0.8, 0.99]).expand(5, 4)

    warped = ndc.warp(cones)

    assert_close(
        points_at(warped, shares), to_ndc(facing, points_at(cones, ndc.depths(cones, shares)))
    )
    assert_close(
        points_at(warped, torch.stack([warped.near, warped.far], 1))[..., 2],
        torch.tensor([[-1.0, 1]] * 5),
    )
    # A pixel is 1/40 by 1/30 there.
    assert_close(
        warped.radii, torch.full((5,), (1 / 40 + 1 / 30) / math.sqrt(12)), atol=1e-5, rtol=0
    )
    assert not ndc.reaches(replace(cones, directions=-cones.directions)).any()


def test_ndc_slopes_point_as_they_do_in_the_world(sweep):
    facing, ndc, cones = sweep
    points = (cones.origins + 3 * cones.directions).requires_grad_()
    slopes = torch.rand(5, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    (warped := to_ndc(facing, points)).backward(slopes)

    assert_close(
        F.normalize(ndc.slopes_to_world(warped.detach(), slopes)), F.normalize(points.grad)
    )


def test_a_cylinders_moments_match_random_points():
    random = np.random.default_rng(0)
    t, x, y = random.uniform((0.2, -0.1, -0.1), (0.6, 0.1, 0.1), (200_000, 3)).T

    moments = cylinder_moments(torch.tensor([[0.2, 0.6]]), torch.tensor([0.1]))

    expected = (t.mean(), t.var(), x[np.hypot(x, y) < 0.1].var())
    assert (moments.mean, moments.along, moments.across) == pytest.approx(expected, rel=0.01)


def test_cameras_around_a_subject_do_not_face_one_way():
    assert find_facing([camera_at(pose) for pose in room.poses(8)], [Depths(2, 5)] * 8) is None


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_sideways_photo_turned_upright_sees_the_same_in_each_pixel(tmp_path, quarters):
    pixels = np.random.default_rng(0).integers(0, 255, (6, 9, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    pose = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0))
    lens = (0.1, -0.02, 0.01, 0.02, -0.03, 0.0, 0.015, 0.025)
    view = View(tmp_path / "a.png", Camera(9, 6, (11, 12), (4, 3.5), pose, lens), quarters=quarters)

    def seen(view):
        photo = view.read()
        places = photo[..., 3].nonzero().flip(-1).float()
        rays = CameraBatch.of([view.camera], photo.device).cast(places, 0).directions
        return torch.cat([photo, rays.view(*photo.shape[:2], 3)], dim=-1)

    torch.testing.assert_close(seen(view.upright()), seen(view).rot90(-quarters), atol=1e-4, rtol=0)
