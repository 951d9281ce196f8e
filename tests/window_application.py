"""Paths, the crop box, exports and switching runs, in a window of a process of their own."""

import json
import os
import shutil
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import pytest

from app.window.launch import launch_on
from app.window.preferences import read_preferences
from engine import keepsakes, runs
from tests import balls
from tests.driver import MARKS, SIDEBAR, grab, window_on
from tests.helpers import CPU
from tests.test_exports import read_video

pytestmark = MARKS


@pytest.fixture(scope="module")
def driver(request, screen, tmp_path_factory):
    """The tests follow on from each other, as a day's work would."""
    run = os.environ.get("RUN") or request.getfixturevalue("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("window"))
        with window_on(shutil.copytree(run, "runs/first")) as driver:
            driver.until(lambda: driver.window.store and driver.window.store.photos)
            driver.do("mousemove 800 300", "key 3")
            driver.final()
            yield driver


def switched(driver, act):
    serial = driver.status.run.serial
    act()
    driver.until(lambda: driver.window.desk.run.serial > serial)


def test_help_lists_the_controls(driver):
    driver.do("key F1")
    assert driver.dpg.is_item_visible(driver.find("Orbit around that point"))
    driver.do("key Escape")
    assert not driver.dpg.is_item_shown("help")


def test_a_double_click_moves_the_orbits_centre_to_the_surface(driver):
    before = driver.view.orbit

    driver.do("mousemove 760 380", "click --repeat 2 --delay 30 1")

    after = driver.until(lambda: driver.view.orbit != before and driver.view.orbit)
    assert min(abs(np.linalg.norm(after.target - c) - r) for c, r in balls.BALLS) < 0.06
    assert np.array(after.pose())[:, 3] == pytest.approx(np.array(before.pose())[:, 3])
    assert driver.view.probe is None


def test_a_slow_picture_is_warped_to_follow_the_camera(driver):
    driver.do("key r", "key 1")
    sharp, picture = driver.final(), driver.window.viewport.picture
    driver.window.worker.show = lambda *_: None  # so that only the shader can answer

    driver.do("key Left")
    driver.until(
        lambda: picture.canvas.camera == driver.window.desk.request.camera and not picture.settling
    )
    shown = grab()[100:700, SIDEBAR:1280].astype(int)
    del driver.window.worker.show

    true = driver.final()[100:700]
    assert np.abs(shown - true).mean() < 0.4 * np.abs(sharp[100:700].astype(int) - true).mean()
    driver.do("key 3")


def test_keyframes_are_added_dragged_reordered_played_and_deleted(driver):
    editor, timeline, yaws = driver.window.store.path, driver.window.desk.timeline, []
    for _ in range(3):
        driver.do("mousemove 800 300", "key Left", "key k")
        yaws.append(driver.view.orbit.yaw)

    def order():
        return [yaws.index(each.shot.orbit.yaw) for each in editor.path.keyframes]

    def go_to(seconds):
        left, top = driver.dpg.get_item_rect_min("track")
        driver.do(
            f"mousemove {round(left + timeline.place_of(seconds, editor.path))} {int(top) + 16}"
        )

    driver.click("earlier key")
    assert order() == [0, 2, 1]
    go_to(0)
    driver.do("mousedown 1")
    go_to(3)
    driver.do("mouseup 1")
    assert order() == [2, 0, 1]
    driver.click("delete key")
    assert order() == [2, 1]
    driver.click("undo key")
    driver.click("play")
    driver.until(lambda: not editor.playing)
    assert (order(), driver.view.orbit.yaw) == ([2, 0, 1], pytest.approx(yaws[1]))


def test_a_preset_renders_to_a_video(driver):
    driver.choose("preset", 0)
    driver.click("render path")
    driver.dpg.set_value("export size", (64, 48))
    driver.dpg.set_value("export fps", 1)

    driver.click("path button")

    driver.until(lambda: driver.find("Saved exports"))
    assert read_video("exports/first-001.mp4")[0].shape == (6, 48, 64, 3)


def test_a_handle_crops_the_picture_and_a_still_and_is_saved_with_the_run(driver):
    driver.do("mousemove 800 300", "key t", "key r", "key x")
    before, crop = driver.final(), driver.view.crop
    x, y = driver.window.desk.tools.crop_box.places[5].round().astype(int)

    driver.do(
        f"mousemove {SIDEBAR + x} {y}",
        "mousedown 1",
        f"mousemove {SIDEBAR + x} {y + 200}",
        "mouseup 1",
    )

    assert driver.view.crop.sides[2] < 0.7 * crop.sides[2]
    assert driver.view.crop.corners()[:, 2].min() == pytest.approx(crop.corners()[:, 2].min())
    picture = driver.final()
    assert np.abs(picture.astype(int) - before).mean() > 2
    driver.until(lambda: keepsakes.read_crop(Path("runs/first")) == driver.view.crop)
    driver.pick("Export", "Still")
    driver.dpg.set_value("export size", (960, 800))
    driver.do("key Return")
    driver.until(lambda: driver.find("first-001.png."))
    assert (iio.imread("exports/first-001.png")[::4, ::4] == picture).all()


def test_an_export_never_replaces_a_file(driver):
    driver.pick("Export", "Still")
    driver.answer("exports/first-001.png")

    assert "exists already" in driver.dpg.get_value("path problem")
    driver.do("key Escape")


def test_save_as_goes_on_in_a_copy_and_a_recent_run_comes_back_as_it_was_left(driver):
    left, path = driver.view, driver.window.store.path.path
    driver.do("key ctrl+shift+s")
    driver.answer("runs/copy")
    driver.until(lambda: driver.status.run.folder == Path("runs/copy"))
    driver.do("mousemove 800 300", "key Left", "key 2")
    recent = read_preferences().recent.index(str(Path("runs/first").resolve()))

    switched(driver, lambda: driver.pick("File", "Open recent", recent))

    assert driver.status.run.folder.name == "first"
    assert (driver.view.orbit, driver.view.crop, driver.view.scale) == (left.orbit, left.crop, 4)
    assert driver.window.store.path.path.times() == path.times()
    assert json.loads(Path("runs/copy/view.json").read_text())["scale"] == 2
    assert runs.read_record(Path("runs/copy")).step == 300


def test_one_click_makes_the_run_relightable_under_its_recovered_light(driver):
    first = driver.status.run.folder

    switched(driver, lambda: driver.click("make relightable"))
    driver.until(lambda: driver.status.run.step > 60)  # by when its normals face outwards
    driver.do("mousemove 800 300", "key space")
    assert [light.preset for light in driver.view.staging.lights] == ["own"]
    before = driver.final()
    driver.click("add light")

    assert driver.status.run.folder.name == "first-relightable"
    assert driver.final().mean() > before.mean()
    driver.click("export light")
    driver.do("key Return")
    driver.until(Path("exports/first-relightable-001.hdr").exists)
    switched(driver, lambda: driver.window.open(launch_on(first, CPU)))


def test_restarting_and_switching_model_keep_the_view_and_the_old_run(driver):
    view, settings = driver.view, driver.status.run.record.settings

    switched(driver, lambda: driver.pick("Model", "Restart training"))
    assert (driver.status.run.folder.name, driver.status.run.record.settings) == ("balls", settings)
    driver.until(lambda: driver.status.run.step)
    switched(driver, lambda: driver.pick("Model", "mipnerf"))

    assert (driver.status.run.model, driver.status.training) == ("mipnerf", True)
    assert (driver.view.orbit, driver.view.crop) == (view.orbit, view.crop)
    assert runs.read_record(Path("runs/balls")).step > 0
    assert runs.read_record(Path("runs/first")).step == 300


def test_opening_explains_a_wrong_path_and_browses_to_a_right_one(driver):
    driver.do("key ctrl+o")
    driver.answer("runs")
    assert "neither a dataset nor a run" in driver.dpg.get_value("path problem")
    row = driver.dpg.get_item_configuration("path entries")["items"].index(f"copy{os.sep}")
    left, top = driver.dpg.get_item_rect_min("path entries")

    driver.do(f"mousemove {int(left) + 40} {int(top) + 12 + 22 * row}", "click 1")
    switched(driver, lambda: driver.click("path button"))

    assert driver.status.run.folder == Path("runs/copy")
    assert driver.final().std() > 10
