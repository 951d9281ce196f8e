"""No save replaces another run, and every failure to read or write names the user's file."""

import errno
import io
import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from app.cli import main
from engine import api, runs
from engine.errors import InputError
from engine.jobs import Progress, finish
from engine.models.mipgrid import MipGrid
from engine.rendering.comparison import Comparison
from engine.training.plan import make_plan
from engine.training.schedule import Budget
from engine.training.session import Session
from tests import lit
from tests.helpers import CPU, contents, look, opening, resumed, train, wait_for


def test_save_does_not_replace_a_run_that_took_the_directory(own_run, dataset):
    session = resumed(own_run)
    shutil.rmtree(own_run)
    train(dataset, own_run, steps=2)
    expected = contents(own_run)

    finish(session.save())

    assert contents(own_run) == expected
    assert runs.read_record(own_run.with_name("run-2")).step == 303
    assert "run-2" in session.take_events()[0]


def test_stopping_saves_a_run_whose_directory_was_renamed(worker, own_run):
    worker.open(opening(own_run))
    worker.train()
    wait_for(lambda: worker.status.run and worker.status.run.step > 300)
    worker.pause()
    wait_for(lambda: not worker.status.training)
    own_run.rename(own_run.with_name("renamed"))
    worker.train()
    step = worker.status.run.step
    wait_for(lambda: worker.status.run.step > step)

    worker.stop()

    assert runs.read_record(own_run.with_name("run-2")).step > step
    assert any("run-2" in notice.text for notice in worker.status.notices)


def test_concurrent_trainers_get_different_default_directories(dataset, tmp_path):
    plan = make_plan(dataset, CPU, Budget(1, in_steps=True), preset="small")
    jobs = [Session.start(plan, tmp_path / "run", may_number=True) for _ in range(2)]
    for job in jobs:
        next(job)

    assert [finish(job).folder.name for job in jobs] == ["run", "run-2"]


def test_overwritten_weights_are_detected(own_run):
    (path,) = own_run.glob("weights-*")
    path.write_bytes(path.read_bytes()[:-8] + b"\1" * 8)

    with pytest.raises(InputError, match=r"weights.*checksum"):
        Session.open(own_run, CPU)


def test_run_with_no_optimiser_state_trains_on_from_its_weights(own_run):
    next(own_run.glob("optimiser-*")).unlink()

    session = resumed(own_run)

    assert session.step == 303 and "new optimiser" in session.warnings[-1]
    assert api.evaluate(session, [1])[1].psnr > 25


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf8_are_saved_and_reopened(own_dataset, tmp_path, command):
    directory = tmp_path / os.fsdecode(b"caf\xe9")
    directory.mkdir()
    train(own_dataset.rename(directory / "data"), directory / "run", steps=2)

    assert command("eval", directory / "run", "--scales", 8, "--json")
    command("render", directory / "run", "--out", directory / "a.exr", "--size", "16x16")


def test_path_outside_the_output_encoding_is_escaped(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252"))

    status = main(["train", str(dataset), "--out", str(tmp_path / "\u732b"), "--steps", "1"])

    output.flush()
    assert status == 0 and rb"\u732b" in output.buffer.getvalue()


@pytest.mark.parametrize("name", ["a.png", "a.exr"])
def test_full_disk_names_the_output_and_the_cause(run, command, monkeypatch, name, tmp_path):
    open_path = Path.open

    def open_on_full_disk(path, mode="r", *arguments, **options):
        if "w" in mode and path.resolve().parent == tmp_path:
            open_path(path, mode).close()
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)

    message = command("render", run, "--out", name, "--size", "16x16", status=1)

    assert f"Cannot write {name}" in message and "No space left" in message
    assert not list(tmp_path.iterdir())


def test_last_of_several_open_requests_wins(worker, run, own_run):
    def open_forever():
        while True:
            yield Progress("Opening", 0)

    worker.open(open_forever())
    worker.open(opening(run))
    worker.open(opening(own_run))

    wait_for(lambda: worker.status.run and worker.status.run.folder == own_run)


def test_rendering_error_is_reported_once_and_saving_goes_on(
    worker, own_run, monkeypatch, tmp_path
):
    worker.open(opening(own_run))
    request, calls = look(worker), []

    def fail(*_):
        calls.append(None)
        raise InputError("no such map")
        yield

    monkeypatch.setattr(Comparison, "draw", fail)
    worker.show(type(request)(request.camera, 2, "depth", 1.0, (1, 1, 1)))
    (notice,) = wait_for(lambda: worker.status.notices)
    worker.save(tmp_path / "copy")

    wait_for(lambda: runs.is_run(tmp_path / "copy"))
    assert str(own_run) in notice.text and len(calls) == 1


def test_rollback_discards_what_was_rendered_from_the_diverged_weights(worker, own_run):
    worker.open(opening(own_run))
    look(worker)
    subject = worker._host.subject
    subject.model.network[-1].bias.data[:] = torch.nan

    worker.train(Budget(30, in_steps=True))

    wait_for(lambda: any("has finished" in notice.text for notice in worker.status.notices))
    assert worker._host.subject is not subject and worker._host.subject.model is subject.model


def test_gradients_of_a_step_that_ran_out_of_memory_are_discarded(own_run, monkeypatch):
    session, train_step, gradients = resumed(own_run), MipGrid.train_step, []

    def fail_once(model, *arguments):
        gradients.append(float(model.features.gradient.abs().sum()))
        if len(gradients) == 1:
            model.features.gradient += 1
            raise torch.OutOfMemoryError
        return train_step(model, *arguments)

    monkeypatch.setattr(MipGrid, "train_step", fail_once)
    finish(session.train_step())

    assert gradients == [0, 0]


def test_api_warns_of_skipped_images(own_dataset, tmp_path):
    (own_dataset / "train/r_3.png").unlink()

    with pytest.warns(UserWarning, match="r_3"):
        api.train(own_dataset, tmp_path / "run", steps=1, device="cpu")


def test_camera_file_cannot_name_a_light_that_was_not_recovered(lit_run, command, tmp_path):
    frame = {"transform_matrix": lit.look_at((1, -2, 2), (0, 0, 0)).tolist()}
    document = {"frames": [frame], "lights": [{"type": "envmap", "preset": "own"}]}
    (tmp_path / "cameras.json").write_text(json.dumps(document))

    message = command("render", lit_run, "--cameras", "cameras.json", "--out", "a", status=2)

    assert "recovered no light" in message
