"""A request for a new run, checked in full before any slow work or any writing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from engine import team
from engine.data.dataset import Dataset, View
from engine.data.formats import Source, detect
from engine.data.loading import reading
from engine.data.pyramid import check_scales
from engine.errors import InputError, MovedDatasetError
from engine.geometry.crop import Crop
from engine.geometry.ndc import find_facing
from engine.jobs import Job, finish
from engine.models.presets import Preset
from engine.models.registry import MODELS, ModelKind, default_model, model_kind
from engine.runs import RunRecord
from engine.scene import Scene
from engine.settings import DATASET_SETTINGS, Settings, TrainingSettings, check_names
from engine.training.schedule import Budget

_ALL_MEGAPIXELS = 160  # at the finest scale; with the coarser ones, they take 1.7 GB


@dataclass(frozen=True, slots=True)
class Plan:
    dataset: Dataset
    device: torch.device
    model: str
    budget: Budget | None  # None trains without end
    training: TrainingSettings
    settings: Settings  # the model's
    parent: tuple[Scene, dict[str, torch.Tensor]] | None = None  # another run's, to go on from
    relit: Crop | None = None  # of a capture; by default, around its subject
    crop: Crop | None = None  # the new run's crop box
    fresh_settings: dict[str, Any] = field(default_factory=dict)  # see `RunRecord`


def make_plan(path: Path, device: torch.device, budget: Budget | None, **options: Any) -> Plan:
    """`planning`, in one call."""
    return finish(planning(detect(path), device, budget, **options))


def planning(
    source: Source,
    device: torch.device,
    budget: Budget | None,
    *,
    model: str | None = None,
    preset: str | None = None,
    changes: Mapping[str, object] | None = None,
    endless: bool = True,
    relit: Crop | None = None,
) -> Job[Plan]:
    """With no preset, the model's size fits the device and the budget. `changes` then apply.

    With no budget, training is as long as the preset's own recipe, or else has no end; unless
    `endless` is false, when it has the model's default budget. What can be refused without
    reading the dataset is refused at the call.
    """
    changes = changes or {}
    asked = TrainingSettings().changed(changes)
    lit = asked.light != "stated"  # by other lights than any that the frames state
    if model or not source.has_poses:  # or else it turns on the frames' lights
        _check_request(model or default_model(lit), preset, changes)

    def job() -> Job[Plan]:
        dataset = (yield from reading(source, asked)).with_holdout(asked.holdout)
        name = model or default_model(dataset.has_lights or lit)
        return with_relit(plan_for(dataset, device, budget, name, preset, changes, endless), relit)

    return job()


def plan_for(
    dataset: Dataset,
    device: torch.device,
    budget: Budget | None,
    model: str,
    preset: str | None,
    changes: Mapping[str, object],
    endless: bool,
) -> Plan:
    """`planning`, once the dataset has been read."""
    views = dataset.splits["train"]
    kind = _check_request(model, preset, changes)
    limit = kind.default_budget(device, preset) if budget is None and not endless else budget
    chosen = kind.preset(preset or kind.choose_preset(device, limit))
    unknown = changes.get("light") == "unknown" or not ("light" in changes or dataset.has_lights)
    chosen = _suited((unknown and chosen.for_unknown_light) or chosen, views)
    scales = _fitting_scales(chosen, views)
    decisions = {"alpha": dataset.alpha, "pose_convention": dataset.pose_convention}
    training = chosen.training.changed({"scales": scales, **changes, **decisions})
    check_lights(dataset, model, training)
    check_scales([view.camera for view in views], training.scales)
    settings = chosen.settings.changed(changes)
    return Plan(dataset, device, model, limit or chosen.budget, training, settings)


def with_relit(plan: Plan, relit: Crop | None) -> Plan:
    contracted = getattr(plan.settings, "contract", False)
    if relit and not (model_kind(plan.model).relights and contracted):
        raise InputError("--crop chooses what nervgrid relights of a capture. Leave it out here.")
    return replace(plan, relit=relit)


def replanning(record: RunRecord, device: torch.device, model: str) -> Job[Plan]:
    """A run's dataset again, without end: with its very settings, or with another model's own."""
    if not Path(record.dataset).exists():
        raise MovedDatasetError(f"The run was trained on {record.dataset}, which is gone.")
    source = detect(Path(record.dataset), record.dataset_format)
    changes = record.training.model_dump()
    if model == record.model:
        changes |= record.settings | record.fresh_settings
    else:
        keeps_flash = model_kind(model).relights and record.training.light == "flash"
        kept = ["seed", *DATASET_SETTINGS] + ["light"] * keeps_flash
        changes = {name: changes[name] for name in kept}
    relit = record.scene.relit if model == record.model else None
    return planning(source, device, None, model=model, changes=changes, relit=relit)


def _check_request(model: str, preset: str | None, changes: Mapping[str, object]) -> ModelKind:
    kind = model_kind(model)
    check_team(model)
    _refuse_others_settings(model, changes)
    check_names(changes, [TrainingSettings, kind.settings_type])
    if preset:
        kind.preset(preset).settings.changed(changes)
    training = TrainingSettings().changed(changes)
    if (training.refine_poses or training.refine_exposure) and not kind.refines:
        able = " and ".join(name for name, other in MODELS.items() if other.refines)
        raise InputError(f"{model} cannot refine poses or exposure. Only {able} can.")
    return kind


def _suited(preset: Preset, views: Sequence[View]) -> Preset:
    forward = find_facing([view.camera for view in views], [view.depths for view in views])
    other = (forward and preset.for_forward) or preset.for_captures
    return other if other and views[0].alpha == "ignore" else preset


def _fitting_scales(preset: Preset, views: Sequence[View]) -> tuple[int, ...]:
    """The preset's, with the photos first halved until they fit its budget and the memory."""
    total = sum(view.camera.width * view.camera.height for view in views) / 1e6
    first = 1
    while total / first**2 > min(preset.megapixels * len(views), _ALL_MEGAPIXELS):
        first *= 2
    return tuple(first * scale for scale in preset.training.scales)


def _refuse_others_settings(model: str, changes: Mapping[str, object]) -> None:
    for key in changes:
        owners = [name for name, kind in MODELS.items() if key in kind.settings_type.model_fields]
        if owners and model not in owners:
            raise InputError(f"'{key}' is a setting of {' and '.join(owners)}, not of {model}.")


def check_lights(dataset: Dataset, model: str, training: TrainingSettings) -> None:
    if not model_kind(model).relights:
        if training.light != "stated":
            raise InputError(f"{model} makes no use of lights. Leave out --model or --light.")
    elif training.light == "unknown":
        if not model_kind(model).recovers_light:
            raise InputError(f"{model} cannot recover an unknown light. Use --model nervgrid.")
    elif training.light == "stated":
        if not dataset.has_lights:
            raise InputError(
                f"{model} needs the lights of every photo, and {dataset.folder} states none. Give "
                'each frame a "lights" list, or if only a flash lit the photos, add --light flash.'
            )
        for view in dataset.splits["train"]:
            if view.lights is None:
                raise InputError(
                    f"The frame of {view.photo} has no lights, though others have. Give it a "
                    '"lights" list, or remove it.'
                )


def check_size(dataset: Dataset, scene: Scene) -> None:
    """A run's scales are shares of its photos' size, so that must not have changed."""
    known = scene.camera
    first = next((view for view in dataset.splits["train"] if view.camera.pose == known.pose), None)
    if first is not None and first.camera.width != known.width:
        raise InputError(
            f"{first.photo} is {first.camera.width} pixels wide, but this run was trained when it "
            f"was {known.width}. Put the photos back as they were, or start a new run."
        )


def check_team(model: str) -> None:
    if team.size() > 1 and not model_kind(model).data_parallel:
        able = " or ".join(name for name, kind in MODELS.items() if kind.data_parallel)
        raise InputError(f"{model} trains in one process. Leave out torchrun, or train {able}.")
