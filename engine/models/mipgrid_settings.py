"""mipgrid's settings, and the sizes that suit each device and budget."""

import torch
from pydantic import Field

from engine.devices import get_memory_limit
from engine.models.presets import Preset
from engine.settings import Settings, TrainingSettings
from engine.training.schedule import Budget


class MipGridSettings(Settings):
    rays: int = Field(default=8192, ge=16, le=2**19)  # in a training step
    contract: bool = False  # whether the grids reach to infinity, or end at the scene's box

    # Finest cells, in pixels of the finest training scale...
    density_cell: float = Field(default=1.0, ge=0.25, le=64)
    feature_cell: float = Field(default=0.8, ge=0.25, le=64)
    # ...unless there would be more than this many along the box's longest side.
    density_resolution: int = Field(default=384, ge=8, le=8192)
    feature_resolution: int = Field(default=768, ge=8, le=8192)
    occupancy_resolution: int = Field(default=160, ge=8, le=512)
    density_levels: int = Field(default=5, ge=1, le=8)
    feature_levels: int = Field(default=6, ge=2, le=8)
    coarsest_features: int = Field(default=20, ge=2, le=512)
    density_table_bits: int = Field(default=21, ge=8, le=24)
    feature_table_bits: int = Field(default=19, ge=8, le=22)
    width: int = Field(default=64, ge=4, le=512)  # of the colour network's two hidden layers

    # A level has faded out once the footprint is this many of its cells wide.
    density_cutoff: float = Field(default=2.0, ge=0.5, le=64)
    feature_cutoff: float = Field(default=4.0, ge=0.5, le=64)

    # The least footprint that normals are read at, in times that at which the finest level fades.
    normal_width: float = Field(default=1.0, ge=0, le=64)

    # See `Marching` and `OccupancyArrays`.
    step: float = Field(default=1.3, ge=0.1, le=8)
    step_per_footprint: float = Field(default=0.3, ge=0, le=8)
    magnified_step: float = Field(default=0.6, ge=0.1, le=1)  # in rendering only
    faintest: float = Field(default=2e-3, ge=1e-6, lt=1)
    darkest: float = Field(default=0.02, ge=1e-6, lt=1)
    pick_weight: float = Field(default=0.1, ge=0.02, le=0.5)
    render_pick_weight: float = Field(default=0.05, ge=0.02, le=0.5)
    reach: float = Field(default=0.5, ge=0, le=8)

    # In rendering only; see `SubCones`.
    sub_cones: int = Field(default=3, ge=1, le=16)
    sub_cone_width: float = Field(default=2.0, ge=0.5, le=64)
    widest_sub_cone: float = Field(default=1 / 64, gt=0, le=1)
    sub_cone_narrowing: float = Field(default=0.8, gt=0, le=2)
    sub_cone_pick_weight: float = Field(default=0.2, ge=0.02, le=0.5)

    # Densities are per length of the box's longest side.
    initial_density: float = Field(default=3.0, gt=0, le=1e3)
    least_density: float = Field(default=4.0, gt=0, le=1e3)  # below which a cell counts as empty
    prune_steps: int = Field(default=64, ge=1)
    late_prune_steps: int = Field(default=64, ge=1)  # after `refine_steps`
    first_prune: int = Field(default=16, ge=1)  # the step, less the share that refining has come
    held_back: int = Field(default=3, ge=0, le=15)
    # That many fine levels join over this share of the first schedule, or these steps if fewer.
    refine_share: float = Field(default=0.35, gt=0, le=1)
    refine_steps: int = Field(default=300, ge=1)

    density_rate: float = Field(default=0.12, ge=0)
    first_density_step: int = Field(default=0, ge=0)  # until then the shape stays as it is
    feature_rate: float = Field(default=0.04, ge=0)
    network_rate: float = Field(default=0.016, ge=0)
    memory: float = Field(default=0.9, ge=0, lt=1)  # of the grids' running mean squares
    # Without it surfaces harden until wide cones alias and gradients vanish.
    density_decay: float = Field(default=0.04, ge=0)
    distortion: float = Field(default=0.002, ge=0)  # weight of the loss that keeps surfaces thin
    # Without alpha: the cost of opacity, which leaves to the backdrop what it can explain.
    clearing: float = Field(default=0.0005, ge=0)
    # If contracted: the pull to known depths, and the share of each camera's nearest depth that
    # starts empty.
    landmark_weight: float = Field(default=0.5, ge=0)
    clear_share: float = Field(default=0.6, ge=0, le=1)
    closeness: float = Field(default=0.001, ge=0)  # if contracted, the cost of stopping a cone near
    head_start: float = Field(default=4.0, ge=0, le=16)  # of log density, on the subject


# These say what the grids' entries mean, so a model that takes the grids over must share them.
SHAPING = (
    "contract",
    "initial_density",
    "least_density",
    "coarsest_features",
    "occupancy_resolution",
    *(
        f"{grid}_{what}"
        for grid in ("density", "feature")
        for what in ("cell", "resolution", "levels", "table_bits", "cutoff")
    ),
)
_SIZES = {
    "small": MipGridSettings(density_resolution=300, feature_resolution=640),
    "medium": MipGridSettings(),
    "large": MipGridSettings(
        rays=32768,
        density_resolution=768,
        feature_resolution=1536,
        occupancy_resolution=256,
        density_levels=6,
        feature_levels=8,
        density_table_bits=23,
        feature_table_bits=21,
        density_cell=0.7,
        step=0.8,
        width=128,
    ),
}
_CAPTURE: dict[str, object] = {
    "contract": True,
    "density_levels": 6,
    "held_back": 4,
    "density_cell": 1.5,
    "feature_cell": 0.6,
    "density_resolution": 768,
    "feature_resolution": 2048,
    "coarsest_features": 48,
    "occupancy_resolution": 144,
    "clearing": 0.0,
    "magnified_step": 1.0,
    "distortion": 0.005,
    "network_rate": 0.008,
    "refine_steps": 600,
    "density_decay": 0.025,
    "first_prune": 192,
    "prune_steps": 96,
    "late_prune_steps": 256,
    "least_density": 1.5,
    "initial_density": 6.0,
    "rays": 4096,
}
_CAPTURE_SIZES: dict[str, dict[str, object]] = {
    "small": {"density_resolution": 512, "feature_resolution": 1400, "occupancy_resolution": 96},
    "medium": {},
    "large": {
        "density_resolution": 1536,
        "feature_resolution": 4096,
        "feature_levels": 8,
        "rays": 16384,
        "step": 1.3,
        "occupancy_resolution": 256,
    },
}
_CAPTURE_TRAINING = TrainingSettings(scale_falloff=0.25, focus=0.5, landmark_share=1 / 32)
# The most megapixels of a photo to train on: of a cut-out, and of a capture.
_MEGAPIXELS = {"small": (1.1, 0.2), "medium": (1.1, 0.6), "large": (4.2, 2.2)}
PRESETS = {
    name: Preset(
        settings,
        megapixels=_MEGAPIXELS[name][0],
        for_captures=Preset(
            settings.changed(_CAPTURE | _CAPTURE_SIZES[name]),
            _CAPTURE_TRAINING,
            megapixels=_MEGAPIXELS[name][1],
        ),
    )
    for name, settings in _SIZES.items()
}
_BRIEF_SECONDS, _BRIEF_STEPS = 45, 1000
_LARGE_GPU_BYTES = 5 * 2**30


def choose_preset(device: torch.device, budget: Budget | None) -> str:
    brief = budget and budget.at_most(_BRIEF_SECONDS, _BRIEF_STEPS)
    if device.type == "cpu":
        return "small" if brief else "medium"
    return "large" if get_memory_limit(device) >= _LARGE_GPU_BYTES else "medium"
