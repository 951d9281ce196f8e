"""nerv and nervgrid with their fields set from formulas, so that nothing depends on learning."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from engine.geometry.cameras import CameraBatch
from engine.geometry.cones import Cones, square_grid
from engine.jobs import finish
from engine.lighting.lights import AmbientLight, PointLight
from engine.lighting.sphere import hemispheres, whole_sphere
from engine.lighting.staging import Staging
from engine.lighting.tables import RayLights
from engine.models.nerv import Nerv
from engine.models.nerv_settings import PRESETS, NervSettings
from engine.models.nervgrid import NervGrid
from engine.models.nervgrid_settings import NervGridSettings
from engine.models.protocol import Batch, Phase
from engine.rendering.frames import Sampling, render_frame
from engine.volume.compositing import onward_visibility
from tests import lit
from tests.helpers import CPU, analytic_scene

ALBEDO = np.array([0.8, 0.4, 0.2])
LAMP = PointLight(position=(2.8, -1.5, 1.3), intensity=(40, 30, 20))
OTHER = PointLight(position=(-2.5, -1.0, 2.0), intensity=(5, 10, 30))
RAW_MATERIAL = torch.tensor([*ALBEDO, (lit.ROUGHNESS - 0.05) / 0.95]).float().logit()


def ball_distance(points):
    return (points - points.new_tensor(lit.BALL)).norm(dim=-1) - lit.RADIUS


def scene_distance(points):
    distance = ball_distance(points)
    for lower, upper in (map(points.new_tensor, box) for box in (lit.FLOOR, lit.WALL)):
        distance = distance.minimum(torch.maximum(lower - points, points - upper).amax(dim=-1))
    return distance


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def exact_nerv(distance=scene_distance):
    sizes = {"samples": 192, "shaded_samples": 1, "render_bounce_directions": 48}
    settings = NervSettings(bounds="box", visibility="traced", lift=0.01).changed(
        sizes | {"sky_directions": 4}
    )
    model = Nerv(settings, analytic_scene(), CPU)
    model.fields.shape = Formula(lambda points: -1e5 * distance(points)[:, None])
    model.fields.reflectance = Formula(lambda points: RAW_MATERIAL.expand(len(points), 4))
    return model


def exact_nervgrid(distance=scene_distance):
    scene = replace(analytic_scene(), pixel_width=0.016)
    settings = NervGridSettings(
        density_levels=1, normals="analytic", density_cutoff=64, patch_resolution=24, bounces=1
    )
    model = NervGrid(settings, scene, CPU)
    grid = model.density.grid
    (resolution,), box = grid.resolutions, scene.box
    counts = [count + 1 for count in box.cell_counts(resolution)]
    steps = [torch.arange(count) * (box.longest / resolution) for count in counts[::-1]]
    vertices = torch.cartesian_prod(*steps).flip(-1) + torch.tensor(box.lower)
    grid.table.data[: len(vertices), 0] = 4 - 400 * distance(vertices)
    model.network = Formula(lambda inputs: F.pad(RAW_MATERIAL, (0, 3)).expand(len(inputs), 7))
    finish(model.density.prune(1.0))
    random = torch.Generator().manual_seed(0)
    while model.patches.light is None:
        eyes = 3 * F.normalize(torch.randn(20_000, 3, generator=random))
        rays = Cones.rays(eyes, 1.8 * torch.rand(20_000, 3, generator=random) - 0.9 - eyes)
        spots, _ = finish(model._find_spots(rays, divide=False))
        finish(model.patches.tend(spots.surface, spots.weights, 64, 1, random))
    return model


@pytest.fixture(scope="module", params=[exact_nerv, exact_nervgrid])
def model(request):
    return request.param()


def picture(model, buffer, *lights, size=24, **staging):
    camera = model.scene.camera.resized(size, size)
    job = render_frame(model, camera, buffer, Sampling(cone=0), Staging(lights, **staging))
    return finish(job).view(-1, 4)


def truth(size):
    """Each pixel's point, normal and direction to the camera, and whether it has a surface."""
    pose = np.vstack([analytic_scene().camera.pose, (0, 0, 0, 1)])
    rays, depth, normal, _ = lit.see(pose, size)
    hit = np.isfinite(depth)
    return pose[:3, 3] + rays * np.where(hit, depth, 0)[:, None], normal, -rays, hit


def direct_light(points, normals, views, light):
    offsets = light.position - points
    seen = np.isinf(lit.meet(points + 1e-3 * normals, lit.unit(offsets))[0])[:, None]
    shading = lit.brdf(normals, lit.unit(offsets), views, ALBEDO, lit.ROUGHNESS)
    return shading * seen * light.intensity / (offsets**2).sum(-1, keepdims=True)


def test_shading_and_shadows_match_the_closed_form(model):
    points, normals, views, hit = truth(48)
    expected = direct_light(points, normals, views, LAMP)[hit]
    facing = ((LAMP.position - points) * normals).sum(-1)[hit] > 0

    got = picture(model, "direct", LAMP, size=48).numpy()[hit, :3]

    wrong = np.abs(got - expected).max(axis=-1) > 0.02 + 0.03 * expected.max(axis=-1)
    shadowed = facing & (expected[:, 0] == 0)
    assert shadowed.sum() > 50
    assert wrong[shadowed].mean() < 0.25
    assert wrong.mean() < 0.08  # at edges


def test_the_bounce_matches_a_sum_over_rays(model):
    points, normals, views, hit = truth(12)
    ways = lit.unit(np.random.default_rng(0).normal(size=(4000, 3)))
    expected = np.zeros(3)
    for point, normal, view in zip(points[hit], normals[hit], views[hit], strict=True):
        depth, second_normals, _ = lit.meet(point + 1e-4 * normal, ways)
        met = np.isfinite(depth) & (ways @ normal > 0)
        seconds = point + ways[met] * depth[met, None]
        arriving = direct_light(seconds, second_normals[met], -ways[met], LAMP)
        shading = lit.brdf(normal, ways[met], view, ALBEDO, lit.ROUGHNESS)
        expected += (arriving * shading).sum(axis=0) * 4 * math.pi / len(ways)

    got = picture(model, "indirect", LAMP, size=12).numpy()[hit, :3].sum(axis=0)

    assert got == pytest.approx(expected, rel=0.15)


@pytest.mark.parametrize("build", [exact_nerv, exact_nervgrid])
def test_a_lone_ball_has_outward_normals_and_no_bounce(build):
    model = build(ball_distance)
    points, _, _, _ = truth(24)
    on_ball = np.abs(np.linalg.norm(points - lit.BALL, axis=-1) - lit.RADIUS) < 1e-6

    normals = picture(model, "normal")[on_ball, :3].numpy()

    assert np.median((normals * lit.unit(points[on_ball] - lit.BALL)).sum(-1)) > 0.999
    direct, indirect = (picture(model, name, LAMP)[:, :3].sum() for name in ("direct", "indirect"))
    assert indirect < 0.005 * direct


def test_lights_add_up_and_so_do_direct_and_indirect(model):
    sky = AmbientLight(radiance=(0.3, 0.2, 0.1))

    def render(buffer, *lights):
        return picture(model, buffer, *lights, size=5)[:, :3]

    whole = render("colour", LAMP, OTHER, sky)

    assert whole.max() > 1, "a tone map would hardly show"
    assert_close(whole, sum(render("colour", light) for light in (LAMP, OTHER, sky)))
    assert_close(whole, render("direct", LAMP, OTHER, sky) + render("indirect", LAMP, OTHER, sky))
    assert_close(
        picture(model, "colour", LAMP, size=5, bounce=False)[:, :3], render("direct", LAMP)
    )
    assert render("colour").max() == 0


def test_the_shadow_buffer_is_the_share_of_light_that_arrives(model):
    points, normals, views, hit = truth(24)
    lit_by = [direct_light(points, normals, views, each)[:, 0] > 0 for each in (LAMP, OTHER)]
    powers = [
        np.mean(each.intensity) / ((each.position - points) ** 2).sum(-1) for each in (LAMP, OTHER)
    ]
    expected = (lit_by[0] * powers[0] + lit_by[1] * powers[1]) / sum(powers)

    got = picture(model, "shadow", LAMP, OTHER)[:, 0].numpy()

    assert (np.abs(got - expected)[hit] < 0.02).mean() > 0.85


def test_materials_can_be_edited(model):
    edits = {"tint": (0.5, 1.0, 0.0), "roughness": 0.5, "size": 5}
    albedo, roughness = (picture(model, name, **edits)[12] for name in ("albedo", "roughness"))

    assert albedo.tolist() == pytest.approx([0.4, 0.4, 0.0, 1.0], abs=1e-4)
    assert float(roughness[0]) == pytest.approx(0.3, abs=1e-4)
    plain = picture(model, "direct", LAMP, size=5)
    for edit in ({"tint": (0.5, 1.0, 1.0)}, {"roughness": 0.5}):
        assert (picture(model, "direct", LAMP, size=5, **edit) - plain).abs().max() > 0.005


def test_visibility_targets_follow_beer_lambert():
    t = torch.linspace(0, 2, 2001, dtype=torch.float64)[None]
    left = 2 - t

    seen, depths = onward_visibility(torch.full_like(t, 1.5 * 0.001), t)

    assert_close(seen, torch.exp(-1.5 * left))
    assert_close(depths, (1 - seen) / 1.5 - left * seen, atol=1e-3, rtol=0)


def test_visibility_targets_recover_behind_a_solid():
    thickness, t = torch.tensor([[0.0, 1e4, 0.0, 0.0, 1e4, 0.0]]), torch.arange(6.0)[None]

    seen, depths = onward_visibility(thickness, t)

    assert (seen.tolist(), depths.tolist()) == ([[0, 0, 0, 0, 1, 1]], [[1, 3, 2, 1, 0, 0]])


def fresh(kind, **changes):
    torch.manual_seed(0)
    settings = PRESETS["small"].settings if kind is Nerv else NervGridSettings()
    return kind(settings.changed(changes), analytic_scene(), CPU)


def some_cones():
    camera = analytic_scene().camera
    return CameraBatch.of([camera], CPU).cast(square_grid(4, CPU) * 4 + 16, near=0.1)


def has_gradient(module):
    return any(each.grad is not None and each.grad.any() for each in module.parameters())


def test_nerv_has_the_papers_networks_and_sizes():
    settings = PRESETS["paper"].settings
    fields = Nerv(settings, analytic_scene(), CPU).fields
    position, direction = 3 + 6 * 8, 3 + 6 * 5
    trunk = (position + 1) * 256 + 7 * 257 * 256 + position * 256
    head = (8 + direction + 1) * 128 + 3 * 129 * 128 + 129 * 2

    counts = [sum(each.numel() for each in part.parameters()) for part in fields.children()]

    assert counts == [trunk + 257, trunk + 257 * 4, trunk + 257 * 8 + head]
    assert (settings.rays, settings.visibility_rays, settings.visibility_weight) == (512, 256, 20)
    assert (settings.samples, settings.shaded_samples, settings.lift, settings.suns) == (
        256,
        0,
        0,
        0,
    )
    assert (settings.bounce_directions, settings.sky_directions) == (128, 288)


def test_nerv_is_the_papers_sum_written_out():
    model = fresh(
        Nerv,
        precision="float32",
        samples=6,
        shaded_samples=0,
        bounce_directions=3,
        sky_directions=288,
        lift=0,
        density_unit=2,
    )
    fields, cone = model.fields, model.limits(some_cones()[5:6])
    view, sky = -F.normalize(cone.directions)[0], np.array([0.3, 0.2, 0.1])
    polar, turn = np.meshgrid(*[(np.arange(n) + 0.5) * math.pi / 12 for n in (12, 24)])
    cells = np.stack(
        [np.sin(polar) * np.cos(turn), np.sin(polar) * np.sin(turn), np.cos(polar)], -1
    )
    angles = (np.cos(polar - math.pi / 24) - np.cos(polar + math.pi / 24)) * 2 * math.pi / 24

    def learned(point, ways):
        features = fields.visibility.features(fields._own(point)[None]).expand(len(ways), -1)
        return (
            each.detach().numpy()
            for each in fields.visibility(features, torch.tensor(ways).float())
        )

    def shading(point, ways, to_viewer):
        point = point.clone().requires_grad_()
        (slope,) = torch.autograd.grad(fields.density(point[None]), point)
        values = fields.reflectance(fields._own(point)[None])[0].sigmoid().detach().numpy()
        normal = lit.unit(-slope.numpy())
        return lit.brdf(
            normal, ways, np.asarray(to_viewer), values[:3], 0.05 + 0.95 * values[3]
        ), normal

    def direct(point, to_viewer):
        offset = LAMP.position - point.numpy()
        ways = np.vstack([cells.reshape(-1, 3), lit.unit(offset)])
        light = np.vstack([angles.reshape(-1, 1) * sky, np.divide(LAMP.intensity, offset @ offset)])
        return next(learned(point, ways)) @ (shading(point, ways, to_viewer)[0] * light)

    step = float(cone.far - cone.near) / 6
    t = float(cone.near) + step * (torch.arange(6) + 0.5)
    points = cone.origins + t[:, None] * cone.directions
    thickness = fields.density(points).detach() * step * cone.directions.norm()
    weights = (thickness - thickness.cumsum(0)).exp() * (1 - (-thickness).exp())
    expected = sum(float(w) * direct(point, view) for w, point in zip(weights, points, strict=True))
    end = weights @ points / weights.sum()
    normal = torch.tensor(shading(end, cells[0], view)[1])[None]
    ways = hemispheres(normal, 3, torch.full((1, 2), 0.5))[0].numpy()
    for way, seen, depth in zip(ways, *learned(end, ways), strict=True):
        second = direct(end + torch.tensor(way * depth / model._scale).float(), -way)
        share = float(weights.sum()) * (1 - seen) * 2 * math.pi / 3
        expected += share * shading(end, way, view)[0] * second
    lights = RayLights(model.direct.lighting([(LAMP, AmbientLight(radiance=sky.tolist()))]))

    got = model.pixels(cone, lights, model.direct.sample_sky(288, torch.zeros(2)))[0]

    assert got.tolist() == pytest.approx([*expected, float(weights.sum())], rel=2e-3)


def test_a_loss_on_nervs_normals_reaches_the_shape():
    fields, points = fresh(Nerv).fields, 0.5 * whole_sphere(8, torch.zeros(2))

    fields.surface(points, points).normals[:, 0].sum().backward()

    assert has_gradient(fields.shape)


def test_nervs_visibility_learns_only_from_the_shape_and_never_bends_it():
    model = fresh(Nerv)
    lights, sky = RayLights(model.direct.lighting([(LAMP,)])), model._second_sky

    finish(model._learn_visibility(torch.Generator().manual_seed(0)))
    by_visibility = [has_gradient(part) for part in model.fields.children()]
    model.zero_grad()
    model.pixels(model.limits(some_cones()), lights, sky).sum().backward()

    assert by_visibility == [False, False, True]
    assert [has_gradient(part) for part in model.fields.children()] == [True, True, False]


def test_nervgrids_visibility_never_bends_the_shape():
    model, cones = fresh(NervGrid), some_cones()
    trace = model.density.trace(cones, model._training_march)
    layers = model._layers(cones, trace)
    surface = model._surface(cones[layers.cones], layers.picks, layers.depths)

    model._visibility_loss(surface, torch.Generator()).backward()

    assert model.sky.grid.gradient.any()
    assert not any(grid.gradient.any() for grid in (model.density.grid, model.features))
    assert not has_gradient(model.network)


@pytest.mark.parametrize("kind", [Nerv, NervGrid])
def test_a_step_over_empty_space_does_no_harm(kind):
    model, cones = fresh(kind), some_cones()
    away = replace(cones, directions=-cones.directions)
    lights = RayLights(model.direct.lighting([(LAMP,)]))
    batch = Batch(away, torch.zeros(len(away), 4), torch.ones(len(away)), lights)

    errors = finish(model.train_step(batch, Phase(1, 0.0, 1.0), torch.Generator()))

    assert errors.max() == 0
    assert all(each.isfinite().all() for each in model.parameters())
    assert finish(model.render(away, "colour")).max() == 0
