"""Checks of a dataset's poses: their matrices' convention, and cameras far from all the others."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from engine.data.dataset import Dataset, View, format_names, get_unique_names
from engine.data.photoconsistency import load_view_groups, score_convention
from engine.geometry.bounds import as_vector, lines_of_sight
from engine.geometry.conventions import CONVENTIONS, NATIVE, convert_pose, describe_convention
from engine.geometry.subject import find_subject, share_a_view
from engine.jobs import Job, Progress

_MIN_VIEW_COUNT = 5
# Of `score_convention`. On 16 scenes, right poses scored 0.28 to 0.73, and inverted ones or those
# with OpenCV's axes at most 0.3 and under half as much.
_CONSISTENT_SCORE, _MIN_CONVERTED_SCORE = 0.31, 0.22
_MIN_GAIN, _MIN_GAIN_IF_MIRRORED = 1.7, 1.1
_TIE_RATIO = 0.97
# Slow camera motion scores highly under any convention, so the shortfall from 1 is compared too.
_MAX_RESIDUAL_RATIO, _MIN_RIVAL_GAIN = 0.5, 1.15
_COMMON_CONVENTIONS = ("RDF", "RUB-inverse", "RDF-inverse")
# Distances from the median position, relative to the bulk's, beyond which a camera may be an
# outlier: if it does not see what the bulk sees, and even if it does.
_FAR_RATIO, _REMOTE_RATIO = 5.0, 20.0
_MIN_GAP_RATIO, _MIN_ISOLATION_RATIO = 2.5, 0.5
_NO_COMMON_VIEW = (
    "The cameras share no common view, and the images do not confirm their poses. Each "
    "transform_matrix must be camera-to-world, for a camera that looks down -z with y up. Name "
    "another convention with --set pose_convention=RDF (OpenCV's axes) or RDF-inverse."
)
_MIRRORED = (
    "The matrices are mirrored, as in a left-handed coordinate system. Training is not affected, "
    "but other cameras will show a mirror image. Negate one row of every matrix to avoid that."
)


def resolve_convention(dataset: Dataset, setting: str) -> Job[Dataset]:
    """Return the dataset with native poses, from the convention `setting` or the one that fits."""
    views, convention, is_confirmed = dataset.splits["train"], setting, True
    if setting == "auto":
        convention, is_confirmed = yield from _detect_convention(dataset)
    if convention != NATIVE:
        dataset = dataset.map_views(lambda view: _convert_view(view, convention))
        note = (
            f"The matrices in {dataset.source.origin.name} are read as "
            f"{describe_convention(convention)}; "
            f"--set pose_convention={NATIVE} reads them as usual."
        )
        dataset = dataset.add_messages(notes=[note])
    elif not (is_confirmed or share_a_view([view.camera for view in views])):
        dataset = dataset.add_messages(warnings=[_NO_COMMON_VIEW])
    if _is_mirrored(dataset.splits["train"][0], NATIVE):
        dataset = dataset.add_messages(warnings=[_MIRRORED])
    return replace(dataset, pose_convention=convention)


def check_consistency(views: Sequence[View]) -> Job[bool]:
    """Return whether the images confirm their poses and lenses. With too few to tell, True."""
    if len(views) < _MIN_VIEW_COUNT:
        return True
    return score_convention((yield from load_view_groups(views)), NATIVE) >= _CONSISTENT_SCORE


def mark_outliers(dataset: Dataset) -> Dataset:
    """Return the dataset with its stray training cameras as `outliers`, and a warning of them."""
    views = dataset.splits["train"]
    positions, forwards = lines_of_sight([view.camera for view in views])
    positions = positions - (centre := np.median(positions, axis=0))
    distances = np.linalg.norm(positions, axis=-1)
    is_inner = distances <= np.median(distances)
    if len(views) < _MIN_VIEW_COUNT or not distances[is_inner].any():
        return dataset
    inner_views = list(itertools.compress(views, is_inner))
    subject = find_subject([v.camera for v in inner_views], [v.depths for v in inner_views])
    radius = max(float(np.median(distances)), subject.distance)
    far_distance = _FAR_RATIO * max(np.quantile(distances, 0.75, method="lower"), radius)
    # Along the bulk's mean line of sight, which for an orbit is a point at its centre.
    targets = radius * np.geomspace(0.25, 16, 13)[:, None] * forwards[is_inner].mean(axis=0)
    ordered = np.sort(distances)
    is_gap = ordered[1:] > np.maximum(_MIN_GAP_RATIO * ordered[:-1], _FAR_RATIO * radius)
    gap_distance = ordered[1:][is_gap].min(initial=np.inf)

    def is_outlier(index: int) -> bool:
        # A long trajectory also leads far away, but with no gap and with near neighbours.
        separations = np.linalg.norm(positions - positions[index], axis=-1)
        is_isolated = np.partition(separations, 2)[2] > _MIN_ISOLATION_RATIO * distances[index]
        camera = views[index].camera.from_origin(as_vector(centre))
        return bool(distances[index] >= gap_distance or is_isolated) and bool(
            distances[index] > _REMOTE_RATIO * radius
            or not camera.framing(torch.from_numpy(targets).float())[0].any()
        )

    (candidates,) = np.nonzero(distances > min(far_distance, _REMOTE_RATIO * radius))
    if not (indices := list(filter(is_outlier, candidates))):
        return dataset
    names = get_unique_names(views)
    warning = (
        f"The cameras of {format_names([names[index] for index in indices], limit=20)} are at "
        f"least {distances[indices].min():,.4g} from the middle of the others, most of which are "
        f"within {radius:.3g}. They are taken to be misplaced, and are left out; "
        "--set keep_outliers=true keeps them."
    )
    outliers = frozenset(views[index].photo for index in indices)
    return replace(dataset, outliers=outliers).add_messages(warnings=[warning])


def _detect_convention(dataset: Dataset) -> Job[tuple[str, bool]]:
    """Return the convention that fits the images, and whether they show that it does."""
    views = dataset.splits["train"]
    if len(views) < _MIN_VIEW_COUNT:
        return NATIVE, False
    groups = yield from load_view_groups(views)
    compute_score = functools.cache(functools.partial(score_convention, groups))
    native_score, is_mirrored = compute_score(NATIVE), _is_mirrored(views[0], NATIVE)
    rival_scores = map(compute_score, _COMMON_CONVENTIONS)
    is_consistent = native_score >= _CONSISTENT_SCORE and not is_mirrored
    if is_consistent and max(rival_scores) < _MIN_RIVAL_GAIN * native_score:
        return NATIVE, True
    scores = {}
    for index, convention in enumerate(CONVENTIONS):
        yield Progress("Checking poses", index / len(CONVENTIONS))
        scores[convention] = compute_score(convention)
    # Cameras in one plane fit its mirror image equally well.
    tied = [name for name, score in scores.items() if score >= _TIE_RATIO * max(scores.values())]
    best = min(tied, key=lambda name: _is_mirrored(views[0], name))
    removes_mirroring = is_mirrored and not _is_mirrored(views[0], best)
    min_gain = _MIN_GAIN_IF_MIRRORED if removes_mirroring else _MIN_GAIN
    min_score = min(min_gain * native_score, 1 - _MAX_RESIDUAL_RATIO * (1 - native_score))
    if scores[best] >= max(_MIN_CONVERTED_SCORE, min_score):
        return best, True
    return NATIVE, native_score >= _MIN_CONVERTED_SCORE


def _convert_view(view: View, convention: str) -> View:
    pose = convert_pose(view.camera.pose, convention)
    return replace(view, camera=replace(view.camera, pose=pose))


def _is_mirrored(view: View, convention: str) -> bool:
    return bool(np.linalg.det(np.array(convert_pose(view.camera.pose, convention))[:, :3]) < 0)
