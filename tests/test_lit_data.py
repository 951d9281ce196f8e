"""Lights in files: our own form, other people's, and what people get wrong."""

import json
import os
import re
import shutil

import numpy as np
import pytest
import torch

from engine.data import images
from engine.data.loading import load_dataset
from engine.errors import InputError
from engine.lighting import maps
from engine.lighting.lights import AmbientLight, MapLight, PointLight
from engine.lighting.rigs import read_rig, write_rig
from tests import lit
from tests.helpers import edit_json

LAMP = {"type": "point", "position": [1, 2, 3], "intensity": [4, 5, 6]}


@pytest.fixture
def own(lit_dataset, tmp_path):
    return shutil.copytree(lit_dataset, tmp_path / "lit")


def set_frame(folder, split, index, **keys):
    def change(document):
        document["frames"][index].pop("lights")
        document["frames"][index].update(keys)

    edit_json(folder / f"transforms_{split}.json", change)


def test_every_kind_of_light_is_read(own):
    lit.write_map(own / "sky.hdr")
    sky = {"type": "envmap", "file_path": ".\\sky.hdr", "rotation_degrees": -30}
    set_frame(own, "train", 1, lights=[LAMP, {"type": "Ambient", "radiance": 0.5}, sky])

    dataset = load_dataset(own)

    assert dataset.has_lights
    assert dataset.splits["train"][1].lights == (
        PointLight(position=(1, 2, 3), intensity=(4, 5, 6)),
        AmbientLight(radiance=(0.5, 0.5, 0.5)),
        maps.checked(MapLight(file_path=(own / "sky.hdr").resolve(), rotation_degrees=-30)),
    )


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize(
    ("lights", "words"),
    [
        ([{"type": "spot"}], "'spot'"),
        ([LAMP, LAMP | {"intensity": [1, -1, 1]}], "light 1: point.intensity"),
        ([LAMP | {"position": [0, float("nan"), 0]}], "position"),
        ([{"type": "ambient", "radiance": float("inf")}], "radiance"),
        ([{"type": "envmap", "file_path": "gone.hdr"}], "gone.hdr cannot be read"),
        ([{"type": "envmap", "file_path": "train/r_0.exr", "rotation": 9}], "rotation"),
        ([{"type": "envmap", "file_path": "transforms_train.json"}], "neither .hdr nor .exr"),
        ([{"type": "envmap"}], "file_path or a preset"),
        (LAMP, "not a list"),
        ([LAMP] * 65, "limit of 64"),
    ],
)
def test_a_bad_light_is_refused_with_its_frame_named(own, split, lights, words):
    set_frame(own, split, 2, lights=lights)

    with pytest.raises(InputError, match=rf"frame 2 \({split}/r_2.exr\).*{re.escape(words)}"):
        load_dataset(own)


def test_a_bad_light_in_another_split_stops_only_that_split(own):
    set_frame(own, "test", 0, lights=[{"type": "envmap", "file_path": "gone.hdr"}])
    (own / "transforms_test.json").rename(own / "transforms_env.json")

    dataset = load_dataset(own)

    with pytest.raises(InputError, match=r"frame 0 .*gone\.hdr"):
        dataset.split("env")


@pytest.mark.parametrize(
    "content", [b"", b"#?RADIANCE\n\n-Y 8 +X 16\n\x02", b"#?RADIANCE\n\n-Y 90000 +X 180000\n"]
)
@pytest.mark.parametrize("name", ["sky.hdr", "sky.exr"])
def test_a_damaged_or_huge_map_is_refused(tmp_path, content, name):
    (tmp_path / name).write_bytes(content)

    with pytest.raises(ValueError, match="cannot be read"):
        maps.checked(MapLight(file_path=tmp_path / name))


def test_a_map_outlasts_its_file_and_is_another_light_once_rewritten(tmp_path):
    path, up = tmp_path / "sky.exr", torch.tensor([[0.0, 0.0, 1.0]])
    lit.write_map(path, sky=(1e5, 1, 1))
    os.utime(path, (0, 1))
    first = maps.checked(MapLight(file_path=path))
    path.unlink()
    assert float(maps.radiance((first,), up, 0.01).max()) == pytest.approx(1e5)

    lit.write_map(path, rows=5, sky=(2, 2, 2))
    second = maps.checked(first)

    assert second != first
    assert maps.radiance((second,) * 5, up, 0.01).numpy() == pytest.approx(10)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"light_loc": [1, 2, 3], "light_weights": 7}, [((1, 2, 3), (7, 7, 7))]),
        ({"light_loc": [[1, 2, 3, 1]], "light_weights": [[4, 5, 6, 1]]}, [((1, 2, 3), (4, 5, 6))]),
        (
            {"light_loc": [[1, 2, 3], [0, 0, 9]], "light_weights": [4, 5]},
            [((1, 2, 3), (4, 4, 4)), ((0, 0, 9), (5, 5, 5))],
        ),
        ({"pl_pos": [1, 2, 3], "pl_intensity": [4, 5, 6]}, [((1, 2, 3), (4, 5, 6))]),
    ],
)
def test_other_layouts_give_point_lights(own, keys, expected):
    set_frame(own, "train", 0, **keys)

    lights = load_dataset(own).splits["train"][0].lights

    assert [(light.position, light.intensity) for light in lights] == expected


@pytest.mark.parametrize("weights", [[1, 2], "bright", [[1], [1, 2]], {}])
def test_weights_that_fit_no_lights_are_refused(own, weights):
    set_frame(own, "train", 0, light_loc=[1, 2, 3], light_weights=weights)

    with pytest.raises(InputError, match=r"frame 0 .*light_weights"):
        load_dataset(own)


def test_nrhints_extension_and_intrinsics_are_followed(own):
    lit.write_photo(own / "train/r_0.png", np.zeros((4, 4, 4)), 8)
    set_frame(own, "train", 0, file_path="train/r_0", file_ext=".exr", pl_pos=[0, 0, 4])
    edit_json(own / "transforms_train.json", lambda d: d.update(camera_intrinsics=[20, 22, 70, 71]))

    view = load_dataset(own).splits["train"][0]

    assert (view.photo.name, view.camera.centre, view.camera.focal) == (
        "r_0.exr",
        (20, 22),
        (70, 71),
    )


def test_nervs_conditions_share_the_test_views_beside_them(own):
    (own / "train_point").mkdir()
    for name in ("train", "transforms_train.json"):
        (own / name).rename(own / "train_point" / name)

    for path in (own, own / "train_point"):
        assert {name: len(views) for name, views in load_dataset(path).splits.items()} == {
            "train": 40,
            "test": 3,
        }
    shutil.copytree(own / "train_point", own / "train_ambient")
    with pytest.raises(InputError, match="train_ambient, train_point"):
        load_dataset(own)


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 6e-3), (16, 3e-5)])
def test_srgb_photos_come_back_in_linear_light(tmp_path, bits, tolerance):
    pixels = lit.photo(lit.look_at((2, -2, 2)), [lit.lamp((1, -1, 4), (20, 20, 20))])
    lit.write_photo(tmp_path / "photo.png", pixels, bits)

    read = images.read(tmp_path / "photo.png", linear=True)

    torch.testing.assert_close(read.double(), torch.from_numpy(pixels), atol=tolerance, rtol=0)


def test_a_saved_rig_comes_back_whole_even_when_moved_with_its_map(tmp_path):
    (tmp_path / "a").mkdir()
    lit.write_map(tmp_path / 'a/"é" sky.hdr')
    fixed = (
        PointLight(position=(0.1, 1e-9, -3), intensity=1 / 3),
        MapLight(preset="noon", scale=2),
    )
    write_rig(tmp_path / "a/rig.json", (*fixed, MapLight(file_path=tmp_path / 'a/"é" sky.hdr')))
    (tmp_path / "a").rename(tmp_path / "b")

    rig = read_rig(tmp_path / "b/rig.json")

    assert rig == (*fixed, maps.checked(MapLight(file_path=tmp_path / 'b/"é" sky.hdr')))
    assert isinstance(json.loads((tmp_path / "b/rig.json").read_text()), list)
    with pytest.raises(InputError, match="exists"):
        write_rig(tmp_path / "b/rig.json", ())
    assert read_rig(tmp_path / "b/rig.json") == rig


def test_a_rig_may_be_a_frame_with_its_lights(tmp_path):
    (tmp_path / "rig.json").write_text(json.dumps({"lights": [LAMP]}), encoding="utf-8-sig")

    assert read_rig(tmp_path / "rig.json")[0].intensity == (4, 5, 6)
