"""Settings: validated, frozen, saved with the run, and all reachable by `--set`."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from engine.errors import InputError, first_problem
from engine.geometry.cameras import Camera
from engine.geometry.conventions import CONVENTIONS

_FEWEST_PIXELS = 8  # across an image at an extra scale
# The training settings that say how a dataset is read, whatever the model.
DATASET_SETTINGS = ("holdout", "alpha", "masks", "pose_convention", "keep_outliers")
LightKind = Literal["stated", "flash", "unknown"]


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, changes: Mapping[str, object]) -> Self:
        """A copy with those of the changes that name its own settings. Text is parsed."""
        own = {key: value for key, value in changes.items() if key in type(self).model_fields}
        try:
            return self.model_validate(self.model_dump() | own)
        except ValidationError as error:
            raise InputError(f"Bad setting {first_problem(error)}.") from error


class TrainingSettings(Settings):
    seed: int = Field(default=0, ge=0, lt=2**31)
    scales: tuple[Annotated[int, Field(ge=1)], ...] = Field(default=(1, 2, 4, 8), min_length=1)
    holdout: int | None = Field(default=None, ge=2)
    # With "flash", every photo was lit only from its camera, whatever its frame says. With
    # "unknown", all were under one distant light, which is to be found.
    light: LightKind = "stated"
    # Whether transparent pixels show empty space or are to be ignored. "auto" decides from the
    # images, and a run records the decision; likewise for `pose_convention`.
    alpha: Literal["auto", "empty", "ignore"] = "auto"
    masks: Literal["auto", "inverted", "stated", "none"] = "auto"
    pose_convention: str = "auto"  # of a transforms file; see `engine.geometry.conventions`
    keep_outliers: bool = False  # whether to train on cameras that are far from all the others
    # Learn a correction to each training photo's pose, and to its exposure and white balance.
    refine_poses: bool = False
    refine_exposure: bool = False
    pose_rate: float = Field(default=2e-4, ge=0, le=0.1)  # in radians
    # Of the rays, that go to points whose depth is known, if the dataset has any.
    landmark_share: float = Field(default=0.0, ge=0, le=0.5)
    # Further halvings of the coarsest scale, for distant cameras and widened cones.
    extra_scales: int = Field(default=2, ge=0, le=6)
    # Each scale gets this share of the rays of the next finer one.
    scale_falloff: float = Field(default=0.4, gt=0, le=4)
    # Pixels are drawn in proportion to their squared error to this power; 0 is uniform.
    focus: float = Field(default=1.0, ge=0, le=2)
    # Draw every pixel of every scale equally often, in place of the two settings above.
    uniform_pixels: bool = False
    # True gives each scale an equal share of the loss, and false gives each pixel one. Unset,
    # each ray drawn has one.
    area_loss: bool | None = None
    # The learning rate rises along a quarter sine, and falls to `last_rate` of its peak.
    warm_up_steps: int = Field(default=20, ge=0)
    rate_decay: Literal["linear", "exponential"] = "linear"
    last_rate: float = Field(default=0.01, gt=0, le=1)
    first_round_seconds: float = Field(default=30, gt=0)  # when there is no budget
    # `eval` and `render` average this many pixels each way, unless they are told otherwise.
    supersample: int = Field(default=1, ge=1, le=16)
    save_seconds: float = Field(default=60, gt=0)

    @field_validator("scales", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.strip("[]()").split(",") if isinstance(value, str) else value

    @field_validator("pose_convention")
    @classmethod
    def _check_convention(cls, value: str) -> str:
        if value not in ("auto", *CONVENTIONS):
            raise ValueError(f"choose from auto, {', '.join(CONVENTIONS)}")
        return value

    @field_validator("scales")
    @classmethod
    def _sort(cls, value: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sorted(set(value)))

    def all_scales(self, cameras: Sequence[Camera]) -> tuple[int, ...]:
        """`scales` and the extra ones that fit. Single-scale training stays single-scale."""
        smallest = min(min(camera.width, camera.height) for camera in cameras)
        count = self.extra_scales if len(self.scales) > 1 else 0
        extras = (self.scales[-1] * 2**halvings for halvings in range(1, count + 1))
        return (*self.scales, *(scale for scale in extras if smallest // scale >= _FEWEST_PIXELS))


def check_names(changes: Mapping[str, object], kinds: Sequence[type[Settings]]) -> None:
    """Refuse a change that names no setting, and suggest the nearest name."""
    names = [name for kind in kinds for name in kind.model_fields]
    for key in changes:
        if key not in names:
            (nearest,) = difflib.get_close_matches(key, names, n=1, cutoff=0)
            raise InputError(f"There is no setting '{key}'. Did you mean '{nearest}'?")
