"""Kills, full memory, divergence, moved datasets and other trainers."""

import itertools
import os
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
import safetensors.torch
import torch

from engine import runs
from engine.errors import DivergedError
from engine.export import errands
from engine.export.mesh import MeshOutput
from engine.jobs import Progress, finish
from engine.models.mipgrid import MipGrid
from engine.rendering.frames import render_frame
from engine.training.schedule import Budget
from engine.training.session import Session
from engine.worker import Worker
from tests.helpers import (
    CPU,
    MAIN,
    contents,
    held_out_psnr,
    look,
    opening,
    resumed,
    starting,
    train,
    wait_for,
)


def test_a_kill_between_any_two_acts_of_a_save_leaves_a_run(own_run, tmp_path, monkeypatch):
    session, copies = resumed(own_run), []

    def copying_first(act):
        def call(*arguments, **options):
            copies.append(shutil.copytree(own_run, tmp_path / str(len(copies))))
            return act(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for owner, name in (
            (safetensors.torch, "save_file"),
            (os, "fsync"),
            (Path, "replace"),
            (Path, "unlink"),
        ):
            patch.setattr(owner, name, copying_first(getattr(owner, name)))
        finish(session.save())

    steps = [Session.open(copy, CPU).step for copy in copies]
    assert steps == sorted(steps)
    assert set(steps) == {300, 303}
    assert resumed(copies[steps.index(303) - 1]).step == 303


def test_a_viewer_follows_a_trainer_whose_kill_blocks_nobody(worker, own_run):
    line = [*MAIN, "train", own_run, "--seconds", "600", "--device", "cpu"]
    worker.open(opening(own_run))
    look(worker)

    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as trainer:
        try:
            wait_for(lambda: worker.status.following)
            worker.train()
            wait_for(lambda: any("trained elsewhere" in n.text for n in worker.status.notices))
            wait_for(lambda: worker.frame.step > 300)
        finally:
            trainer.kill()
    wait_for(lambda: not worker.status.following)
    saved = runs.read_record(own_run)
    worker.train()

    wait_for(lambda: worker.status.run.step > saved.step)
    assert saved.schedule.spent < saved.training.save_seconds, "it saved early for its viewer"


def test_a_trainer_killed_before_its_first_save_blocks_nobody(dataset, tmp_path):
    runs.claim(tmp_path / "run").release()
    (tmp_path / "run/weights-1.safetensors").write_bytes(b"half")

    assert train(dataset, tmp_path / "run", steps=1).step == 1


def test_save_as_rescues_a_run_from_a_full_disk(own_run, tmp_path, monkeypatch):
    before, session, save_file = contents(own_run), resumed(own_run), safetensors.torch.save_file

    def fill_the_disk(tensors, path):
        if path.parent == own_run:
            raise OSError("No space left on device")
        save_file(tensors, path)

    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    finish(session.save_as(tmp_path / "copy"))

    assert Session.open(tmp_path / "copy", CPU).history[-1].step == 303
    assert set(contents(own_run)) == set(before)
    assert (runs.in_training(own_run), runs.in_training(tmp_path / "copy")) == (False, True)


def limit_memory(monkeypatch, most):
    colour = MipGrid._colour

    def limited(self, cones, *others):
        if len(cones) > most:
            raise torch.OutOfMemoryError
        return colour(self, cones, *others)

    monkeypatch.setattr(MipGrid, "_colour", limited)


def test_running_out_of_memory_shrinks_the_batch_and_goes_on(own_run, monkeypatch):
    session = resumed(own_run)
    limit_memory(monkeypatch, 600)

    for _ in range(20):
        finish(session.train_step())
    finish(session.save())
    events = session.take_events()
    session.close()

    assert (session.step, session.model.batch_size) == (323, 512)
    assert "512 rays" in events[-1]
    assert held_out_psnr(session) > 25
    monkeypatch.undo()
    assert resumed(own_run).step == 326


def test_running_out_of_memory_shrinks_the_tile_and_gives_the_same_picture(run, monkeypatch):
    model = Session.open(run, CPU).model
    whole = finish(render_frame(model, model.scene.camera))
    limit_memory(monkeypatch, 300)

    torch.testing.assert_close(finish(render_frame(model, model.scene.camera)), whole)
    assert model.chunk_size <= 1000
    limit_memory(monkeypatch, 0)
    with pytest.raises(torch.OutOfMemoryError):
        finish(render_frame(model, model.scene.camera))


@pytest.mark.parametrize(("harm", "cause"), [(torch.nan, "being finite"), (1e4, "PSNR fell")])
def test_a_diverging_run_rolls_back_and_says_so(own_run, harm, cause):
    session = Session.open(own_run, CPU)
    finish(session.resume(Budget(30, in_steps=True)))
    session.model.network[-1].bias.data[:] = harm

    finish(session.train())

    (event,) = session.take_events()
    assert cause in event
    assert "back to step 300" in event
    assert (session.record.step, session.record.schedule.caution) == (330, 0.5)
    assert held_out_psnr(Session.open(own_run, CPU)) > 25


def test_a_run_that_keeps_diverging_stops(dataset, tmp_path):
    with pytest.raises(DivergedError, match="Training has stopped"):
        train(dataset, tmp_path / "run", density_decay=1e30)

    assert runs.read_record(tmp_path / "run").step == 0


@pytest.mark.parametrize(
    ("model", "steps", "tolerance"), [("nervgrid", 100, 0.3), ("mipnerf", 6, 1e-4)]
)
def test_a_resumed_run_scores_as_an_unbroken_one(lit_dataset, tmp_path, model, steps, tolerance):
    settings = {"patch_resolution": 16, "rays": 512} if model == "nervgrid" else {}
    unbroken = finish(starting(lit_dataset, tmp_path / "run", steps=steps, model=model, **settings))
    for _ in range(steps * 2 // 3):
        finish(unbroken.train_step())
    finish(unbroken.save())
    broken = Session.open(shutil.copytree(tmp_path / "run", tmp_path / "broken"), CPU)

    finish(broken.resume(None))
    for session in (broken, unbroken):
        finish(session.train())

    assert held_out_psnr(broken, 2) == pytest.approx(held_out_psnr(unbroken, 2), abs=tolerance)


def test_resuming_asks_for_a_moved_dataset_and_remembers_it(command, own_dataset, tmp_path):
    run = train(own_dataset, tmp_path / "run", steps=1).folder
    moved = own_dataset.rename(tmp_path / "moved")
    other = shutil.copytree(moved, tmp_path / "other")
    shutil.copy(other / "transforms_test.json", other / "transforms_train.json")

    assert "with --dataset" in command("train", run, "--steps", 1, status=2)
    assert "other cameras" in command("train", run, "--steps", 1, "--dataset", other, status=2)
    command("train", run, "--steps", 1, "--dataset", moved)

    assert command("eval", run, "--scales", 8, "--json")["step"] == 2


def test_a_window_is_told_to_ask_for_a_moved_dataset(worker, own_dataset, tmp_path):
    worker.open(opening(train(own_dataset, tmp_path / "run", steps=1).folder))
    moved = own_dataset.rename(tmp_path / "moved")

    worker.train()
    wait_for(lambda: any(notice.asks_for_dataset for notice in worker.status.notices))
    worker.relocate(moved)

    wait_for(lambda: worker.status.run.step > 1)


def test_a_run_that_will_not_open_leaves_the_last_on_show_and_saved(worker, own_run, tmp_path):
    worker.open(opening(own_run), train=True)
    wait_for(lambda: worker.status.run and worker.status.run.step > 302)

    worker.open(opening(tmp_path / "nowhere"))

    wait_for(lambda: any("does not exist" in notice.text for notice in worker.status.notices))
    look(worker)
    assert worker.status.run.step == runs.read_record(own_run).step > 302


def test_stopping_mid_export_saves_the_run_and_leaves_no_file(worker, own_run, tmp_path):
    worker.open(opening(own_run), train=True)
    wait_for(lambda: worker.status.run and worker.status.run.step > 302)
    worker.export(errands.mesh(None, MeshOutput(tmp_path / "out/a.glb", resolution=32)))
    wait_for(lambda: worker.status.cancellable and worker.status.loading.share >= 0.4)

    assert worker.stop()

    assert runs.read_record(own_run).step > 302
    assert not list((tmp_path / "out").iterdir())


def test_stopping_does_not_wait_for_a_load_that_is_stuck():
    release, stuck = threading.Event(), Worker()

    def compiling():
        yield Progress("Compiling", 0.5)
        release.wait()
        yield Progress("Compiling", 0.9)

    stuck.open(compiling())
    wait_for(lambda: stuck.status.loading)

    assert not stuck.stop(patience=0.05)
    release.set()
    assert stuck.stop()


def test_save_as_rescues_a_run_whose_folder_has_gone(own_run, tmp_path):
    session = Session.open(own_run, CPU)
    shutil.rmtree(own_run)

    finish(session.save_as(tmp_path / "copy"))

    assert Session.open(tmp_path / "copy", CPU).step == 300


@pytest.mark.parametrize("slices", [1, 5, 9])
def test_an_interrupted_save_as_never_passes_for_a_save(own_run, tmp_path, slices):
    session = resumed(own_run)
    saving = session.save_as(tmp_path / "copy")
    list(itertools.islice(saving, slices))
    saving.close()

    finish(session.save())

    assert runs.read_record(session.folder).step == 303


def test_a_crash_in_an_export_costs_no_training(worker, own_run):
    worker.open(opening(own_run), train=True)
    step = wait_for(lambda: worker.status.training and worker.status.run.step)

    worker.export(lambda *_: 1 / 0)

    wait_for(lambda: any("ZeroDivision" in notice.text for notice in worker.status.notices))
    wait_for(lambda: worker.status.run.step > step + 20)
