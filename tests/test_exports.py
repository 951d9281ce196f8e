"""Stills, videos and the crop box, through the command line."""

import json

import av
import imageio.v3 as iio
import numpy as np
import OpenEXR
import pytest

from engine import api, keepsakes
from engine.errors import InputError
from engine.export.views import Output, export_views
from engine.folders import drafted
from engine.geometry.crop import Crop
from engine.jobs import finish
from engine.rendering.comparison import Comparison
from engine.rendering.frames import Sampling, render_frame
from engine.rendering.views import ViewRequest
from tests import balls
from tests.helpers import train


def read_video(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        return np.array(frames), stream.average_rate


@pytest.mark.parametrize("size", ["96x64", "65x49"])
def test_a_video_holds_the_same_pictures_as_the_frames(command, run, tmp_path, size):
    options = ["--path", "turntable", "--size", size, "--seconds", 1, "--fps", 4]

    command("render", run, *options, "--out", "a: b.mp4")
    command("render", run, *options, "--out", "frames")

    video, rate = read_video(tmp_path / "a: b.mp4")
    frames = np.array([iio.imread(path) for path in sorted((tmp_path / "frames").iterdir())])
    assert (video.shape, rate) == (frames.shape, 4)
    data = (tmp_path / "a: b.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")  # faststart
    assert frames.shape == (4, *map(int, size.split("x")[::-1]), 3)
    error = video.astype(int) - frames
    assert np.abs(error).mean() < 3 < np.abs(frames[0].astype(int) - frames[1]).mean()
    assert np.abs(error.mean(axis=(0, 1, 2))).max() < 1.5


def test_a_split_is_the_two_sides_either_side_of_a_line(command, run, tmp_path):
    options = [run, "--size", "64x64", "--scale", 4, "--magnify", 4]

    command("render", *options, "--out", "cones.png")
    command("render", *options, "--out", "rays.png", "--cone", 0)
    command("render", *options, "--out", "split.png", "--split", "cones,rays")

    cones, rays, split = (iio.imread(tmp_path / f"{n}.png") for n in ("cones", "rays", "split"))
    assert (split[:, :31] == cones[:, :31]).all()
    assert (split[:, 33:] == rays[:, 33:]).all()
    assert (rays[:, 33:] != cones[:, 33:]).any()
    assert (cones[::4, ::4] == cones[3::4, 3::4]).all()


@pytest.mark.parametrize("buffer", ["colour", "normal"])
def test_a_transparent_still_over_white_is_the_white_one(command, run, tmp_path, buffer):
    options = [run, "--size", "70x50", "--buffer", buffer]

    command("render", *options, "--out", "white.png")
    command("render", *options, "--out", "clear.png", "--background", "transparent")
    command("render", *options, "--out", "linear.exr")

    clear, white = (iio.imread(tmp_path / f"{name}.png") / 255 for name in ("clear", "white"))
    alpha = OpenEXR.File(str(tmp_path / "linear.exr")).channels()["RGBA"].pixels[..., 3]
    assert (clear[0, 0, 3], ((alpha > 0.1) & (alpha < 0.9)).any()) == (0, True)
    assert clear[..., 3] == pytest.approx(alpha, abs=0.003)
    assert 1 + (clear[..., :3] - 1) * clear[..., 3:] == pytest.approx(white, abs=0.008)


def test_a_saved_light_orbit_moves_the_light(command, lit_run, tmp_path):
    command("export", lit_run, "--path", "light-orbit", "--save-path", "p.json", "--size", "40x40")
    command("render", lit_run, "--path", "p.json", "--seconds", 1, "--fps", 2, "--out", "frames")

    first, second = (
        iio.imread(path).astype(int) for path in sorted((tmp_path / "frames").iterdir())
    )
    assert np.abs(first - second).mean() > 3
    assert len(json.loads((tmp_path / "p.json").read_text())["keyframes"]) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "taken.png"], "exists already"),
        (["--out", "taken.mp4", "--path", "turntable"], "exists already"),
        (["--out", "a.jpg"], "choose .png"),
        (["--out", "a.png", "--path", "turntable"], "holds one picture"),
        (["--out", "a.mp4", "--background", "transparent"], "no transparency"),
        (["--out", "a.png", "--size", "90000x90000"], "64 megapixels"),
        (["--out", "a.mp4", "--path", "turn"], "neither a file nor"),
        (["--out", "a.mp4", "--path", "turntable", "--seconds", 9000], "20,000 frames"),
        (["--out", "a.png", "--split", "cones,second"], "--compare"),
    ],
)
def test_a_bad_request_is_refused_and_writes_nothing(command, run, tmp_path, options, message):
    for name in ("taken.png", "taken.mp4"):
        (tmp_path / name).write_text("mine")

    assert message in command("render", run, *options, status=2)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine", "mine"]


def test_a_file_that_appears_during_an_export_is_not_replaced(tmp_path):
    with pytest.raises(InputError, match="exists already"), drafted(tmp_path / "a") as draft:
        draft.write_text("ours")
        (tmp_path / "a").write_text("theirs")

    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_cancelled_video_leaves_no_file(run, tmp_path):
    model = api.open_run(run, "cpu").model
    request = ViewRequest(model.scene.camera, 1, "colour", 1.0, (1, 1, 1))
    job = export_views(Comparison(model), [request] * 9, Output(tmp_path / "a.mp4"))

    next(progress for progress in job if progress.share > 0.5)
    assert list(tmp_path.iterdir())
    job.close()

    assert not list(tmp_path.iterdir())


def test_the_runs_crop_leaves_only_what_is_inside(command, own_run, tmp_path):
    pose = balls.look_at((-1.5, 3, 0.8))
    document = {"frames": [{"transform_matrix": pose.tolist()}]}
    (tmp_path / "c.json").write_text(json.dumps(document))
    keepsakes.write_crop(own_run, Crop((0.73, 0.52, 0.3), (0.55, 0.6, 0.6)).turned(0.6))
    options = [own_run, "--cameras", "c.json", "--buffer", "opacity"]

    command("render", *options, "--out", "kept.png")
    command("render", *options, "--out", "whole.png", "--crop", "none")
    command("render", *options, "--out", "other.png", "--crop", "-9,-9,5,9,9,6")

    kept, whole, other = (
        iio.imread(tmp_path / f"{n}.png")[..., 0] > 127 for n in ("kept", "whole", "other")
    )
    _, hit, _, _, ways = balls.trace(pose)
    centre, radius = balls.BALLS[1]
    small = np.linalg.norm(np.cross(ways, centre - pose[:3, 3]), axis=-1) < radius
    assert (kept != small).sum() < 0.35 * small.sum()
    assert (whole != hit).sum() < 0.1 * hit.sum()
    assert not other.any()


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("mipgrid", {}),
        ("mipnerf", {"bounds": "box"}),
        ("mipnerf", {"bounds": "fixed", "near": 1, "far": 9}),
    ],
)
def test_every_kind_of_model_stops_at_the_crop_backdrop_and_all(capture, tmp_path, model, settings):
    session = train(capture, tmp_path / "run", steps=3, model=model, **settings)
    camera, crop = session.model.scene.camera.shrunk(4), Crop((0, 0, 0), (1, 1, 1))

    colour, depth = (
        finish(render_frame(session.model, camera, buffer, Sampling(crop=crop)))
        for buffer in ("colour", "depth")
    )

    depths = (depth[..., 0] / depth[..., 3])[depth[..., 3] > 0]
    assert not colour[0].any()
    assert ((depths > 2.3) & (depths < 3.8)).all()
    assert len(depths)


def test_a_damaged_crop_is_named_and_not_ignored(command, own_run):
    (own_run / "crop.json").write_text('{"crop": {"centre": [0, 0, 0], "sides": [1, 0, 1]}}')

    assert "sides must be above zero" in command("render", own_run, "--out", "a.png", status=2)
