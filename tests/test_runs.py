import json
import shutil

import pytest
import safetensors.torch
import torch

from engine import runs
from engine.errors import ConelightError, DivergedError, InputError
from engine.history import read_metrics
from engine.jobs import finish
from engine.neighbours import free_folder, last_run
from engine.rendering.frames import render_frame
from engine.training.schedule import Budget
from engine.training.session import Session
from tests.helpers import CPU, contents, edit_json, resumed, starting, train

FIVE_STEPS = Budget(5, in_steps=True)


def test_a_run_holds_one_save_and_its_log(run):
    record = json.loads((run / "run.json").read_text())
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]

    tensors = {f"{kind}-{record['save']}.safetensors" for kind in ("weights", "optimiser")}
    assert set(contents(run)) == {"run.json", "metrics.jsonl", *tensors}
    assert len({(run / name).stat().st_mode for name in contents(run)}) == 1
    assert record["format_version"] == runs.FORMAT_VERSION
    assert record["step"] == log[-1]["step"] == 300


def test_a_resumed_run_equals_an_unbroken_one(dataset, tmp_path):
    unbroken = train(dataset, tmp_path / "unbroken", steps=90, seed=4)
    broken = finish(starting(dataset, tmp_path / "broken", steps=90, seed=4))
    for _ in range(21):
        finish(broken.train_step())
    finish(broken.save())
    broken.close()

    broken = Session.open(broken.folder, CPU)
    finish(broken.resume(None))
    finish(broken.train())

    assert broken.step == 90
    torch.testing.assert_close(broken.model.state_dict(), unbroken.model.state_dict())
    other = train(dataset, tmp_path / "other", steps=90, seed=5)
    assert not torch.equal(other.model.features.table, unbroken.model.features.table)


def test_training_saves_periodically(dataset, tmp_path):
    session = finish(starting(dataset, tmp_path / "run", save_seconds=0.05))

    while session.seconds < 0.3:
        finish(session.train_step())

    assert 0 < runs.read_record(session.folder).step <= session.step


def test_a_new_run_never_replaces_anything(dataset, own_run, tmp_path):
    before = contents(own_run)
    (tmp_path / "papers").mkdir()
    (tmp_path / "papers/thesis.txt").write_text("mine")

    for folder in (own_run, tmp_path / "papers", tmp_path / "papers/thesis.txt"):
        with pytest.raises(InputError, match="Choose another --out"):
            train(dataset, folder)

    assert contents(own_run) == before
    assert free_folder(tmp_path, "run") == tmp_path / "run-2"


def test_a_save_that_fails_part_way_leaves_the_last_one(own_run, monkeypatch):
    before, session = contents(own_run), resumed(own_run)
    save_file = safetensors.torch.save_file

    def fill_the_disk(tensors, path):
        save_file(tensors, path)
        if "optimiser" in path.name:
            raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.torch, "save_file", fill_the_disk)
    with pytest.raises(ConelightError, match="No space left"):
        finish(session.save())

    assert contents(own_run) | {"metrics.jsonl": b""} == before | {"metrics.jsonl": b""}
    assert Session.open(own_run, CPU).history[-1].step == 300
    monkeypatch.undo()
    finish(session.save())
    assert Session.open(own_run, CPU).step == 303


def test_a_non_finite_loss_is_never_saved(own_run):
    before, session = contents(own_run), resumed(own_run)
    session.model.network[0].bias.data[0] = torch.nan

    with pytest.raises(DivergedError):
        finish(session.save())

    assert session.step <= 320
    assert runs.read_record(own_run).step == 300
    assert set(contents(own_run)) == set(before)


@pytest.mark.parametrize("part", ["table", "moments"])
def test_a_non_finite_weight_that_no_ray_met_is_never_saved(own_run, part):
    session = resumed(own_run)
    getattr(session.model.features, part).data[-1] = torch.inf

    with pytest.raises(DivergedError, match="finite"):
        finish(session.save())

    assert runs.read_record(own_run).step == 300


def test_a_second_trainer_is_refused_until_the_first_closes(own_run):
    first, stale = resumed(own_run), Session.open(own_run, CPU)
    with pytest.raises(InputError, match="being trained"):
        finish(stale.resume(FIVE_STEPS))

    finish(first.save())
    first.close()

    finish(stale.resume(FIVE_STEPS))
    assert stale.step == 303
    torch.testing.assert_close(stale.model.state_dict(), first.model.state_dict())


def test_viewing_needs_no_dataset(own_dataset, tmp_path):
    folder = train(own_dataset, tmp_path / "run").folder
    shutil.rmtree(own_dataset)

    session = Session.open(folder, CPU)

    assert finish(render_frame(session.model, session.model.scene.camera))[..., 3].max() > 0.5
    with pytest.raises(InputError, match="which is gone"):
        finish(session.resume(FIVE_STEPS))


def cut_weights(folder):
    (path,) = folder.glob("weights-*")
    path.write_bytes(path.read_bytes()[:5000])


def edit_record(change):
    return lambda folder: edit_json(folder / "run.json", change)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_weights, "weights.*damaged"),
        (lambda folder: (folder / "run.json").write_text("{"), "damaged"),
        (edit_record(lambda d: d.update(format_version=99)), "Upgrade"),
        (edit_record(lambda d: d.pop("scene")), "damaged: scene"),
        (edit_record(lambda d: d["settings"].update(width=-1)), "damaged: width"),
        (edit_record(lambda d: d["settings"].update(width=8)), "do not fit"),
    ],
)
def test_a_damaged_run_is_refused_clearly(own_run, damage, message):
    damage(own_run)

    with pytest.raises(InputError, match=message):
        Session.open(own_run, CPU)


def test_the_log_of_a_killed_trainer_is_trimmed_on_resuming(own_run):
    with (own_run / "metrics.jsonl").open("a") as log:
        lost = {"step": 999, "seconds": 99, "rays_per_second": 1, "train_psnr": 1}
        log.write(json.dumps(lost | {"held_out_psnr": None}) + '\n{"step": 10')

    finish(resumed(own_run).save())

    lines = (own_run / "metrics.jsonl").read_text().splitlines()
    steps = [json.loads(line)["step"] for line in lines]
    assert steps == sorted(steps)
    assert steps[-1] == 303


def test_a_reader_follows_a_save_that_lands_while_it_reads(own_run, monkeypatch):
    trainer, read = resumed(own_run), runs.read_tensors

    def save_first(*arguments):
        finish(trainer.save())
        return read(*arguments)

    monkeypatch.setattr(runs, "read_tensors", save_first)

    assert Session.open(own_run, CPU).step == 303


def test_held_out_photos_stay_held_out_when_others_go(own_dataset, tmp_path):
    (own_dataset / "transforms_test.json").unlink()
    session = train(own_dataset, tmp_path / "run", steps=1, holdout=8)
    (own_dataset / "train/r_0.png").unlink()

    dataset = Session.open(session.folder, CPU).load_dataset()

    assert [view.photo.stem for view in dataset.held_out] == ["r_16", "r_23", "r_4"]
    assert len(dataset.splits["train"]) == 26


def test_a_locked_log_costs_no_training_and_catches_up(own_run, monkeypatch):
    def refuse(*_):
        raise PermissionError

    session = resumed(own_run)
    with monkeypatch.context() as patch:
        patch.setattr("engine.training.logbook.rewrite_metrics", refuse)
        finish(session.save())
    assert runs.read_record(own_run).step == 303

    finish(session.train_step())
    finish(session.save())

    assert [metrics.step for metrics in read_metrics(own_run, 304)][-2:] == [303, 304]


def test_the_run_to_resume_is_neither_a_throwaway_nor_in_use(run, dataset, tmp_path):
    for name, seconds in (("long", 500), ("brief", 1)):
        shutil.copytree(run, tmp_path / name)
        edit_json(tmp_path / name / "run.json", lambda d, s=seconds: d.update(seconds=s))
    assert last_run(tmp_path, dataset, "mipgrid")[0].name == "long"
    assert last_run(tmp_path, tmp_path, "mipgrid") is None
    assert last_run(tmp_path, dataset, "nerf") is None

    held = runs.lock(tmp_path / "long")

    assert last_run(tmp_path, dataset, "mipgrid")[0].name == "brief"
    held.release()
