"""A live view of a model: coarse at once, refined at rest, refreshed as training goes on.

A cone twice as wide gives a correctly filtered picture of half the size, so a preview is
just the same camera with fewer pixels.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from engine.jobs import Job
from engine.rendering.comparison import Comparison
from engine.rendering.costs import Costs
from engine.rendering.pursuit import Pursuit
from engine.rendering.views import Frame, Quality, ViewRequest

_PREVIEW_SECONDS = 0.022
_DRAFT_SECONDS = 0.12
_WARPED_SECONDS = 0.06  # if whole pixels would take longer, a moving picture is warped
_LONGEST_RELIT_SECONDS = 1.5
_REST_SECONDS = 0.15  # without a new request, after which refinement starts
# For this many seconds of training, frequent drafts show more than rare full pictures.
_YOUNG_SECONDS = 12.0
# While training, the time between refreshes is this many times what one costs.
_REFRESH_PATIENCE = 10
_LEAST_REFRESH_SECONDS = 0.4
_STALEST = 0.5  # as a share of the training so far
# A picture that takes longer than this is led up to in stages, and waits for training to pause.
_LONG_SECONDS = 4.0
_LONGEST_REFERENCE_SECONDS = 60.0
_REFERENCES = (2, 4, 8)  # samples across a pixel, in turn
_ORBIT_REFERENCE = 4
_LONGEST_ORBIT_SECONDS = 20.0  # for a frame; an orbit slower than this shows previews


@dataclass(frozen=True, slots=True)
class Outlook:
    """What the picture is waiting for, and for about how long."""

    # After a pause, or in an orbit that has given up on them, a final picture takes `seconds`.
    task: Literal["picture", "reference", "pause", "next frame", "slow orbit"]
    seconds: float


@dataclass(slots=True)
class _Drawing:
    job: Job[Frame]
    request: ViewRequest
    quality: Quality
    expected: float  # seconds
    first: bool  # of its request
    seconds: dict[str, float]  # spent on each source
    share: float = 0.0
    source: str = ""

    @property
    def seconds_left(self) -> float:
        spent = sum(self.seconds.values())
        whole = spent / self.share if self.share > 0.05 else self.expected
        return max(whole - spent, 0.0)

    @property
    def brief(self) -> bool:
        """Whether it is a first preview that will soon be done."""
        if self.quality.relit:  # `expected` is for new surfaces, so it says nothing of these
            return sum(self.seconds.values()) < _LONGEST_RELIT_SECONDS
        return self.first and self.seconds_left <= 2 * _DRAFT_SECONDS


class ProgressiveView:
    """Decides which picture to draw next, and draws it a slice at a time."""

    def __init__(self, subject: Comparison, clock: Callable[[], float] = time.perf_counter) -> None:
        self.frame: Frame | None = None  # the newest
        self.outlook: Outlook | None = None
        self.subject, self._clock = subject, clock
        self._request: ViewRequest | None = None
        self._abandoned: ViewRequest | None = None
        self._drawing: _Drawing | None = None
        self._streaming = False  # whether the last picture was the first of its request
        self._requested_at = self._finished_at = 0.0
        self._frame_seconds = 0.0  # seconds that the frame on show has taken
        self._costs, self._pursuit = Costs(subject), Pursuit()

    @property
    def busy(self) -> bool:
        """Whether a frame is part drawn. Changing the model now would tear it."""
        return self._drawing is not None

    @property
    def moving(self) -> bool:
        return self._clock() - self._requested_at < _REST_SECONDS

    @property
    def orbiting(self) -> bool:
        return self._request is not None and self._request.turn is not None

    @property
    def unanswered(self) -> bool:
        """Whether the newest request has no picture at all yet."""
        return self._request is not None and not (
            self.frame and self.frame.request == self._request
        )

    @property
    def _warped(self) -> Frame | None:
        """The frame, if the screen can show the newest request by warping it."""
        frame, request = self.frame, self._request
        able = frame and frame.relief and request and request.only_moves(frame.request)
        return frame if able else None

    def show(self, request: ViewRequest) -> None:
        if request not in (before := self._request, self._abandoned):
            self._request, self._abandoned = request, None
            if before and (frame := self._warped):
                self._pursuit.follow(frame, before, request, self._clock() - self._requested_at)
            self._interrupt()

    def abandon_request(self) -> None:
        """Stop work on a request that has failed, until a different one has been made."""
        self._abandoned, self._request, self._drawing, self.outlook = (
            self._request,
            None,
            None,
            None,
        )

    def expect_motion(self) -> None:
        """The user has taken hold of the view. That may be only a click, so long work is kept."""
        self._pursuit.begin(self._clock())
        if self._drawing is None or self._drawing.expected <= _LONG_SECONDS:
            self._interrupt()

    def _interrupt(self) -> None:
        self._requested_at = self._clock()
        # A preview may finish, or a steady drag would never produce a picture.
        drawing, request = self._drawing, self._request
        if drawing is None or drawing.brief:
            return
        frame = self._warped if drawing.first else None
        if not (frame and request and self._pursuit.still_useful(frame, drawing.request, request)):
            self._drawing = None

    def make_way(self) -> None:
        """Drop a long picture, since training is to start."""
        if self._drawing and self._drawing.seconds_left > _LONG_SECONDS:
            self._drawing = None

    def advance(self, step: int, trained: float | None = None) -> bool:
        """Do one slice of whatever is due, and say whether anything was.

        `trained` is the seconds of training so far, or None if it is paused.
        """
        pursuing = self.moving and self._warped is not None
        if pursuing and self._pursuit.resting(self._clock()):
            return False
        if self._drawing is None and self._request is not None:
            self._plan(self._request, step, trained)
        drawing = self._drawing
        if drawing is not None:
            started, frame = self._clock(), None
            self._drawing = None  # gone, should it fail
            try:
                progress = next(drawing.job)
                drawing.share, drawing.source = progress.share, progress.task
                self._drawing = drawing
            except StopIteration as end:
                frame = end.value
            drawing.seconds[drawing.source] += self._clock() - started
            if pursuing:
                self._pursuit.worked(self._clock() - started, self._clock())
            if frame is not None:
                self._finish(drawing, frame)
        self.outlook = self._look_ahead(trained)
        return drawing is not None

    def _plan(self, request: ViewRequest, step: int, trained: float | None) -> None:
        first = self.unanswered
        quality = self._first(request) if first else self._refinement(request, step, trained)
        if quality is None:
            return
        slow = self._costs.seconds(request, Quality(draft=True)) > _WARPED_SECONDS
        quality = replace(quality, relief=slow and request.warpable)
        shown, expected = self.frame, self._costs.seconds(request, quality)
        current = shown is not None and not first and shown.step == step
        if shown and current and shown.quality.reference < quality.reference:
            expected = self._costs.reference_seconds(request, quality.reference)
        else:
            self._frame_seconds = 0.0
        job = self.subject.draw(request, quality, step)
        self._drawing = _Drawing(job, request, quality, expected, first, defaultdict(float))
        self._streaming = first

    def _first(self, request: ViewRequest) -> Quality | None:
        if request.turn is not None:
            # Shimmer is that of final pictures, so an orbit waits for each one if it can.
            needed = request.truth or request.shows_reference
            whole = Quality(reference=_ORBIT_REFERENCE if needed else 0)
            if self._costs.seconds(request, whole) <= _LONGEST_ORBIT_SECONDS:
                return whole
            return Quality(self._costs.affordable(request, _DRAFT_SECONDS), draft=True)
        if self.frame is not None and request.relights(self.frame.request):
            return Quality(self._costs.relit_coarseness(request), draft=True, relit=True)
        if self.moving and (frame := self._warped):
            seconds = max(self._pursuit.seconds, _PREVIEW_SECONDS)
            quality = Quality(self._costs.affordable(request, seconds), draft=True)
            return quality if self._pursuit.due(frame, request) else None
        # The first after a rest is the one that the user waits for.
        seconds = _PREVIEW_SECONDS / (1 if self._streaming else 2)
        return Quality(self._costs.affordable(request, seconds), draft=True)

    def _refinement(self, request: ViewRequest, step: int, trained: float | None) -> Quality | None:
        assert self.frame is not None
        if self.moving or self.orbiting:
            return None
        shown, best = self.frame.quality, self._best(request, trained)
        if finer_pixels := self._finer_pixels(request, shown, best):
            return finer_pixels
        references = [] if best.draft else self._references(request, trained)
        if self.frame.step == step:
            finer = [across for across in references if across > shown.reference]
            return replace(best, reference=finer[0]) if finer and not shown.draft else None
        wait = max(_REFRESH_PATIENCE * self._frame_seconds, _LEAST_REFRESH_SECONDS)
        if trained is not None and self._clock() - self._finished_at < wait:
            return None
        # Straight to the reference on show, so that scores do not flicker.
        kept = [across for across in references if across <= shown.reference]
        return replace(best, reference=max(kept, default=0))

    def _finer_pixels(self, request: ViewRequest, shown: Quality, best: Quality) -> Quality | None:
        """The next stage on the way from the picture on show to the best."""
        quick = self._costs.affordable(request, _DRAFT_SECONDS)
        if shown.coarseness >= 2 * quick > 2:
            return Quality(quick, draft=True)
        # Estimates wander, so one preview gives way to another only for a clear gain.
        if shown.draft and (not best.draft or shown.coarseness > 1.4 * best.coarseness):
            stage = max(shown.coarseness // 3, 3)
            between = shown.coarseness > 1.5 * stage and stage > best.coarseness
            long = self._costs.seconds(request, best) > _LONG_SECONDS
            return Quality(stage, draft=True) if long and between else best
        return None

    def _best(self, request: ViewRequest, trained: float | None) -> Quality:
        """The finest picture that training can spare the time for."""
        if trained is None:
            return Quality()
        # One that would stay on show for long, beside the training so far, would hide its progress.
        coarseness, longest = 1, min(_LONG_SECONDS, _STALEST * trained / _REFRESH_PATIENCE)
        if trained < _YOUNG_SECONDS:
            coarseness = self._costs.affordable(request, _DRAFT_SECONDS)
        elif self._costs.seconds(request, Quality()) > longest:
            coarseness = self._costs.affordable(request, max(trained / 60, 1.0))
        return Quality(coarseness, draft=coarseness > 1)

    def _references(self, request: ViewRequest, trained: float | None) -> list[int]:
        if request.truth != "reference" and not request.shows_reference:
            return []
        limit = _LONGEST_REFERENCE_SECONDS if trained is None else _LONG_SECONDS
        found = [n for n in _REFERENCES if self._costs.reference_seconds(request, n) <= limit]
        return found or ([_REFERENCES[0]] if trained is None else [])

    def _look_ahead(self, trained: float | None) -> Outlook | None:
        request, drawing, shown = self._request, self._drawing, self.frame
        if request is None or shown is None:
            return None
        if self.orbiting and drawing is not None and not drawing.quality.draft:
            return Outlook("next frame", drawing.seconds_left)
        if self.orbiting:
            slow = shown.quality.draft and shown.request.turn is not None
            return Outlook("slow orbit", self._costs.seconds(request, Quality())) if slow else None
        if self.moving:
            return None
        if drawing is not None and not drawing.quality.draft:
            only_reference = not shown.quality.draft and drawing.source == "reference"
            return Outlook("reference" if only_reference else "picture", drawing.seconds_left)
        rest = Quality(reference=_REFERENCES[0] if request.shows_reference else 0)
        if shown.final:
            return None
        if trained is not None:
            return Outlook("pause", self._costs.seconds(request, rest))
        return Outlook(
            "picture", self._costs.seconds(request, rest) + (drawing.seconds_left if drawing else 0)
        )

    def _finish(self, drawing: _Drawing, frame: Frame) -> None:
        self.frame, self._finished_at = self._pursuit.backed(frame), self._clock()
        self._frame_seconds += sum(drawing.seconds.values())
        self._costs.learn(frame, drawing.seconds)
