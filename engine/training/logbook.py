"""A run's history of scores, in memory and in its log file."""

from pathlib import Path

from engine.data.pose_checks import check_consistency
from engine.errors import ConelightError, DivergedError
from engine.history import Metrics, log_metrics, read_metrics, rewrite_metrics
from engine.jobs import Slices, aside, finish, timed
from engine.training.monitor import Monitor
from engine.training.trainer import Trainer

_PATIENCE = (8, 60)  # the time between scores in times what one costs, at first and later
# Training has collapsed if it falls this far under its best, to a score that a blur would get.
_COLLAPSE_DB, _BLUR_DB = 8.0, 18.0
# A fit is poor under the first score, and has failed within the second of a flat colour's.
_FITTED_DB, _MIN_FIT_GAIN_DB = 24.0, 3.0
_MIN_JUDGED_STEPS, _MIN_JUDGED_RAYS = 100, 100_000


class Logbook:
    def __init__(self, folder: Path | None, step: int) -> None:
        """`folder` holds the log up to `step`, or is None for a new run."""
        self.history = read_metrics(folder, step) if folder else []
        self.monitors: list[Monitor] = []  # of the training photos, then any held-out ones
        self._cost = 0.0  # seconds
        self._has_checked_fit = False
        self._file_is_behind = True  # a killed trainer leaves lines past its last save

    def due(self, seconds: float) -> bool:
        """Ever rarer, so that the log of a long run stays small and scoring takes little time."""
        logged = self.history[-1].seconds if self.history else 0.0
        patience = min(_PATIENCE[0] + logged, _PATIENCE[1])
        return seconds - logged >= max(1 + seconds / 50, patience * self._cost)

    def rewind(self, step: int) -> None:
        self.history = [each for each in self.history if each.step <= step]
        self._file_is_behind = True

    def log(self, trainer: Trainer, folder: Path) -> Slices[None]:
        """Raises DivergedError rather than record a broken model."""
        self._cost = yield from timed(self._score(trainer))
        try:
            if self._file_is_behind:
                rewrite_metrics(folder, self.history)
            else:
                log_metrics(folder, self.history[-1])
            self._file_is_behind = False
        except (ConelightError, OSError):
            # As when a spreadsheet has locked the file. That must not cost the training.
            self._file_is_behind = True

    def _score(self, trainer: Trainer) -> Slices[None]:
        trainer.check_finite(weights_too=True)
        step, seconds = trainer.step, trainer.seconds
        # The last entry may be only a step or two old, which is too few to judge a rate by.
        earlier = (m for m in reversed(self.history) if m.seconds < seconds - 1 - self._cost)
        last = next(earlier, Metrics(0, 0.0, 0.0, 0.0, None))
        rate = (step - last.step) * trainer.model.batch_size / (seconds - last.seconds)
        train = (yield from self.monitors[0].estimate_psnr(trainer.corrections)) or 0.0
        best = max((each.train_psnr for each in self.history), default=0.0)
        if train < min(best - _COLLAPSE_DB, _BLUR_DB):
            raise DivergedError(f"PSNR fell from {best:.0f} to {train:.0f} dB by step {step:,}.")
        held_out = (yield from self.monitors[1].estimate_psnr()) if self.monitors[1:] else None
        self.history.append(Metrics(step, seconds, rate, train, held_out, self.monitors[0].scale))
        yield from self._check_fit(trainer, train)

    def _check_fit(self, trainer: Trainer, train_psnr: float) -> Slices[None]:
        """Warn, once, if a whole schedule has left the training images unexplained."""
        has_ended = trainer.schedule.ended or trainer.schedule.restarts > 0
        ray_count = trainer.step * trainer.model.batch_size
        is_judged = (
            has_ended and trainer.step >= _MIN_JUDGED_STEPS and ray_count >= _MIN_JUDGED_RAYS
        )
        if self._has_checked_fit or not is_judged:
            return
        self._has_checked_fit = True
        if train_psnr >= _FITTED_DB:
            return
        monitor = self.monitors[0]
        baseline = monitor.compute_baseline_psnr() or 0.0
        # A detailed scene or a short budget also scores poorly, so the images must show the fault.
        try:
            is_consistent = yield from aside(lambda: finish(check_consistency(monitor.views)))
        except ConelightError:  # the images have been moved, which does not stop training
            return
        if not is_consistent:
            cause = (
                "the poses or the lens do not belong to these images. Check the matrices' "
                "convention, their order and the focal length, or give the images' directory alone "
                "to solve them"
            )
        elif train_psnr < baseline + _MIN_FIT_GAIN_DB:
            cause = "the budget is too short, or the scene or its light changes between images"
        else:
            return
        trainer.events.append(
            f"The model cannot fit its own training images: they score {train_psnr:.1f} dB, and "
            f"one flat colour scores {baseline:.1f}. The likely cause is that {cause}."
        )
