"""Taking training steps: batches from the sampler, rates from the schedule."""

from collections.abc import Mapping

import torch
from torch import Tensor

from engine import team
from engine.data.pyramid import Pyramid
from engine.errors import DivergedError
from engine.jobs import Slices, timed
from engine.models.protocol import Batch, Model, Refinable
from engine.runs import is_finite
from engine.settings import TrainingSettings
from engine.training.corrections import Corrections
from engine.training.sampler import RaySampler
from engine.training.schedule import Schedule

# Rays are drawn, and losses checked, once for this many steps: a GPU waits for neither between.
_ROUND = 16
_FEWEST_RAYS = 16


class Trainer:
    def __init__(
        self,
        model: Model,
        pyramid: Pyramid,
        settings: TrainingSettings,
        schedule: Schedule,
        step: int = 0,
        seconds: float = 0.0,
    ) -> None:
        self.model, self.schedule, self.step, self.seconds = model, schedule, step, seconds
        self.events: list[str] = []  # for the user; whoever tells of one removes it
        self._settings = settings
        self._sampler = RaySampler(pyramid, settings, model.scene.near)
        self.corrections: Corrections | None = None
        if isinstance(model, Refinable) and (settings.refine_poses or settings.refine_exposure):
            self.corrections = Corrections(model, model.scene, pyramid, settings)
        self._random = torch.Generator(model.device)
        self._drawn: tuple[Batch, Tensor] | None = None
        self._errors = torch.zeros(_ROUND, model.batch_size, device=model.device)

    @property
    def finished(self) -> bool:
        return self.schedule.ended and not self.schedule.open_ended

    def take_step(self, overhead: float = 0.0) -> Slices[None]:
        """The budget is charged for the step's own slices, and `overhead` seconds more."""
        seconds = team.greatest(overhead + (yield from timed(self._fitted_step())))
        self.step += 1
        self.seconds += seconds
        self.schedule = self.schedule.after_step(seconds)

    def check_finite(self, weights_too: bool = False) -> None:
        """An infinite density is simply opaque, so the loss alone may never show it."""
        weights = self.model.parameters() if weights_too else ()
        if not all(is_finite(tensor.detach()) for tensor in (self._errors, *weights)):
            raise DivergedError(f"The model stopped being finite by step {self.step:,}.")

    def rewind(self, step: int, seconds: float, saved: Mapping[str, Tensor]) -> None:
        """Go back to a save, whose weights the model has been given, and on more carefully."""
        self.schedule = self.schedule.rewound(self.step - step, self.seconds - seconds)
        self.step, self.seconds, self._drawn = step, seconds, None
        self._errors.zero_()
        self.restore(saved)

    def state(self) -> dict[str, Tensor]:
        """With the weights, all that the next step depends on. The tensors are live."""
        own = {"tile_errors": self._sampler.errors, "round_errors": self._errors}
        return (
            self.model.optimiser_state()
            | own
            | (self.corrections.state if self.corrections else {})
        )

    def restore(self, saved: Mapping[str, Tensor]) -> None:
        """Raises ValueError, and changes nothing, if the state is not this model's."""
        state = self.state()
        fitting = [n for n in state if n in saved and saved[n].shape == state[n].shape]
        for name in state.keys() - fitting:
            # These start afresh if photos were added or removed, or the batch has shrunk.
            if not name.endswith("_errors") and not name.startswith("photos."):
                raise ValueError(f"it has no fitting '{name}'")
        for name in fitting:
            state[name].copy_(saved[name])

    def _fitted_step(self) -> Slices[None]:
        """With as large a batch as the device has room for. A team's must all be alike."""
        while True:
            try:
                return (yield from self._step())
            except torch.OutOfMemoryError:
                if self.model.batch_size < 2 * _FEWEST_RAYS or team.size() > 1:
                    raise
            # Out here, where the traceback no longer holds the step's tensors.
            size = self.model.batch_size = self.model.batch_size // 2
            self._drawn, self._errors = None, self._errors[:, :size].contiguous()
            if isinstance(self.model, torch.nn.Module):
                for module in self.model.modules():  # a grid keeps a gradient of its own
                    module.zero_grad()
            self.events.append(f"The GPU ran out of memory, so a step now takes {size:,} rays.")

    def _step(self) -> Slices[None]:
        if self.schedule.ended:
            self.schedule = self.schedule.reopened(self.seconds, self.step, self._settings)
        turn, size = self.step % _ROUND, self.model.batch_size
        if self._drawn is None:
            self._drawn = self._sampler.draw(_ROUND, size, self._random_at(self.step - turn, 0))
            yield
        rays, tiles = self._drawn
        own = slice(turn * size, (turn + 1) * size)
        batch = rays[own]
        if self.corrections:
            batch = self.corrections.apply(batch, self._sampler.views_of(tiles[own]), self.step)
        phase = self.schedule.phase(self.step, self._settings)
        random = self._random_at(self.step, 1)
        self._errors[turn] = yield from self.model.train_step(batch, phase, random)
        if self.corrections:
            self.corrections.update(phase)
        if turn == _ROUND - 1:
            self.check_finite()
            self._sampler.learn(tiles, self._errors.view(-1) * (rays.weights > 0))
            if self.corrections:
                self.corrections.anchor()
            self._drawn = None

    def _random_at(self, step: int, stream: int) -> torch.Generator:
        """Randomness follows from the step, so a resumed run draws what an unbroken one would."""
        return self._random.manual_seed(self._settings.seed * 1_000_000_007 + 2 * step + stream)
