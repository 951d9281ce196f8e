"""Training, rendering and scoring in one call each, for scripts and notebooks."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from jaxtyping import Float
from torch import Tensor

from engine.devices import choose_device
from engine.errors import InputError
from engine.geometry.cameras import Camera
from engine.jobs import finish
from engine.lighting.staging import AS_TRAINED, Staging
from engine.rendering import evaluation
from engine.rendering.evaluation import Scores, evenly_spaced
from engine.rendering.frames import render_frame
from engine.training.plan import make_plan
from engine.training.schedule import Budget
from engine.training.session import Session


def train(
    dataset: Path | str,
    out: Path | str,
    *,
    model: str | None = None,
    preset: str | None = None,
    seconds: float | None = None,
    steps: int | None = None,
    device: str = "auto",
    **settings: object,
) -> Session:
    """Train a new run in the folder `out`. It is saved, even if this is interrupted.

    What the command line prints as a warning is issued as a Python warning.
    """
    if (seconds is not None and steps is not None) or any(
        amount is not None and not amount > 0 for amount in (seconds, steps)
    ):
        raise InputError("Give either seconds or steps, above zero.")
    chosen, budget = choose_device(device), Budget.of(seconds, steps)
    plan = make_plan(
        Path(dataset), chosen, budget, model=model, preset=preset, changes=settings, endless=False
    )
    session = finish(Session.start(plan, Path(out)))
    _issue_warnings(session.warnings)
    try:
        finish(session.train(), lambda _: _issue_warnings(session.take_events()))
    except KeyboardInterrupt:
        finish(session.save())
        raise
    finally:
        session.close()
    _issue_warnings(session.take_events())
    return session


def open_run(folder: Path | str, device: str = "auto") -> Session:
    return Session.open(Path(folder), choose_device(device))


def render(
    session: Session,
    camera: Camera,
    buffer: str = "colour",
    *,
    cone: float = 1.0,
    supersample: int | None = None,
    staging: Staging = AS_TRAINED,
) -> Float[Tensor, "height width 4"]:
    """A buffer, premultiplied by alpha. Colour is in the run's colour space."""
    session.check_staging(staging)
    sampling = session.sampling(cone, supersample)
    return finish(render_frame(session.model, camera, buffer, sampling, staging))


def evaluate(
    session: Session,
    scales: Sequence[int] = (1, 2, 4, 8),
    *,
    split: str | None = None,
    views: int | None = None,
    cone: float = 1.0,
    supersample: int | None = None,
    staging: Staging = AS_TRAINED,
) -> dict[int, Scores]:
    """The scores at each scale, as `eval` takes them: each view under its own lights."""
    session.check_staging(staging)
    dataset = session.load_dataset()
    chosen = evenly_spaced(dataset.split(split or dataset.held_out_split), views)
    sampling = session.sampling(cone, supersample)
    return finish(
        evaluation.evaluate(session.model, chosen, scales, sampling=sampling, staging=staging)
    )


def _issue_warnings(messages: Sequence[str]) -> None:
    for message in messages:
        warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),), stacklevel=2)
