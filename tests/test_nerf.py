"""nerf and mipnerf as whole models."""

import copy
import json
import math
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from engine import runs
from engine.data.loading import load_dataset
from engine.data.pyramid import load_pyramid
from engine.geometry.cameras import CameraBatch
from engine.geometry.cones import square_grid
from engine.geometry.crop import Crop
from engine.jobs import finish
from engine.models.protocol import Batch, Phase
from engine.models.registry import MODELS
from engine.rendering.frames import buffers_of, render_frame
from engine.training.plan import make_plan
from engine.training.sampler import RaySampler
from engine.training.schedule import Budget, Schedule
from engine.training.session import Session
from tests import balls, paper_oracle
from tests.helpers import CPU, MAIN, held_out_psnr, make_cones, starting, train, wait_for

BOTH = pytest.mark.parametrize("name", ["nerf", "mipnerf"])


@pytest.fixture(scope="module")
def scene(run):
    return runs.read_record(run).scene


def build(scene, name, preset="paper", device=CPU, **changes):
    kind = MODELS[name]
    torch.manual_seed(3)
    return kind.build(
        kind.preset(preset).settings.changed({"precision": "float32"} | changes), scene, device
    )


def with_structure(model):
    """Biases that are not zero, and densities that span empty to solid."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):
                parameter.copy_(torch.randn(parameter.shape, device=CPU) * 0.03)
        for network in model.networks:
            network.density.weight *= 25
    return model


def some_cones(scene, device=CPU):
    pixels = torch.tensor([[8.0, 8], [6, 9], [9, 5]], device=device)
    return CameraBatch.of([scene.camera.shrunk(4)], device).cast(pixels, scene.near)


def count(model):
    return sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize("preset", ["paper", "small", "medium", "large"])
def test_parameter_counts_are_the_published_ones(scene, preset):
    assert count(build(scene, "nerf", preset)) == 1_191_688
    assert count(build(scene, "mipnerf", preset)) == 612_740
    assert count(build(scene, "mipnerf", preset, two_mlps=True)) == 2 * 612_740


@BOTH
def test_the_paper_preset_renders_as_the_paper_defines(scene, name, device):
    model, cones = with_structure(build(scene, name, device=device)), some_cones(scene, device)

    pixels = finish(model.render(cones, "colour")).cpu()

    networks, cones = model.networks.cpu(), cones.to(CPU)
    rays = zip(cones.origins.double().numpy(), cones.directions.double().numpy(), strict=True)
    expected = [
        paper_oracle.nerf(networks, *ray)
        if name == "nerf"
        else paper_oracle.mipnerf(networks[0], *ray, float(cones.radii[0]))
        for ray in rays
    ]
    assert np.ptp(expected, axis=0).max() > 0.01
    assert pixels.numpy() == pytest.approx(np.array(expected), abs=3e-4)


@BOTH
def test_mixed_precision_draws_and_learns_nearly_as_float32_does(scene, monkeypatch, name, device):
    monkeypatch.setattr("engine.models.network_model.has_bfloat16", lambda _: True)
    cones, results = some_cones(scene, device), []
    batch = Batch(cones, torch.full((3, 4), 0.4, device=device), torch.ones(3, device=device))
    for precision in ("float32", "mixed"):
        model = with_structure(build(scene, name, "small", precision=precision, device=device))
        pixels = finish(model.render(cones, "colour"))
        finish(model.train_step(batch, Phase(0, 0.0, 1.0), torch.Generator(device).manual_seed(0)))
        state = model.optimiser_state()
        results.append((pixels, torch.cat([state[k].flatten() for k in state if "mean" in k])))

    (exact, gradient), (rough, rough_gradient) = results
    assert 0 < (exact - rough).abs().max() < 0.02
    assert torch.cosine_similarity(gradient, rough_gradient, dim=0) > 0.97


@pytest.mark.parametrize(("name", "opacity"), [("mipnerf", 0), ("nerf", 1)])
def test_only_nerf_has_an_endless_last_interval(scene, name, opacity):
    model = build(scene, name, misc=False)
    for network in model.networks:
        torch.nn.init.zeros_(network.density.weight)
        torch.nn.init.constant_(network.density.bias, 1e-6)

    pixels = finish(model.render(some_cones(scene), "colour"))

    assert pixels[:, 3].tolist() == pytest.approx([opacity] * 3, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "steps", "rates"),
    [
        ("mipnerf", [0, 1, 1250, 2500], [5e-6, 5.3109932e-6, 3.5298008e-4, 4.9427655e-4]),
        ("mipnerf", [100_000, 1_000_000, 1_200_000], [3.1547867e-4, 5e-6, 5e-6]),
        ("nerf", [0, 125_000, 250_000], [5e-4, 1.5811388e-4, 5e-5]),
    ],
)
def test_the_paper_schedules(dataset, name, steps, rates):
    plan = make_plan(dataset, CPU, None, model=name, preset="paper")

    phases = [Schedule(plan.budget, spent=step).phase(step, plan.training) for step in steps]

    assert [plan.settings.rate * phase.rate for phase in phases] == pytest.approx(rates, rel=1e-6)


@pytest.mark.parametrize("preset", ["paper", "small"])
def test_area_weights_give_each_scale_an_equal_share_of_the_loss(dataset, preset):
    training = MODELS["mipnerf"].preset(preset).training
    pyramid = finish(load_pyramid(load_dataset(dataset).splits["train"], training.scales, CPU))

    def by_scale(settings):
        sampler = RaySampler(pyramid, settings.changed({"focus": 0}), near=0.1)
        batch, _ = sampler.draw(1, 85_000, torch.Generator().manual_seed(0))
        levels = (batch.cones.radii / batch.cones.radii.min()).log2().round().long()
        shares = torch.bincount(levels, batch.weights) / batch.weights.sum()
        return shares.tolist(), [batch.weights[levels == k].mean().item() for k in range(4)]

    shares, weights = by_scale(training)
    assert shares == pytest.approx([0.25] * 4, abs=0.002)
    assert preset != "paper" or weights == pytest.approx([1, 4, 16, 64])
    shares, _ = by_scale(training.changed({"area_loss": False}))
    assert shares == pytest.approx(np.divide([64, 16, 4, 1], 85), abs=0.002)


@pytest.mark.parametrize(
    ("name", "changes", "coarse"),
    [("nerf", {}, 1), ("mipnerf", {}, 0.1), ("mipnerf", {"two_mlps": True}, 1)],
)
def test_a_step_descends_the_weighted_loss_of_both_passes(
    scene, monkeypatch, name, changes, coarse
):
    model, cones = with_structure(build(scene, name, **changes)), some_cones(scene)
    twin, colours, areas = copy.deepcopy(model), torch.rand(3, 4), torch.tensor([1.0, 4, 64])
    monkeypatch.setattr("engine.models.network_model.SLICE", {"cpu": 256})  # a ray at a time
    phase = Phase(0, 0.0, 1.0)

    finish(model.train_step(Batch(cones, colours, areas), phase, torch.Generator().manual_seed(0)))

    _, jitter, noise = twin._draw_noise(3, phase, torch.Generator().manual_seed(0))
    losses = []
    for each in twin.passes(twin.limits(cones), jitter, noise):
        on_white = (each.weights[..., None] * (each.colours - 1)).sum(dim=1) + 1
        losses.append(
            (on_white - (colours[:, :3] + 1 - colours[:, 3:])).square().sum(-1) @ areas / 69
        )
    (coarse * losses[0] + losses[1]).backward()
    state = model.optimiser_state()
    for index, parameter in enumerate(twin.parameters()):
        gradient = parameter.grad
        assert_close(
            state[f"adam.mean.{index}"] * 10, gradient, rtol=0, atol=2e-3 * gradient.abs().max()
        )


def test_only_the_integrated_encoding_sees_the_radius(scene):
    cones = some_cones(scene)
    wide = replace(cones, radii=cones.radii * 8)

    def sees(name, **changes):
        model = with_structure(build(scene, name, **changes))
        return not torch.equal(*(finish(model.render(c, "colour")) for c in (cones, wide)))

    assert [sees("mipnerf"), sees("mipnerf", ipe=False), sees("nerf")] == [True, False, False]


@pytest.mark.parametrize(("misc", "density", "colour"), [(True, 0.313262, 1.001), (False, 0, 1)])
def test_misc_shifts_the_softplus_and_widens_the_sigmoid(scene, misc, density, colour):
    model = build(scene, "mipnerf", misc=misc)
    torch.nn.init.zeros_(model.networks[0].density.weight)
    torch.nn.init.constant_(model.networks[0].colour.bias, 50)
    cones = model.limits(some_cones(scene))

    _, fine = model.passes(cones)

    thickness = density * 4 * cones.directions.norm(dim=-1)
    assert_close(fine.weights.sum(dim=-1), 1 - torch.exp(-thickness))
    assert fine.colours.max().item() == pytest.approx(colour)


def test_corner_pixels_are_half_a_pixel_up_and_left(scene):
    camera = scene.camera.resized(3, 2)
    shifted = replace(camera, centre=(camera.centre[0] + 0.5, camera.centre[1] + 0.5))
    centred, corner = (with_structure(build(scene, "mipnerf", corner_pixels=c)) for c in (0, 1))

    picture = finish(render_frame(corner, camera))

    assert_close(picture, finish(render_frame(centred, shifted)), atol=1e-4, rtol=0)
    assert (picture - finish(render_frame(centred, camera))).abs().max() > 0.01


def test_tight_bounds_hold_the_object_and_skip_most_of_the_rest(dataset, tmp_path):
    model = finish(starting(dataset, tmp_path / "run", model="nerf")).model
    camera = load_dataset(dataset).held_out[0].camera
    _, hit, depth, _, _ = balls.trace(next(balls.poses(3, shift=1.1)))
    hit, depth = torch.from_numpy(hit).flatten(), torch.from_numpy(depth).flatten()

    cones = model.limits(CameraBatch.of([camera], CPU).cast(square_grid(64, CPU), 0.1))

    assert ((cones.near < depth) & (depth < cones.far))[hit].all()
    assert (depth - cones.near)[hit].median() < 0.3
    assert (cones.near < cones.far)[~hit].float().mean() < 0.25


def test_fixed_bounds_give_way_to_the_box_for_a_distant_camera(scene):
    x, y, z = scene.box.centre
    cones = make_cones([[x, y, z + 4], [x, y, z + 60]], [[0, 0, -1]] * 2, [0, 0], [0, 0], [99, 99])

    limited = build(scene, "nerf").limits(cones)

    half = scene.box.sides[2] / 2
    assert limited.near.tolist() == pytest.approx([2, 60 - half])
    assert limited.far.tolist() == pytest.approx([6, 60 + half])


@BOTH
def test_a_short_training_finds_the_object_and_every_buffer(dataset, tmp_path, name, device):
    # With this seed NeRF's density starts out dead, and only its early noise revives it.
    session = train(dataset, tmp_path / "run", device, steps=150, model=name, rays=48, seed=2)
    model, camera = (
        Session.open(session.folder, device).model,
        load_dataset(dataset).held_out[1].camera,
    )
    _, hit, depth, _, _ = balls.trace(list(balls.poses(3, 1.1))[1], size=16)

    buffers = {b: finish(render_frame(model, camera.shrunk(4), b)).cpu() for b in buffers_of(model)}

    assert held_out_psnr(session, scale=4) > 20  # a blank picture scores 11
    assert np.abs(buffers["opacity"][..., 0].numpy() - hit).mean() < 0.06
    found = (buffers["depth"][..., 0] / buffers["depth"][..., 3]).numpy()
    assert np.median(np.abs(found - depth)[hit]) < 0.3
    assert all(pixels.isfinite().all() for pixels in buffers.values())


def test_normals_point_down_the_slope_of_density(scene):
    model = build(scene, "nerf", "small")
    for network in model.networks:
        for parameter in network.parameters():
            torch.nn.init.zeros_(parameter)
        with torch.no_grad():
            # One unit carries 9 + 3x - 4z through to the density.
            network.trunk[0].weight[0, :3], network.trunk[0].bias[0] = torch.tensor([3, 0, -4]), 9
            for layer in [*network.trunk, network.density][1:]:
                layer.weight[0, 0] = 1

    pixels = finish(model.render(some_cones(scene), "normal"))

    assert_close(pixels, torch.tensor([[-0.6, 0, 0.8, 1]] * 3))


def test_the_probe_reports_the_samples_that_made_the_pixel(scene):
    model, cone = with_structure(build(scene, "mipnerf")), some_cones(scene)[:1]

    probe, wide = model.probe(cone), model.probe(replace(cone, radii=cone.radii * 4))

    assert probe.weights.sum() == pytest.approx(float(finish(model.render(cone, "colour"))[0, 3]))
    assert probe.across == pytest.approx(float(cone.radii) * probe.depths / 2, rel=0.01)
    (bands,), (wide_bands,) = probe.bands, wide.bands
    assert bands.sizes[0] == pytest.approx(math.pi / scene.pixel_width)
    assert bands.gains[0] > 0.99 > bands.gains[4] > wide_bands.gains[4] > bands.gains[-1]
    assert build(scene, "nerf").probe(cone).bands[0].gains == pytest.approx([1] * 10)


@BOTH
@pytest.mark.parametrize("kind", [{"sky": True}, {"exr_gain": 5.0}])
def test_no_tensor_is_made_without_a_device(tmp_path, name, kind):
    dataset = balls.write_dataset(tmp_path / "data", **kind)
    with torch.device("meta"):
        model = train(dataset, tmp_path / "run", steps=2, model=name, corner_pixels=True).model
        for buffer in buffers_of(model):
            pixels = finish(render_frame(model, model.scene.camera.shrunk(8), buffer))
            assert 0 < pixels.abs().sum() < math.inf
        assert len(model.probe(some_cones(model.scene)[:1]).depths)


def torchrun_line(*arguments):
    line = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2"]
    line += ["--local-addr", "127.0.0.1", MAIN[1], "train", *map(str, arguments), "--device", "cpu"]
    return line


def torchrun(*arguments):
    return subprocess.run(torchrun_line(*arguments), capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("name", ["nerf", "mipnerf", "nerv"])
def test_two_processes_match_one_on_the_same_batches(dataset, lit_dataset, tmp_path, name):
    dataset = lit_dataset if name == "nerv" else dataset
    # The rate is low because Adam would blow rounding up wherever a gradient is nearly zero.
    changes = {"rays": 33, "rate": 1e-6, "precision": "float32"}
    alone = train(dataset, tmp_path / "one", steps=20, model=name, **changes)
    options = (
        "--model",
        name,
        "--preset",
        "small",
        *(f"--set={k}={v}" for k, v in changes.items()),
    )

    done = torchrun(dataset, "--out", tmp_path / "two", "--steps", 20, *options)

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Saved") == 1
    one, two = (
        runs.read_tensors(folder, "optimiser", runs.read_record(folder))
        for folder in (alone.folder, tmp_path / "two")
    )
    assert max(tensor.abs().max() for key, tensor in one.items() if "mean" in key) > 1e-3
    for key, tensor in one.items():
        assert_close(two[key], tensor, rtol=0, atol=0.01 * tensor.abs().max() + 1e-12)


def test_a_team_resumes_on_a_time_budget_and_refuses_mipgrid(dataset, own_run, tmp_path):
    folder = train(dataset, tmp_path / "nerf", steps=1, model="mipnerf", rays=16).folder

    resumed, refused = torchrun(folder, "--seconds", 1), torchrun(own_run, "--steps", 1)

    assert resumed.returncode == 0, resumed.stderr
    assert runs.read_record(folder).schedule.ended
    assert json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["step"] > 1
    assert refused.returncode != 0
    assert "mipgrid trains in one process" in refused.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_ctrl_c_saves_a_teams_run(dataset, tmp_path):
    log = tmp_path / "run/metrics.jsonl"
    line = torchrun_line(dataset, "--out", log.parent, "--model", "nerf", "--set", "rays=16")
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            wait_for(lambda: log.exists() and log.stat().st_size)
        finally:
            process.send_signal(signal.SIGINT)
        said, _ = process.communicate(timeout=60)

    assert "Saved" in said
    assert runs.read_record(log.parent).step > 0


@BOTH
def test_the_recipe_fits_the_device_and_the_budget(name):
    kind = MODELS[name]

    def rays(device, seconds):
        return kind.preset(kind.choose_preset(torch.device(device), Budget(seconds))).settings.rays

    assert rays("cpu", 60) < rays("cpu", 3600) < rays("cuda", 60)


def test_far_face_of_a_crop_is_not_opaque(scene):
    model = build(replace(scene, has_alpha=False), "nerf", bounds="fixed")
    for network in model.networks:
        network.forward = lambda points, _: (points[..., 0] * 0 + 0.1, points[..., :3] * 0)
    whole = make_cones([[0, 0, 4]], [[0, 0, -1]], [0.001], [0], [torch.finfo(torch.float32).max])
    cropped = Crop((0, 0, 0), (1, 1, 1)).cut(whole, (0, 0, 0))

    alphas = [float(finish(model.render(cones, "colour"))[0, 3]) for cones in (whole, cropped)]

    density = 0.1 * model.settings.density_unit * model._scale
    assert alphas == pytest.approx([1, 1 - math.exp(-density)], abs=1e-3)
