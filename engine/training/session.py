"""A run in memory: its model, and the training, logging and saving of it."""

import contextlib
import shutil
import time
from pathlib import Path
from typing import Self

import numpy as np
import torch
from filelock import FileLock
from pydantic import ValidationError

from engine import keepsakes, runs, team
from engine.data.dataset import Dataset
from engine.data.formats import detect, list_sibling_models
from engine.data.loading import reading
from engine.data.pyramid import Pyramid, load_pyramid
from engine.errors import (
    DivergedError,
    InputError,
    MovedDatasetError,
    ReplacedRunError,
    first_problem,
)
from engine.folders import drafted
from engine.geometry.cameras import Camera
from engine.history import Metrics, rewrite_metrics
from engine.jobs import Job, Progress, Slices, aside, finish, reporting, stage, timed
from engine.lighting.environment import Environment
from engine.lighting.lights import NO_OWN_LIGHT, names_own_light
from engine.lighting.staging import AS_TRAINED, Staging
from engine.models.protocol import Model, Relightable
from engine.models.registry import why_not_relightable
from engine.neighbours import create_free_directory
from engine.rendering.frames import Sampling
from engine.runs import RunRecord
from engine.training.logbook import Logbook
from engine.training.plan import Plan, check_lights, check_size, check_team
from engine.training.schedule import Budget, Schedule
from engine.training.setup import begin, build_model, make_monitors
from engine.training.trainer import Trainer

_LONG_STEP_SECONDS = 2.0
_MOST_SETBACKS = 5  # roll-backs to one save
_FOLLOWED_SECONDS, _SAVE_PATIENCE = 4.0, 25  # between saves for a viewer; and in times their cost


class Session:
    """Made by `start` or `open`. Use it from one thread, and `close` it after training."""

    def __init__(self, folder: Path, record: RunRecord, model: Model) -> None:
        self.folder, self.record, self.model = folder, record, model
        self.logbook = Logbook(folder if record.save else None, record.step)
        self.warnings: list[str] = []  # about the photos, once they are loaded
        self.notes: list[str] = []  # likewise, but of nothing amiss
        self.dataset: Dataset | None = None  # once it has been loaded
        self.trainer: Trainer | None = None
        self._needs_save = False  # though no step has been taken
        self._events: list[str] = []
        self.rollback_count = 0  # after each, a step number stands for other weights
        self._lock: FileLock | None = None
        self._solved_cameras: bytes | None = None  # kept, in case the directory is deleted
        self._overhead = self._save_seconds = 0.0
        self._interest, self._setbacks, self._relocated = runs.last_interest(folder), 0, False

    @classmethod
    def start(cls, plan: Plan, folder: Path, may_number: bool = False) -> Job[Self]:
        """A new run, ready to train. Nothing is written until the photos have loaded.

        With `may_number`, a `folder` that is taken by then gives way to `folder-2` and so on.
        """
        if not may_number:
            runs.require_free(folder)
        record, model, pyramid = yield from begin(plan)
        session = cls(folder, record, model)
        dataset = session.dataset = plan.dataset
        trainer = yield from session._make_trainer(dataset, pyramid)
        team.wait_for_all()  # or the others might find the folder taken
        if team.leads():
            folder = session.folder = create_free_directory(folder) if may_number else folder
            session._lock = runs.claim(folder)
            # Solving again would give other coordinates.
            session._solved_cameras = dataset.solved.read_bytes() if dataset.solved else None
            session._write_solved_cameras(folder)
            if plan.crop is not None:
                keepsakes.write_crop(folder, plan.crop)
        session.trainer = trainer
        finish(session.save())
        return session

    @classmethod
    def open(cls, folder: Path, device: torch.device) -> Self:
        """A saved run, ready to render. This needs no dataset."""
        record, weights = runs.read_weights(folder)
        try:
            model = build_model(record, device)
        except ValidationError as error:
            raise runs.damaged(folder / runs.RECORD_FILE, first_problem(error)) from error
        try:
            model.load_state_dict(weights)
        except (RuntimeError, ValueError) as error:
            raise runs.damaged(folder, "its weights do not fit its settings") from error
        session = cls(folder, record, model)
        with contextlib.suppress(FileNotFoundError):
            session._solved_cameras = (folder / runs.CAMERAS_FILE).read_bytes()
        return session

    @property
    def step(self) -> int:
        return (self.trainer or self.record).step

    @property
    def seconds(self) -> float:
        return (self.trainer or self.record).seconds

    @property
    def schedule(self) -> Schedule:
        return (self.trainer or self.record).schedule

    @property
    def history(self) -> list[Metrics]:
        return self.logbook.history

    @property
    def relights(self) -> bool:
        return isinstance(self.model, Relightable)

    @property
    def environment(self) -> Environment | None:
        """The photos' light, if the model recovers it."""
        if self.record.scene.recovers_light and isinstance(self.model, Relightable):
            return self.model.direct.environment
        return None

    @property
    def can_step(self) -> bool:
        return self.trainer is not None and not self.trainer.finished

    def sampling(self, cone: float, supersample: int | None, divide: bool = True) -> Sampling:
        """With no `supersample`, the run's own setting holds."""
        given = {} if supersample is None else {"supersample": supersample}
        return Sampling(cone, self.record.training.changed(given).supersample, divide)

    def take_events(self) -> list[str]:
        """What training has had to get over since this was last asked."""
        queues = (self._events, self.trainer.events if self.trainer else [])
        return [events.pop(0) for events in queues for _ in events[:]]

    def check_staging(self, staging: Staging) -> None:
        if staging != AS_TRAINED and not self.relights:
            raise InputError(why_not_relightable(self.record.model))
        if self.environment is None and names_own_light(staging.lights or ()):
            raise InputError(f"{self.folder}: {NO_OWN_LIGHT}")

    def load_dataset(self) -> Dataset:
        return finish(self.reading_dataset())

    def reading_dataset(self, moved_to: Path | None = None) -> Job[Dataset]:
        """One that has moved is known by its first camera. The next save records its place."""
        record, cameras = self.record, self.folder / runs.CAMERAS_FILE
        path = moved_to or Path(record.dataset)
        if not moved_to and not path.exists():
            raise MovedDatasetError(f"{self.folder} was trained on {path}, which is gone.")
        source = detect(path, record.dataset_format)
        dataset = None
        # Each COLMAP model has coordinates of its own, and the largest may not be this run's.
        for model in [source, *siblings] if (siblings := list_sibling_models(source)) else ():
            with contextlib.suppress(InputError):
                if self._has_first_camera(found := (yield from reading(model, record.training))):
                    dataset = found
                    break
        dataset = dataset or (yield from reading(source, record.training, cameras))
        if moved_to:
            if not self._has_first_camera(dataset):
                raise InputError(
                    f"{path} has other cameras than {self.folder}. Give its own dataset."
                )
            self.record = record.model_copy(update={"dataset": str(dataset.source.address)})
            self._relocated = True
        self.dataset = dataset.holding_out(record.held_out)
        return self.dataset

    def photo_cameras(self) -> Job[list[Camera]]:
        """Those of the training photos. A cut-out can do without, if its dataset has gone."""
        try:
            dataset = self.dataset or (yield from self.reading_dataset())
        except InputError:
            if self.model.scene.has_alpha:
                return []
            raise
        return [view.camera for view in dataset.splits["train"]]

    def catch_up(self) -> Slices[None]:
        """Take the newest save, if another process has made one."""
        if self.trainer is not None or runs.holds_save(self.folder, self.record):
            return
        record, weights = yield from aside(lambda: runs.read_weights(self.folder))
        identity = ("run_id", "settings", "scene")
        if any(getattr(record, name) != getattr(self.record, name) for name in identity):
            raise ReplacedRunError(f"{self.folder} now holds another run. Open it again.")
        self.model.load_state_dict(weights)
        kept = {"dataset": self.record.dataset} if self._relocated else {}
        self.record = record.model_copy(update=kept)
        self.logbook = Logbook(self.folder, record.step)

    def resume(self, budget: Budget | None) -> Job[None]:
        """Get ready to train for `budget` more. With none: as planned, or else without end."""
        if self.trainer is None:
            check_team(self.record.model)
            self._lock = runs.lock(self.folder) if team.leads() else None
            try:
                self.trainer = yield from self._restore_trainer()
            finally:
                if self.trainer is None:
                    self.close()
            if self._needs_save:  # a rollback needs an optimiser state on disk
                finish(self.save())
        if budget is not None:
            self.trainer.schedule = self.schedule.extended(budget, self.step)
        elif self.schedule.ended:
            self.trainer.schedule = self.schedule.reopened(
                self.seconds, self.step, self.record.training
            )

    def train_step(self) -> Slices[None]:
        """One step, with the logging and saving that fall due. Finish or close it before saving."""
        assert self.trainer is not None, "resume first"
        try:
            yield from self.trainer.take_step(self._overhead)
            if team.leads():
                self._overhead = yield from timed(self._keep_records())
        except DivergedError as error:
            self._roll_back(error)

    def train(self) -> Job[None]:
        """Train to the end of the budget, and save. Ending this early may drop a long step."""
        while self.can_step:
            yield Progress("Training", self.schedule.share_spent)
            started = time.perf_counter()
            with contextlib.closing(self.train_step()) as slices:
                for _ in slices:
                    if time.perf_counter() - started > _LONG_STEP_SECONDS:
                        yield Progress("Training", self.schedule.share_spent)

    def save(self) -> Slices[None]:
        """Save what training has added. Raises DivergedError rather than save a broken model.

        If the directory is no longer this run's, the run moves to a new one beside it.
        """
        if self.trainer is None or not team.leads():
            return
        if (
            self.record.save
            and self.step == self.record.step
            and not (self._relocated or self._needs_save)
        ):
            return
        if self.record.save and not self.owns_directory():
            yield from self.save_beside()
        else:
            yield from self._save_in(self.folder)

    def owns_directory(self) -> bool:
        """Return False if the directory was deleted, renamed or reused since the last save."""
        return runs.holds_save(self.folder, self.record)

    def save_beside(self) -> Slices[None]:
        """Go on in a new directory, with this one's name and a number."""
        previous = self.folder
        yield from self.save_as(create_free_directory(previous.absolute(), min_number=2))
        self._events.append(
            f"{previous} no longer holds this run, so it is saved in {self.folder}."
        )

    def save_as(self, folder: Path) -> Slices[None]:
        """Go on in a new folder. The old one keeps its last save, so this outlives a full disk."""
        with contextlib.suppress(InputError):  # its folder may have gone
            yield from self.catch_up()
        held = runs.claim(folder)
        try:
            self._write_solved_cameras(folder)
            for name in keepsakes.FILES if self.owns_directory() else ():
                if (self.folder / name).exists():
                    with drafted(folder / name) as draft:
                        shutil.copyfile(self.folder / name, draft)
            rewrite_metrics(folder, self.history)
            yield from self._save_in(folder)
        finally:
            if self.folder == folder and self._lock is not None and self.trainer is not None:
                held, self._lock = self._lock, held
            held.release()
            if self.folder != folder:
                runs.discard(folder)

    def close(self) -> None:
        """Let others train this run. This does not save."""
        self._events = self.take_events()
        self.trainer, self.logbook.monitors = None, []
        if self._lock is not None:
            self._lock.release()

    def _restore_trainer(self) -> Job[Trainer]:
        yield from reporting(self.catch_up(), Progress("Opening the run", 0))
        dataset = self.dataset
        if dataset is None or not all(view.photo.exists() for view in dataset.splits["train"]):
            dataset = yield from stage(self.reading_dataset(), "Checking photos", 0, 0.3)
        check_lights(dataset, self.record.model, self.record.training)
        scene, device = self.record.scene, self.model.device
        check_size(dataset, scene)
        loading = load_pyramid(
            dataset.splits["train"], scene.scales, device, self.relights, scene.origin
        )
        pyramid = yield from stage(loading, "Loading photos", 0.3, 0.85)
        trainer = yield from self._make_trainer(dataset, pyramid)
        try:
            trainer.restore(runs.read_tensors(self.folder, "optimiser", self.record))
        except (InputError, ValueError) as error:
            cause = error.__cause__ or error
            self.warnings.append(
                f"The optimiser's state in {self.folder} cannot be used "
                f"({getattr(cause, 'strerror', None) or cause}). The weights are intact, so "
                "training goes on from them with a new optimiser."
            )
            self._needs_save = True
        return trainer

    def _has_first_camera(self, dataset: Dataset) -> bool:
        pose = self.record.scene.camera.pose
        return any(np.allclose(view.camera.pose, pose) for view in dataset.splits["train"])

    def _write_solved_cameras(self, folder: Path) -> None:
        if self._solved_cameras is not None:
            with drafted(folder / runs.CAMERAS_FILE, replace=True) as draft:
                draft.write_bytes(self._solved_cameras)

    def _make_trainer(self, dataset: Dataset, pyramid: Pyramid) -> Job[Trainer]:
        record = self.record
        self.warnings = dataset.warnings(self.relights) + pyramid.warnings()
        self.notes = [*dataset.notes, pyramid.describe()]
        if (gain := record.scene.light_gain) != 1:
            self.warnings.append(
                f"The frames' lights do not fit the photos' brightness, so this run multiplies all "
                f"light by {gain:.3g}."
            )
        self.logbook.monitors = yield from make_monitors(self.model, record, dataset, pyramid)
        yield Progress("Compiling kernels", 0.9)
        self.model.compile(training=True)
        return Trainer(
            self.model, pyramid, record.training, record.schedule, record.step, record.seconds
        )

    def _keep_records(self) -> Slices[None]:
        assert self.trainer is not None
        unsaved, period = self.seconds - self.record.seconds, self.record.training.save_seconds
        if self.logbook.due(self.seconds):
            yield
            if not self.owns_directory():  # the log must not go into another run's either
                yield from self.save_beside()
            yield from self.logbook.log(self.trainer, self.folder)
            if runs.last_interest(self.folder) != self._interest:
                period = min(period, max(_FOLLOWED_SECONDS, _SAVE_PATIENCE * self._save_seconds))
        if not self.can_step or unsaved >= period:
            self._save_seconds = yield from timed(self.save())
            self._interest = runs.last_interest(self.folder)

    def _save_in(self, folder: Path) -> Slices[None]:
        tensors = {"weights": self.model.state_dict()}
        if self.trainer is None:
            with contextlib.suppress(InputError):  # without it, the run can still be viewed
                tensors["optimiser"] = runs.read_tensors(self.folder, "optimiser", self.record)
        else:
            tensors["optimiser"] = self.trainer.state()
            if self.step > (self.history[-1].step if self.history else 0):
                yield from self.logbook.log(self.trainer, folder)
        now = {"step": self.step, "seconds": self.seconds, "schedule": self.schedule}

        def write() -> None:
            self.record = runs.save(folder, self.record.model_copy(update=now), tensors)
            self.folder, self._setbacks, self._relocated = folder, 0, False
            self._needs_save = False

        yield from aside(write)

    def _roll_back(self, cause: DivergedError) -> None:
        """To the last save. In a team, only the leader would know of it."""
        assert self.trainer is not None
        if self._setbacks == _MOST_SETBACKS or team.size() > 1:
            remedy = "Training has stopped. Lower any learning rate that you raised with --set."
            raise DivergedError(f"{cause} {remedy}") from cause
        if not self.owns_directory():
            raise DivergedError(
                f"{cause} {self.folder} no longer holds the last save, so training has stopped. "
                "Resume the run from where it was moved to."
            ) from cause
        record, self._setbacks = self.record, self._setbacks + 1
        weights, state = (
            runs.read_tensors(self.folder, kind, record) for kind in ("weights", "optimiser")
        )
        self.rollback_count += 1
        self.model.load_state_dict(weights)
        self.trainer.rewind(record.step, record.seconds, state)
        self.logbook.rewind(record.step)
        self.trainer.events.append(
            f"{cause} Training has gone back to step {record.step:,}, at half the learning rate."
        )
