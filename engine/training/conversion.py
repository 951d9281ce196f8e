"""Making a relightable run from one that has its light baked in."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch

from engine.errors import InputError
from engine.geometry.crop import Crop
from engine.jobs import Job, Progress
from engine.models.mipgrid_settings import SHAPING
from engine.runs import RunRecord
from engine.settings import DATASET_SETTINGS
from engine.training.plan import Plan, plan_for
from engine.training.schedule import Budget
from engine.training.session import Session

PARENT, CHILD = "mipgrid", "nervgrid"
# The shape is there already: all of its levels are in use, and it need only settle. It waits
# for materials and light, or it would fill any hollow that they left too dark.
_GOING_ON = {
    "held_back": 0,
    "refine_steps": 1,
    "first_prune": 1,
    "density_rate": 0.05,
    "first_density_step": 320,
}


def why_not_convertible(record: RunRecord) -> str | None:
    if record.model != PARENT:
        return f"Only a {PARENT} run's shape can be taken over, and this is {record.model}'s."
    if record.training.refine_poses:
        return f"This run's poses were refined, and {CHILD} would use them as they were given."
    return None


def converting(
    folder: Path,
    device: torch.device,
    budget: Budget | None,
    *,
    changes: Mapping[str, object] | None = None,
    crop: Crop | None = None,
    moved_to: Path | None = None,
    endless: bool = True,
) -> Job[Plan]:
    """A plan for a new run that starts from this one's last save, which is only read.

    `crop` becomes the new run's crop box. Of a capture, only what is in it is relit.
    """
    yield Progress("Opening the run", 0)
    parent = Session.open(folder, device)
    record, changes = parent.record, changes or {}
    if cause := why_not_convertible(record):
        raise InputError(f"{cause} Train {CHILD} on its dataset instead.")
    if fixed := [
        name for name in (*SHAPING, "scales", "extra_scales", *DATASET_SETTINGS) if name in changes
    ]:
        raise InputError(f"{fixed[0]} comes from {folder}, and cannot be changed. Leave it out.")
    dataset = yield from parent.reading_dataset(moved_to)
    if changes.get("light", "stated") != "stated":
        dataset = dataset.without_training_lights()
    kept = {name: record.settings[name] for name in SHAPING}
    kept |= record.training.model_dump(
        include={"scales", "extra_scales", "seed", *DATASET_SETTINGS}
    )
    plan = plan_for(dataset, device, budget, CHILD, None, {**kept, **changes}, endless)
    going_on = {name: value for name, value in _GOING_ON.items() if name not in changes}
    return replace(
        plan,
        settings=plan.settings.changed(going_on),
        fresh_settings=plan.settings.model_dump(include=set(going_on)),
        parent=(record.scene, parent.model.state_dict()),
        relit=crop,
        crop=crop,
    )
