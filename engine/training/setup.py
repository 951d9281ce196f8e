"""From a plan or a record to what training needs: photos, scene, model and monitors."""

import uuid
from dataclasses import replace

import torch

from engine.data.dataset import Dataset
from engine.data.pyramid import Pyramid, load_pyramid
from engine.geometry.bounds import working_origin
from engine.jobs import Job, Progress, stage
from engine.models.protocol import Adopting, Model, Relightable
from engine.models.registry import model_kind
from engine.rendering.evaluation import evenly_spaced
from engine.runs import RunRecord
from engine.scene import survey, with_lights
from engine.training.corrections import POSE_LEEWAY
from engine.training.monitor import Monitor
from engine.training.plan import Plan
from engine.training.schedule import Schedule

_MONITORED_VIEWS = 32  # of the held-out ones


def begin(plan: Plan) -> Job[tuple[RunRecord, Model, Pyramid]]:
    """A new run as it is before its first step. Nothing is written."""
    dataset, parent, relights = plan.dataset, plan.parent, model_kind(plan.model).relights
    views = dataset.splits["train"]
    cameras = [view.camera for view in views]
    origin = parent[0].origin if parent else working_origin(cameras)
    loading = load_pyramid(views, plan.training.all_scales(cameras), plan.device, relights, origin)
    pyramid = yield from stage(loading, "Loading photos", 0, 0.4)
    pyramid.require_pixels()
    yield Progress("Finding the scene", 0.4)
    pyramid.leeway = POSE_LEEWAY * plan.training.refine_poses
    contracted = getattr(plan.settings, "contract", False)
    scene = parent[0] if parent else survey(dataset, pyramid, contracted)
    if relights:
        scene = with_lights(scene, pyramid, plan.training.light)
        scene = replace(scene, relit=(plan.relit or scene.whole()) if contracted else None)
    record = RunRecord(
        run_id=uuid.uuid4().hex,
        model=plan.model,
        dataset=str(dataset.source.address),
        dataset_format=dataset.source.format,
        held_out=dataset.set_aside,
        schedule=Schedule.first(plan.budget, plan.training),
        training=plan.training,
        settings=plan.settings.model_dump(),
        fresh_settings=plan.fresh_settings,
        scene=scene,
    )
    yield Progress("Building the model", 0.55)
    model = build_model(record, plan.device)
    if parent and isinstance(model, Adopting):
        model.adopt(parent[1])
    else:
        model.prepare(pyramid)
    return record, model, pyramid


def build_model(record: RunRecord, device: torch.device) -> Model:
    kind = model_kind(record.model)
    settings = kind.settings_type.model_validate(record.settings)
    # Networks are initialised on the CPU, so a seed gives the same start on every device.
    with torch.random.fork_rng(devices=[]):
        torch.random.default_generator.manual_seed(record.training.seed)
        return kind.build(settings, record.scene, device)


def make_monitors(
    model: Model, record: RunRecord, dataset: Dataset, pyramid: Pyramid
) -> Job[list[Monitor]]:
    """Of the training photos, and of any held-out ones. This gives the pyramid its lights too."""
    scales, pyramids = record.training.scales[:1], [pyramid]
    if dataset.held_out:
        views, linear = (
            evenly_spaced(dataset.held_out, _MONITORED_VIEWS),
            isinstance(model, Relightable),
        )
        loading = load_pyramid(views, scales, pyramid.device, linear, pyramid.origin)
        pyramids.append((yield from stage(loading, "Loading held-out photos", 0.85, 0.9)))
    if isinstance(model, Relightable) and not record.scene.recovers_light:
        for each in pyramids:
            rigs = [record.scene.lights_for(view.camera, view.lights) for view in each.views]
            each.lighting = model.direct.lighting(rigs)
    return [Monitor(model, each) for each in pyramids]
