"""What a live view draws and when, and how its sides are scored."""

from dataclasses import replace

import imageio.v3 as iio
import numpy as np
import pytest
import torch

from engine.geometry.framing import frame_photo
from engine.geometry.orbit import Orbit
from engine.jobs import finish
from engine.rendering.comparison import Comparison
from engine.rendering.progressive import ProgressiveView
from engine.rendering.shimmer import ORBIT_STEP
from engine.rendering.views import Quality, ViewRequest
from engine.training.session import Session
from tests.helpers import CPU, held_out_psnr

WHITE = (1, 1, 1)


class Stage:
    """A progressive view on a clock that moves only by a set time for each ray."""

    def __init__(self, run, seconds_per_ray=1e-6):
        model = Session.open(run, CPU).model
        self.now, scene = 0.0, model.scene

        def timed(cones, *_):
            self.now += seconds_per_ray * len(cones)
            yield
            return torch.zeros(len(cones), 4)

        model.render, model.seconds_per_ray = timed, 2 * seconds_per_ray
        model.may_meet = lambda cones: torch.ones(len(cones), dtype=torch.bool)
        self.view = ProgressiveView(Comparison(model), lambda: self.now)
        self.orbit = Orbit.home(scene.box, scene.up, scene.camera, scene.distance)

    def look(self, yaw=0.0, scale=1, **more):
        camera = self.orbit.turned(yaw, 0).camera(701, 500)
        request = ViewRequest(camera, scale, "colour", 1.0, WHITE, **more)
        self.view.show(request)
        return request

    def frames(self, wait=0.0, step=0, trained=None):
        self.now += wait
        frames = [self.view.frame]
        while self.view.advance(step, trained):
            frames += [self.view.frame] * (self.view.frame is not frames[-1])
        return frames[1:]


def test_a_view_is_coarse_at_once_and_full_at_rest(run):
    stage = Stage(run)
    stage.look()

    (preview,) = stage.frames()
    draft, final = stage.frames(wait=1)

    assert preview.magnification > draft.magnification > final.magnification == 1
    assert [frame.final for frame in (preview, draft, final)] == [False, False, True]
    assert final.sides[0].picture.shape == (500, 701, 3)
    assert preview.sides[0].picture.shape[1] * preview.magnification >= 701
    assert stage.frames(wait=100) == []


def test_a_preview_at_the_chosen_scale_is_still_not_final(run):
    stage = Stage(run)
    stage.look(scale=8)

    (preview,), (final,) = stage.frames(), stage.frames(wait=1)

    assert (preview.magnification, preview.final, final.final) == (8, False, True)


def test_a_new_request_cancels_refinement(run):
    stage = Stage(run)
    stage.look()
    stage.frames()
    stage.now += 1
    stage.view.advance(0)
    assert stage.view.busy

    request = stage.look(yaw=1, scale=4)

    assert {frame.request is request for frame in stage.frames() + stage.frames(wait=1)} == {True}
    assert stage.view.frame.sides[0].picture.shape == (125, 176, 3)


def test_training_refreshes_the_picture_but_keeps_most_of_the_time(run):
    stage = Stage(run)
    stage.look()
    stage.frames()
    stage.frames(wait=1)  # a full frame takes 0.35 s on this clock

    assert stage.frames(wait=2, step=50, trained=60) == []
    assert [frame.step for frame in stage.frames(wait=2, step=99, trained=60)] == [99]
    assert [frame.step for frame in stage.frames(step=100)] == [100]
    (draft,) = stage.frames(wait=4, step=101, trained=5)
    assert draft.quality.coarseness > 1


def test_a_picture_of_some_seconds_waits_until_training_has_slowed(run):
    stage = Stage(run, seconds_per_ray=1e-5)  # 3.5 s for the whole picture
    stage.look()
    stage.frames(trained=20)

    early = stage.frames(wait=1, trained=20)[-1]
    (soon,) = stage.frames(wait=10, step=100, trained=30)
    (late,) = stage.frames(wait=10, step=900, trained=100)

    assert (early.magnification, soon.step, late.final) == (2, 100, True)


def test_a_slow_model_trains_on_previews_and_tells_the_time_to_a_final_picture(run):
    stage = Stage(run, seconds_per_ray=2e-4)  # 70 s for the whole picture
    stage.look()

    stage.frames(trained=60)
    stage.frames(wait=1, trained=60)
    held, spent = stage.view.outlook, stage.now - 1
    while not stage.view.busy or stage.view.frame.quality.coarseness > 3:
        stage.view.advance(0)
    for _ in range(40):
        stage.view.advance(0)
    started, promised = stage.now, stage.view.outlook
    stage.view.expect_motion()  # a click
    *_, final = stage.frames()

    assert spent < 2.5
    assert (held.task, held.seconds) == ("pause", pytest.approx(70, rel=0.1))
    assert (promised.task, promised.seconds) == (
        "picture",
        pytest.approx(stage.now - started, rel=0.1),
    )
    assert final.final
    assert stage.view.outlook is None


def test_the_reference_converges_and_is_not_final_before_it_starts_to(run):
    stage = Stage(run)
    stage.look(scale=8, sides=("cones", "reference"))

    frames = stage.frames() + stage.frames(wait=1)

    assert [frame.quality.reference for frame in frames] == [0, 0, 2, 4, 8]
    assert [frame.final for frame in frames] == [False, False, True, True, True]
    assert [frame.quality.reference for frame in stage.frames(wait=99, step=5, trained=60)] == [8]


@pytest.fixture
def session(run):
    return Session.open(run, CPU)


def at_photo(session, scale, **more):
    photo = session.load_dataset().held_out[0]
    camera, size = frame_photo(photo.camera, 300, 200, scale)
    return ViewRequest(camera, size, "colour", 1.0, WHITE, photo=photo, **more)


def draw(subject, request, reference=0):
    return finish(subject.draw(request, Quality(reference=reference), step=0))


def test_the_photo_lines_up_and_scores_as_eval_does(session):
    request = at_photo(session, 2, sides=("cones", "photo"), against_photo=True)

    ours, photo = draw(Comparison(session.model), request).sides

    stored = iio.imread(request.photo.photo) / 255
    on_white = (stored[..., :3] - 1) * stored[..., 3:] + 1
    expected = 255 * on_white.reshape(32, 2, 32, 2, 3).mean(axis=(1, 3))
    assert np.abs(photo.picture[1:33, 9:41] - expected).max() < 0.51
    session.load_dataset = lambda: replace(session.dataset, splits={"test": (request.photo,)})
    assert ours.psnr == pytest.approx(held_out_psnr(session, scale=2), abs=0.01)
    assert photo.psnr is None


def test_sides_that_cannot_be_shown_say_so(session, tmp_path):
    request = at_photo(session, 1, sides=("second", "photo"), against_photo=True)
    gone = replace(request, photo=replace(request.photo, photo=tmp_path / "gone.png"))

    for each in (gone, replace(request, photo=None)):
        sides = draw(Comparison(session.model), each, reference=2).sides
        assert [(side.missing, side.psnr) for side in sides] == [(True, None)] * 2


def test_rays_score_lower_and_glow_brighter_against_the_reference(session):
    request = at_photo(session, 4, sides=("cones", "rays"), errors=True)

    cones, rays = draw(Comparison(session.model), request, reference=8).sides

    assert cones.psnr > rays.psnr + 5
    assert rays.picture.mean() > 1.5 * cones.picture.mean()
    assert not cones.picture[0, 0].any()


def test_an_orbit_measures_shimmer_alike_from_some_pixels_or_all(session):
    scene, found = session.model.scene, []
    home = Orbit.home(scene.box, scene.up, scene.camera, scene.distance)
    for errors in (False, True):  # the error map needs the whole reference
        subject = Comparison(session.model)
        for turn in range(12):
            camera = home.turned(turn * 6 * ORBIT_STEP, 0).camera(40, 40)
            request = ViewRequest(
                camera, 1, "colour", 1.0, WHITE, ("cones", "rays"), errors=errors, turn=turn
            )
            sides = draw(subject, request, reference=4).sides
            assert (sides[0].shimmer is None) == (turn == 0)
        found.append([side.shimmer for side in sides])

    assert found[0] == pytest.approx(found[1], rel=0.3)
    assert found[1][0] < found[1][1]
    assert draw(subject, replace(request, turn=0), reference=4).sides[0].shimmer is None
