from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from engine.colour import linear_to_srgb, srgb_to_linear
from engine.geometry.cameras import CameraBatch
from engine.geometry.orbit import Orbit
from engine.jobs import finish
from engine.rendering.frames import Sampling, render_frame, render_pixels
from engine.rendering.metrics import psnr, ssim
from engine.rendering.pictures import error_picture, to_picture
from engine.rendering.shimmer import Shimmer
from engine.rendering.tiles import pixels_to_render
from engine.training.session import Session
from tests import balls
from tests.helpers import CPU


def test_scores_match_scikit_image():
    random = np.random.default_rng(0)
    truth = random.random((40, 31, 3)).cumsum(axis=0) / 40
    image = (truth + random.normal(0, 0.03, truth.shape)).clip(0, 1)
    pair = torch.from_numpy(image), torch.from_numpy(truth)
    options = {"gaussian_weights": True, "use_sample_covariance": False, "channel_axis": -1}

    assert psnr(*pair) == pytest.approx(peak_signal_noise_ratio(truth, image, data_range=1))
    assert ssim(*pair) == pytest.approx(
        structural_similarity(truth, image, data_range=1, **options)
    )


@given(st.floats(0, 1))
def test_srgb_round_trips(value):
    assert float(linear_to_srgb(srgb_to_linear(torch.tensor(value)))) == pytest.approx(
        value, abs=1e-5
    )


@pytest.fixture
def model(run):
    return Session.open(run, CPU).model


@pytest.mark.parametrize(
    ("lens", "cone"),
    [
        ({}, 0.0),
        ({}, 8.0),
        ({"projection": "fisheye", "distortion": (0.1,)}, 1.0),
        ({"focal": (40.0, 200.0)}, 1.0),
    ],
)
def test_leaving_out_clear_tiles_leaves_the_picture_as_it_is(model, lens, cone):
    camera = replace(model.scene.home().magnified(0.5).camera(203, 157), **lens)
    every, model.chunk_size = torch.arange(203 * 157), 4000

    frame = finish(render_frame(model, camera, sampling=Sampling(cone)))

    whole = finish(render_pixels(model, camera, every, sampling=Sampling(cone)))
    assert (frame.view(-1, 4) - whole).abs().max() < 1e-4 < whole[:, 3].mean()
    assert len(finish(pixels_to_render(model, camera, cone))) < 0.6 * len(every)


def test_a_large_picture_of_nothing_is_clear(model):
    camera, model.chunk_size = model.scene.home().looked(3.0, 0).camera(203, 157), 4000

    assert not finish(render_frame(model, camera, "normal")).any()


@pytest.mark.parametrize(("space", "grey"), [("srgb", 128), ("linear", 188)])
def test_compositing_happens_in_the_runs_colour_space(model, space, grey):
    half_black = torch.tensor([[[0, 0, 0, 0.5]]])

    picture = to_picture(half_black, "colour", replace(model.scene, colour_space=space), (1, 1, 1))

    assert picture.tolist() == [[[grey] * 3]]


def test_the_chunk_size_does_not_change_a_picture(model):
    whole = finish(render_frame(model, model.scene.camera))

    model.chunk_size = 50

    torch.testing.assert_close(finish(render_frame(model, model.scene.camera)), whole)


@pytest.mark.parametrize("buffer", ["colour", "depth"])
def test_supersampling_is_the_box_average_of_a_larger_picture(model, buffer):
    camera = model.scene.camera

    small = finish(render_frame(model, camera.shrunk(4), buffer, Sampling(supersample=4)))

    large = finish(render_frame(model, camera, buffer))
    torch.testing.assert_close(small, large.view(16, 4, 16, 4, 4).mean(dim=(1, 3)))


def test_error_maps_brighten_with_the_error_from_black():
    errors = torch.tensor([0, 1, 3, 8, 20, 64]).view(1, -1, 1).expand(-1, -1, 3) / 255

    brightness = error_picture(0.5 + errors, torch.full_like(errors, 0.5))[0].sum(dim=-1)

    assert brightness[:2].tolist() == [0, 0]
    assert (brightness[1:].diff() > 0).all()


def test_shimmer_ignores_a_steady_error_and_measures_a_changing_one():
    steady, noisy, random = Shimmer(), Shimmer(), torch.Generator().manual_seed(0)
    for _ in range(20):
        reference = torch.rand(40, 40, 3, generator=random)
        steady.add(reference + 0.2, reference)
        noisy.add(reference + torch.randn(40, 40, 3, generator=random) * 4 / 255, reference)

    assert steady.value == pytest.approx(0, abs=1e-4)
    assert noisy.value == pytest.approx(4 * 2**0.5, rel=0.02)


@pytest.mark.parametrize("times", [4, 16, 40])
def test_far_past_the_trained_scales_nothing_swells_fades_or_changes_colour(model, times):
    scene = model.scene
    home = Orbit.home(scene.box, scene.up, scene.camera, scene.distance)
    camera = replace(home, distance=times * scene.distance).camera(64, 64)
    totals = []
    for shift in (0.0, 0.3, 0.6):
        moved = replace(camera, centre=(32 + shift, 32 - shift))
        totals.append(finish(render_frame(model, moved)).sum(dim=(0, 1)))

    close = replace(camera, focal=(camera.focal[0] * times,) * 2)
    expected = finish(render_frame(model, close)).sum(dim=(0, 1)) / times**2
    for total in totals:
        assert total.tolist() == pytest.approx(expected.tolist(), rel=0.06)


def test_zoomed_in_there_are_no_holes(model):
    pose = balls.look_at((0.0, -1.0, 0.3))
    camera = replace(model.scene.camera.resized(200, 200), pose=pose[:3].tolist())
    assert balls.trace(pose, 200)[1].all()

    assert finish(render_frame(model, camera, "opacity")).min() > 0.97


def test_the_probe_shows_sub_cones_and_fading_levels(model):
    cameras = CameraBatch.of([model.scene.camera], CPU)
    narrow, wide = (cameras.cast(torch.tensor([[32.0, 32]]), 0.1, widen) for widen in (1, 6.8))

    one, many = model.probe(narrow), model.probe(wide)

    assert (one.cones, many.cones) == (1, 9)
    for cone, probe in ((narrow, one), (wide, many)):
        depth = float(finish(model.render(cone, "depth"))[0, 0])
        assert probe.weights @ probe.depths == pytest.approx(depth, rel=1e-4)
    assert np.ptp(many.offsets) == pytest.approx(2 / 3 * float(wide.widths(depth)), rel=0.15)
    assert many.bands[0].gains[-1] < one.bands[0].gains[-1]
    assert len(model.probe(cameras.cast(torch.tensor([[-99.0, 0]]), 0.1)).depths) == 0
