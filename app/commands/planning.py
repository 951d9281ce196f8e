"""From the training options, which `train` and the window share, to the engine's terms."""

from argparse import Namespace
from pathlib import Path

import torch

from app.commands.lookup import crop_of
from engine import runs
from engine.data.formats import Source
from engine.errors import InputError
from engine.jobs import Job
from engine.training.conversion import CHILD, converting
from engine.training.plan import Plan, planning
from engine.training.schedule import Budget

RUNS_FOLDER = Path("runs")
_SETTING_OPTIONS = ("seed", "scales", "holdout", "alpha", "light", "refine_poses")


def budget_of(options: Namespace) -> Budget | None:
    return Budget.of(options.seconds, options.steps)


def new_run_options(options: Namespace) -> list[str]:
    """The options given that only a new run can take."""
    names = ("out", "model", "preset", *_SETTING_OPTIONS, "set", "crop")
    return [
        f"--{name.replace('_', '-')}" for name in names if getattr(options, name) not in (None, [])
    ]


def refuse_new_run_options(options: Namespace) -> None:
    if given := new_run_options(options):
        raise InputError(
            f"{options.source} is a run, which keeps its folder and settings. Leave out "
            f"{', '.join(given)}, or start a new run from the dataset."
        )


def beside(source: Source, folder: Path) -> Path:
    """A folder for our own files. If it would be inside the dataset, one next to that."""
    inside = folder.resolve().is_relative_to(source.whole)
    return source.whole.parent / folder.name if inside else folder


def plan_run(
    source: Source, options: Namespace, device: torch.device, *, endless: bool
) -> tuple[Job[Plan], Path]:
    """The making of a checked plan, and its directory. Without --out, that may yet get a number."""
    if options.out is not None:
        runs.require_free(options.out)
    job = planning(
        source,
        device,
        budget_of(options),
        model=options.model,
        preset=options.preset,
        changes=collect_overrides(options),
        endless=endless,
        relit=crop_of(options.crop, None),
    )
    return job, options.out or beside(source, RUNS_FOLDER) / source.name


def converts(options: Namespace) -> bool:
    """Whether the options ask for a relightable run from one that is not."""
    return options.model == CHILD and runs.read_record(options.source).model != CHILD


def plan_conversion(
    options: Namespace, device: torch.device, *, endless: bool
) -> tuple[Job[Plan], Path]:
    if options.preset:
        raise InputError(f"The grids' sizes come from {options.source}. Leave out --preset.")
    if options.out is not None:
        runs.require_free(options.out)
    job = converting(
        options.source,
        device,
        budget_of(options),
        changes=collect_overrides(options),
        crop=crop_of(options.crop, options.source),
        moved_to=getattr(options, "dataset", None),
        endless=endless,
    )
    return job, options.out or folder_for_conversion(options.source)


def folder_for_conversion(run: Path) -> Path:
    run = run if run.name not in ("", "..") else run.resolve()
    return run.parent / f"{run.name}-relightable"


def collect_overrides(options: Namespace) -> dict[str, object]:
    given = {name: getattr(options, name, None) for name in _SETTING_OPTIONS}
    return {name: value for name, value in given.items() if value is not None} | dict(options.set)
