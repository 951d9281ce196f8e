"""Each kernel, forward and backward, against torch and against closed forms."""

import math
from dataclasses import replace
from functools import partial

import pytest
import quadrants as qd
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch.testing import assert_close

from engine.geometry.bounds import Box
from engine.jobs import finish
from engine.kernels import runtime
from engine.volume.density import SAMPLE_SLOTS, DensityField, Marching, Picks
from engine.volume.features import mean_features
from engine.volume.grid import GridPyramid
from engine.volume.occupancy import Occupancy
from engine.volume.space import GridSpace
from tests import oracles
from tests.conftest import CUDA
from tests.helpers import make_cones

BOX = Box((-1.0, 2.0, 0.5), (1.0, 3.5, 1.7))
CUBE = Box((-0.3, 2.4, 0.8), (0.3, 3.0, 1.4))
MARCHING = Marching(
    step=1.5,
    step_per_footprint=0.5,
    faintest=0.01,
    darkest=0.05,
    pick_weight=0.1,
    magnified_step=0.6,
)
RAYS = 24


@pytest.fixture(scope="module", params=["cpu", "cpu as gpu", CUDA])
def device(request):
    """The second compiles on the CPU what a GPU would: atomic adds, and scalar code."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "cpu as gpu":
            init = qd.init
            patch.setattr(qd, "init", lambda **kw: init(**kw | {"real_matrix_scalarize": True}))
            patch.setattr(runtime, "needs_atomics", lambda _: True)
        runtime.shut_down_backend()
        yield torch.device(request.param.split()[0])
    runtime.shut_down_backend()


def make_grid(device, channels, spread, resolutions=(4.0, 8.0, 16.0, 32.0), contracted=False):
    """Its last two levels are hashed."""
    space = GridSpace(BOX, narrowest=0.03, widest=0.6, device=device)
    if contracted:
        space = GridSpace(CUBE, narrowest=0.003, widest=0.6, device=device, distance=2.0)
    grid = GridPyramid(space, resolutions, [2 / r for r in resolutions], channels, table_bits=10)
    noise = torch.randn(grid.table.shape, generator=torch.Generator().manual_seed(channels))
    grid.table.data.copy_(spread * noise)
    return grid


def make_field(device, spread=1.0, density=1.5, **options):
    grid = make_grid(device, 2, spread, **options)
    return DensityField(grid, Occupancy(grid.space, 16, reach=0.5), density)


def random_cones(count=RAYS):
    """Each has its own origin, length of direction, radius and bounds. Some start inside."""
    rand = partial(torch.rand, generator=torch.Generator().manual_seed(1))
    targets = torch.tensor(BOX.lower) + rand(count, 3) * torch.tensor(BOX.sides)
    directions = F.normalize(rand(count, 3) - 0.5) * (0.5 + rand(count, 1))
    origins = targets - directions * 3 * rand(count, 1)
    directions[0] *= -1
    return make_cones(
        origins, directions, 0.15 * rand(count) ** 2, rand(count) / 2, 2 + 3 * rand(count)
    )


def aimable(cones):
    origins, directions = (
        each.detach().clone().requires_grad_() for each in (cones.origins, cones.directions)
    )
    return replace(cones, origins=origins, directions=directions)


def as_oracle(grid):
    return grid.table.detach().cpu().double().requires_grad_()


def close(actual, expected, tolerance=2e-4):
    assert expected.abs().max() > 0.01, "the case is too trivial to show anything"
    assert_close(actual.detach().cpu().double(), expected.double(), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("active", [4, 2])
def test_march_and_features_match_torch_forward_and_backward(device, active):
    field, features, cones = make_field(device), make_grid(device, 4, 1.0), random_cones()
    field.grid.active = features.active = active
    rand = partial(torch.rand, generator=torch.Generator().manual_seed(2))
    offsets, by_totals, by_features = rand(RAYS, 2), rand(RAYS, 3) - 0.5, rand(RAYS, 16) - 0.5
    density_table, feature_table = as_oracle(field.grid), as_oracle(features)
    cones, ours = aimable(cones), aimable(cones.to(device))
    marched = [
        oracles.march(field, density_table, cones, ray, MARCHING, offsets[ray].tolist())
        for ray in range(RAYS)
    ]
    totals = torch.stack([total for total, _ in marched])
    means = torch.stack(
        [
            oracles.mean_features(features, feature_table, cones, ray, picks)
            for ray, (_, picks) in enumerate(marched)
        ]
    )
    ((totals * by_totals).sum() + (means * by_features).sum()).backward()

    trace = field.trace(ours, MARCHING, offsets.to(device))
    got_totals = torch.stack([trace.opacity, trace.weighted_depth, trace.distortion], dim=-1)
    got_means = mean_features(features, ours, trace.picks)
    ((got_totals.cpu() * by_totals).sum() + (got_means.cpu() * by_features).sum()).backward()

    assert trace.picks.counts.tolist() == [len(picks) for _, picks in marched]
    close(got_totals, totals)
    close(got_means, means)
    close(ours.origins.grad, cones.origins.grad, tolerance=2e-3)
    close(ours.directions.grad, cones.directions.grad, tolerance=2e-3)
    for grid, table in ((field.grid, density_table), (features, feature_table)):
        close(grid.gradient, table.grad)
        changed = grid.gradient.view(-1, 16).ne(0).any(dim=-1)
        assert grid.touched[changed].all()
        assert not grid.touched.all()


def test_normals_and_their_backward_pass_match_autograd_of_the_density(device):
    field, cones = make_field(device), random_cones()
    table, expected = as_oracle(field.grid), torch.zeros(RAYS, 3, dtype=torch.float64)
    for ray in range(RAYS):
        for t, share in oracles.march(field, table, cones, ray, MARCHING, (0.5, 0.5))[1]:
            point, footprint = oracles.place(field.grid.space, cones, ray, t)
            value = oracles.log_density(field, table, point.requires_grad_(), footprint)
            expected[ray] -= (
                share.detach() * torch.autograd.grad(value, point, create_graph=True)[0]
            )
    pulls = torch.rand(RAYS, 3, generator=torch.Generator().manual_seed(3))
    (F.normalize(expected) * pulls).sum().backward()

    normals = field.normals(cones.to(device), field.trace(cones.to(device), MARCHING).picks)
    (normals.cpu() * pulls).sum().backward()

    close(normals, F.normalize(expected), tolerance=1e-3)
    close(field.grid.gradient, table.grad, tolerance=2e-3)


def test_contracted_cones_read_and_pull_as_autograd_of_the_contraction_says(device):
    field, cones = make_field(device, contracted=True), aimable(random_cones())
    features, ours = make_grid(device, 4, 1.0, contracted=True), aimable(cones.to(device))
    t, table, space = torch.linspace(0.3, 4, RAYS), as_oracle(field.grid), field.grid.space
    means, slopes = [], []
    for ray, at in enumerate(t.tolist()):
        means.append(oracles.mean_features(features, as_oracle(features), cones, ray, [(at, 1)]))
        value = oracles.log_density(field, table, *oracles.place(space, cones, ray, at))
        slopes.append(torch.autograd.grad(value, cones.origins, create_graph=True)[0][ray])
    normals = -F.normalize(torch.stack(slopes))
    (pulls,) = torch.autograd.grad(torch.stack(means).sum(), cones.origins)
    normals.sum().backward()

    got_means = mean_features(features, ours, Picks.at(t.to(device)))
    got_normals = field.normals(ours, Picks.at(t.to(device)))
    (got_means.sum() + got_normals.sum()).backward()

    close(got_means, torch.stack(means), tolerance=1e-3)
    close(ours.origins.grad, pulls, tolerance=3e-3)
    close(got_normals, normals, tolerance=2e-3)
    close(field.grid.gradient, table.grad, tolerance=3e-3)


def test_even_fog_is_as_thick_as_the_contracted_path_is_long(device):
    field = make_field(device, spread=0.0, density=1.0, contracted=True)
    cones = replace(random_cones(), radii=torch.zeros(RAYS), far=torch.full((RAYS,), 1e30))
    marching = replace(MARCHING, step=0.5, faintest=1e-6, magnified_step=1.0)

    trace = field.trace(cones.to(device), marching)

    lengths = []
    for origin, direction, near in zip(cones.origins, cones.directions, cones.near, strict=True):
        path = origin + (near + torch.logspace(-3, 3, 400))[:, None] * direction
        warped = torch.stack([oracles.contract(field.grid.space, point) for point in path])
        lengths.append(warped.diff(dim=0).norm(dim=-1).sum())
    close(-torch.log1p(-trace.opacity), torch.stack(lengths), tolerance=0.02)


def test_contracted_samples_are_reported_at_their_size_in_the_world(device):
    field = make_field(device, spread=0.0, density=1.0, contracted=True)
    cone = make_cones([[-0.5, 2.9, 1.0]], [[1, 0.1, 0]], [0.02], [0.5], [3.0]).to(device)

    samples = field.samples(cone, replace(MARCHING, step=0.3, step_per_footprint=0, faintest=1e-6))

    widths, lengths = samples.uncontracted.cpu() * field.grid.space.box.longest
    close(widths, 0.02 * math.sqrt(3) * samples.t.cpu())
    close(lengths[:-1], samples.t.diff().cpu() * math.hypot(1, 0.1), tolerance=0.01)


def test_a_skip_from_far_outside_does_not_overshoot(device):
    field = make_field(device, spread=0.0, density=1e3, contracted=True)
    field.occupancy = Occupancy(field.grid.space, 32, reach=0.0)
    occupied = torch.zeros_like(field.occupancy.allowed)
    occupied[11] = True  # a wall, 0.15 beyond the centre
    field.occupancy.mark(occupied)
    origins = [[away, 2.7, 1.1] for away in (0.2, 1.0, 5.0, 40.0)]
    cones = make_cones(origins, [[-1, 0, 0]] * 4, [0] * 4, [0] * 4, [1e30] * 4)

    trace = field.trace(cones.to(device), replace(MARCHING, step=0.3))

    close(trace.depth - cones.origins[:, 0].to(device), torch.full((4,), 0.15), tolerance=0.012)


def test_a_space_that_follows_a_motion_shows_what_was_there(device):
    grid, cones = make_grid(device, 4, 1.0), random_cones().to(device)
    picks = Picks.at(torch.linspace(0.3, 3, RAYS, device=device))
    turn = torch.tensor([[0, 0.03, -0.02], [-0.03, 0, 0.01], [0.02, -0.01, 0]]).matrix_exp()
    matrix, shift = 1.01 * turn.to(device), torch.tensor([0.02, -0.1, 0.05], device=device)
    moved = replace(
        cones, origins=cones.origins @ matrix.T + shift, directions=cones.directions @ matrix.T
    )
    expected = mean_features(grid, moved, picks)

    grid.space.follow(matrix, shift)

    close(mean_features(grid, cones, picks), expected.detach().cpu(), tolerance=1e-3)


def test_dense_levels_are_plain_trilinear_grids(device):
    # Ties the oracle's addressing, which the other tests trust, to torch's own interpolation.
    grid = make_grid(device, 4, 1.0)
    x, y, z = (cells + 1 for cells in BOX.cell_counts(4))
    table = as_oracle(grid)
    volume = table[: x * y * z].view(z, y, x, 4).permute(3, 0, 1, 2)
    point = torch.tensor([0.83, 0.31, 0.47], dtype=torch.float64)
    where = (point * 4 / (torch.tensor([x, y, z]) - 1) * 2 - 1).view(1, 1, 1, 1, 3)

    expected = F.grid_sample(volume[None], where, align_corners=True).flatten()

    close(oracles.read_level(grid, table, 0, point), expected)


@pytest.mark.parametrize("step", [0.5, 0.05])
@pytest.mark.parametrize("stretch", [1.0, 3.0])
def test_even_fog_follows_beer_lambert(device, step, stretch):
    # At the smaller step there are more samples than slots, so the last ones must stretch.
    assert SAMPLE_SLOTS < 32 / 0.05
    field = make_field(device, spread=0.0, density=1.2)
    values = ([[-5.0, 3.0, 1.0]], [[stretch, 0.0, 0.0]], [0.0], [0.0], [100.0])
    cone = make_cones(*values).to(device)
    marching = replace(
        MARCHING, step=step, step_per_footprint=0, faintest=1e-6, darkest=1e-6, magnified_step=1.0
    )

    trace = field.trace(cone, marching)

    close(trace.opacity, torch.tensor([1 - math.exp(-1.2)]), tolerance=1e-3)
    mean_stop = 1 / 1.2 - 1 / math.expm1(1.2)
    # A sample stands at the near end of a stretched step, which is 0.05 long here.
    assert trace.depth.item() * stretch == pytest.approx(4 + 2 * mean_stop, abs=0.025)


def test_a_very_distant_camera_still_gets_through(device):
    values = ([[-1e9, 3.0, 1.0]], [[1.0, 0.0, 0.0]], [0.0], [0.0], [1e30])
    field = make_field(device, spread=0.0, density=1e-9)

    trace = field.trace(make_cones(*values).to(device), MARCHING)

    assert trace.opacity.item() == 0


def test_clearance_is_the_chessboard_distance(device):
    occupancy = Occupancy(make_grid(device, 2, 0.0).space, 60, reach=0.0)
    occupied = torch.rand(occupancy.allowed.shape, generator=torch.Generator().manual_seed(0))
    occupied = occupied < 6e-5

    occupancy.mark(occupied.to(device))

    expected = ndimage.distance_transform_cdt(~occupied.numpy(), metric="chessboard")
    assert expected.max() > 16 > expected.min()
    assert (occupancy.clearance.cpu().numpy() == expected.clip(max=16)).all()


def test_pruning_keeps_just_the_cells_that_reach_the_threshold(device):
    field = make_field(device, resolutions=(8.0, 16.0))
    space = field.grid.space
    field.occupancy = Occupancy(space, 8, reach=0.0)
    table, extent = as_oracle(field.grid), torch.tensor(BOX.sides).double() / BOX.longest
    axes = (torch.arange(2 * cells + 1) / 16 for cells in field.occupancy.allowed.shape)
    points = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1)
    values = [
        oracles.log_density(field, table, point.minimum(extent), space.narrowest).detach()
        for point in points.view(-1, 3)
    ]
    peaks = F.max_pool3d(torch.stack(values).view(1, *points.shape[:3]), 3, stride=2)[0]

    finish(field.prune(20.0))

    expected = peaks > math.log(20.0)
    assert 0.1 < expected.float().mean() < 0.9
    assert torch.equal(field.occupancy.clearance.cpu() == 0, expected)


def test_skipping_empty_space_changes_no_picture(device):
    field = make_field(device, spread=8.0, density=1e-4, resolutions=(2.0, 4.0))
    cones, marching = random_cones(500).to(device), replace(MARCHING, step=0.2)
    cones = replace(cones, radii=cones.radii * 0)
    unskipped = field.trace(cones, marching)

    finish(field.prune(0.02))
    skipped = field.trace(cones, marching)

    assert (field.occupancy.clearance > 1).any()
    close(skipped.opacity, unskipped.opacity.cpu(), tolerance=1e-3)
    close(skipped.weighted_depth, unskipped.weighted_depth.cpu(), tolerance=3e-3)


def test_skipped_space_is_not_sampled(device):
    field, cones = make_field(device, spread=0.0, density=5.0), random_cones().to(device)
    assert field.trace(cones, MARCHING).opacity.max() > 0.9

    field.occupancy.mark(torch.zeros_like(field.occupancy.allowed))

    assert field.trace(cones, MARCHING).opacity.max() == 0


def test_a_cone_is_culled_only_if_no_part_of_it_meets_anything(device):
    field, cones = make_field(device, spread=0.0, density=50.0), random_cones(2000).to(device)
    occupied = torch.zeros_like(field.occupancy.allowed)
    occupied[0, 3, 4] = occupied[9, 8, 2] = True
    field.occupancy.mark(occupied)
    field.occupancy.reach = 0.0
    cones = replace(cones, radii=cones.radii / 3)

    widths = field.occupancy.touching_widths(cones)

    opacity = field.trace(cones.split(7, narrowing=0), replace(MARCHING, step=0.3)).opacity
    met = opacity.view(-1, 49).amax(dim=-1) > 0
    assert met.sum() > 30
    assert (widths[met] >= 0).all()
    assert (widths < 0).float().mean() > 0.5
    assert (widths <= cones.widths(cones.far) / BOX.longest).all()


def test_the_reported_samples_account_for_the_trace(device):
    field, cones = make_field(device, spread=0.0, density=0.8), random_cones().to(device)
    trace = field.trace(cones, MARCHING)

    samples = field.samples(cones, MARCHING)

    def total(values):
        return torch.zeros(RAYS, device=device).index_add(0, samples.cones, values)

    close(total(samples.weights * samples.t), trace.weighted_depth.detach().cpu())
    close(1 - torch.exp(-0.8 * total(samples.lengths)), trace.opacity.detach().cpu())
    expected = [
        [oracles.seen(field.grid, k, width) for k in range(4)]
        for width in samples.footprints.tolist()
    ]
    close(field.grid.gains(samples.footprints), torch.tensor(expected))


def test_update_is_rmsprop_on_touched_blocks_only(device):
    grid = make_grid(device, 4, 1.0)
    expected = grid.table.detach().cpu().view(-1, 16).clone()
    squares, visits = torch.zeros(len(expected), 1), torch.zeros(len(expected), 1)
    random = torch.Generator().manual_seed(3)
    for _ in range(4):
        touched = torch.rand(len(expected), generator=random) < 0.4
        gradient = torch.randn(expected.shape, generator=random) * touched[:, None]
        grid.gradient.view(-1, 16).copy_(gradient)
        grid.touched.copy_(touched)

        grid.update(rate=0.1, memory=0.8, decay=0.5)

        visits[touched] += 1
        squares[touched] = (0.8 * squares + 0.2 * gradient.square().mean(-1, True))[touched]
        step = gradient / (squares / (1 - 0.8**visits)).sqrt()
        expected[touched] = (expected * (1 - 0.1 * 0.5) - 0.1 * step)[touched]
        close(grid.table.view(-1, 16), expected)
        assert not grid.gradient.any()
        assert not grid.touched.any()


@pytest.mark.parametrize("writers", [1, 3, 64])
def test_gradients_do_not_depend_on_the_count_of_threads(monkeypatch, device, writers):
    def gradients(threads):
        features, field = make_grid(device, 4, 1.0), make_field(device)
        monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
        trace = field.trace(cones := random_cones().to(device), MARCHING)
        normals = field.normals(cones, trace.picks)
        (mean_features(features, cones, trace.picks).sum() + normals.sum()).backward()
        return torch.cat([field.grid.gradient.flatten(), features.gradient.flatten()])

    # Atomic adds come in any order.
    tolerance = 1e-3 if runtime.needs_atomics(device) else 0
    close(gradients(writers), gradients(2).cpu(), tolerance)


@pytest.mark.parametrize("contracted", [False, True])
@pytest.mark.parametrize("step", [1.5, 0.05])
def test_inference_matches_the_training_march(device, contracted, step):
    # At the smaller step, translucent cones reach the sample limit and stretch their last steps.
    field, cones = make_field(device, contracted=contracted), random_cones(400).to(device)
    occupied = torch.rand(field.occupancy.allowed.shape, generator=torch.Generator().manual_seed(4))
    field.occupancy.mark((occupied < 0.7).to(device))
    field.occupancy.reach = 0.0
    offsets = torch.rand(400, 2, generator=torch.Generator().manual_seed(5)).to(device)
    marching = replace(MARCHING, step=step, step_per_footprint=0, faintest=1e-4, darkest=0.3)
    expected = field.trace(cones, marching, offsets)

    actual = field.trace_inference(cones, marching, offsets)
    shadow = field.trace_inference(cones, marching, offsets, resample=False)

    is_opaque = expected.opacity > 0.999
    assert is_opaque.sum() > 20
    assert (~is_opaque & (expected.opacity > 0)).sum() > 20
    for trace in (actual, shadow):
        for name in ("opacity", "weighted_depth", "distortion"):
            close(getattr(trace, name), getattr(expected, name).detach().cpu(), tolerance=1e-5)
    assert torch.equal(actual.picks.counts, expected.picks.counts)
    is_used = torch.arange(actual.picks.t.shape[1], device=device) < actual.picks.counts[:, None]
    close(actual.picks.t[is_used], expected.picks.t[is_used].cpu(), tolerance=1e-5)
    close(actual.picks.shares[is_used], expected.picks.shares.detach()[is_used].cpu(), 1e-5)
    assert not shadow.picks.counts.any()


def test_contended_gradients_sum_exactly(device):
    """Every cone adds to the same table entries, so an add that is not atomic loses some."""
    copy_count = 4096

    def compute_gradients(repeat_count):
        features, field = make_grid(device, 4, 1.0), make_field(device)
        cones = random_cones()[torch.full((repeat_count,), 3)].to(device)
        trace = field.trace(cones, MARCHING)
        normals = field.normals(cones, trace.picks)
        (mean_features(features, cones, trace.picks).sum() + normals.sum()).backward()
        return torch.cat([field.grid.gradient.flatten(), features.gradient.flatten()])

    close(compute_gradients(copy_count) / copy_count, compute_gradients(1).cpu(), tolerance=1e-3)
