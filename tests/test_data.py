import json
import shutil

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from engine.colour import over
from engine.data import decoding, images, pyramid, transforms
from engine.data.loading import load_dataset
from engine.data.pyramid import load_pyramid
from engine.errors import InputError
from engine.jobs import finish
from tests import balls
from tests.helpers import CPU, ROOT, edit_json, starting

TRAIN = "transforms_train.json"


def each_frame(change):
    return lambda document: [change(frame) for frame in document["frames"]]


def test_the_pyramid_holds_box_averages_of_premultiplied_pixels(dataset):
    views = load_dataset(dataset).splits["train"]

    loaded = finish(load_pyramid(views, (1, 2, 3, 8), CPU))

    truth = balls.photo(list(balls.poses(30))[4])
    for level, scale in enumerate(loaded.scales):
        side = 64 // scale
        blocks = truth[: side * scale, : side * scale].reshape(side, scale, side, scale, 4)
        expected = torch.from_numpy(blocks.mean(axis=(1, 3))).float()
        assert_close(loaded.image(30 * level + 4).float(), expected, atol=4e-3, rtol=0)
        one = loaded.colours(torch.tensor([30 * level + 4]), torch.tensor([[side // 2, side // 3]]))
        assert_close(one[0], expected[side // 3, side // 2], atol=4e-3, rtol=0)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.uint16([1000, 20001, 65535]), [1000 / 65535, 20001 / 65535, 1, 1]),
        (np.uint8([255, 102, 0, 51]), [0.2, 0.08, 0, 0.2]),
        (np.uint8([51]), [0.2, 0.2, 0.2, 1]),
        (np.uint8([102, 51]), [0.08, 0.08, 0.08, 0.2]),
    ],
)
def test_png_values_are_read_whole(tmp_path, stored, expected):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(np.tile(stored, (5, 7, 1)).squeeze()))

    assert decoding.measure(tmp_path / "a.png").size(upright=True) == (7, 5)
    assert images.read(tmp_path / "a.png")[2, 3].tolist() == pytest.approx(expected, abs=1e-6)


def test_shrinking_then_compositing_equals_the_reverse_order(tmp_path):
    # Nearly clear pixels have bright colours, which averaging straight alpha would let in.
    stored = np.random.default_rng(0).integers(0, 256, (8, 8, 4), dtype=np.uint8)
    Image.fromarray(stored).save(tmp_path / "photo.png")
    colour, alpha = stored[..., :3] / 255, stored[..., 3:] / 255

    small = over(images.shrink(images.read(tmp_path / "photo.png"), 4), 0.3)

    expected = (colour * alpha + 0.3 * (1 - alpha)).reshape(2, 4, 2, 4, 3).mean(axis=(1, 3))
    assert small.numpy() == pytest.approx(expected, abs=1e-6)


def test_palette_jpeg_and_exr_values(tmp_path):
    palette = Image.new("P", (7, 5))
    palette.putpalette([255, 102, 0])
    palette.save(tmp_path / "a.png", transparency=bytes([51]))
    Image.new("RGB", (7, 5), (204, 102, 51)).save(tmp_path / "a.jpg", quality=100)
    hdr = np.tile(np.float32([40.0, np.nan, 0.001, 0.5]), (5, 7, 1))
    OpenEXR.File({}, {"RGBA": hdr}).write(str(tmp_path / "a.exr"))

    def pixel(name):
        assert decoding.measure(tmp_path / name).size(upright=True) == (7, 5)
        return images.read(tmp_path / name)[2, 3].tolist()

    assert pixel("a.png") == pytest.approx([0.2, 0.08, 0, 0.2])
    assert pixel("a.jpg") == pytest.approx([0.8, 0.4, 0.2, 1], abs=0.01)
    assert pixel("a.exr") == pytest.approx([40, 0, 0.001, 0.5])


def scale_rotation(frame):
    frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * [2, 2, 2, 1]).tolist()


def state_double_size(document):
    focal = 64 / np.tan(document.pop("camera_angle_x") / 2)
    document.update(w=128.0, h=128.0, fl_x=focal, fl_y=focal, cx=64, cy=64)


@pytest.mark.parametrize(
    "change",
    [
        each_frame(lambda f: f.update(file_path=f["file_path"].replace("/", "\\"))),
        each_frame(lambda f: f.update(file_path=f["file_path"][2:] + ".png")),
        each_frame(lambda f: f["transform_matrix"].pop()),
        each_frame(scale_rotation),
        state_double_size,
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_spellings_give_the_same_views(own_dataset, change, encoding):
    clean = load_dataset(own_dataset).splits["train"]
    edit_json(own_dataset / TRAIN, change)
    (own_dataset / TRAIN).write_text((own_dataset / TRAIN).read_text(), encoding=encoding)

    views = load_dataset(own_dataset / TRAIN).splits["train"]

    for view, expected in zip(views, clean, strict=True):
        assert view.photo == expected.photo
        for name in ("width", "focal", "centre", "pose"):
            assert np.allclose(getattr(view.camera, name), getattr(expected.camera, name))


def test_bad_frames_are_skipped_and_named(own_dataset):
    (own_dataset / "train/r_1.png").unlink()
    cut = own_dataset / "train/r_2.png"
    cut.write_bytes(cut.read_bytes()[:-200])
    edit_json(
        own_dataset / TRAIN, lambda d: d["frames"][3]["transform_matrix"][0].__setitem__(3, np.nan)
    )

    dataset = load_dataset(own_dataset)

    assert len(dataset.splits["train"]) == 27
    assert [entry.file for entry in dataset.skipped] == [f"./train/r_{i}" for i in (1, 2, 3)]
    assert "not finite" in dataset.warnings(relights=False)[0]


def test_holdout_takes_every_nth_usable_photo_by_name(own_dataset):
    assert len(load_dataset(own_dataset, holdout=8).held_out) == 3  # it has its own
    (own_dataset / "transforms_test.json").unlink()
    (own_dataset / "train/r_1.png").unlink()

    dataset = load_dataset(own_dataset, holdout=8)

    assert [view.photo.stem for view in dataset.held_out] == ["r_0", "r_17", "r_24", "r_5"]
    assert len(dataset.splits["train"]) == 25
    assert not load_dataset(own_dataset).held_out


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"frames": [', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", 'no "frames" list'),
        ('{"frames": []}', "has no frames"),
        ('{"frames": [{"file_path": "a"}]}', r"frame 0 \(a\): transform_matrix"),
        ('{"frames": [{"file_path": "a", "transform_matrix": []}]}', "no lens"),
        ('{"camera_angle_x": 40, "frames": [{"transform_matrix": []}]}', "camera_angle_x"),
        (json.dumps({"frames": [0] * (transforms.MAX_FRAMES + 1)}), "Keep at most"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_transforms_file_is_named_with_the_cause(tmp_path, text, cause):
    (tmp_path / TRAIN).write_text(text)

    with pytest.raises(InputError, match=f"{TRAIN}.*{cause}"):
        load_dataset(tmp_path)


def test_two_files_that_could_be_meant_are_not_guessed_between(own_dataset):
    shutil.copy(own_dataset / "train/r_0.png", own_dataset / "train/r_0.jpg")

    with pytest.raises(InputError, match=r"r_0\.png or r_0\.jpg"):
        load_dataset(own_dataset)


def test_cameras_that_look_away_are_refused_with_the_convention(own_dataset, tmp_path):
    def flip(frame):
        frame["transform_matrix"] = (np.array(frame["transform_matrix"]) * [1, -1, -1, 1]).tolist()

    edit_json(own_dataset / TRAIN, each_frame(flip))

    with pytest.raises(InputError, match="looks down -z"):
        finish(starting(own_dataset, tmp_path / "run", pose_convention="RUB"))
    assert not (tmp_path / "run").exists()


def test_limits_refuse_before_allocating(dataset, monkeypatch):
    views = load_dataset(dataset).splits["train"]
    monkeypatch.setattr(pyramid, "MAX_PIXELS", 100_000)
    with pytest.raises(InputError, match="--scales"):
        finish(load_pyramid(views, (1, 2), CPU))

    monkeypatch.setattr(decoding, "MAX_PIXELS", 4000)
    with pytest.raises(InputError, match="64x64 is over the limit"):
        load_dataset(dataset)


def test_the_demo_is_whole_and_small():
    folder = ROOT / "assets/demo"

    dataset = load_dataset(folder)

    assert dataset.held_out
    assert not dataset.skipped
    assert sum(path.stat().st_size for path in folder.rglob("*.*")) < 8_000_000


def test_a_stray_transparent_pixel_does_not_make_photos_cut_outs(tmp_path):
    folder = balls.write_dataset(tmp_path / "sky", sky=True)
    photo = Image.open(folder / "train/r_3.png").convert("RGBA")
    photo.putpixel((9, 9), (0, 0, 0, 0))
    photo.save(folder / "train/r_3.png")

    loaded = finish(load_pyramid(load_dataset(folder).splits["train"], (1,), CPU))

    assert not loaded.has_alpha
    assert not loaded.warnings()
    assert all(mask.all() for _, mask in loaded.silhouettes())


def test_a_blank_photo_is_named_and_carves_nothing(own_dataset, tmp_path):
    Image.new("RGBA", (64, 64)).save(own_dataset / "train/r_3.png")

    session = finish(starting(own_dataset, tmp_path / "run"))

    assert "r_3.png" in session.warnings[0]
    assert session.record.scene.box.longest > 1.5


def test_an_unrelated_transforms_file_is_skipped(own_dataset):
    (own_dataset / "transforms_old.json").write_text("")

    assert [entry.file for entry in load_dataset(own_dataset).skipped] == ["transforms_old.json"]
