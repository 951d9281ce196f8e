"""The parts of NeRF and mip-NeRF, against closed forms and Monte Carlo."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch.testing import assert_close

from engine.geometry.frustums import frustum_moments, points_at, world_variances
from engine.volume.compositing import composite, ray_weights
from engine.volume.encodings import encode, encode_gaussians
from engine.volume.sampling import blurpool, invert_cdf, quantiles, spaced
from tests.helpers import make_cones

FORWARDS = torch.tensor([[0.0, 0.0, -1.0]], dtype=torch.float64)


def doubles(values):
    return torch.tensor(values, dtype=torch.float64)


def uniform(*shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def test_doubling_the_direction_and_halving_t_changes_no_weight():
    density, intervals, directions = 3 * uniform(4, 9), uniform(9, 4).T / 4, uniform(4, 3)

    weights = ray_weights(density, intervals, directions)

    assert_close(ray_weights(density, intervals / 2, 2 * directions), weights)
    assert not torch.allclose(ray_weights(density, intervals, 2 * directions), weights)


@given(st.integers(1, 200), st.floats(0.01, 5))
def test_a_slab_follows_beer_lambert_at_any_sample_count(count, density):
    intervals = uniform(1, count) + 0.1
    intervals *= 1.7 / intervals.sum()

    weights = ray_weights(torch.full_like(intervals, density), intervals, FORWARDS)

    assert float(weights.sum()) == pytest.approx(1 - math.exp(-1.7 * density))


def test_compositing_matches_simulated_free_paths():
    edges, density = np.array([2.0, 2.5, 3.5, 4.0, 6.0]), np.array([0.0, 0.5, 2.0, 0.2])
    colours, direction = uniform(1, 4, 3), doubles([[0.5, 1, -1]])
    thickness = np.cumsum(density * np.diff(edges) * 1.5)
    stops = np.searchsorted(thickness, np.random.default_rng(0).exponential(size=400_000))
    rgba = np.vstack([np.c_[colours[0], np.ones(4)], np.zeros(4)])

    weights = ray_weights(doubles(density)[None], doubles(np.diff(edges))[None], direction)

    assert composite(weights, colours)[0].tolist() == pytest.approx(rgba[stops].mean(0), abs=2e-3)


def test_coarse_samples_stay_between_the_midpoints_to_their_neighbours():
    near, far = torch.full((5000,), 2.0).double(), torch.full((5000,), 6.0).double()

    even, jittered = spaced(near, far, 5), spaced(near, far, 5, uniform(5000, 5))

    assert even[0].tolist() == [2, 3, 4, 5, 6]
    assert jittered.amin(dim=0).tolist() == pytest.approx([2, 2.5, 3.5, 4.5, 5.5], abs=0.01)
    assert jittered.amax(dim=0).tolist() == pytest.approx([2.5, 3.5, 4.5, 5.5, 6], abs=0.01)


@pytest.mark.parametrize("stratified", [False, True])
def test_resampled_values_follow_the_weights(stratified):
    edges, masses = doubles([2, 2.5, 3.5, 4, 5, 6]), doubles([0.5, 0.1, 0.02, 0.05, 0.3])
    shares = quantiles(edges.expand(2000, -1), 50, uniform(2000, 50), stratified)

    drawn = invert_cdf(edges.expand(2000, -1), masses.expand(2000, -1), shares)

    truth = stats.rv_histogram((masses.numpy(), edges.numpy()), density=False)
    assert stats.kstest(drawn.flatten(), truth.cdf).statistic < 0.005
    assert bool((drawn.diff(dim=-1) >= 0).all()) == stratified


@pytest.mark.parametrize("peak", [0.0, 1.0])
def test_resampling_empty_or_saturated_rays_is_sorted_finite_and_detached(peak):
    edges = torch.linspace(2, 6, 130)[None].requires_grad_()
    weights = (peak * torch.eye(129)[:1]).requires_grad_()

    for masses in (blurpool(weights) + 0.01, weights + 1e-9):
        drawn = invert_cdf(edges, masses, quantiles(edges, 129, None, stratified=True))

        assert not drawn.requires_grad
        assert (drawn.diff() >= 0).all()
        assert 2 == drawn[0, 0] < drawn[0, -1] <= 6


def test_blurpool_and_its_quantiles_match_worked_values():
    blurred = blurpool(doubles([[0.5, 0.1, 0.0, 0.05, 0.3]]))
    edges, shares = doubles([[2, 2.5, 3.5, 4, 5, 6]]), doubles([[0, 0.1, 0.5, 0.75, 1]])

    assert_close(blurred, doubles([[0.5, 0.3, 0.075, 0.175, 0.3]]))
    expected = doubles([[2.0, 2.1372549019607843, 3.112903225806452, 4.783783783783784, 6.0]])
    assert_close(invert_cdf(edges, blurred + 0.01, shares), expected)


def test_a_thin_far_frustum_keeps_its_variance_in_float32():
    moments = frustum_moments(torch.tensor([[1000, 1000.0009765625]]), torch.tensor([5.196e-4]))

    assert float(moments.along) == pytest.approx(7.947286e-8, rel=1e-4, abs=0)


@given(st.floats(0, 1e4), st.floats(0, 1e3))
def test_frustum_moments_are_finite_and_never_negative(start, length):
    moments = frustum_moments(torch.tensor([[start, start + length]]), torch.tensor([0.01]))

    assert all(0 <= float(value) < math.inf for value in (moments.along, moments.across))
    assert start * 0.999999 - 1e-30 <= float(moments.mean) <= (start + length) * 1.000001


@pytest.mark.parametrize(("start", "end"), [(2.0, 2.5), (0.0, 1.0), (1.0, 3.0)])
def test_gaussians_match_points_drawn_in_an_oblique_frustum(start, end):
    origin, direction, radius = np.array([0.5, -1, 2]), np.array([0.3, -0.4, -1]), 0.15
    along, out, around = np.random.default_rng(0).random((3, 400_000))
    t = np.cbrt(start**3 + along * (end**3 - start**3))  # its density grows as t squared
    sideways = np.linalg.svd(direction[None])[2][1:]
    disc = np.sqrt(out) * np.stack([np.cos(2 * np.pi * around), np.sin(2 * np.pi * around)])
    points = origin + t[:, None] * (direction + radius * disc.T @ sideways)
    cone = make_cones(origin[None], direction[None], [radius], [0], [9])

    moments = frustum_moments(torch.tensor([[start, end]]), cone.radii)

    assert points_at(cone, moments.mean)[0, 0].tolist() == pytest.approx(points.mean(0), abs=3e-3)
    assert world_variances(cone, moments)[0, 0].tolist() == pytest.approx(points.var(0), rel=0.01)
    wider = frustum_moments(torch.tensor([[start, end]]), cone.radii * 2)
    assert_close(wider.across, 4 * moments.across)


def test_the_encoding_is_sines_then_cosines_with_no_pi():
    encoded = encode(doubles([0.25, -0.5, 1.0]), degrees=2)

    angles = [0.25, -0.5, 1.0, 0.5, -1.0, 2.0]
    assert encoded.tolist() == pytest.approx([*angles[:3], *np.sin(angles), *np.cos(angles)])


def test_the_integrated_encoding_is_the_mean_encoding_of_gaussian_draws():
    mean, variance = doubles([0.25, -0.5, 1.0]), doubles([0.001, 0.04, 0.5])
    normal = torch.randn(300_000, 3, generator=torch.Generator().manual_seed(0)).double()

    expected = encode(mean + variance.sqrt() * normal, 7)[:, 3:].mean(dim=0)

    assert_close(
        encode_gaussians(mean.float(), variance.float(), 7), expected.float(), atol=5e-3, rtol=0
    )


def test_with_no_variance_it_is_the_plain_encoding_to_the_last_degree():
    points = torch.tensor([[0.2571, -1.5303, 1.0007]])

    expected = encode(points.double(), 16)[:, 3:].float()

    assert_close(encode_gaussians(points, torch.zeros(1, 3), 16), expected, atol=1e-5, rtol=0)
