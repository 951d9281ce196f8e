"""What a window is opened on, from the command line or from its own menus."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import torch

from app.arguments import parse
from app.commands.planning import (
    RUNS_FOLDER,
    beside,
    budget_of,
    converts,
    folder_for_conversion,
    new_run_options,
    plan_conversion,
    plan_run,
    refuse_new_run_options,
)
from engine import runs
from engine.data.formats import detect
from engine.geometry.crop import Crop
from engine.jobs import Job, Progress
from engine.models.registry import default_model
from engine.neighbours import last_run
from engine.status import RunStatus
from engine.training.conversion import CHILD, converting, why_not_convertible
from engine.training.plan import Plan, replanning
from engine.training.schedule import Budget
from engine.training.session import Session


@dataclass(frozen=True, slots=True)
class Launch:
    device: torch.device
    opening: Job[Session]
    train: bool = False  # whether to start training a run that opens paused
    budget: Budget | None = None
    may_offer: bool = False  # to resume the dataset's last run instead
    compare: Path | None = None  # a second run, to show beside the first
    fresh: bool = False  # whether to neither recall nor keep the layout and the view
    warnings: tuple[str, ...] = ()  # to show when the window opens


def launch_from(
    options: Namespace, device: torch.device, now: Callable[[Job[Plan]], Plan] | None = None
) -> Launch:
    """What is quickly checked is checked at once; given a way to do that `now`, the photos too."""
    path, budget, may_number = options.source, budget_of(options), options.out is None
    if path is None:
        path = Path(str(resources.files("assets") / "demo"))
        # The demo goes on where it stopped, so that launches do not pile up runs.
        if not new_run_options(options) and (
            last := last_run(RUNS_FOLDER, path, default_model(has_lights=True))
        ):
            return Launch(device, reopening(last[0], device), train=True, budget=budget)
    elif runs.is_run(path := path.parent if path.name == runs.RECORD_FILE else path):
        options.source = path
        if converts(options):
            return Launch(
                device, _starting(*plan_conversion(options, device, endless=True), may_number)
            )
        refuse_new_run_options(options)
        runs.read_record(path)
        return Launch(device, reopening(path, device), budget is not None, budget)
    source = detect(path)
    planning, folder = plan_run(source, options, device, endless=True)
    # Solving takes minutes, so the window shows it.
    opening = (
        Session.start(now(planning), folder, may_number)
        if now and source.has_poses
        else _starting(planning, folder, may_number)
    )
    return Launch(device, opening, budget=budget, may_offer=may_number)


def launch_on(path: Path | None, device: torch.device) -> Launch:
    """A dataset, a run or the demo, with no options."""
    options = parse([])
    options.source = path
    return launch_from(options, device)


def launch_again(run: RunStatus, model: str, device: torch.device) -> Launch:
    """A new run of the same dataset, beside this one."""
    planning, folder = replanning(run.record, device, model), run.folder.resolve()
    name = detect(Path(run.record.dataset), run.record.dataset_format).name
    name += f"-{model}" * (model != default_model(run.relights))
    return Launch(device, _starting(planning, folder.parent / name))


def launch_relightable(run: RunStatus, crop: Crop | None, device: torch.device) -> Launch:
    """A new run beside this one, which keeps its shape if it can."""
    if why_not_convertible(run.record):
        return launch_again(run, CHILD, device)
    planning = converting(run.folder, device, None, crop=crop)
    return Launch(device, _starting(planning, folder_for_conversion(run.folder)))


def reopening(folder: Path, device: torch.device) -> Job[Session]:
    yield Progress("Opening the run", 0.3)
    return Session.open(folder, device)


def own_folder(run: RunStatus, name: str) -> Path:
    """For our files, in the working folder unless that is within the dataset."""
    return beside(run.dataset.source, Path(name)) if run.dataset else Path(name)


def _starting(planning: Job[Plan], folder: Path, may_number: bool = True) -> Job[Session]:
    return (yield from Session.start((yield from planning), folder, may_number))
