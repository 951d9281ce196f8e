"""The runs that a worker has open, what can be done with them, and what it tells of that."""

import contextlib
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine import runs
from engine.errors import ConelightError, InputError, MovedDatasetError, ReplacedRunError
from engine.jobs import Job, Progress, reporting, stage
from engine.rendering.comparison import Comparison
from engine.rendering.frames import buffers_of
from engine.status import Notice, NoticeKind, RunStatus, SecondRun, Status
from engine.training.schedule import Budget
from engine.training.session import Session

_MOST_NOTICES = 200  # the oldest are forgotten


class Host:
    """Only the worker's thread calls this. Others may read `status`."""

    def __init__(self, on_subject: Callable[[Comparison, bool], None]) -> None:
        """`on_subject` is given what there is to show, and whether it is of a new run."""
        self.status = Status()
        self.session: Session | None = None
        self.subject: Comparison | None = None
        self.serial = self._replaced = 0  # the second, of a run whose folder holds another
        self._on_subject = on_subject

    def open(self, opening: Job[Session], discard_brief: bool = False) -> Job[None]:
        """The run in hand is saved first, and stays on show if the other cannot be opened."""
        old = self.session
        discard = old is not None and discard_brief and old.seconds < runs.BRIEF_SECONDS
        if old is not None:
            if not (discard or self.status.failed):
                yield from reporting(old.save(), Progress("Saving", 0))
                self.report_events()
            old.close()  # its photos would take the other's room
            self.publish(training=False)
        session = yield from opening
        if session.trainer is None:  # or else it has compiled already
            session.model.compile(training=False)
        self.session, self.serial = session, self.serial + 1
        self._show(Comparison(session.model), new=True)
        if old is not None and discard and old.owns_directory():
            # Before the news, at which a viewer would write its last view into the folder.
            with contextlib.suppress(OSError):
                runs.discard(old.folder)
        self.publish(training=session.can_step, failed=False, following=False, second=None)
        self._tell_of_photos(session)

    def find_photos(self) -> Job[None]:
        """For their cameras. A run can be viewed without them."""
        if self.session is not None and self.session.dataset is None:
            with contextlib.suppress(InputError):
                yield from stage(self.session.reading_dataset(), "Finding the photos", 0, 1)

    def relocate(self, path: Path) -> Job[None]:
        if self.session is not None:
            yield from stage(self.session.reading_dataset(path), "Finding the photos", 0, 1)
            self.notify(f"Found the photos in {path}.", "info")

    def open_second(self, folder: Path | None) -> Job[None]:
        if (session := self.session) is None:
            return
        if folder is None:
            self._show(Comparison(session.model))
            self.publish(second=None)
            return
        yield Progress("Opening the second run", 0.5)
        second = Session.open(folder, session.model.device)
        second.model.compile(training=False)
        self._show(Comparison(session.model, second.model))
        self.publish(second=SecondRun(folder, second.record.model, second.model.divides_cones))
        if second.record.dataset != session.record.dataset:
            self.notify(f"{folder} is of another dataset: {second.record.dataset}.", "warning")

    def train(self, budget: Budget | None) -> Job[None]:
        session = self.session
        if session is None or self.status.failed:
            return
        if not session.can_step:
            was_loaded = session.trainer is not None
            yield from session.resume(budget)
            if not was_loaded:
                self._tell_of_photos(session)
        self.publish(training=True, following=False)

    def save(self, folder: Path | None = None) -> Job[None]:
        """Given a folder, the run goes on in that."""
        if self.status.failed:
            self.notify("Not saved, since training failed. The last save is intact.", "warning")
        elif (session := self.session) is not None:
            saving = session.save() if folder is None else session.save_as(folder)
            if folder is None and not (session.folder / runs.RECORD_FILE).exists():
                saving = session.save_beside()  # even with no new step to save
            yield from reporting(saving, Progress("Saving", 0.5))
            self.report_events()
            self.notify(f"Saved step {session.step:,} in {session.folder}.", "info")

    def follow(self) -> Job[None]:
        """Keep up with any other process that is training the run."""
        session, following = self.session, False
        if session is None or session.trainer is not None or self._replaced == self.serial:
            return
        try:
            yield from reporting(session.catch_up(), Progress("Reading the newest save", 0.5))
            if following := runs.in_training(session.folder):
                runs.signal_interest(session.folder)
        except ReplacedRunError as error:
            self._replaced = self.serial
            self.notify(str(error), "warning")
        except (InputError, OSError):
            pass  # a shared disk may be away for a moment, or the run may have been moved
        self.publish(following=following)

    def report_events(self) -> None:
        for event in self.session.take_events() if self.session else ():
            self.notify(event, "warning")

    def discard_render_caches(self) -> None:
        """Call this when a step number has come to stand for other weights."""
        if self.subject is not None:
            self._show(Comparison(self.subject.model, self.subject.second))

    def mildly(self, job: Job[None]) -> Job[None]:
        """The same job, but its failure is only a warning, and no reason to stop training."""
        try:
            yield from job
        except (ConelightError, OSError) as error:
            self.complain(error, "warning")
        except Exception as error:
            logging.getLogger(__name__).exception("A job failed")
            self.notify(f"That failed: {type(error).__name__}: {error}", "warning")

    def complain(self, error: Exception, kind: NoticeKind) -> None:
        if isinstance(error, MovedDatasetError):
            self._add(Notice(str(error), "warning", asks_for_dataset=True))
        else:
            self.notify(str(error), kind)

    def notify(self, text: str, kind: NoticeKind) -> None:
        if (
            kind == "error"
            and (run := self.status.run)
            and (self.status.failed or run.step != run.saved_step)
        ):
            text += f"\n{runs.last_save(run.folder, run.saved_step)}"
        self._add(Notice(text, kind))

    def publish(self, **changes: Any) -> None:
        if session := self.session:
            changes["run"] = RunStatus(
                folder=session.folder,
                model=session.record.model,
                scene=session.model.scene,
                buffers=buffers_of(session.model),
                divides_cones=session.model.divides_cones,
                relights=session.relights,
                dataset=session.dataset,
                step=session.step,
                saved_step=session.record.step,
                seconds=session.seconds,
                schedule=session.schedule,
                history=tuple(session.history),
                environment=session.environment,
                serial=self.serial,
                record=session.record,
            )
        self.status = replace(self.status, **changes)

    def _add(self, notice: Notice) -> None:
        self.publish(notices=(*self.status.notices[1 - _MOST_NOTICES :], notice))

    def _show(self, subject: Comparison, new: bool = False) -> None:
        self.subject = subject
        self._on_subject(subject, new)

    def _tell_of_photos(self, session: Session) -> None:
        for note in session.notes:
            self.notify(note, "info")
        for warning in session.warnings:
            self.notify(warning, "warning")
