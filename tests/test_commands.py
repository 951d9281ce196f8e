import json
import os
import shutil
import signal
import subprocess
import sys

import imageio.v3 as iio
import numpy as np
import OpenEXR
import pytest
import torch

from engine import runs
from engine.models.mipgrid import MipGrid
from tests import balls
from tests.helpers import MAIN, ROOT, wait_for


def cameras_file(folder, **keys):
    frames = [{"transform_matrix": pose.tolist()} for pose in balls.poses(3, shift=1.1)]
    (folder / "cameras.json").write_text(json.dumps({"frames": frames, **keys}))
    return folder / "cameras.json"


def test_train_then_train_on_then_inspect(command, dataset, device):
    options = ("--steps", 6, "--set", "rays=256", "--scales", "2,1", "--device", device.type)
    command("train", dataset, *options)
    command("train", dataset, *options)
    command("train", "runs/balls", "--steps", 4)

    facts = command("inspect", "runs/balls", "--json")

    assert (facts["model"], facts["step"]) == ("mipgrid", 10)
    assert facts["parameters"] > 10_000
    assert (facts["settings"]["rays"], facts["settings"]["scales"]) == (256, [1, 2])
    assert "rays = 256" in command("inspect", "runs/balls-2")


def test_inspect_a_dataset(command, own_dataset):
    (own_dataset / "train/r_7.png").write_text("not an image")

    facts = command("inspect", own_dataset, "--json")

    assert (facts["format"], facts["has_lights"]) == ("blender", False)
    assert facts["views"] == {"train": 29, "test": 3}
    assert facts["held_out"] == ["r_0.png", "r_1.png", "r_2.png"]
    assert [entry["file"] for entry in facts["skipped"]] == ["./train/r_7"]
    assert "r_7: not a readable" in command("inspect", own_dataset)


def test_eval_agrees_with_scores_taken_from_its_images(command, run, tmp_path):
    report = command("eval", run, "--scales", "1,4", "--images", "out", "--json")

    for scale in (1, 4):
        scores = []
        for index, pose in enumerate(balls.poses(3, shift=1.1)):
            side = 64 // scale
            truth = balls.photo(pose).reshape(side, scale, side, scale, 4).mean(axis=(1, 3))
            image = iio.imread(tmp_path / f"out/{scale}/r_{index}.png") / 255
            scores.append(
                -10 * np.log10(np.mean((truth[..., :3] + 1 - truth[..., 3:] - image) ** 2))
            )
        assert report["scales"][str(scale)]["psnr"] == pytest.approx(np.mean(scores), abs=0.1)
    assert report["psnr"] == pytest.approx(np.mean([s["psnr"] for s in report["scales"].values()]))
    assert report["seconds_per_frame"] == report["scales"]["1"]["seconds_per_frame"]
    assert "1/8" in command("eval", run, "--views", 1)


def test_eval_writes_error_maps_and_takes_the_cone(command, run, tmp_path):
    cones, rays = (
        command("eval", run, "--scales", 4, "--cone", cone, "--errors", cone, "--json")
        for cone in (1, 0)
    )

    maps = [iio.imread(tmp_path / f"{cone}/4/r_0.png") for cone in (1, 0)]
    assert cones["psnr"] > rays["psnr"] + 5
    assert maps[0].shape == (16, 16, 3)
    assert maps[0].mean() < maps[1].mean()


@pytest.mark.parametrize(("model", "parameters"), [("nerf", 1_191_688), ("mipnerf", 612_740)])
def test_the_published_models_work_in_every_command(command, dataset, tmp_path, model, parameters):
    options = ("--model", model, "--steps", 3, "--set", "rays=8", "--set", "supersample=2")
    command("train", dataset, "--out", "run", *options)
    command("train", "run", "--steps", 2)
    render = ("render", "run", "--cameras", cameras_file(tmp_path), "--scale", 8)
    for across in (1, 2):
        command(*render, "--out", across, "--supersample", across)

    command("eval", "run", "--scales", 8, "--images", "eval")

    facts = command("inspect", "run", "--json")
    assert (facts["model"], facts["parameters"], facts["step"]) == (model, parameters, 5)
    scored, plain, fine = (
        iio.imread(name) for name in ("eval/8/r_0.png", "1/0000.png", "2/0000.png")
    )
    assert (scored == fine).all()
    assert (scored != plain).any()


def test_render_takes_size_and_lens_from_training_or_the_file(command, run, tmp_path):
    command("eval", run, "--scales", "2", "--images", "eval")
    command("render", run, "--cameras", cameras_file(tmp_path), "--out", "a", "--scale", 2)
    wide = cameras_file(tmp_path, w=96, h=32, camera_angle_x=2 * np.arctan(3 * np.tan(0.35)))
    command("render", run, "--cameras", wide, "--out", "b", "--background", "black")

    for index in range(3):
        expected = iio.imread(tmp_path / f"eval/2/r_{index}.png").astype(int)
        assert (iio.imread(tmp_path / f"a/000{index}.png") == expected).all()
    black = iio.imread(tmp_path / "b/0002.png")
    assert black.shape == (32, 96, 3)
    assert not black[:, :32].any()
    assert np.abs(black[13:19, 45:51] - expected[13:19, 13:19]).max() <= 3


def test_exr_is_linear_and_premultiplied(command, run, tmp_path):
    common = ("render", run, "--cameras", cameras_file(tmp_path), "--format", "exr")
    command(*common, "--out", "colour")
    command(*common, "--out", "normal", "--buffer", "normal")

    colour, normal = (
        OpenEXR.File(str(tmp_path / name / "0000.exr")).channels()["RGBA"].pixels.copy()
        for name in ("colour", "normal")
    )

    truth = balls.photo(next(balls.poses(3, shift=1.1)))
    solid = truth[..., 3] == 1
    assert np.abs(colour - ((truth + 0.055) / 1.055) ** 2.4)[solid].mean() < 0.03
    assert not colour[0, 0].any()
    assert np.linalg.norm(normal[..., :3], axis=-1) == pytest.approx(normal[..., 3], abs=1e-4)
    assert normal.min() < -0.8


@pytest.mark.parametrize("buffer", ["depth", "opacity", "normal", "footprint"])
def test_every_buffer_makes_a_picture(command, run, tmp_path, buffer):
    command("render", run, "--cameras", cameras_file(tmp_path), "--out", "a", "--buffer", buffer)

    picture = iio.imread(tmp_path / "a/0000.png").astype(int)

    assert np.abs(picture[22:42, 22:42] - picture[0, 0]).mean() > 20


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train nowhere", "nowhere does not exist"),
        ("nowhere", "nowhere does not exist"),
        ("inspect .", "neither a dataset nor a run"),
        ("train balls --set densty_rate=1", "Did you mean 'density_rate'"),
        ("train balls --set rays=many", "rays: Input should be a valid integer"),
        ("train balls --set density_rate=nan", "finite"),
        ("train balls --model nurf", "Choose from: mipgrid, nervgrid, nerf, mipnerf, nerv"),
        ("train balls --preset huge", "small, medium, large"),
        ("train balls --scales 128", "Scale 128 leaves nothing"),
        ("train balls --out run", "already holds a run"),
        ("train run --seed 0", "Leave out --seed"),
        ("train balls --model nerf --set ipe=false", "setting of mipnerf, not of nerf"),
        ("train balls --model nerf --set near=7", "far must be more than near"),
        ("train balls --model nerf --set far=9", "only with bounds=fixed"),
        ("train balls --model nerf --preset paper --set near=5", "not between near"),
        ("run --compare balls", "balls is not a run"),
        ("eval run --supersample 99", "less than or equal to 16"),
        ("eval run --images a --errors a", "its own folder"),
        ("eval balls", "balls is not a run"),
        ("eval run --split val", "only: train, test"),
        ("render run --cameras none.json --out a", "none.json cannot be read"),
        ("render run --cameras cameras.json --out balls", "not an empty folder"),
        ("render run --cameras cameras.json --out a --buffer albedo", "colour, depth"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(
    command, own_dataset, own_run, tmp_path, line, message
):
    cameras_file(tmp_path)
    before = set(tmp_path.rglob("*"))

    assert message in command(*line.split(), status=2)
    assert set(tmp_path.rglob("*")) == before


def test_a_dataset_with_no_readable_image_exits_2(command, own_dataset):
    shutil.rmtree(own_dataset / "train")

    message = command("train", own_dataset, status=2)

    assert "transforms_train.json has no usable frame" in message
    assert "no such image" in message


def test_divergence_exits_1_and_keeps_a_finite_run(command, dataset):
    options = ("--steps", 60, "--set", "rays=256", "--set", "density_decay=1e30")

    assert "step 0, is intact" in command("train", dataset, *options, status=1)
    assert command("inspect", "runs/balls", "--json")["step"] == 0


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_signal_saves(dataset, tmp_path, number):
    log = tmp_path / "run/metrics.jsonl"
    arguments = ["train", dataset, "--out", tmp_path / "run", "--seconds", "600"]
    with subprocess.Popen([*MAIN, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: log.exists() and log.stat().st_size)
        finally:
            process.send_signal(number)
        _, messages = process.communicate(timeout=60)

    assert process.returncode == 128 + number
    assert "Traceback" not in messages
    assert runs.read_record(tmp_path / "run").step > 0


def modules_after(*arguments):
    script = (
        "import atexit, sys; from app.cli import main; "
        "atexit.register(lambda: print(*sys.modules, file=sys.stderr)); sys.exit(main())"
    )
    line = [sys.executable, "-c", script, *arguments]
    done = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True)
    return done.stdout, set(done.stderr.split())


def test_help_imports_nothing_heavy():
    text, modules = modules_after("train", "--help")

    assert "--seconds" in text
    assert not modules & {"torch", "numpy", "quadrants"}


def test_headless_commands_import_no_window_library_and_json_stays_clean(run, dataset, tmp_path):
    text, modules = modules_after("eval", run, "--views", "1", "--json")
    modules |= modules_after("train", dataset, "--steps", "1", "--out", tmp_path / "run")[1]

    assert json.loads(text)["views"] == 1
    assert "quadrants" in modules
    assert not modules & {"dearpygui", "glfw", "moderngl"}


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_with_no_display_the_window_points_to_train(dataset, tmp_path):
    environment = {key: value for key, value in os.environ.items() if "DISPLAY" not in key}

    done = subprocess.run(
        [*MAIN, dataset], cwd=tmp_path, env=environment, capture_output=True, text=True
    )

    assert done.returncode == 2
    assert "no display" in done.stderr
    assert "train DATASET" in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_closed_pipe_loses_no_training(command, dataset, monkeypatch):
    def summary(session):
        if session.step == 7:
            raise BrokenPipeError
        return ""

    monkeypatch.setattr("app.commands.train._summary", summary)

    command("train", dataset, "--set", "rays=256", status=1)

    assert command("inspect", "runs/balls", "--json")["step"] == 7


def test_a_stop_drops_a_long_step_and_saves_those_before(command, dataset, monkeypatch):
    step = MipGrid.train_step

    def endless(self, batch, phase, random):
        while phase.step == 3:
            signal.raise_signal(signal.SIGINT)
            yield
        return (yield from step(self, batch, phase, random))

    monkeypatch.setattr(MipGrid, "train_step", endless)
    monkeypatch.setattr("engine.training.session._LONG_STEP_SECONDS", 0.2)

    command("train", dataset, "--set", "rays=256", status=130)

    assert command("inspect", "runs/balls", "--json")["step"] == 3


def test_a_cut_off_exr_leaves_json_clean(command, tmp_path):
    photo = balls.write_dataset(tmp_path / "hdr", exr_gain=1.0) / "train/r_2.exr"
    photo.write_bytes(photo.read_bytes()[:-2000])

    assert command("inspect", "hdr", "--json")["views"]["train"] == 29


def test_running_out_of_gpu_memory_is_explained(command, dataset, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr("engine.data.pyramid.Pyramid", fail)

    assert "--device cpu" in command("train", dataset, status=1)
