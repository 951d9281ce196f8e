"""Deciding, from a sample of the images, what a dataset's alpha channels and masks mean."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from engine.data.dataset import AlphaMeaning, Dataset, View
from engine.data.decoding import may_have_alpha
from engine.data.finding import IMAGES, entries
from engine.errors import InputError
from engine.jobs import Job, in_threads

type AlphaSetting = Literal["auto", "empty", "ignore"]
type MaskSetting = Literal["auto", "inverted", "stated", "none"]

_IMAGE_SAMPLE_COUNT, _MASK_SAMPLE_COUNT = 5, 24
_THUMBNAIL_SIDE = 64
# An isolated object leaves at least this much of the image transparent, and this much of its edge.
_MIN_EMPTY_FRACTION, _MIN_EMPTY_EDGE_FRACTION = 0.1, 0.4
_MOSTLY_EMPTY_FRACTION = 0.5  # then the edge does not matter
_MAX_MISMATCH_FRACTION = 0.02  # of pixels, between two versions of one silhouette
_MAX_STATIC_MISMATCH_FRACTION = 0.002


def resolve_alpha(dataset: Dataset, setting: AlphaSetting) -> Job[Dataset]:
    """Return the dataset with each view's `alpha` set, and a note if that was not obvious."""
    all_views = dataset.splits["train"]
    alpha_views = [view for view in all_views if _may_be_transparent(view)]
    views = _sample_views(alpha_views or all_views, _IMAGE_SAMPLE_COUNT)
    transparent = torch.stack((yield from in_threads("Checking photos", _read_transparency, views)))
    if setting == "empty" and not transparent.any():
        warning = "Transparent pixels are to be empty space, but the images seem to have none."
        dataset = dataset.add_messages(warnings=[warning])
    alpha: AlphaMeaning = "ignore" if setting == "auto" else setting
    if setting == "auto" and 2 * len(alpha_views) > len(all_views):
        alpha = _infer_alpha_meaning(transparent, views[0].camera.projection == "fisheye")
    if transparent.any():
        meaning, other = {
            "empty": ("empty space around an object", "ignore"),
            "ignore": ("unknown, and are ignored", "empty"),
        }[alpha]
        fraction = f"{100 * float(transparent.float().mean()):.2g}%"
        note = (
            f"Transparent pixels ({fraction}) are taken as {meaning}; --alpha {other} changes that."
        )
        dataset = dataset.add_messages(notes=[note])
    dataset = dataset.map_views(lambda view: replace(view, alpha=alpha))
    if alpha == "empty" and all(map(_mask_repeats_alpha, views, transparent)):
        # Ignoring the transparent pixels would leave nothing to show that they are empty.
        dataset = dataset.map_views(lambda view: replace(view, mask=None))
        return dataset.add_messages(notes=["The masks repeat the images' alpha, and are not used."])
    return dataset


def resolve_masks(dataset: Dataset, setting: MaskSetting) -> Job[Dataset]:
    """Return the dataset with each mask's channel and polarity set, and a note of their effect."""
    if setting == "stated":
        dataset = dataset.map_views(_remove_discovered_mask)
    views = [view for split in dataset.splits.values() for view in split]
    masked_views = _sample_views([view for view in views if view.mask], _MASK_SAMPLE_COUNT)
    if setting == "none" or not masked_views:
        unused = [] if setting in ("none", "stated") else _explain_unused_masks(dataset)
        return dataset.map_views(lambda view: replace(view, mask=None)).add_messages(
            warnings=unused
        )
    for view in views:
        if view.mask and view.mask.problem:
            raise InputError(
                f"The mask {view.mask.path} cannot be used: {view.mask.problem}. Replace it, or "
                "add --set masks=none."
            )
    masks = [view.mask for view in masked_views if view.mask]
    # One choice for all, since an opaque mask alone does not show which channel is meant.
    uses_alpha = any(mask.has_transparency() for mask in masks if may_have_alpha(mask.path))

    def configure(view: View) -> View:
        if view.mask is None:
            return view
        bright_is_used = view.mask.bright_is_used != (setting == "inverted")
        return replace(
            view, mask=replace(view.mask, uses_alpha=uses_alpha, bright_is_used=bright_is_used)
        )

    def measure_ignored_fraction(view: View) -> float:
        assert view.mask is not None
        return float(view.mask.compute_ignored((_THUMBNAIL_SIDE,) * 2).float().mean())

    sample = [configure(view) for view in masked_views[:: len(masked_views) // 8 + 1]]
    fractions = yield from in_threads("Checking photos", measure_ignored_fraction, sample)
    mask_count = sum(view.mask is not None for view in views)
    note = (
        f"{mask_count} of {len(views)} images have a mask, such as {masks[0].path}. The "
        f"masks hide {statistics.fmean(fractions):.0%} of the pixels; --set masks=inverted swaps "
        "what is hidden and what is used."
    )
    return dataset.map_views(configure).add_messages(notes=[note])


def _remove_discovered_mask(view: View) -> View:
    """instant-ngp's masks, which alone are dark where used, are part of its format."""
    is_discovered = view.mask and view.mask.is_discovered and view.mask.bright_is_used
    return replace(view, mask=None) if is_discovered else view


def _infer_alpha_meaning(
    transparent: Bool[Tensor, "images side side"], is_fisheye: bool
) -> AlphaMeaning:
    edges = torch.cat([transparent[:, [0, -1]], transparent[:, :, [0, -1]].mT], dim=1)
    fraction, edge_fraction = (
        statistics.median_high(each.float().mean(dim=(1, 2)).tolist())
        for each in (transparent, edges)
    )
    # A lens's image circle is the same in every image, and reaches the edge unless it is a fisheye.
    mismatch = float((transparent != transparent[:1]).float().mean())
    is_static = len(transparent) > 1 and mismatch < _MAX_STATIC_MISMATCH_FRACTION
    if fraction < _MIN_EMPTY_FRACTION or (is_static and (is_fisheye or edge_fraction < 1)):
        return "ignore"
    is_isolated = edge_fraction > _MIN_EMPTY_EDGE_FRACTION or fraction > _MOSTLY_EMPTY_FRACTION
    return "empty" if is_isolated else "ignore"


def _may_be_transparent(view: View) -> bool:
    return bool(view.alpha_encoding.transparent_colours) or may_have_alpha(view.photo)


def _read_transparency(view: View) -> Bool[Tensor, "side side"]:
    if not _may_be_transparent(view):
        return torch.zeros(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE, dtype=torch.bool, device="cpu")
    scale = max(min(view.camera.width, view.camera.height) // 256, 1)
    alpha = replace(view, alpha="empty").read(scale=scale)[..., 3]
    return F.interpolate(alpha[None, None], _THUMBNAIL_SIDE, mode="nearest-exact")[0, 0] < 0.5


def _mask_repeats_alpha(view: View, transparent: Bool[Tensor, "side side"]) -> bool:
    if view.mask is None or not view.mask.is_discovered:
        return False
    mismatch = view.mask.compute_ignored((_THUMBNAIL_SIDE,) * 2) != transparent
    return float(mismatch.float().mean()) < _MAX_MISMATCH_FRACTION


def _explain_unused_masks(dataset: Dataset) -> list[str]:
    root, photo = dataset.source.whole, dataset.splits["train"][0].photo.resolve()
    name = photo.relative_to(root) if photo.is_relative_to(root) else Path(photo.name)
    expected = Path("masks", *(part for part in name.parts if part != IMAGES))
    return [
        f"{path} holds no masks under the usual names, so no mask is used. The mask of {name} "
        f"should be {expected}.png."
        for path in entries(root)
        if "mask" in path.name.lower() and path not in photo.parents and entries(path)
    ]


def _sample_views(views: Sequence[View], max_count: int) -> Sequence[View]:
    return views[:: max(math.ceil(len(views) / max_count), 1)]
