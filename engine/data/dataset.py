"""What every reader gives: photos with their cameras, by split. Pixels stay on disk."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from engine.colour import ColourSpace, straight
from engine.data import images
from engine.data.formats import Source
from engine.data.images import AlphaEncoding, MaskedImage
from engine.data.masks import Mask, ValidRegion
from engine.errors import InputError
from engine.geometry.bounds import Depths
from engine.geometry.cameras import Camera
from engine.geometry.conventions import NATIVE
from engine.lighting.lights import Rig

_NAMED = 20  # skipped frames in a warning
_ORIENTATIONS = {1: 6, 2: 3, 3: 8}  # EXIF's codes, by clockwise turns
_MIN_USED_ALPHA = 0.98  # if alpha means "ignore"

# What a transparent pixel shows: empty space, or something unknown.
type AlphaMeaning = Literal["empty", "ignore"]


@dataclass(frozen=True, slots=True)
class View:
    photo: Path
    camera: Camera
    lights: Rig | None = None  # if its frame states them
    mask: Mask | None = None
    depths: Depths | None = None
    orientation: int = 1  # EXIF's code for the turn that the camera expects of the stored pixels
    quarters: int = 0  # clockwise turns that the picture still needs, to be upright
    alpha: AlphaMeaning = "empty"
    alpha_encoding: AlphaEncoding = images.DEFAULT_ALPHA_ENCODING
    valid_region: ValidRegion | None = None

    def load(self, linear: bool = False, scale: int = 1) -> MaskedImage:
        """Return the pixels as `images.read` does, and which of them are to be ignored."""
        pixels = images.read(self.photo, linear, scale, self.orientation, self.alpha_encoding)
        size, ignored = (self.camera.height, self.camera.width), []
        for source in (self.mask, self.valid_region):
            if source is not None:
                ignored.append(images.downscale_mask(source.compute_ignored(size), scale))
        if self.alpha == "ignore" and pixels[..., 3].amin() < 1:
            ignored.append(pixels[..., 3] < _MIN_USED_ALPHA)
            pixels = F.pad(straight(pixels).clamp_max(pixels.amax()), (0, 1), value=1.0)
        masks = [each for each in ignored if each is not None]
        return MaskedImage(pixels, torch.stack(masks).any(dim=0) if masks else None)

    def read(self, linear: bool = False, scale: int = 1) -> Float[Tensor, "height width 4"]:
        """Return the pixels alone, without decoding the mask. See `load`."""
        return replace(self, mask=None, valid_region=None).load(linear, scale).pixels

    def upright(self) -> Self:
        """With its photo, mask and camera all turned the right way up."""
        if not self.quarters:
            return self
        turn = _ORIENTATIONS[self.quarters]
        mask = self.mask and replace(self.mask, orientation=turn)
        camera = self.camera.rolled(self.quarters)
        return replace(self, camera=camera, mask=mask, orientation=turn, quarters=0)


@dataclass(frozen=True, slots=True)
class Skipped:
    file: str
    reason: str


@dataclass(frozen=True, slots=True)
class Dataset:
    source: Source
    splits: Mapping[str, tuple[View, ...]]  # always has "train"; none is empty
    skipped: tuple[Skipped, ...]
    set_aside: tuple[str, ...] = ()  # training photos that were made a test split
    notes: tuple[str, ...] = ()  # what was done to read it
    doubts: tuple[str, ...] = ()  # what may be wrong with it
    solved: Path | None = None  # the file of its poses, if they are our own
    pose_convention: str = NATIVE  # that the pose file's matrices were converted from
    point_cloud: Path | None = None  # a PLY file in the same coordinates
    outliers: frozenset[Path] = frozenset()  # images whose cameras are far from all the others
    orientation_override: str = "up"  # how nerfstudio would rotate the scene

    @property
    def folder(self) -> Path:
        return self.source.folder

    @property
    def colour_space(self) -> ColourSpace:
        return images.colour_space(self.splits["train"][0].photo)

    @property
    def has_lights(self) -> bool:
        return any(view.lights for view in self.splits["train"])

    @property
    def alpha(self) -> AlphaMeaning:
        return self.splits["train"][0].alpha

    @property
    def held_out(self) -> tuple[View, ...]:
        return self.splits.get(self.held_out_split, ())

    @property
    def held_out_split(self) -> str:
        return "val" if "val" in self.splits and "test" not in self.splits else "test"

    def warnings(self, relights: bool) -> list[str]:
        """What a user should know before trusting a result."""
        found = [*self.doubts, *([self._skips()] if self.skipped else [])]
        if self.has_lights and not relights:
            found.append(
                "This model ignores the frames' lights, and bakes their average into the scene. "
                "nervgrid uses them."
            )
        return found

    def split(self, name: str) -> tuple[View, ...]:
        if name not in self.splits:
            for entry in self.skipped:
                if entry.file == f"transforms_{name}.json":
                    raise InputError(entry.reason)
            raise InputError(
                f"{self.folder} has no '{name}' views, only: {', '.join(self.splits)}. "
                "Choose one with --split, or train with --holdout N to set photos aside."
            )
        return self.splits[name]

    def map_views(self, function: Callable[[View], View]) -> Self:
        splits = {name: tuple(map(function, views)) for name, views in self.splits.items()}
        return replace(self, splits=splits)

    def add_messages(self, notes: Sequence[str] = (), warnings: Sequence[str] = ()) -> Self:
        return replace(self, notes=(*self.notes, *notes), doubts=(*self.doubts, *warnings))

    def without_training_lights(self) -> Self:
        train = tuple(replace(view, lights=None) for view in self.splits["train"])
        return replace(self, splits={**self.splits, "train": train})

    def with_holdout(self, every: int | None) -> Self:
        """Unless there is a test split, make one of every Nth photo by name, from the first.

        This also drops the outliers, after they have been counted among the N.
        """
        if every is None or "test" in self.splits:
            return self.holding_out(())
        views = sorted(self.splits["train"], key=lambda view: (view.photo.name, view.photo))
        if len(views) == 1:
            raise InputError(f"{self.folder}: --holdout leaves no photo to train on. Leave it out.")
        return self.holding_out([self._name(view) for view in views[::every]])

    def holding_out(self, names: Sequence[str]) -> Self:
        """Make a test split of these training photos, whatever others have come or gone.

        The outliers are in neither split.
        """
        own = [self._name(view) for view in self.splits["train"]]
        # If one is gone under its very name, it may be there under a like one.
        key = str if set(names) <= set(own) else _loosely
        pairs = zip(map(key, own), self.splits["train"], strict=True)
        inliers = [(name, view) for name, view in pairs if view.photo not in self.outliers]
        views, chosen = dict(inliers), dict.fromkeys(map(key, names))
        train = tuple(view for name, view in inliers if name not in chosen)
        if not train:
            raise InputError(f"{self.folder} has only held-out photos left. Put the others back.")
        splits = {**self.splits, "train": train}
        if test := tuple(views[name] for name in chosen if name in views):
            splits["test"] = test
        return replace(self, splits=splits, set_aside=tuple(names))

    def _skips(self) -> str:
        by_reason = defaultdict(list)
        for entry in self.skipped[:_NAMED]:
            by_reason[entry.reason].append(entry.file)
        named = "; ".join(f"{', '.join(files)} ({reason})" for reason, files in by_reason.items())
        count = len(self.skipped)
        rest = f"; and {count - _NAMED} more, which `inspect` lists" if count > _NAMED else ""
        return f"Skipped {count} file{'s' * (count > 1)}: {named}{rest}."

    def _name(self, view: View) -> str:
        if self.source.format == "video":  # its frames are in the cache, which may move
            return view.photo.name
        photo, folder = view.photo.parent.resolve() / view.photo.name, self.folder.resolve()
        return (photo.relative_to(folder) if photo.is_relative_to(folder) else photo).as_posix()


def get_unique_names(views: Sequence[View]) -> list[Path]:
    """Return each image's file name, with as many parent directories as tell them all apart."""
    paths = [view.photo for view in views]
    depth = 1
    while len({path.with_suffix("").parts[-depth:] for path in paths}) < len(
        {path.with_suffix("") for path in paths}
    ):
        depth += 1
    return [Path(*(part for part in path.parts[-depth:] if part != "..")) for path in paths]


def format_names(names: Sequence[object], limit: int = 5) -> str:
    """Return the first `limit` names, and a count of the rest."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(str, names[:limit])) + rest


def _loosely(name: str) -> str:
    """The same for a photo's copy in `images_N`, in another format, or in another letter case."""
    return re.sub(r"(?<![^/])images_\d+/", "images/", name.casefold()).rpartition(".")[0]
