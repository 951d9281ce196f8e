"""Relighting in the real window. `test_window.py` runs these in a process of their own."""

import json
import math
import os
from pathlib import Path

import numpy as np
import pytest

from engine.lighting.lights import AmbientLight, MapLight, point_lights
from tests import lit
from tests.driver import MARKS, SIDEBAR, Driver, grab, window_on

pytestmark = MARKS


@pytest.fixture(scope="module")
def opened(request, screen, tmp_path_factory):
    lit_run = os.environ.get("LIT_RUN") or request.getfixturevalue("lit_run")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("window"))
        with window_on(lit_run, "--fresh") as driver:
            driver.until(lambda: driver.window.store and driver.window.store.photos)
            driver.first_view = driver.view
            yield driver


@pytest.fixture
def driver(opened):
    opened.window.store.view = opened.first_view
    opened.window.store.rig.selected = 0
    opened.do("mousemove 400 700", "key 3")
    opened.final()
    return opened


def lights(driver):
    return driver.view.staging.lights


def handle(driver: Driver, index=0):
    return driver.window.desk.tools.handles.handles[index]


def go_to_handle(driver, index=0):
    x, y = map(round, handle(driver, index).place)
    driver.do(f"mousemove {SIDEBAR + x} {y}")
    return SIDEBAR + x, y


def test_dragging_a_handle_moves_its_light_and_not_the_camera(driver):
    before, orbit = driver.final(), driver.view.orbit
    x, y = go_to_handle(driver)
    assert grab()[y, x].min() > 240, "the handle is drawn, and white"

    driver.do("mousedown 1", "mousemove 500 200", "mouseup 1")

    assert np.abs(driver.final().astype(int) - before).mean() > 3
    assert math.dist(handle(driver).place, (500 - SIDEBAR, 200)) < 1.5
    assert (driver.view.orbit, driver.view.probe) == (orbit, None)


def test_the_wheel_pushes_a_light_behind_the_scene_which_then_hides_it(driver):
    go_to_handle(driver)
    driver.do("mousedown 1", "mousemove 800 420", "mouseup 1")
    driver.final()
    assert not handle(driver).hidden

    driver.do(*["click 4"] * 14)

    driver.final()
    assert handle(driver).hidden
    assert math.dist(handle(driver).place, (800 - SIDEBAR, 420)) < 1.5
    assert driver.view.orbit == driver.first_view.orbit


def test_sixteen_lights_can_be_added_dimmed_and_removed(driver):
    for _ in range(15):
        driver.click("add light")
    before = driver.final()
    assert len(point_lights(lights(driver))) == 16
    go_to_handle(driver, 6)
    driver.do("click 1")
    chosen = point_lights(lights(driver))[6]

    driver.click("intensity", 0.2)
    assert max(point_lights(lights(driver))[6].intensity) < max(chosen.intensity) / 3
    driver.click("remove light")

    assert chosen.position not in [light.position for light in point_lights(lights(driver))]
    assert len(point_lights(lights(driver))) == 15
    assert driver.final().sum() < before.sum()


def test_a_position_is_typed_field_by_field(driver):
    driver.click("position", 0.15)

    driver.do(*(f"key {key}" for key in ("ctrl+a", 2, "Tab", 1, "Tab", 4, "Return")))

    assert lights(driver)[0].position == (2, 1, 4)
    assert driver.view.scale == 4, "the digits were taken as keys too"


def test_a_lights_colour_is_picked(driver):
    driver.click("intensity colour")
    driver.do("mousemove_relative -- 180 -150", "click 1")
    driver.do("mousemove 150 20", "click 1")

    red, green, blue = lights(driver)[0].intensity
    assert red > 1.5 * green > 0 and green == pytest.approx(blue)


def test_the_sky_panel_loads_turns_and_shows_a_map(driver, tmp_path):
    lit.write_map(tmp_path / "sky.hdr", sky=(0.0, 0.5, 0.0), sun=(1, 0, 1))
    driver.choose("map", 5)
    driver.do(f"type {tmp_path}/none.hdr", "key Return")
    driver.until(lambda: "none.hdr cannot be read" in driver.dpg.get_value("path problem"))

    driver.do("key ctrl+a", f"type {tmp_path}/sky.hdr", "key Return")
    driver.until(lambda: not driver.dpg.is_item_shown("path prompt"))
    driver.click("ambient", 0.02)
    driver.click("sky_behind")
    before = driver.final()
    driver.click("map rotation", 0.9)

    assert [type(light) for light in lights(driver)][1:] == [MapLight]
    assert before[0, 0].tolist() == [0, 188, 0]
    assert np.abs(driver.final().astype(int) - before).max() > 50
    driver.choose("map", 2)
    driver.click("ambient")
    assert (lights(driver)[1].preset, type(lights(driver)[2])) == ("sunset", AmbientLight)


def test_a_rig_is_saved_and_loaded(driver):
    driver.click("add light")
    saved = lights(driver)
    driver.click("save rig")
    path = driver.dpg.get_value("path")
    driver.do("key Return")
    driver.click("reset rig")
    assert lights(driver) != saved

    driver.click("load rig")
    driver.do("key Return")

    assert lights(driver) == saved
    assert [light["type"] for light in json.loads(Path(path).read_text())] == [
        "point",
        "ambient",
        "point",
    ]


def test_a_photo_brings_its_lights_and_undo_brings_back_the_users(driver):
    driver.click("add light")
    own = lights(driver)

    driver.do("mousemove 400 700", "key p", "key period")

    assert lights(driver) == driver.view.photo.lights
    driver.final()
    assert handle(driver).outside
    driver.click("intensity", 0.3)
    driver.do("mousemove 400 700", "key period")
    driver.click("undo rig")
    driver.click("undo rig")
    assert lights(driver) == own


@pytest.mark.parametrize(
    ("item", "across"),
    [("exposure", 0.7), ("roughness", 0.1), ("bounce", 0.1), ("tone", 1), ("shadows", 2)],
)
def test_each_control_changes_the_picture(driver, item, across):
    before = driver.final()

    driver.choose(item, across) if isinstance(across, int) else driver.click(item, across)

    assert np.abs(driver.final().astype(int) - before).max() > 10


def test_a_click_on_a_surface_shows_its_spheres_and_then_its_cone(driver):
    driver.do("mousemove 800 420", "click 1")

    driver.until(lambda: driver.dpg.is_item_shown("spheres card"))
    assert "Albedo" in driver.dpg.get_value("spheres facts")
    driver.do("mousemove 801 420")
    driver.click("show cone")
    driver.until(lambda: driver.dpg.is_item_shown("cone card"))
    assert not driver.dpg.is_item_shown("spheres card")
