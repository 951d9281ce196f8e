"""nervgrid's settings: mipgrid's, and those of light transport."""

from dataclasses import replace
from typing import Literal

from pydantic import Field

from engine.lighting.sphere import SKY_CELLS
from engine.lighting.staging import Visibility
from engine.models import mipgrid_settings
from engine.models.mipgrid_settings import MipGridSettings
from engine.models.presets import Preset
from engine.settings import LightKind


class NervGridSettings(MipGridSettings):
    rays: int = Field(default=4096, ge=16, le=2**19)
    # Shadows need smoother and thinner surfaces than colours do.
    density_rate: float = Field(default=0.11, ge=0)
    density_decay: float = Field(default=0.03, ge=0)
    distortion: float = Field(default=0.005, ge=0)
    refine_steps: int = Field(default=600, ge=1)
    network_rate: float = Field(default=0.008, ge=0)

    visibility: Visibility = "mixed"
    normals: Literal["analytic", "predicted"] = "predicted"
    bounces: int = Field(default=4, ge=0, le=16)  # 0 is direct light only
    suns: int = Field(default=8, ge=0, le=32)  # taken from each map, at most
    sky_directions: int = Field(default=16, ge=1, le=SKY_CELLS)  # in a training step
    visibility_rays: int = Field(default=1500, ge=1, le=2**19)  # traced in a step, to learn from

    # A ray from a surface starts this many cells, or footprints if they are wider, above it.
    lift: float = Field(default=2.0, ge=0, le=32)
    shadow_step: float = Field(default=1.5, ge=0.1, le=8)  # as `step`
    # Weights of the losses that hold predicted normals to the density's, and it to them.
    normal_guide: float = Field(default=1e-3, ge=0)
    shape_guide: float = Field(default=0.008, ge=0)
    # Of the pull to a middling roughness, which most photos of a point say little about.
    roughness_guide: float = Field(default=1e-4, ge=0)

    patch_resolution: int = Field(default=48, ge=4, le=128)  # along the box's longest side
    patch_links: int = Field(default=96, ge=4, le=512)
    patch_steps: int = Field(default=512, ge=16)  # between findings of them

    # If the light is unknown: the points that it is fitted to, and the least steps between fits.
    light_points: int = Field(default=6000, ge=64, le=100_000)
    light_steps: int = Field(default=128, ge=1)
    # The cost of a change in albedo, and in normal, over about so many pixels.
    even_albedo: float = Field(default=0.0, ge=0)
    even_normals: float = Field(default=0.0, ge=0)
    even_reach: float = Field(default=2.0, gt=0, le=64)
    normal_shading: float = Field(default=1.0, ge=0, le=1)  # of the photos' pull on normals
    specular_guide: float = Field(default=2e-5, ge=0)  # the pull to full gloss


_OWN: dict[str, dict[str, object]] = {
    "small": {},
    "medium": {},
    "large": {"visibility_rays": 16384, "patch_resolution": 96, "patch_links": 128, "step": 1.3},
}
_UNKNOWN: dict[str, object] = {
    "patch_steps": 256,
    "sky_directions": 32,
    "even_albedo": 5e-4,
    "even_normals": 1e-3,
    "normal_guide": 4e-3,
    "normal_shading": 0.15,
    "shape_guide": 0.002,
    "distortion": 0.002,
}
# A capture's surfaces are deeper and rougher.
_CAPTURE: dict[str, object] = {
    "normal_width": 4.0,
    "lift": 6.0,
    "normal_shading": 0.0,
    "even_normals": 1e-4,
    "distortion": 0.005,
}


def _preset(like: Preset, name: str, light: LightKind) -> Preset:
    """mipgrid's, with what light transport needs."""
    own = like.settings.model_dump(exclude_unset=True) | _OWN[name]
    if light == "unknown":
        own |= _UNKNOWN | (_CAPTURE if own.get("contract") else {})
    settings = NervGridSettings().changed(own)
    training = like.training.changed({"first_round_seconds": 45, "light": light})
    return Preset(settings, training, megapixels=like.megapixels)


def _with_variants(like: Preset, name: str) -> Preset:
    assert like.for_captures is not None
    unknown = replace(
        _preset(like, name, "unknown"), for_captures=_preset(like.for_captures, name, "unknown")
    )
    return replace(_preset(like, name, "stated"), for_unknown_light=unknown)


PRESETS = {name: _with_variants(preset, name) for name, preset in mipgrid_settings.PRESETS.items()}
