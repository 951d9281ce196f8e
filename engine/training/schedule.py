"""Budgets, and the learning-rate schedule that is fitted to them."""

import math
from dataclasses import dataclass, replace
from typing import Self

from engine.models.protocol import Phase
from engine.settings import TrainingSettings

_OPEN_GROWTH = 3.0  # open-ended training runs ever longer schedules
_FIRST_RATE = 0.01
_LONGEST_WARM_UP = 0.1  # as a share of the budget
_RESTART_RATE = 0.6
# Someone watching may stop at any moment, so their rounds restart ever more gently.
_OPEN_RATE, _OPEN_CALMING, _CALMEST_RATE = 0.3, 0.5, 0.05


@dataclass(frozen=True, slots=True)
class Budget:
    """How long to train, in seconds or in steps."""

    amount: float
    in_steps: bool = False

    @classmethod
    def of(cls, seconds: float | None, steps: int | None) -> Self | None:
        if steps is not None:
            return cls(steps, in_steps=True)
        return None if seconds is None else cls(seconds)

    def at_most(self, seconds: float, steps: int) -> bool:
        return self.amount <= (steps if self.in_steps else seconds)


@dataclass(frozen=True, slots=True)
class Schedule:
    """The learning rate falls from its peak as `progress` goes from 0 to 1."""

    budget: Budget
    open_ended: bool = False
    spent: float = 0.0  # of the budget
    resumed_at: float = 0.0  # the progress at which this budget took over
    restarts: int = 0
    peak: float = 1.0  # as a share of the first schedule's
    first_step: int = 0  # of this warm-up
    caution: float = 1.0  # multiplies every rate; it halves whenever training diverges

    @classmethod
    def first(cls, budget: Budget | None, settings: TrainingSettings) -> Self:
        """With no budget, training is open-ended."""
        return cls(budget or Budget(settings.first_round_seconds), open_ended=budget is None)

    @property
    def share_spent(self) -> float:
        return min(self.spent / self.budget.amount, 1.0)

    @property
    def ended(self) -> bool:
        return self.spent >= self.budget.amount

    @property
    def progress(self) -> float:
        return self.resumed_at + (1 - self.resumed_at) * self.share_spent

    def phase(self, step: int, settings: TrainingSettings) -> Phase:
        warmed = (step - self.first_step) / settings.warm_up_steps if settings.warm_up_steps else 1
        warmed = min(max(warmed, self.progress / _LONGEST_WARM_UP), 1)
        rate = (
            self.caution
            * self.peak
            * (_FIRST_RATE + (1 - _FIRST_RATE) * math.sin(math.pi / 2 * warmed))
        )
        if settings.rate_decay == "linear":
            rate *= 1 - (1 - settings.last_rate) * self.progress
        else:
            rate *= settings.last_rate**self.progress
        return Phase(step, 1.0 if self.restarts else self.progress, rate)

    def after_step(self, seconds: float) -> Self:
        return replace(self, spent=self.spent + (1 if self.budget.in_steps else seconds))

    def rewound(self, steps: int, seconds: float) -> Self:
        """After so much has been lost to divergence."""
        spent = max(self.spent - (steps if self.budget.in_steps else seconds), 0)
        return replace(self, spent=spent, caution=self.caution / 2)

    def extended(self, budget: Budget, step: int) -> Self:
        """Go on for `budget` more: from where the rate stands, or warm again if it had ended."""
        more = replace(self, budget=budget, open_ended=False, spent=0.0, resumed_at=self.progress)
        if self.ended:
            return replace(
                more,
                resumed_at=0.0,
                restarts=self.restarts + 1,
                peak=_RESTART_RATE,
                first_step=step,
            )
        return more

    def reopened(self, seconds_so_far: float, step: int, settings: TrainingSettings) -> Self:
        """Go on without end, after this has ended. Each schedule is longer than all before."""
        seconds = max(settings.first_round_seconds, _OPEN_GROWTH * seconds_so_far)
        peak = max(_OPEN_RATE * _OPEN_CALMING**self.restarts, _CALMEST_RATE)
        return replace(self.extended(Budget(seconds), step), open_ended=True, peak=peak)
