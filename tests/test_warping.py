"""Reprojection: its shaders against true renders, and when pictures are drawn for it."""

import contextlib

import numpy as np
import pytest

from app.window.desktop import Desktop, connect_to_desktop
from app.window.warper import Warper
from engine.jobs import finish
from engine.rendering.comparison import Comparison
from engine.rendering.pursuit import Pursuit
from engine.rendering.views import Quality, ViewRequest
from engine.training.session import Session
from tests.driver import MARKS
from tests.helpers import CPU
from tests.test_live_view import Stage

SIZE = (400, 320)


@pytest.fixture(params=[connect_to_desktop, Desktop], ids=["glfw", "standalone"])
def warper(screen, request):
    with contextlib.closing(request.param()) as desktop, desktop.activate_context() as current:
        yield Warper(*current)


@MARKS[0]
@MARKS[1]
def test_a_warped_picture_is_near_the_true_one_and_a_backing_sharpens_a_preview(run, warper):
    model, pursuit = Session.open(run, CPU).model, Pursuit()

    def frame(yaw, coarseness=1):
        camera = model.scene.home().turned(yaw, yaw / 2).camera(*SIZE)
        request, quality = (
            ViewRequest(camera, 1, "colour", 1.0, (1, 1, 1)),
            Quality(coarseness, relief=True),
        )
        return finish(Comparison(model).draw(request, quality, 0))

    def error(shown, wanted):
        warped = warper.draw(shown, wanted.request.camera, (448, 320))[:, :400, :3] * 255
        return np.abs(warped - wanted.sides[0].picture).mean()

    first, moved, preview = pursuit.backed(frame(0)), frame(0.12), frame(0.1, coarseness=12)

    assert error(first, first) < 0.05
    assert (
        error(first, moved)
        < 0.3 * np.abs(first.sides[0].picture.astype(int) - moved.sides[0].picture).mean()
    )
    assert error(pursuit.backed(preview), moved) < 0.7 * error(preview, moved)


def drag(stage, radians_a_second):
    """For two seconds. Gives the frames, and the share of the time that they took."""
    frames, start, busy = [], stage.now, 0.0
    while stage.now < start + 2:
        stage.look(radians_a_second * (stage.now - start + 0.02))
        before, shown = stage.now, stage.view.frame
        stage.view.advance(0)
        busy += stage.now - before
        stage.now = max(stage.now, before + 0.01)
        frames += [stage.view.frame] * (stage.view.frame is not shown)
    return frames, busy / 2


def test_a_slower_camera_gets_sharper_pictures_and_the_window_most_of_the_time(run):
    found = []
    for speed in (0.1, 2.0):
        stage = Stage(run)
        stage.look()
        final = (stage.frames() + stage.frames(wait=1))[-1]
        frames, busy = drag(stage, speed)
        assert frames[0].backing is (final if frames[0].magnification > 1 else None)
        assert busy < 0.7
        found.append(frames[-1].magnification)
        assert stage.frames(wait=1)[-1].final

    assert 2 * found[0] <= found[1]


def test_pictures_that_are_quick_or_compare_are_never_warped(run):
    stage = Stage(run)

    for options, warped in (({"scale": 8}, False), ({"errors": True}, False), ({}, True)):
        stage.look(**options)
        assert (stage.frames()[0].relief is not None) == warped
