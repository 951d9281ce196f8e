"""Shading, shadows and the bounce against closed forms, with no learning and no density."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from engine.geometry.bounds import Box
from engine.jobs import finish
from engine.lighting import maps
from engine.lighting.beams import Beams, Surface, irradiance, radiance
from engine.lighting.bounce import BouncedLight
from engine.lighting.direct import DirectLight
from engine.lighting.lights import AmbientLight, MapLight, PointLight
from engine.lighting.patches import find_patches
from engine.lighting.sphere import grid_directions, hemispheres, solid_angles, whole_sphere
from engine.lighting.staging import Staging
from engine.lighting.suns import parted
from engine.lighting.tables import RayLights
from tests import lit
from tests.helpers import CPU, analytic_scene

UP = (0.0, 0.0, 1.0)
WHITE_SKY = AmbientLight(radiance=1.0)
HALF = torch.tensor([0.5, 0.5])


def surface(points, normals=UP, albedo=1.0, roughness=1.0, views=None):
    points = torch.as_tensor(np.asarray(points), dtype=torch.float32).view(-1, 3)

    def each(values):
        return torch.as_tensor(np.asarray(values), dtype=torch.float32).expand_as(points).clone()

    views = normals if views is None else views
    widths = torch.zeros(len(points))
    return Surface(points, each(normals), each(albedo), widths + roughness, each(views), widths)


class Exact:
    """Visibility from a function that gives the distance along each ray."""

    def __init__(self, distance=lambda origins, _: np.full(len(origins), np.inf)):
        self.distance = distance

    def reach(self, at, directions):
        starts = (at.points + 2e-3 * at.normals).double().numpy()
        return torch.from_numpy(self.distance(starts, directions.double().numpy())).float()

    def transmit(self, at, directions, distances):
        return (self.reach(at, directions) >= distances).float()

    def escape(self, at, directions):
        count = directions.shape[-2]
        ways = directions.expand(len(at), count, 3).reshape(-1, 3)
        return (
            self.reach(at[torch.arange(len(ways)) // count], ways).isinf().float().view(-1, count)
        )

    def cast(self, at, directions):
        reach = self.reach(at, directions)
        return reach.isfinite(), at.points + directions * reach.nan_to_num(posinf=0)[:, None]

    def points_at_once(self, beams, traced):
        return 1000

    def light(self, visibility="mixed", suns=8):
        return DirectLight(self, analytic_scene(), CPU, visibility=visibility, suns=suns)

    def arriving(self, at, *rig, **options):
        direct = self.light(**options)
        return direct.arriving(at, RayLights(direct.lighting([rig])))

    def bounce(self, seen, bounces, box=None):
        finding = find_patches(
            seen,
            self.cast,
            box or analytic_scene().box,
            resolution=24,
            most=10**5,
            links=128,
            rays_at_once=10**5,
            random=torch.Generator().manual_seed(0),
        )
        return BouncedLight(finish(finding), self.light(), bounces)


def ball(centre, radius):
    def distance(origins, directions):
        offset = origins - centre
        b = (directions * offset).sum(-1)
        root = b**2 - (offset**2).sum(-1) + radius**2
        near, far = (-b + way * np.sqrt(root.clip(0)) for way in (-1, 1))
        return np.where((root > 0) & (far > 0), np.where(near > 0, near, far), np.inf)

    return Exact(distance)


def one_beam(direction):
    return [Beams(torch.tensor([direction]).float(), torch.ones(1, 3), torch.ones(1, 1))]


@pytest.mark.parametrize(
    ("to_light", "to_viewer", "albedo", "roughness", "value"),
    [
        (UP, UP, 0.5, 0.5, 0.20371832715762603),
        ((0.6, 0.0, 0.8), (-0.6, 0.0, 0.8), 0.5, 0.3, 0.6062312569878415),
        ((0.0, 0.96, 0.28), (0.6, 0.0, 0.8), 0.8, 0.9, 0.07009630654144981),
        ((0.0, 0.6, -0.8), UP, 0.8, 0.5, 0.0),
    ],
)
def test_the_brdf_has_its_known_values(to_light, to_viewer, albedo, roughness, value):
    at = surface([0, 0, 0], UP, albedo, roughness, to_viewer)

    assert radiance(at, one_beam(to_light))[0].tolist() == pytest.approx([value] * 3, rel=1e-4)


_DIRECTION = st.tuples(*[st.floats(-1, 1)] * 2, st.floats(0.05, 1)).map(
    lambda way: lit.unit(np.array(way))
)


@given(_DIRECTION, _DIRECTION, _DIRECTION, st.floats(0.25, 1))
def test_the_brdf_matches_the_formula_with_its_half_vector(normal, to_light, to_viewer, roughness):
    at = surface([0, 0, 0], normal, (0.9, 0.5, 0.1), roughness, to_viewer)

    expected = lit.brdf(normal, to_light, to_viewer, np.array([0.9, 0.5, 0.1]), roughness)

    assert radiance(at, one_beam(to_light.tolist()))[0].tolist() == pytest.approx(
        expected, rel=2e-3, abs=1e-5
    )


@pytest.mark.parametrize(
    ("roughness", "cos_view", "reflected"),
    [(0.3, 1.0, 0.9994), (0.3, 0.1, 1.1884), (0.6, 0.5, 0.9946), (1.0, 0.5, 0.974)],
)
def test_a_white_surface_in_a_furnace_reflects_the_known_share(roughness, cos_view, reflected):
    at = surface([0, 0, 0], UP, 1.0, roughness, (math.sqrt(1 - cos_view**2), 0, cos_view))
    ways, angles = grid_directions(400, CPU).view(-1, 3), solid_angles(400, CPU).reshape(-1, 1)

    total = radiance(at, [Beams(ways, angles.expand(-1, 3), torch.ones(1, len(ways)))])

    assert float(total[0, 0]) == pytest.approx(reflected, abs=2e-3)


def test_the_sky_grid_is_a_furnace_for_lambert():
    angles = solid_angles(12, CPU)
    at = surface(np.zeros((3, 3)), np.eye(3))

    lambert = irradiance(at, Exact().arriving(at, WHITE_SKY))[:, 0] / math.pi

    assert float(angles.sum()) == pytest.approx(4 * math.pi)
    assert angles[[0, 5], 0].tolist() == pytest.approx([0.008920597817, 0.067758667558])
    assert lambert.tolist() == pytest.approx([1.0, 1.0, 1.0086289605801517], abs=1e-5)


def test_a_few_cells_of_the_sky_give_the_whole_on_average():
    direct, at = Exact().light(), surface([0, 0, 0], lit.unit(np.array([1.0, 2, 2])))
    lights = RayLights(direct.lighting([(MapLight(preset="overcast"),)]))
    shifts = torch.rand(1500, 2, generator=torch.Generator().manual_seed(0))

    some = [radiance(at, direct.arriving(at, lights, sky=direct.sample_sky(8, s))) for s in shifts]

    assert_close(
        torch.stack(some).mean(dim=0), radiance(at, direct.arriving(at, lights)), rtol=0.02, atol=0
    )


@pytest.mark.parametrize(("by_cosine", "mean_height"), [(False, 1 / 2), (True, 2 / 3)])
def test_hemispheres_have_the_right_density(by_cosine, mean_height):
    normals = whole_sphere(7, HALF)

    ways = hemispheres(normals, 500, HALF.expand(7, 2), by_cosine)

    assert_close(ways.norm(dim=-1), torch.ones(7, 500))
    assert_close(ways.mean(dim=1), mean_height * normals, atol=0.005, rtol=0)


def test_a_point_light_falls_off_by_cosine_over_distance_squared():
    at, light = (
        surface([[0, 0, 0], [4, 0, 0]]),
        PointLight(position=(0, 0, 3), intensity=(9, 18, 0)),
    )

    lit_by = irradiance(at, Exact().arriving(at, light))

    assert_close(lit_by, torch.tensor([[1.0, 2, 0], [9 * 0.6 / 25, 18 * 0.6 / 25, 0]]))


@pytest.mark.parametrize("visibility", ["mixed", "learned", "traced"])
def test_a_ball_shadows_the_side_away_from_the_light(visibility):
    # From 4 above, the ball's tangents meet the floor this far out.
    edge = 4 * math.tan(math.asin(0.5 / 3))
    at = surface([[0, 0, 0], [0.97 * edge, 0, 0], [1.03 * edge, 0, 0]])
    light = PointLight(position=(0, 0, 4), intensity=16.0)

    lit_by = irradiance(at, ball((0, 0, 1), 0.5).arriving(at, light, visibility=visibility))

    assert (lit_by[:, 0] > 0).tolist() == [False, False, True]


def test_a_light_within_the_scene_is_not_shadowed_by_what_lies_beyond_it():
    at, light = surface([0, 0, -0.4]), PointLight(position=(0, 0, 0.1), intensity=1.0)

    beams = ball((0, 0, 1), 0.5).arriving(at, light, visibility="learned")

    assert float(irradiance(at, beams)[0, 0]) == pytest.approx(4)


@pytest.mark.parametrize("visibility", ["learned", "traced"])
def test_a_ball_overhead_hides_its_form_factor_of_the_sky(visibility):
    at = surface([0, 0, 0])

    beams = ball((0, 0, 1), 0.5).arriving(at, WHITE_SKY, visibility=visibility)

    assert float(irradiance(at, beams)[0, 0]) == pytest.approx(math.pi * (1 - 0.5**2), rel=0.01)


@pytest.mark.parametrize("name", ["map.hdr", "map.EXR"])
@pytest.mark.parametrize("degrees", [0, 100])
def test_a_sun_in_a_map_keeps_its_direction_and_its_light(tmp_path, name, degrees):
    x, y, z = lit.write_map(tmp_path / name, sky=(0.1, 0.1, 0.1), sun=(1, 2, 1.5))
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    way = np.array([x * cos - y * sin, x * sin + y * cos, z])
    light = MapLight(file_path=tmp_path / name, scale=2, rotation_degrees=degrees)
    at = surface(np.zeros((2, 3)), [way, -way])
    expected = 2 * (torch.tensor([[3.0, 2, 1], [0, 0, 0]]) + 0.1 * math.pi)

    with_sun, on_grid = (Exact().arriving(at, light, suns=suns) for suns in (8, 0))

    assert with_sun[0].directions[0].tolist() == [pytest.approx(way, abs=0.01)]
    assert_close(irradiance(at, with_sun), expected, rtol=0.02, atol=0)
    assert_close(irradiance(at, on_grid), expected, rtol=0.03, atol=0)
    ahead, behind = maps.radiance((light,), at.normals, 0.01)[:, 0]
    assert ahead > 1000 > 0.21 > behind > 0.19


@pytest.mark.parametrize("preset", ["noon", "sunset", "overcast", "studio"])
def test_suns_and_soft_light_add_up_to_the_map(preset):
    source = MapLight(preset=preset).source
    found, angles = parted(source, 8), solid_angles(maps.ROWS, CPU)[..., None]

    whole = found.irradiances.sum(dim=0) + (found.soft * angles).sum(dim=(0, 1))

    assert_close(whole, (maps.small(source) * angles).sum(dim=(0, 1)), rtol=1e-4, atol=0)
    assert found.soft.min() >= 0
    assert (len(found.directions) > 0) == (preset != "overcast")


def test_each_ray_is_lit_by_its_own_rig():
    rigs = [
        (PointLight(position=(0, 0, 2), intensity=4.0),),
        (WHITE_SKY, PointLight(position=(1, 0, 2), intensity=1.0), MapLight(preset="noon")),
        (),
    ]
    direct, at = Exact().light(), surface(np.zeros((3, 3)), roughness=0.5)

    together = direct.arriving(at, RayLights(direct.lighting(rigs), torch.tensor([2, 0, 1])))

    alone = [radiance(at[:1], Exact().arriving(at[:1], *rigs[index])) for index in (2, 0, 1)]
    assert_close(radiance(at, together), torch.cat(alone))


@pytest.mark.parametrize("bounces", [1, 4])
def test_light_in_a_closed_ball_builds_up_as_a_geometric_series(bounces):
    ways, albedo = whole_sphere(20_000, HALF), torch.tensor([0.8, 0.5, 0.0])
    wall, box = surface(ways, -ways, albedo), Box((-1.1,) * 3, (1.1,) * 3)
    light = ball((0, 0, 0), 1.0).bounce(wall, bounces, box)
    staging = Staging((PointLight(position=(0, 0, 0), intensity=math.pi),))

    table = finish(light.for_staging(staging))

    share = 0.96 * albedo + 0.04  # gloss sends on a little of every colour
    expected = sum(share**power for power in range(1, bounces + 1))
    some = wall[::97]
    got = light.patches.blend(some.points, some.normals)(table)
    assert_close(got, expected.expand_as(got), rtol=0.02, atol=0)


def test_a_lone_ball_bounces_nothing():
    ways = whole_sphere(5000, HALF)
    light = ball((0, 0, 0), 0.45).bounce(surface(0.46 * ways, ways), 4)

    assert finish(light.for_staging(Staging((WHITE_SKY,)))).max() == 0


def test_a_red_wall_tints_the_floor_as_a_sum_over_rays_says():
    found = []
    for index in range(24):
        pose = lit.look_at(lit.above(index, 24, 0, 3.6), (0, 0, -0.2))
        rays, depth, normal, albedo = lit.see(pose, 96)
        found.append(
            np.hstack([pose[:3, 3] + rays * depth.clip(0, 9)[:, None], normal, albedo])[depth < 9]
        )
    seen = surface(*np.hsplit(np.vstack(found), 3))
    light = Exact(lambda origins, ways: lit.meet(origins, ways)[0]).bounce(seen, 1)
    place, lamp = np.array([0.5, 0.45, -0.4]), np.array([2.0, -2.5, 2.0])
    staging = Staging((PointLight(position=lamp.tolist(), intensity=40.0),))
    ways = lit.unit(lit.unit(np.random.default_rng(0).normal(size=(40_000, 3))) + UP)  # by cosine
    met = ways[np.isfinite(lit.meet(place + 1e-4, ways)[0])]
    depth, normal, albedo = lit.meet(place + 1e-4, met)
    points = place + met * depth[:, None]
    offsets = lamp - points
    open_to_lamp = np.isinf(lit.meet(points + 1e-3 * normal, lit.unit(offsets))[0])
    arriving = 40 * (normal * lit.unit(offsets)).sum(-1).clip(0) / (offsets**2).sum(-1)
    expected = (arriving * open_to_lamp) @ (0.96 * albedo + 0.04) / math.pi / len(ways)
    at = surface(place)
    blend = light.patches.blend(at.points, at.normals)

    plain, tinted = (
        blend(finish(light.for_staging(each)))[0]
        for each in (staging, replace(staging, tint=(0.0, 1.0, 1.0)))
    )

    assert expected[0] > 4 * expected[1]
    assert plain.tolist() == pytest.approx(expected, rel=0.1)
    assert tinted[0] < 0.1 * plain[0]
