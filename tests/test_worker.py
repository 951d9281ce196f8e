import shutil
import time
from dataclasses import replace

import imageio.v3 as iio

from engine import runs
from engine.export import errands
from engine.geometry.orbit import Orbit
from engine.jobs import Progress
from engine.models.mipgrid import MipGrid
from engine.rendering.views import ViewRequest
from engine.training.session import Session
from engine.worker import Worker
from tests.helpers import CPU, look, opening, starting, train, wait_for


def errors(worker):
    return [notice.text for notice in worker.status.notices if notice.kind == "error"]


def test_it_trains_and_renders_then_pauses_and_saves_on_exit(worker, dataset, tmp_path, device):
    worker.open(starting(dataset, tmp_path / "run", device))
    look(worker)
    wait_for(lambda: worker.frame.step > 20)

    worker.pause()
    wait_for(lambda: not worker.status.training)
    step = worker.status.run.step
    look(worker, buffer="depth")
    worker.stop()

    assert worker.frame.step == step == runs.read_record(tmp_path / "run").step
    assert not errors(worker)


def test_a_saved_run_opens_paused_and_trains_on_request(worker, own_run):
    worker.open(opening(own_run))
    look(worker)
    assert (worker.status.training, worker.status.run.step) == (False, 300)

    worker.train()
    wait_for(lambda: worker.status.run.step > 305)
    worker.save()

    wait_for(lambda: worker.status.run.saved_step > 305)


def test_a_budget_ends_in_a_pause_and_a_save(worker, dataset, tmp_path):
    worker.open(starting(dataset, tmp_path / "run", steps=10))

    wait_for(lambda: any("finished" in notice.text for notice in worker.status.notices))

    assert not worker.status.training
    assert runs.read_record(tmp_path / "run").step == 10


def test_a_crash_is_reported_and_the_last_save_survives(worker, own_run, monkeypatch):
    step = MipGrid.train_step

    def crash(self, batch, phase, random):
        if phase.step == 305:
            raise RuntimeError("the card fell out")
        return step(self, batch, phase, random)

    monkeypatch.setattr(MipGrid, "train_step", crash)
    worker.open(opening(own_run))
    worker.train()
    (message,) = wait_for(lambda: errors(worker))
    worker.save()
    worker.stop()

    assert worker.status.failed
    assert "the card fell out" in message
    assert "step 300, is intact" in message
    assert Session.open(own_run, CPU).step == 300


def test_stopping_while_loading_writes_nothing(dataset, tmp_path):
    def slowly():
        while True:
            yield Progress("Loading", 0.5)

    worker = Worker()
    worker.open(slowly())
    worker.open(starting(dataset, tmp_path / "run"))
    wait_for(lambda: worker.status.loading)

    worker.stop()

    assert not (tmp_path / "run").exists()


def test_screenshots_are_magnified_and_never_replaced(worker, run, tmp_path):
    worker.open(opening(run))
    request = look(worker, scale=4)

    worker.export(errands.screenshot(request, worker.frame, tmp_path, divider=0))
    worker.export(errands.screenshot(request, worker.frame, tmp_path, divider=0))

    wait_for(lambda: len(worker.status.notices) == 2)
    first, second = (iio.imread(path) for path in sorted(tmp_path.iterdir()))
    assert first.shape == (64, 64, 3)
    assert (first[::4, ::4] == worker.frame.sides[0].picture).all()
    assert (second[3::4, 3::4] == worker.frame.sides[0].picture).all()


def test_divergence_counts_as_a_failure_and_is_told_once(worker, dataset, tmp_path):
    worker.open(starting(dataset, tmp_path / "run", density_decay=1e30))
    wait_for(lambda: errors(worker))

    worker.stop()

    assert worker.status.failed
    assert len(errors(worker)) == 1
    assert worker.status.run.step > worker.status.run.saved_step == 0


def test_a_long_picture_shows_its_time_and_holds_up_neither_training_nor_jobs(
    worker, dataset, tmp_path
):
    worker.open(opening(train(dataset, tmp_path / "run", steps=1, model="mipnerf").folder))
    scene = wait_for(lambda: worker.status.run).scene
    camera = Orbit.home(scene.box, scene.up, scene.camera, scene.distance).camera(3000, 3000)
    request = ViewRequest(camera, 1, "colour", 1.0, (1, 1, 1))
    worker.show(request)

    outlook = wait_for(lambda: worker.outlook)
    worker.export(errands.screenshot(request, worker.frame, tmp_path / "shots", divider=0))
    wait_for(lambda: worker.status.cancellable)
    worker.cancel()
    worker.train()

    assert outlook.task == "picture"
    wait_for(lambda: worker.status.run.step > 3)
    wait_for(lambda: worker.outlook and worker.outlook.task == "pause")
    assert not worker.frame.final
    assert not (tmp_path / "shots").exists()


def test_a_bad_second_run_is_a_warning_and_a_good_one_is_shown(worker, run, own_run, tmp_path):
    worker.open(opening(run))
    request = replace(look(worker), sides=("cones", "second"))

    worker.compare_with(tmp_path / "nowhere")
    (notice,) = wait_for(lambda: worker.status.notices)
    worker.compare_with(own_run)
    worker.show(request)

    assert (notice.kind, "does not exist" in notice.text) == ("warning", True)
    wait_for(lambda: worker.frame.request == request and not worker.frame.sides[1].missing)
    assert (worker.frame.sides[0].picture == worker.frame.sides[1].picture).all()


def test_a_run_whose_dataset_is_gone_still_shows(worker, own_dataset, tmp_path):
    folder = train(own_dataset, tmp_path / "run", steps=1).folder
    shutil.rmtree(own_dataset)

    worker.open(opening(folder))
    look(worker)

    assert (worker.status.run.dataset, worker.status.notices) == (None, ())


def test_a_pause_drops_a_step_that_would_hold_up_a_save(worker, own_run, monkeypatch):
    step, stuck = MipGrid.train_step, []

    def endless(self, batch, phase, random):
        while phase.step == 303:
            stuck[:] = [True]
            yield
        return (yield from step(self, batch, phase, random))

    monkeypatch.setattr(MipGrid, "train_step", endless)
    worker.open(opening(own_run))
    worker.train()
    wait_for(lambda: stuck)

    worker.pause()
    worker.save()

    wait_for(lambda: worker.status.run.saved_step == 303)


def test_training_goes_on_through_an_orbit_of_slow_frames(worker, own_run, monkeypatch):
    worker.open(opening(own_run))
    first, render, frames = look(worker), MipGrid.render, []

    def slowly(*arguments):
        time.sleep(0.2)
        return render(*arguments)

    monkeypatch.setattr(MipGrid, "render", slowly)
    monkeypatch.setattr("engine.training.logbook.Logbook.log", lambda *_: iter(()))
    worker._on_frame = lambda frame: (
        frames.append(frame) or worker.show(replace(first, turn=len(frames)))
    )
    worker.train()
    wait_for(lambda: worker.status.training)
    worker.show(replace(first, turn=0))

    wait_for(lambda: len(frames) > 4)

    assert frames[4].step > frames[3].step > frames[2].step


def test_a_split_screenshot_changes_sides_at_the_divider(worker, run, tmp_path):
    worker.open(opening(run))
    request = replace(look(worker), sides=("cones", "second"), background=(0, 0, 0))

    worker.export(errands.screenshot(request, worker.frame, tmp_path, divider=30))

    wait_for(lambda: worker.status.notices)
    picture = iio.imread(next(tmp_path.iterdir()))
    assert picture[:, 29].any()
    assert not picture[:, 30:].any()  # there is no second run
