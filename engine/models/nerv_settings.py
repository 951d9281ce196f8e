"""nerv's settings: the paper's own, and ones that fit smaller budgets."""

from typing import Literal

import torch
from pydantic import Field

from engine.lighting.sphere import SKY_CELLS
from engine.lighting.staging import Visibility
from engine.models.nerf_settings import FITTED, FITTED_TRAINING, MIPNERF_PRESETS, NetworkSettings
from engine.models.presets import Preset
from engine.training.schedule import Budget


class NervSettings(NetworkSettings):
    """The defaults are the paper's."""

    bounds: Literal["fixed", "box", "hull"] = "fixed"
    rays: int = Field(default=512, ge=1, le=2**17)
    samples: int = Field(default=256, ge=2, le=1024)  # along a ray
    shaded_samples: int = Field(default=0, ge=0, le=1024)  # drawn from those by weight; 0 is all
    visibility: Visibility = "learned"
    normals: Literal["analytic", "predicted"] = "analytic"
    bounces: int = Field(default=1, ge=0, le=1)  # 0 is direct light only
    second_gradients: bool = True  # whether the loss reaches the surfaces that light bounces from
    # Directions of the bounce, and cells of the sky, in training...
    bounce_directions: int = Field(default=128, ge=1, le=1024)
    sky_directions: int = Field(default=SKY_CELLS, ge=1, le=SKY_CELLS)
    # ...and in rendering, where only the bounce's second surfaces see less than the whole sky.
    render_bounce_directions: int = Field(default=128, ge=1, le=1024)
    suns: int = Field(default=0, ge=0, le=32)  # taken from each map, at most
    visibility_rays: int = Field(default=256, ge=1, le=2**17)
    visibility_weight: float = Field(default=20.0, ge=0)
    # Of the shape's encoding, from each frequency to the next. Under 1, normals start smooth.
    shape_falloff: float = Field(default=1.0, gt=0, le=1)
    # Points in a step at which the shape is drawn towards the visual hull...
    hull_points: int = Field(default=0, ge=0, le=2**17)
    hull_share: float = Field(default=1.3, gt=0, le=4)  # ...less and less, over this much training
    hull_weight: float = Field(default=0.1, ge=0)
    # Visibility is asked for this share of the box's length above a surface.
    lift: float = Field(default=0.0, ge=0, le=0.5)


_FITTED = FITTED | {"suns": 8, "lift": 0.05, "density_unit": 40.0, "shape_falloff": 0.5}
_SIZES: dict[str, dict[str, object]] = {
    "small": {
        "rays": 64,
        "rate": 1.2e-3,
        "hull_points": 512,
        "samples": 16,
        "shaded_samples": 2,
        "second_gradients": False,
        "bounce_directions": 1,
        "sky_directions": 8,
        "render_bounce_directions": 12,
        "visibility_rays": 32,
    },
    "large": {
        "rays": 1024,
        "rate": 1e-3,
        "samples": 96,
        "shaded_samples": 4,
        "bounce_directions": 8,
        "sky_directions": 32,
        "render_bounce_directions": 32,
        "lift": 0.015,
        "hull_points": 8192,
    },
}
_PAPER = MIPNERF_PRESETS["paper"]
PRESETS = {
    **{
        name: Preset(NervSettings().changed(_FITTED | size), FITTED_TRAINING)
        for name, size in _SIZES.items()
    },
    # NeRV has no cones, so it learns from one scale.
    "paper": Preset(
        NervSettings(),
        _PAPER.training.changed({"scales": (1,)}),
        _PAPER.budget,
        megapixels=_PAPER.megapixels,
    ),
}


def choose_preset(device: torch.device, _budget: Budget | None) -> str:
    return "small" if device.type == "cpu" else "large"
