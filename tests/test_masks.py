"""Masks and alpha channels, as other tools store them."""

import numpy as np
import pytest
from PIL import Image

from engine.data.formats import detect
from engine.data.loading import load_dataset, reading
from engine.errors import InputError
from engine.jobs import finish
from engine.settings import TrainingSettings
from tests import room
from tests.helpers import edit_json, train

NAMES = [f"{index:03d}" for index in range(32)]


def make_hidden(index):
    """Return a rectangle that moves from image to image."""
    hidden = np.zeros((room.HEIGHT, room.WIDTH), bool)
    hidden[16:32, 8 + 8 * (index % 6) : 24 + 8 * (index % 6)] = True
    return hidden


def encode_grey(used):
    return Image.fromarray(used.astype(np.uint8) * 255)


def encode_palette(used):
    image = Image.fromarray(used.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


def encode_alpha(used):
    return Image.fromarray(np.dstack([0 * used] * 3 + [255 * used]).astype(np.uint8))


def write_masks(directory, pattern, encode=encode_grey):
    for index, name in enumerate(NAMES):
        path = directory / pattern.format(name)
        path.parent.mkdir(exist_ok=True)
        encode(~make_hidden(index)).save(path)


def load_with(path, **settings):
    return finish(reading(detect(path), TrainingSettings(**settings)))


def assert_hides_rectangles(dataset, is_inverted=False):
    views = dataset.splits["train"]
    assert len(views) == len(NAMES) and not dataset.skipped
    for index, view in enumerate(views):
        assert np.array_equal(view.load().ignored, make_hidden(index) != is_inverted)


def set_alpha(directory, make_transparent):
    for index, name in enumerate(NAMES):
        image = Image.open(path := directory / f"images/{name}.png")
        image.putalpha(encode_grey(~make_transparent(index)))
        image.save(path)


@pytest.mark.parametrize(
    "pattern",
    [
        "masks/{}.png.png",
        "masks/{}.png",
        "Mask/{}.jpg",
        "fg_masks/{}.png",
        "mask images/{}.png",
        "images/.mask/{}.png.mask.png",
        "masks/{}_mask.png",
        "images/masks/{}.png",
        "images/{}.png.png",
        "images/{}_mask.png",
        "images/{}.mask.png",
    ],
)
@pytest.mark.parametrize("is_colmap", [False, True])
def test_masks_are_found_by_name(own_capture, pattern, is_colmap):
    if is_colmap:
        (own_capture / "transforms.json").unlink()
        names = [f"{name}.png" for name in NAMES]
        room.write_colmap(own_capture / "sparse/0", names, list(room.poses(32)))
    write_masks(own_capture, pattern)

    assert_hides_rectangles(load_dataset(own_capture))


@pytest.mark.parametrize(
    "encode",
    [
        encode_alpha,
        encode_palette,
        Image.fromarray,
        lambda used: Image.fromarray(used.astype(np.uint8)),
        lambda used: Image.fromarray(used.astype(np.uint16) * 65535),
        lambda used: Image.fromarray((used[..., None] * [0, 0, 255]).astype(np.uint8)),
        lambda used: encode_grey(used).convert("RGBA"),
        lambda used: encode_grey(used).resize((20, 15), Image.NEAREST),
    ],
    ids=["alpha", "palette", "1-bit", "labels", "16-bit", "blue", "opaque", "quarter size"],
)
def test_every_encoding_gives_the_same_mask(own_capture, encode):
    write_masks(own_capture, "masks/{}.png", encode)

    assert_hides_rectangles(load_dataset(own_capture))


def test_masks_can_be_inverted_or_disabled(own_capture):
    write_masks(own_capture, "masks/{}.png")

    assert_hides_rectangles(load_with(own_capture, masks="inverted"), is_inverted=True)
    assert load_with(own_capture, masks="none").splits["train"][0].load().ignored is None


def test_opaque_masks_among_transparent_ones_use_their_brightness(own_capture):
    write_masks(own_capture, "masks/{}.png", lambda used: encode_grey(used).convert("RGBA"))
    encode_alpha(~make_hidden(0)).save(own_capture / "masks/000.png")

    assert_hides_rectangles(load_dataset(own_capture))


def test_discovered_mask_of_another_shape_is_refused_unless_masks_are_off(own_capture):
    write_masks(own_capture, "masks/{}.png", lambda used: encode_grey(used).resize((64, 64)))

    with pytest.raises(InputError, match=r"000\.png.*64x64.*masks=none"):
        load_dataset(own_capture)
    for setting in ("none", "stated"):
        views = load_with(own_capture, masks=setting).splits["train"]
        assert [view.mask for view in views] == [None] * 32


def test_image_is_not_its_own_mask(own_capture):
    (own_capture / "images").rename(own_capture / "mask")
    path = own_capture / "transforms.json"
    path.write_text(path.read_text().replace("images/", "mask/"))

    dataset = load_dataset(own_capture)

    assert dataset.splits["train"][0].mask is None and not dataset.doubts


@pytest.mark.parametrize("pattern", ["masks/segment_{}.png", "sky_masks/{}.png"])
def test_mask_directory_that_is_not_used_gives_a_warning(own_capture, pattern):
    write_masks(own_capture, pattern)

    (warning,) = load_dataset(own_capture).doubts

    assert "no mask is used" in warning and "000.png.png" in warning


def test_masks_that_hide_everything_are_refused_before_training(own_capture, tmp_path):
    write_masks(own_capture, "masks/{}.png", lambda used: encode_grey(0 * used))

    with pytest.raises(InputError, match=r"[Mm]asks"):
        train(own_capture, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def make_corners(_):
    y, x = np.mgrid[: room.HEIGHT, : room.WIDTH] + 0.5
    return np.hypot(x - room.WIDTH / 2, y - room.HEIGHT / 2) > 44


def make_circle(_):
    y, x = np.mgrid[: room.HEIGHT, : room.WIDTH] + 0.5
    return np.hypot(x - room.WIDTH / 2, y - room.HEIGHT / 2) > 36


@pytest.mark.parametrize("make_transparent", [make_hidden, make_corners, make_circle])
def test_transparent_pixels_of_a_capture_are_ignored(own_capture, make_transparent):
    set_alpha(own_capture, make_transparent)

    dataset = load_dataset(own_capture)

    assert dataset.alpha == "ignore" and "--alpha empty" in " ".join(dataset.notes)
    image = dataset.splits["train"][3].load()
    assert np.array_equal(image.ignored, make_transparent(3))
    assert (image.pixels[..., 3] == 1).all()


def test_alpha_option_overrides_the_choice_and_is_recorded(dataset, command, tmp_path):
    assert command("inspect", dataset, "--json")["alpha"] == "empty"
    assert command("inspect", dataset, "--alpha", "ignore", "--json")["alpha"] == "ignore"

    chosen, forced = (
        train(dataset, tmp_path / alpha, steps=1, alpha=alpha).record
        for alpha in ("auto", "ignore")
    )

    assert (chosen.training.alpha, chosen.scene.has_alpha) == ("empty", True)
    assert (forced.training.alpha, forced.scene.has_alpha) == ("ignore", False)


def test_masks_that_repeat_an_objects_alpha_are_not_used(own_dataset):
    (own_dataset / "train/masks").mkdir()
    for path in (own_dataset / "train").glob("*.png"):
        Image.open(path).getchannel("A").save(own_dataset / "train/masks" / path.name)

    assert load_dataset(own_dataset).splits["train"][0].load().ignored is None


def test_fisheye_crop_radius_hides_the_pixels_outside_it(own_capture):
    keys = {"camera_model": "OPENCV_FISHEYE", "fisheye_crop_radius": 36}
    edit_json(own_capture / "transforms.json", lambda document: document.update(keys))

    ignored = load_dataset(own_capture).splits["train"][0].load().ignored

    assert np.array_equal(ignored, make_circle(0))
