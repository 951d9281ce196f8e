"""The real window under Xvfb, driven with xdotool and checked on the screen."""

import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from engine import runs
from engine.jobs import finish
from engine.models.mipgrid import MipGrid
from tests.driver import MARKS, SIDEBAR, grab, window_on
from tests.helpers import MAIN, ROOT, starting, wait_for

pytestmark = MARKS


@pytest.fixture(scope="module")
def opened(screen, run, dataset, tmp_path_factory):
    """One window for all the tests: it starts a new run, and is told to resume the last."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("window"))
        shutil.copytree(run, "runs/balls")
        with window_on(dataset, "--set", "rays=512") as driver:
            driver.until(lambda: driver.status.run and driver.status.run.step)
            driver.first_folder = driver.status.run.folder
            # The worker's status can be ahead of the frame that was drawn.
            offer = driver.until(lambda: driver.find("Resume that instead"))
            driver.do("mousemove 800 400")
            driver.click(offer)
            driver.until(lambda: driver.status.training and driver.status.run.step > 300)
            driver.until(lambda: not driver.find("Training on"))  # it would cover the picture
            yield driver


@pytest.fixture
def driver(opened):
    opened.window.worker.pause()
    opened.until(lambda: not opened.status.training)
    opened.window.store.reset_camera()
    opened.window.store.view = type(opened.view)(opened.view.orbit)
    opened.do("mousemove 800 400")
    return opened


def test_the_offer_switches_from_the_new_run_to_the_last(driver):
    assert (driver.first_folder.name, driver.status.run.folder.name) == ("balls-2", "balls")
    assert not driver.first_folder.exists()


@pytest.mark.parametrize(("button", "scale"), [("scale 1", 1), ("scale 8", 8)])
def test_the_screen_shows_the_engines_pixels_exactly(driver, button, scale):
    driver.click(button)
    driver.do("mousemove 800 400")

    picture = driver.final()

    assert picture.shape == (800 // scale, 960 // scale, 3)
    assert picture.std() > 10
    expected = picture.repeat(scale, axis=0).repeat(scale, axis=1)
    assert (grab()[100:700, SIDEBAR:1280] == expected[100:700]).all()


def test_keys_fly_and_in_flight_a_drag_turns_on_the_spot(driver):
    def place():
        return np.array(driver.view.orbit.pose())[:, 3]

    right, _, back, _ = np.array(driver.view.orbit.pose()).T
    for key, way in (("w", -back), ("d", right), ("z", -np.array(driver.view.orbit.up))):
        start = place()
        driver.do(f"keydown {key}", f"keyup {key}")
        assert (place() - start) / np.linalg.norm(place() - start) == pytest.approx(way, abs=1e-6)
    start, yaw = place(), driver.view.orbit.yaw

    driver.do("key ctrl+s", "key f")
    driver.until(lambda: driver.view.flying)
    driver.drag(1, 120, 0)

    assert place() == pytest.approx(start)
    assert driver.view.orbit.yaw < yaw
    assert "to look" in driver.dpg.get_value("hint")


def test_the_mouse_orbits_pans_and_zooms(driver):
    home, before = driver.view.orbit, driver.final()

    driver.drag(1, 120, 20)
    turned = driver.view.orbit
    driver.drag(3, 80, 0)
    panned = driver.view.orbit
    driver.do("click 4", "click 4")

    assert turned.yaw < home.yaw
    assert turned.pitch > home.pitch
    assert turned.target == home.target != panned.target
    assert panned.yaw == turned.yaw
    assert driver.view.orbit.distance == pytest.approx(home.distance / 1.15**2)
    assert np.abs(driver.final().astype(int) - before).mean() > 5
    driver.click("reset")
    assert driver.view.orbit == home


def test_the_keys_do_the_same(driver):
    home = driver.view.orbit

    driver.do("key Left", "key equal", "key Prior", "key minus", "key 3")
    moved = driver.view
    driver.do("keydown shift", "key Up", "keyup shift")
    panned = driver.view.orbit
    driver.do("key r")

    assert moved.orbit.yaw > home.yaw
    assert moved.orbit.distance == pytest.approx(home.distance / 1.15)
    assert moved.scale == 4
    assert panned.target != home.target
    assert driver.view.orbit == home


def test_the_panels_edit_the_view_and_leave_the_orbit_alone(driver):
    home = driver.view.orbit

    driver.click("distance", across=0.8)
    driver.click("field of view", across=0.1)
    driver.click("cone", across=0.99)
    driver.choose("buffer", 1)
    driver.choose("backdrop", 2)

    view = driver.view
    assert view.orbit.distance > 4 * home.distance
    assert view.orbit.field_of_view < 20
    assert (view.orbit.yaw, view.cone, view.buffer) == (home.yaw, 8, "depth")
    assert driver.final()[0, 0].tolist() == [0, 0, 0]


def test_a_split_view_shows_each_side_exactly_and_its_divider_drags(driver):
    driver.do("key 4", *["key minus"] * 8)
    home = driver.view.orbit
    driver.click("split")

    driver.drag(1, -30, 0)  # from the divider

    cones, rays = driver.sides()
    screen = grab()[100:380, SIDEBAR:1280]
    assert driver.view.orbit == home
    assert (cones != rays)[100:380, 455:480].any()
    assert (screen[:, :445] == cones[100:380, :445]).all()
    assert (screen[:, 455:] == rays[100:380, 455:]).all()
    scores = [
        float(re.search(r"([\d.]+) dB against the reference .64", driver.label(i))[1])
        for i in (0, 1)
    ]
    assert scores[0] > scores[1]
    driver.click("errors")
    assert not driver.sides()[1][0, 0].any()


def test_the_loupe_shows_whole_pixels_around_the_pointer(driver):
    driver.click("loupe")
    driver.do("mousemove 700 300")
    picture = driver.final()

    def shown():
        return grab()[322 : 322 + 180, 610 : 610 + 180][6::12, 6::12]

    expected = picture[293:308, 373:388]
    assert expected.std() > 1
    driver.until(lambda: (shown() == expected).all())


def test_the_photo_side_goes_to_a_camera_and_leaving_it_says_so(driver):
    driver.choose("right", 3)
    driver.choose("against", 1)
    first = driver.view.photo
    driver.do("mousemove 800 400", "key period", "key period", "key comma")

    driver.until(lambda: "against the photo" in driver.label(0))
    driver.final()
    photos = driver.window.store.photos
    assert photos.index(driver.view.photo) == (photos.index(first) + 1) % 33
    assert driver.label(1) == f"Photo {driver.view.photo.photo.name}"
    assert float(driver.label(0).split()[1]) > 27
    driver.do("key Left")
    driver.until(lambda: "No photo from here" in driver.label(1))


def test_cameras_are_drawn_and_a_click_goes_to_one(driver):
    driver.click("cameras")
    driver.final()
    strokes = driver.dpg.get_item_children("cameras layer", 2)
    assert len(strokes) == 33
    points = [np.array(driver.dpg.get_item_configuration(s)["points"])[:, :2] for s in strokes]
    index = int(np.argmin([np.linalg.norm(p.mean(axis=0) - (480, 400)) for p in points]))
    x, y = points[index].mean(axis=0).round().astype(int)

    driver.do(f"mousemove {SIDEBAR + x} {y}", "click 1")

    assert driver.view.photo == driver.window.store.photos[index]
    driver.click("photo", across=0.99)
    assert driver.view.photo.photo.parent.name == "test"


def test_a_clicked_pixels_cone_follows_the_slider(driver):
    home, worker = driver.view.orbit, driver.window.worker
    driver.do("key 4", "mousemove 790 390", "click 1")
    before = driver.until(
        lambda: worker.probed and worker.probed.request.pixel == (58, 48) and worker.probed
    )

    driver.click("cone", across=0.99)
    driver.until(lambda: "Cone 8" in driver.dpg.get_value("cone title"))
    assert "sub-cones" in driver.dpg.get_value("cone facts")
    driver.click("divide")
    driver.until(lambda: "sub-cones" not in driver.dpg.get_value("cone facts"))

    assert driver.view.orbit == home
    assert worker.probed.cone.across.mean() > 4 * before.cone.across.mean()
    assert sum(worker.probed.cone.bands[0].gains) < sum(before.cone.bands[0].gains)
    driver.click("close cone")
    assert not driver.dpg.is_item_shown("cone card")


def test_the_dolly_can_keep_the_objects_size_while_its_pixels_grow(driver):
    def covered(picture):
        return (np.abs(picture.astype(int) - picture[0, 0]).sum(axis=-1) > 60).mean()

    near = driver.final()
    driver.click("keep_size")
    driver.click("distance", across=0.99)

    far = driver.final()

    assert driver.view.orbit.distance == pytest.approx(16 * driver.status.run.scene.distance)
    assert far.shape == (50, 60, 3)
    assert covered(far) == pytest.approx(covered(near), rel=0.15)


def test_the_automatic_orbit_measures_shimmer_until_the_user_takes_over(driver):
    home = driver.view.orbit

    driver.do("key 4", "key v", "key o")

    driver.until(lambda: driver.view.turn > 4 and "shimmer" in driver.label(1))
    assert driver.view.orbit.yaw > home.yaw
    assert driver.dpg.get_value("badge").startswith("Final")
    driver.do("mousemove 600 300", "mousedown 1", "mousemove 620 300", "mouseup 1")
    assert driver.view.turn is None


def test_a_second_run_is_chosen_from_those_beside_the_first(driver, dataset):
    folder = driver.status.run.folder.parent / "other"
    finish(starting(dataset, folder, model="nerf")).close()
    driver.do("key 4")

    driver.choose("second", 0)

    driver.until(lambda: driver.label(1).startswith("other (nerf)\n"))
    assert driver.view.sides == ("cones", "second")


def test_a_second_run_can_be_typed_without_its_letters_acting_as_keys(driver, run):
    before = driver.view

    driver.choose("second", 1)
    driver.do(*(f"type -- {letter}" for letter in str(run)), "key Return")

    driver.until(lambda: driver.status.second.folder == run and driver.view.split)
    assert driver.view == replace(before, split=True, right="second")


def test_start_pause_and_save(driver):
    step = driver.status.run.step

    driver.click("train")
    driver.until(lambda: driver.status.run.step > step + 5)
    driver.do("key space")
    driver.until(lambda: not driver.status.training)
    driver.click("save")

    driver.until(lambda: driver.status.run.saved_step > step)
    driver.window.draw()
    assert (
        driver.dpg.get_value("figure Step")
        == f"{runs.read_record(driver.status.run.folder).step:,}"
    )
    for curve in ("curve Train", "curve Held out"):
        assert driver.dpg.get_value(curve)[1][-1] > 20


def test_a_screenshot_is_the_picture(driver):
    picture = driver.final()

    driver.click("screenshot")

    driver.until(lambda: driver.find("balls-001.png"))
    assert (np.asarray(Image.open("screenshots/balls-001.png")) == picture).all()


@pytest.mark.parametrize(("width", "height"), [(1390, 890), (700, 500), (1280, 800)])
def test_resizing_keeps_one_texel_for_each_pixel(driver, width, height):
    driver.do(f"search --name ^Conelight$ windowsize {width} {height}")

    driver.until(lambda: driver.window.viewport.size == (width - SIDEBAR, height))
    picture = driver.final()

    assert picture.shape == (height, width - SIDEBAR, 3)
    assert (grab()[200 : height - 60, SIDEBAR:width] == picture[200:-60]).all()


def test_a_failed_worker_is_announced_in_the_window(driver, monkeypatch):
    # Last of the tests that share the window, since there is no way back.
    monkeypatch.setattr(MipGrid, "train_step", lambda *_: 1 / 0)

    driver.click("train")

    assert "is intact" in driver.dpg.get_value(driver.until(lambda: driver.find("ZeroDivision")))
    assert not driver.dpg.is_item_enabled("save")


def test_the_demo_opens_trains_saves_on_sigterm_and_does_not_pile_up(screen, tmp_path):
    log, steps = tmp_path / "runs/demo/metrics.jsonl", [0]
    for _ in range(2):
        logged = log.stat().st_size if log.exists() else 0
        with subprocess.Popen(MAIN, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
            try:
                wait_for(lambda logged=logged: log.exists() and log.stat().st_size > logged)
                # The lighthouse is red, and nothing in the window's own colours is.
                wait_for(
                    lambda: ((grab() > (150, 0, 0)) & (grab() < (256, 90, 90))).all(-1).sum() > 500
                )
            finally:
                process.send_signal(signal.SIGTERM)
            _, messages = process.communicate(timeout=60)
        assert process.returncode == 0, messages
        steps.append(runs.read_record(tmp_path / "runs/demo").step)

    assert steps == sorted(set(steps))
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["demo"]


def in_own_process(name, **variables):
    """Dear PyGui crashes on a second window in one process."""
    line = [sys.executable, "-m", "pytest", "-q", "--tb=short", ROOT / "tests" / name]
    return subprocess.run(line, env=os.environ | variables, capture_output=True, text=True)


def test_relighting(lit_run):
    done = in_own_process("window_lights.py", LIT_RUN=str(lit_run))

    assert done.returncode == 0, done.stdout + done.stderr


def test_the_application(run):
    done = in_own_process("window_application.py", RUN=str(run))

    assert done.returncode == 0, done.stdout + done.stderr
