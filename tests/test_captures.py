"""The formats of real captures, and their files as people have them."""

import json
import shutil
import unicodedata

import numpy as np
import pycolmap
import pytest
import torch
from PIL import Image, ImageOps

from engine.data import decoding, images
from engine.data.loading import load_dataset
from engine.errors import InputError
from engine.geometry.cameras import CameraBatch
from engine.training import plan
from tests import room
from tests.helpers import CPU, edit_json

FILE = "transforms.json"
NAMES = [f"{index:03d}.png" for index in range(32)]


def views_of(path):
    return load_dataset(path).splits["train"]


def assert_same(views, clean, tolerance=1e-6):
    assert len(views) == len(clean)
    for view, expected in zip(views, clean, strict=True):
        for name in ("width", "height", "focal", "centre", "pose"):
            assert np.allclose(getattr(view.camera, name), getattr(expected.camera, name))
        assert (view.read() - expected.read()).abs().mean() <= tolerance


def respell(folder, change):
    def each(document):
        for frame in document["frames"]:
            frame["file_path"] = change(frame["file_path"])

    edit_json(folder / FILE, each)


def as_colmap(folder, model="sparse/0", names=NAMES, **options):
    (folder / FILE).unlink()
    room.write_colmap(folder / model, names, list(room.poses(32)), **options)
    return folder / model


def as_binary(model):
    read = pycolmap.Reconstruction(model)
    for path in model.iterdir():
        path.unlink()
    read.write_binary(model)


def tagged(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


@pytest.mark.parametrize(
    "change",
    [
        lambda path: ".\\" + path.replace("/", "\\"),
        lambda path: "C:\\Users\\me\\room\\" + path.replace("/", "\\"),
        lambda path: "/home/me/my room/" + path,
        lambda path: "/elsewhere/photos/" + path.removeprefix("images/"),
        lambda path: "./data/nerf/room/" + path,
        lambda path: path.removeprefix("images/"),
        lambda path: path.removesuffix(".png"),
        lambda path: path.replace(".png", ".jpg"),
        str.upper,
    ],
)
def test_paths_from_other_machines_find_the_same_photos(capture, own_capture, change):
    respell(own_capture, change)

    assert_same(views_of(own_capture), views_of(capture))


def test_spaces_accents_dots_and_hidden_files(capture, own_capture):
    for name in NAMES:
        # macOS stores an accent apart from its letter, and an editor types them as one.
        new = unicodedata.normalize("NFD", f"caf\u00e9 2.{name}")
        (own_capture / "images" / name).rename(own_capture / "images" / new)
        (own_capture / "images" / f"._{new}").write_bytes(b"\0\5\26\7")
    for name in (".DS_Store", f"._{FILE}", "images/.DS_Store"):
        (own_capture / name).write_bytes(b"\0")
    respell(own_capture, lambda path: path.replace("/", "/caf\u00e9 2.").removesuffix(".png"))

    dataset = load_dataset(own_capture)

    assert_same(dataset.splits["train"], views_of(capture))
    assert not dataset.skipped


def test_names_that_differ_only_in_case_are_not_guessed_between(own_capture):
    shutil.copy(own_capture / "images/003.png", own_capture / "images/003.PNG")
    assert len(views_of(own_capture)) == 32
    respell(own_capture, lambda path: path.replace("png", "Png"))

    with pytest.raises(InputError, match=r"003\.PNG or 003\.png"):
        load_dataset(own_capture)


def test_a_missing_split_folder_is_not_filled_from_another(own_capture):
    document = json.loads((own_capture / FILE).read_text())
    document["frames"] = [document["frames"][0] | {"file_path": "test/000.png"}]
    (own_capture / "transforms_test.json").write_text(json.dumps(document))

    assert not load_dataset(own_capture).held_out


@pytest.mark.parametrize("stated", [{"w": 320, "h": 240}, {"w": None, "h": None}])
def test_smaller_copies_stand_in_for_absent_photos(capture, own_capture, stated):
    (own_capture / "images").rename(own_capture / "images_4")
    (own_capture / "images").mkdir()
    (own_capture / "images_8").mkdir()
    Image.new("RGB", (40, 30)).save(own_capture / "images_8/000.png")
    edit_json(own_capture / FILE, lambda d: d.update(stated, fl_x=4 * room.FOCAL))

    assert_same(views_of(own_capture), views_of(capture))


def test_bad_frames_are_skipped_and_counted(own_capture, command):
    (own_capture / "images/001.png").unlink()
    Image.new("RGB", (60, 60)).save(own_capture / "images/002.png")
    edit_json(
        own_capture / FILE, lambda d: d["frames"][3]["transform_matrix"][0].__setitem__(3, None)
    )

    facts = command("inspect", own_capture, "--json", "--holdout", 8)

    assert (facts["format"], facts["views"]) == ("transforms", {"train": 25, "test": 4})
    assert facts["held_out"] == ["000.png", "011.png", "019.png", "027.png"]
    reasons = [entry["reason"] for entry in facts["skipped"]]
    assert [w in r for w, r in zip(("no such", "60x60", "finite"), reasons, strict=True)] == [
        True
    ] * 3
    assert load_dataset(own_capture).warnings(False)[0].startswith("Skipped 3 files")
    for name in NAMES[4:20]:
        (own_capture / "images" / name).unlink()
    assert "only 13 usable" in command("inspect", own_capture, status=2)


def test_split_lists_and_per_frame_lenses(own_capture):
    def change(document):
        document["val_filenames"] = ["images/001.png"]
        document["test_filenames"] = [".\\images\\002.png", "images/005.png"]
        document["frames"][0].update(fl_x=50, cx=30, k1=0.1, camera_model="OPENCV_FISHEYE")

    edit_json(own_capture / FILE, change)

    splits = load_dataset(own_capture, holdout=8).splits

    assert {name: len(views) for name, views in splits.items()} == {
        "train": 29,
        "val": 1,
        "test": 2,
    }
    own, shared = (view.camera for view in splits["train"][:2])
    assert (own.focal, own.centre, own.projection) == ((50, 50), (30, 30), "fisheye")
    assert (shared.focal[0], shared.projection) == (room.FOCAL, "perspective")


def test_heic_photos(capture, own_capture):
    for name in NAMES:
        path = own_capture / "images" / name
        Image.open(path).save(path.with_suffix(".HEIC"), quality=95, chroma=444)
        path.unlink()
    respell(own_capture, lambda path: path.replace("png", "heic"))
    cut = own_capture / "images/031.HEIC"
    cut.write_bytes(cut.read_bytes()[:-100])

    assert_same(views_of(own_capture), views_of(capture)[:31], tolerance=0.01)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("size", [(64, 48), (67, 50)])
def test_a_jpeg_is_turned_and_shrunk_as_its_whole_self_would_be(tmp_path, orientation, size):
    photo = room.photo(next(room.poses(1))).resize(size)
    photo.save(tmp_path / "a.jpg", exif=tagged(orientation), quality=98, subsampling=0)
    upright = np.array(ImageOps.exif_transpose(Image.open(tmp_path / "a.jpg"))) / 255

    header = decoding.measure(tmp_path / "a.jpg")
    small = images.read(tmp_path / "a.jpg", scale=4, orientation=header.orientation)

    assert header.size(upright=True) == upright.shape[1::-1]
    expected = images.shrink(torch.tensor(upright).float(), 4)
    torch.testing.assert_close(small[..., :3], expected, atol=0.012, rtol=0)


def test_poses_for_upright_photos_turn_the_stored_pixels(capture, own_capture):
    # Half a turn leaves the shape as it is, so the other photos must speak for that one.
    for name, angle, orientation in (("001", 90, 6), ("002", 270, 8), ("003", 180, 3)):
        path = own_capture / f"images/{name}.png"
        Image.open(path).rotate(angle, expand=True).save(path, exif=tagged(orientation))

    dataset = load_dataset(own_capture)

    assert_same(dataset.splits["train"], views_of(capture))
    assert not dataset.doubts


def test_poses_for_stored_pixels_leave_them_but_know_which_way_is_up(capture, own_capture):
    def sideways(document):
        document.update(w=room.HEIGHT, h=room.WIDTH)
        for frame in document["frames"]:
            path = own_capture / frame["file_path"]
            Image.open(path).rotate(90, expand=True).save(path, exif=tagged(6))
            pose = np.array(frame["transform_matrix"])[:, [1, 0, 2, 3]] * [-1, 1, 1, 1]
            frame["transform_matrix"] = pose.tolist()

    edit_json(own_capture / FILE, sideways)

    view, clean = views_of(own_capture)[5], views_of(capture)[5]

    assert torch.equal(view.read().rot90(-1), clean.read())
    assert np.allclose(view.camera.rolled(view.quarters).pose, clean.camera.pose)


def test_a_rotation_that_nothing_settles_is_named(capture, own_capture):
    path = own_capture / "images/003.png"
    Image.open(path).rotate(180).save(path, exif=tagged(3))
    assert "003.png" in load_dataset(own_capture).doubts[0]

    edit_json(own_capture / FILE, lambda d: d.update(exif_rotation=True))

    assert_same(views_of(own_capture), views_of(capture))
    assert not load_dataset(own_capture).doubts


@pytest.mark.parametrize(
    "wrong", [lambda pose: pose * [1, -1, -1, 1], np.linalg.inv], ids=["opencv", "inverted"]
)
def test_inspect_warns_of_a_wrong_convention_that_the_images_cannot_identify(
    capture, own_capture, command, wrong
):
    def change(document):
        for frame in document["frames"]:
            frame["transform_matrix"] = wrong(np.array(frame["transform_matrix"])).tolist()

    edit_json(own_capture / FILE, change)
    for name in NAMES:
        Image.new("RGB", (room.WIDTH, room.HEIGHT), "grey").save(own_capture / "images" / name)

    assert "no common view" in command("inspect", own_capture, "--json")["warnings"][0]
    assert not command("inspect", capture, "--json")["warnings"]


def test_cameras_that_face_one_way_share_a_view(tmp_path):
    assert not load_dataset(room.write_dataset(tmp_path, list(room.facing_poses(8)))).doubts


@pytest.mark.parametrize(("place", "binary"), [("sparse/0", True), ("sparse", False)])
def test_colmap_models_give_the_same_views(capture, own_capture, place, binary):
    model = as_colmap(own_capture, place)
    if binary:
        as_binary(model)
    shutil.copy(own_capture / "images/000.png", own_capture / "images/extra.png")

    for path in (own_capture, next(model.glob("images.*")), own_capture / "images/001.png"):
        dataset = load_dataset(path)

        assert_same(dataset.splits["train"], views_of(capture))
        assert [entry.file for entry in dataset.skipped] == ["images/extra.png"]
    assert dataset.splits["train"][0].depths.near == pytest.approx(2.3, abs=0.1)


def test_a_colmap_text_model_as_an_editor_leaves_it(capture, own_capture):
    names = [f"My Photo \u00e9{name}" for name in NAMES]
    for old, new in zip(NAMES, names, strict=True):
        (own_capture / "images" / old).rename(own_capture / "images" / new)
    model = as_colmap(own_capture, names=names)
    (model / "points3D.txt").unlink()
    for path in model.iterdir():
        path.write_text(path.read_text("utf-8").rstrip(), "utf-8-sig", newline="\r\n")

    assert_same(views_of(own_capture), views_of(capture))


@pytest.mark.parametrize("part", ["cameras", "images", "points3D"])
def test_a_colmap_model_that_is_cut_short_is_refused(own_capture, part):
    as_binary(model := as_colmap(own_capture))
    path = model / f"{part}.bin"
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])

    with pytest.raises(InputError, match="not a usable COLMAP model"):
        load_dataset(own_capture)


LENSES = [
    "PINHOLE 80 60 70 72 38 33",
    "SIMPLE_RADIAL 160 120 140 80 60 -0.2",
    "RADIAL 80 60 70 40 30 -0.3 0.1",
    "OPENCV 80 60 70 71 41 29 0.1 -0.05 0.01 -0.02",
    "FULL_OPENCV 80 60 70 71 41 29 0.3 -0.05 0.01 -0.02 0.01 0.5 0.02 0.01",
    "FULL_OPENCV 80 60 50 50 40 30 4.1 2.2 0.001 -0.002 0.1 4.5 3.7 0.6",
    "OPENCV_FISHEYE 80 60 38 39 41 29 0.05 -0.01 0.004 -0.001",
    "SIMPLE_RADIAL_FISHEYE 80 60 40 40 30 0.05",
    "RADIAL_FISHEYE 80 60 40 40 30 0.05 -0.01",
    "THIN_PRISM_FISHEYE 80 60 40 41 40 30 0.05 -0.01 0.01 -0.005 0.002 0.001 0.006 -0.004",
    "RAD_TAN_THIN_PRISM_FISHEYE 80 60 40 40 40 30 0.05 -0.01 0 0 0 0 0.002 -0.001 0.001 0 0 0",
    "FOV 80 60 50 50 40 30 0.9",
    "SIMPLE_DIVISION 80 60 70 40 30 -0.15",
    "DIVISION 80 60 70 71 40 30 0.1",
    "SIMPLE_FISHEYE 80 60 40 40 30",
    "FISHEYE 80 60 40 41 40 30",
    "EUCM 80 60 45 45 40 30 0.6 1.1",
    "EQUIRECTANGULAR 80 60 80 60",
]


def test_every_colmap_lens_casts_the_rays_that_colmap_does(own_capture):
    model = pycolmap.Reconstruction(as_colmap(own_capture, lenses=LENSES))
    views = views_of(own_capture)[: len(LENSES)]
    pixels = torch.tensor([[0.0, 0], [79, 59], [39, 29], [10, 45], [70, 3]])
    mixed = CameraBatch.of([view.camera for view in views], CPU)

    for index, view in enumerate(views):
        camera, pose = model.cameras[index + 1], np.array(view.camera.pose)
        cones = mixed[torch.full((5,), index)].cast(pixels, near=0)
        theirs = camera.cam_ray_from_img((pixels.double().numpy() + 0.5) * camera.width / 80)

        ours = torch.nn.functional.normalize(cones.directions).numpy() @ pose[:, :3] * [1, -1, -1]
        assert ours == pytest.approx(theirs, abs=1e-3), LENSES[index]


def test_llff_gives_the_same_views(tmp_path):
    cameras = list(room.facing_poses(8))
    clean = views_of(room.write_dataset(tmp_path / "clean", cameras))
    folder = room.write_llff(tmp_path / "llff", cameras)
    (folder / "images_2/._image000.png").write_bytes(b"\0")

    assert_same(views_of(folder / "poses_bounds.npy"), clean)
    (folder / "images_2/image003.png").unlink()
    with pytest.raises(InputError, match="8 poses, but images_2 has 7"):
        load_dataset(folder)


@pytest.mark.parametrize("rows", [np.zeros((8, 15)), np.array([{"pickled": 1}]), None])
def test_a_foreign_llff_file_is_refused(tmp_path, rows):
    (tmp_path / "poses_bounds.npy").touch()
    if rows is not None:
        np.save(tmp_path / "poses_bounds.npy", rows)

    with pytest.raises(InputError, match=r"poses_bounds\.npy"):
        load_dataset(tmp_path)


def test_large_photos_train_at_a_size_that_fits(capture, monkeypatch):
    def scales(**changes):
        return plan.make_plan(capture, CPU, None, changes=changes).training.scales

    assert scales() == (1, 2, 4, 8)
    monkeypatch.setattr(plan, "_ALL_MEGAPIXELS", 32 * 80 * 60 / 1e6 / 5)

    assert scales() == (4, 8, 16, 32)
    assert scales(scales="1,2") == (1, 2)


def test_nothing_is_written_into_the_dataset(own_capture, command, monkeypatch):
    before = set(own_capture.rglob("*"))
    monkeypatch.chdir(own_capture)

    command("train", ".", "--steps", 1)

    assert set(own_capture.rglob("*")) == before
    assert (own_capture.parent / "runs/room/run.json").is_file()


@pytest.mark.parametrize("missing", ["images/right/", "/elsewhere/right/"])
def test_a_missing_folder_does_not_borrow_anothers_photos(own_capture, missing):
    def add(document):
        extra = [
            frame | {"file_path": missing + NAMES[i]}
            for i, frame in enumerate(document["frames"][:4])
        ]
        document["frames"] += extra
        document["frames"][9]["mask_path"] = "/elsewhere/masks/009.png"

    edit_json(own_capture / FILE, add)

    dataset = load_dataset(own_capture)

    assert (len(dataset.splits["train"]), len(dataset.skipped)) == (31, 5)


def test_held_out_photos_stay_so_when_their_folder_is_renamed(own_capture):
    names = load_dataset(own_capture, holdout=8).set_aside
    (own_capture / "images").rename(own_capture / "Images_2")

    held_out = load_dataset(own_capture).holding_out(names).held_out

    assert [view.photo.name for view in held_out] == NAMES[::8]


def test_a_colmap_text_model_written_by_hand(own_capture):
    model = as_colmap(own_capture, "Sparse/1")
    lines = (model / "images.txt").read_text().splitlines()[1::2]
    lines[3] = " ".join(["4", "nan", *lines[3].split()[2:]])
    (model / "images.txt").write_text("\n".join(lines))
    (model / "points3D.txt").write_text("")

    dataset = load_dataset(own_capture)

    assert len(dataset.splits["train"]) == 31
    assert [entry.file for entry in dataset.skipped] == ["images/003.png"]
