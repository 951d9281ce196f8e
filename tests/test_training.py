"""Whole trainings of a small scene, on every device present."""

import numpy as np
import pytest
import torch

from engine.data.loading import load_dataset
from engine.data.pyramid import load_pyramid
from engine.jobs import finish
from engine.models.mipgrid_settings import PRESETS, choose_preset
from engine.rendering.frames import Sampling, buffers_of, render_frame
from engine.rendering.metrics import psnr
from engine.rendering.pictures import straight
from engine.settings import TrainingSettings
from engine.training.sampler import RaySampler
from engine.training.schedule import Budget, Schedule
from engine.training.session import Session
from tests import balls
from tests.helpers import CPU, held_out_psnr, starting, train
from tests.waits import Waits


def test_training_learns_every_scale_and_opens_on_the_cpu(dataset, tmp_path, device):
    session = train(dataset, tmp_path / "run", device, steps=300)
    scores = [held_out_psnr(session, scale) for scale in (1, 2, 4, 8)]

    assert scores[0] > 30
    assert min(scores) > 25  # at 1/8 the large ball is four pixels across
    assert session.history[-1].held_out_psnr == pytest.approx(np.mean(scores), abs=1.5)
    assert held_out_psnr(Session.open(session.folder, CPU)) == pytest.approx(scores[0], abs=0.05)


def test_a_cpu_run_opens_and_trains_on_every_device(own_run, device):
    before = held_out_psnr(Session.open(own_run, CPU))
    session = Session.open(own_run, device)
    assert held_out_psnr(session) == pytest.approx(before, abs=0.05)

    finish(session.resume(Budget(400, in_steps=True)))
    finish(session.train())

    assert session.record.step == 700
    assert held_out_psnr(session) > before


def test_a_scene_without_alpha_trains(tmp_path, device):
    dataset = balls.write_dataset(tmp_path / "sky", sky=True)

    session = train(dataset, tmp_path / "run", device, steps=400)

    assert not session.model.scene.has_alpha
    assert held_out_psnr(session) > 30


def test_exr_photos_train_in_linear_light_beyond_one(tmp_path, device):
    dataset = balls.write_dataset(tmp_path / "hdr", exr_gain=5.0)

    session = train(dataset, tmp_path / "run", device, steps=300)

    assert session.record.scene.colour_space == "linear"
    assert held_out_psnr(session) > 27
    assert finish(render_frame(session.model, session.model.scene.camera))[..., :3].max() > 3


@pytest.mark.parametrize("scale", [0.01, 300.0])
def test_units_and_origin_do_not_matter(dataset, tmp_path, scale):
    moved = balls.write_dataset(tmp_path / "moved", scale=scale, shift=(40 * scale, 0, -9 * scale))

    # Briefly: over hundreds of steps rounding grows to the decibel that a seed makes.
    ours, plain = (train(d, tmp_path / f"{d.name}-run", steps=70) for d in (moved, dataset))

    for each in (1, 8):
        assert 22 < held_out_psnr(ours, each) == pytest.approx(held_out_psnr(plain, each), abs=0.6)


def test_cones_beat_rays_at_a_coarse_scale(run):
    session = Session.open(run, CPU)
    gains = []
    for view, pose in zip(session.load_dataset().held_out, balls.poses(3, 1.1), strict=True):
        truth = torch.from_numpy(balls.photo(pose).reshape(16, 4, 16, 4, 4).mean(axis=(1, 3)))
        cones, rays = (
            psnr(
                finish(render_frame(session.model, view.camera.shrunk(4), sampling=Sampling(cone))),
                truth,
            )
            for cone in (1.0, 0.0)
        )
        gains.append(cones - rays)

    assert np.mean(gains) > 4


def test_buffers_match_the_true_geometry(run):
    session = Session.open(run, CPU)
    camera = session.load_dataset().held_out[1].camera
    _, hit, depth, normal, direction = balls.trace(list(balls.poses(3, 1.1))[1])
    facing = hit & ((normal * direction).sum(axis=-1) < -0.5)

    def buffer(name, cone=1.0):
        return straight(finish(render_frame(session.model, camera, name, Sampling(cone)))).numpy()[
            facing
        ]

    assert np.abs(buffer("depth")[:, 0] - depth[facing]).mean() < 0.05
    assert (buffer("normal") * normal[facing]).sum(axis=-1).mean() > 0.85
    widths = 3 * depth[facing] / camera.focal[0]
    assert np.median(buffer("footprint", cone=3)[:, 0] / widths) == pytest.approx(1, abs=0.03)
    opacity = finish(render_frame(session.model, camera, "opacity")).numpy()[..., 0]
    assert np.abs(opacity - hit).mean() < 0.02


def test_a_brief_run_of_a_capture_is_rid_of_its_starting_fog(capture, tmp_path):
    def occupied(session):
        return (session.model.density.occupancy.clearance == 0).sum()

    fresh = finish(starting(capture, tmp_path / "fresh", steps=100))
    fresh.close()

    assert occupied(train(capture, tmp_path / "run", steps=100)) < 0.8 * occupied(fresh)


@pytest.mark.parametrize("sky", [False, True])
def test_no_tensor_is_made_without_a_device(tmp_path, sky):
    # With no GPU to hand, "meta" as the default device exposes one that would land on the CPU.
    dataset = balls.write_dataset(tmp_path / "data", sky=sky)
    finish(starting(dataset, tmp_path / "imports", steps=1)).close()
    with torch.device("meta"):
        session = train(
            dataset,
            tmp_path / "run",
            steps=40,
            prune_steps=8,
            first_prune=8,
            refine_poses=sky,
            refine_exposure=sky,
        )
        for buffer in buffers_of(session.model):
            pixels = finish(
                render_frame(session.model, session.model.scene.camera.shrunk(4), buffer)
            )
            assert pixels.sum() != 0


@pytest.mark.parametrize("kind", ["dataset", "capture"])
def test_a_mipgrid_step_never_waits_for_the_device(request, tmp_path, kind):
    trainer = finish(starting(request.getfixturevalue(kind), tmp_path / "run", steps=99)).trainer
    finish(trainer.take_step())

    with Waits() as within_a_round:
        for _ in range(14):
            finish(trainer.take_step())
    with Waits() as at_its_end:
        finish(trainer.take_step())

    assert within_a_round.places == []
    assert at_its_end.places


def test_a_time_budget_ends_training(dataset, tmp_path):
    session = finish(starting(dataset, tmp_path / "run", steps=1))
    finish(session.resume(Budget(0.5)))

    finish(session.train())

    assert session.record.schedule.ended
    assert session.record.seconds >= 0.5


def test_open_ended_training_goes_on_in_longer_rounds(dataset, tmp_path):
    session = finish(starting(dataset, tmp_path / "run", first_round_seconds=0.3))
    rounds = {}

    while session.schedule.restarts < 2:
        finish(session.train_step())
        rounds[session.schedule.restarts] = session.schedule

    assert session.can_step
    first, second, third = rounds.values()
    assert first.budget.amount < second.budget.amount < third.budget.amount
    assert first.peak > second.peak > third.peak


def test_a_further_budget_continues_a_schedule_or_restarts_an_ended_one():
    halfway = Schedule(Budget(100), spent=50)
    ended = Schedule(Budget(100), spent=100)
    more, settings = Budget(1000, in_steps=True), TrainingSettings()

    continued, restarted = halfway.extended(more, 500), ended.extended(more, 500)

    assert continued.phase(500, settings) == halfway.phase(500, settings)
    assert (
        restarted.phase(500, settings).rate < 0.05 < 0.3 < restarted.phase(530, settings).rate < 1
    )
    assert restarted.phase(530, settings).progress == 1
    for each in (continued, restarted):
        for _ in range(1000):
            assert not each.ended
            each = each.after_step(seconds=9.0)
        assert each.ended
        assert each.phase(1500, settings).rate < 0.011


def test_rays_are_shared_between_scales_and_drawn_by_error(dataset, device):
    pyramid = finish(load_pyramid(load_dataset(dataset).splits["train"], (1, 2), device))
    sampler = RaySampler(pyramid, TrainingSettings(scale_falloff=0.25), near=0.1)
    sampler.errors.fill_(0.01)
    sampler.learn(torch.tensor([5], device=device), torch.tensor([0.19], device=device))

    batch, tiles = sampler.draw(4, 25_000, torch.Generator(device).manual_seed(0))

    wide = batch.cones.radii > 1.5 * batch.cones.radii.min()
    assert wide.view(4, -1).float().mean(dim=-1).tolist() == pytest.approx([0.2] * 4, abs=0.01)
    assert float((tiles == 5).sum() / (tiles == 6).sum()) == pytest.approx(10, rel=0.05)


def test_the_size_fits_the_device_and_the_budget(monkeypatch):
    def resolution(device, budget):
        return PRESETS[choose_preset(torch.device(device), budget)].settings.density_resolution

    def on_gpu(gigabytes, fraction=1.0):
        card = type("Card", (), {"total_memory": gigabytes * 2**30})
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
        monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: fraction)
        return resolution("cuda", None)

    assert resolution("cpu", Budget(20)) < resolution("cpu", Budget(600)) < on_gpu(24)
    assert on_gpu(4) == on_gpu(80, fraction=0.05) < on_gpu(24)
