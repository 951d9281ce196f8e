"""The background thread, which shares its time between pictures, jobs and training.

Other threads only post requests and read `status`, `frame`, `outlook` and `probed`, which are
immutable. A request that names a run's `serial` is dropped once another run has been opened.
"""

import logging
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

from engine.devices import explaining_memory
from engine.errors import ConelightError, DivergedError
from engine.export.errands import Errand
from engine.geometry.cameras import Vector
from engine.host import Host
from engine.jobs import Job, Slices, finish
from engine.rendering.comparison import Comparison
from engine.rendering.probing import Probed, Prober, ProbeRequest
from engine.rendering.progressive import Outlook, ProgressiveView
from engine.rendering.views import Frame, ViewRequest
from engine.status import Status
from engine.training.schedule import Budget
from engine.training.session import Session

# While the camera moves, training gets this much time for each second spent on previews.
_TRAINING_PER_PREVIEW, _TRAINING_PER_ORBIT = 0.3, 1.0
# Training starts a drag in debt, so that the first previews come with nothing between them.
_HEAD_START = 0.02
_IDLE_SECONDS = 0.02
_WIND_UP_SECONDS = 0.3
_FOLLOW_SECONDS = 1.5  # between looks for another process's saves
_ENDED = object()


class Worker:
    def __init__(self, on_frame: Callable[[Frame], None] = lambda _: None) -> None:
        """`on_frame` is called on the worker's thread with each new picture."""
        self.frame: Frame | None = None
        self.outlook: Outlook | None = None
        self.probed: Probed | None = None
        self._on_frame, self._host = on_frame, Host(self._start_view)
        self._view: ProgressiveView | None = None
        self._prober: Prober | None = None
        self._request: tuple[ViewRequest, int] | None = None  # with its run's serial
        self._probe: tuple[ProbeRequest | None, int] = (None, 0)
        self._commands: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._jobs: list[Job[None]] = []  # run in order, with training held
        self._errands: list[Job[None]] = []  # likewise, but after those
        self._opening: Job[None] | None = None
        self._last_open_job: Job[None] | None = None
        self._failed_probe: ProbeRequest | None = None
        self._step: Slices[None] | None = None  # the training step that is under way
        self._training_credit = self._follow_at = 0.0
        self._wake, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="worker", daemon=True)
        self._thread.start()

    @property
    def status(self) -> Status:
        return self._host.status

    def open(
        self,
        opening: Job[Session],
        discard_brief: bool = False,
        train: bool = False,
        budget: Budget | None = None,
    ) -> None:
        """Switch to another session. It trains if it comes with a trainer, or if it is told to.

        The one in hand is saved, or with `discard_brief` deleted if it has hardly trained.
        """

        def job() -> Job[None]:
            self._opening = own
            yield from self._host.open(opening, discard_brief)
            self._opening = None
            yield from self._host.train(budget) if train else self._host.find_photos()

        def enqueue() -> None:
            # The last request wins. A closed job is removed at its next turn.
            if self._last_open_job is not None:
                self._last_open_job.close()
            self._last_open_job = own
            self._jobs.append(own)

        own = job()
        self._post(enqueue)

    def train(self, budget: Budget | None = None) -> None:
        """Go on with the budget in hand. With none left, train for `budget`, or without end."""

        def start() -> None:
            if not self.status.training:  # a job would cut short the step that is under way
                self._jobs.append(self._host.train(budget))
                if self._view is not None:
                    self._view.make_way()

        self._post(start)

    def pause(self) -> None:
        self._post(lambda: self._host.publish(training=False))

    def save(self, folder: Path | None = None) -> None:
        """Given a new folder, the run goes on in that."""
        self._add(self._host.save(folder))

    def relocate(self, dataset: Path, train: bool = True) -> None:
        """Say where the run's dataset has moved to."""

        def job() -> Job[None]:
            yield from self._host.relocate(dataset)
            if train:
                yield from self._host.train(None)

        self._add(self._host.mildly(job()))

    def compare_with(self, folder: Path | None) -> None:
        """Open a second run, for views to show beside the first; or close it."""
        self._add(self._host.mildly(self._host.open_second(folder)))

    def export(self, errand: Errand) -> None:
        """Of the run that is on show now, even if another is opened before it is done."""
        host, session, subject = self._host, self._host.session, self._host.subject

        def job() -> Job[None]:
            if session is not None and subject is not None:
                with explaining_memory():
                    host.notify((yield from errand(session, subject)), "info")

        self._post(lambda: self._errands.append(host.mildly(job())))

    def cancel(self) -> None:
        """Drop the opening of a run, or else the export that is under way."""

        def close() -> None:
            for job in [self._opening] if self._opening else self._errands[:1]:
                job.close()  # its next turn finds it ended

        self._post(close)

    def locate(
        self, request: ViewRequest, pixel: tuple[int, int], answer: Callable[[Vector], None]
    ) -> None:
        """If a rendered pixel shows a surface, `answer` is given it on the worker's thread."""

        def job() -> Job[None]:
            if self._host.subject and (point := self._host.subject.point_at(request, pixel)):
                answer(point)
            yield from ()

        self._post(lambda: finish(self._host.mildly(job())))

    def probe(self, request: ProbeRequest | None, serial: int | None = None) -> None:
        """Keep `probed` up to date with this pixel."""
        if (asked := (request, serial or self._serial)) != self._probe:
            self._probe = asked
            self._wake.set()

    def show(self, request: ViewRequest, serial: int | None = None) -> None:
        """Ask for a view. The newest request wins."""
        self._request = (request, serial or self._serial)
        self._wake.set()

    def expect_motion(self) -> None:
        """The camera is about to move, so make room for its first preview."""
        if (view := self._view) is not None:
            self._post(view.expect_motion)

    def stop(self, patience: float | None = None) -> bool:
        """Save, and wait for the thread to end. Says whether it has.

        It may be in a call that nothing can cut short, such as compiling. So after `patience`
        seconds it is left, unless there is training to save.
        """
        self._stopping.set()
        self._wake.set()
        self._thread.join(patience)
        while self._thread.is_alive() and (run := self.status.run) and run.step != run.saved_step:
            self._thread.join(_IDLE_SECONDS)
        return not self._thread.is_alive()

    @property
    def _serial(self) -> int:
        return run.serial if (run := self.status.run) else 1

    def _post(self, command: Callable[[], object]) -> None:
        self._commands.put(command)
        self._wake.set()

    def _add(self, job: Job[None]) -> None:
        self._post(lambda: self._jobs.append(job))

    def _cancellable(self, job: Job[None]) -> bool:
        return job is self._opening or job in self._errands

    def _start_view(self, subject: Comparison, new: bool) -> None:
        self._view, self._prober, self.probed = ProgressiveView(subject), Prober(subject), None
        if new:
            self.frame = self.outlook = None

    def _run(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            if not self._guarded(self._take_turn):
                self._wake.wait(_IDLE_SECONDS)
        for job in self._jobs + self._errands:
            self._guarded(job.close)
        self._guarded(self._leave)

    def _guarded(self, work: Callable[[], object]) -> object:
        host = self._host
        try:
            with explaining_memory():
                return work()
        except (ConelightError, OSError) as error:
            failed = self.status.failed or isinstance(error, DivergedError)
            host.publish(training=False, loading=None, failed=failed)
            host.complain(error, "error")
        except Exception as error:
            # Perhaps in mid-step, so the model must not replace the last save.
            logging.getLogger(__name__).exception("The worker failed")
            self._view = self._step = None
            host.publish(training=False, loading=None, failed=True)
            host.notify(f"The worker failed: {type(error).__name__}: {error}", "error")
        return None

    def _take_turn(self) -> bool:
        """Do one short slice of the most urgent work, and say whether there was any."""
        while not self._commands.empty():
            self._commands.get()()
        session, view, busy = self._host.session, self._view, bool(self._jobs or self._errands)
        if session is not None and view is not None:
            if (asked := self._request) and asked[1] == self._host.serial:
                view.show(asked[0])
            if self._advance_probe(session, view) or self._advance_run(session, view, busy):
                return True
            if session.trainer is None and not (busy or view.busy):
                self._follow()
        return busy and self._advance_job()

    def _advance_run(self, session: Session, view: ProgressiveView, busy: bool) -> bool:
        """Its picture or its training, unless it is the turn of the jobs that make it `busy`."""
        training = self.status.training and not busy
        if self._step is not None and not training:
            self._wind_up_step(session, view)
        # Refining a picture may take minutes, so jobs wait only for a first one.
        if busy and (view.orbiting or not (view.unanswered or view.moving)):
            return False
        owed = training and self._training_credit > 0 and not view.busy
        if not owed and self._advance_view(session, view, training):
            return True
        # Between a drag's previews, the processor is better left to the window.
        if training and (owed or not view.moving):
            self._advance_step(session, view)
            return True
        return False

    def _follow(self) -> None:
        if time.monotonic() > self._follow_at:
            self._follow_at = time.monotonic() + _FOLLOW_SECONDS
            self._jobs.append(self._host.follow())

    def _advance_probe(self, session: Session, view: ProgressiveView) -> bool:
        (probe, serial), prober = self._probe, self._prober
        if probe is None or prober is None or serial != self._host.serial:
            return False
        if probe.light and (view.moving or view.unanswered):
            return False
        try:
            with explaining_memory():
                advanced = probe != self._failed_probe and prober.advance(probe, session.step)
        except ConelightError as error:
            self._failed_probe = probe
            self._report_render_error(session, error)
            return False
        self.probed = prober.probed
        return advanced and probe.light  # a cone alone is too quick to wait a turn for

    def _advance_view(self, session: Session, view: ProgressiveView, training: bool) -> bool:
        started = time.perf_counter()
        try:
            with explaining_memory():
                advanced = view.advance(session.step, session.seconds if training else None)
        except ConelightError as error:
            view.abandon_request()
            self._report_render_error(session, error)
            return False
        self.outlook = view.outlook
        if not advanced:
            return False
        if training and (view.moving or view.orbiting):
            share = _TRAINING_PER_ORBIT if view.orbiting else _TRAINING_PER_PREVIEW
            self._training_credit += share * (time.perf_counter() - started)
        if view.frame is not None and view.frame is not self.frame:
            self.frame = view.frame
            self._on_frame(view.frame)
        return True

    def _report_render_error(self, session: Session, error: ConelightError) -> None:
        """Once, even if each camera of a drag fails in the same way. Training is not affected."""
        text = f"{session.folder} cannot be rendered: {error}"
        if all(notice.text != text for notice in self.status.notices[-1:]):
            self._host.notify(text, "warning")

    def _advance_step(self, session: Session, view: ProgressiveView) -> None:
        host, started, rollback_count = self._host, time.perf_counter(), session.rollback_count
        step, self._step = self._step or session.train_step(), None  # gone, should it fail
        if next(step, _ENDED) is not _ENDED:
            self._step = step
        elif session.can_step:
            host.publish()
        else:
            host.publish(training=False)
            host.notify(f"Training has finished, and is saved in {session.folder}.", "info")
        host.report_events()
        if session.rollback_count != rollback_count:
            host.discard_render_caches()
        spent = time.perf_counter() - started
        in_motion = view.moving or view.orbiting
        self._training_credit = self._training_credit - spent if in_motion else -_HEAD_START

    def _wind_up_step(self, session: Session, view: ProgressiveView) -> None:
        """Finish the step that is under way, or drop it if it is one of many seconds."""
        deadline = time.perf_counter() + _WIND_UP_SECONDS
        while self._step is not None and time.perf_counter() < deadline:
            self._advance_step(session, view)
        if self._step is not None:
            self._step.close()
            self._step = None
            self._host.publish()

    def _advance_job(self) -> bool:
        # An export may take hours, so the others pass it.
        waiting = self._jobs or self._errands
        job, progress = waiting[0], None
        try:
            progress = next(job, None)
        finally:
            if progress is None:
                waiting.remove(job)
                self._opening = None if job is self._opening else self._opening
        self._host.publish(loading=progress, cancellable=self._cancellable(job))
        return True

    def _leave(self) -> None:
        if (session := self._host.session) is None:
            return
        try:
            if not self.status.failed:
                if self._step is not None:
                    self._step.close()  # the model is whole between slices, and a step can be long
                finish(session.save())
        finally:
            self._host.report_events()
            self._host.publish()
            session.close()
