"""Poses from photos and from video, against the poses that they were drawn from."""

import shutil

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter
from scipy.spatial import procrustes

from engine.data.formats import detect
from engine.data.loading import load_dataset, reading
from engine.errors import InputError
from engine.sfm import video
from engine.sfm.pairs import choose_pairs
from tests import room

POSES = list(room.poses(12, turn=1.3))


@pytest.fixture(scope="module")
def photos():
    return [room.photo(pose, zoom=5, detail=3) for pose in POSES]


def assert_placed(views):
    poses = np.array([view.camera.pose for view in views])
    assert procrustes(poses[..., 3], np.array(POSES)[:, :3, 3])[2] < 2e-3
    assert views[0].camera.focal[0] == pytest.approx(5 * room.FOCAL, rel=0.05)
    assert np.abs(poses[:, 2, 0]).max() < 0.05  # level, with z up
    assert poses[:, 2, 1].min() > 0.8


def write_video(path, pictures, rotation=0):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"crf": "12"})
        stream.cctx.width, stream.cctx.height = pictures[0].size
        stream.set_display_rotation(rotation)
        for picture in pictures:
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())


def test_photos_are_solved_once_and_a_run_keeps_their_poses(photos, tmp_path, command, cache):
    (folder := tmp_path / "my photos").mkdir()
    for index, photo in enumerate(photos):
        exif = Image.Exif()
        exif[274] = 6
        photo.rotate(90, expand=True).save(folder / f"IMG {index:02d}.JPG", exif=exif, quality=95)
    Image.new("RGB", (400, 300), "grey").save(folder / "pocket.jpg")
    (folder / "broken.jpg").write_text("not a photo")
    before = set(folder.iterdir())

    facts = command("inspect", folder, "--json")

    assert facts["notes"] == ["Placed 12 of 13 photos."]
    assert {entry["file"] for entry in facts["skipped"]} == {"pocket.jpg", "broken.jpg"}
    assert_placed(views := load_dataset(folder).splits["train"])
    assert {progress.task for progress in reading(detect(folder))} == {"Checking photos"}
    command("train", folder, "--steps", 1, "--holdout", 4, "--out", "run")
    shutil.rmtree(cache)
    assert command("eval", "run", "--json", "--scales", 8)["views"] == 3
    command("render", "run", "--cameras", "run/cameras.json", "--out", "again", "--scale", 16)
    assert len(list((tmp_path / "again").iterdir())) == len(views)
    assert not cache.exists()
    assert set(folder.iterdir()) == before


def test_a_video_is_solved_upright_and_outlives_the_cache(photos, tmp_path, command, cache):
    write_video(tmp_path / "walk.MOV", [each.rotate(90, expand=True) for each in photos], -90)

    views = load_dataset(tmp_path / "walk.MOV").splits["train"]

    assert_placed(views)
    assert np.abs(views[3].read()[..., :3].numpy() * 255 - np.array(photos[3])).mean() < 10
    command("train", "walk.MOV", "--steps", 1, "--holdout", 4)
    shutil.rmtree(cache)
    assert command("eval", "runs/walk", "--json", "--scales", 8)["views"] == 3


def test_the_sharpest_frame_of_each_stretch_is_kept(photos, tmp_path, monkeypatch):
    blurred = photos[0].filter(ImageFilter.GaussianBlur(1.5))
    sharp = (2, 4, 11)
    write_video(tmp_path / "a.mp4", [photos[0] if i in sharp else blurred for i in range(12)])
    monkeypatch.setattr(video, "_MOST", 3)

    video.extract(tmp_path / "a.mp4", tmp_path)

    assert tuple(sorted(int(path.stem[6:]) for path in tmp_path.glob("*.jpg"))) == sharp


def test_photos_that_cannot_be_placed_get_advice(tmp_path, command):
    for index in range(4):
        noise = np.random.default_rng(index).integers(0, 255, (30, 40, 3), dtype=np.uint8)
        Image.fromarray(noise).resize((200, 150)).save(tmp_path / f"{index}.png")

    message = command("train", tmp_path, status=2)

    assert "only 0 of 4" in message
    assert "walk around" in message


def test_a_mistyped_setting_is_refused_before_solving(photos, tmp_path, command):
    (tmp_path / "a.mp4").write_text("not a video")

    assert "Did you mean" in command("train", "a.mp4", "--set", "ray=9", status=2)
    assert "not a readable video" in command("train", "a.mp4", status=2)
    (tmp_path / "b.mp4").touch()
    with pytest.raises(InputError, match=r"several videos: a\.mp4, b\.mp4"):
        load_dataset(tmp_path)


def test_a_cancelled_solve_leaves_nothing(photos, tmp_path, cache):
    for index, photo in enumerate(photos[:5]):
        photo.save(tmp_path / f"{index}.png")
    before = {path for path in cache.rglob("*") if path.is_file()}
    job = reading(detect(tmp_path))

    assert any(progress.task == "Finding features" for progress in job)
    job.close()

    assert {path for path in cache.rglob("*") if path.is_file()} == before


def test_pairs_close_a_loop_and_grow_only_linearly():
    random = np.random.default_rng(0)
    features = random.random((1200, 128)) ** 4
    features = (512 * features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.uint8)
    # Each photo shares features with its neighbours on a ring.
    photos = [np.roll(features, -10 * index, axis=0)[:40] for index in range(120)]

    pairs = choose_pairs(photos)

    assert {(0, 119), (0, 118), (1, 119), (5, 6)} <= set(pairs)
    assert len(pairs) <= 12 * 120
