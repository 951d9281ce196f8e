"""The settings of nerf and mipnerf: the papers' own, and ones that fit smaller budgets."""

import math
from dataclasses import replace
from typing import Literal, Self

import torch
from pydantic import Field, model_validator

from engine.models.presets import Preset
from engine.settings import Settings, TrainingSettings
from engine.training.schedule import Budget


class NetworkSettings(Settings):
    """The defaults are the papers'."""

    rays: int = Field(default=4096, ge=1, le=2**17)  # in a training step
    rate: float = Field(default=5e-4, ge=0)
    adam_memory: float = Field(default=0.999, ge=0, lt=1)  # beta 2
    # With "mixed", the large layers multiply in bfloat16 if the hardware has it.
    precision: Literal["mixed", "float32"] = "mixed"

    # "fixed" is from `near` to `far`, which are in the dataset's units.
    bounds: Literal["fixed", "box", "hull", "ndc"] = "fixed"
    near: float = Field(default=2.0, ge=0)
    far: float = Field(default=6.0, gt=0)
    # The network sees the box centred and this long. With 0 it sees the dataset's coordinates.
    span: float = Field(default=0.0, ge=0, le=1e3)
    # The unit of density, per unit of those coordinates. Solids need less learning in a large one.
    density_unit: float = Field(default=1.0, gt=0, le=1e4)
    random_backgrounds: bool = False  # in training; otherwise white, or for nerv black

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.far <= self.near:
            raise ValueError("far must be more than near")
        defaults = type(self).model_fields["near"].default, type(self).model_fields["far"].default
        if self.bounds != "fixed" and (self.near, self.far) != defaults:
            raise ValueError("near and far apply only with bounds=fixed")
        return self


class _TwoPassSettings(NetworkSettings):
    density_noise: float = Field(default=0.0, ge=0, le=100)  # in training, before the activation
    early_noise: float = Field(default=0.0, ge=0, le=100)  # the same, but it soon fades
    corner_pixels: bool = False  # cast through pixels' top left corners, as NeRF's first code did


class NerfSettings(_TwoPassSettings):
    coarse_samples: int = Field(default=64, ge=4, le=1024)
    fine_samples: int = Field(default=128, ge=2, le=1024)  # added to the coarse ones
    misc: bool = False  # mip-NeRF's shifted softplus and widened sigmoid


class MipNerfSettings(_TwoPassSettings):
    coarse_samples: int = Field(default=128, ge=4, le=1024)
    fine_samples: int = Field(default=128, ge=2, le=1024)
    misc: bool = True
    ipe: bool = True  # otherwise each Gaussian is encoded as its mean alone
    two_mlps: bool = False  # with NeRF's way of resampling, and its equal losses


_PAPER_TRAINING = TrainingSettings(extra_scales=0, uniform_pixels=True, rate_decay="exponential")
FITTED: dict[str, object] = {
    "bounds": "hull",
    "span": 2.0,
    "density_unit": 5.0,
    "random_backgrounds": True,
    "adam_memory": 0.99,
}
FITTED_TRAINING = TrainingSettings(
    extra_scales=0, scale_falloff=1.0, area_loss=True, warm_up_steps=50, first_round_seconds=120
)
# Rays in a step, the peak rate, and network evaluations for each ray.
_SIZES = {"small": (96, 3e-3, 18), "medium": (128, 2e-3, 36), "large": (2048, 1e-3, 126)}
# The most seconds, or steps, for which the small preset is best. NeRF soon needs more samples.
_BRIEF_FOR_NERF, _BRIEF_FOR_MIPNERF = (100, 2000), (600, 5000)


def _fitted(settings: Settings, size: str, coarse_share: float, **more: object) -> Preset:
    rays, rate, evaluations = _SIZES[size]
    samples = round(evaluations * coarse_share)
    sizes = {"rays": rays, "rate": rate, "coarse_samples": samples, "fine_samples": samples}
    return _with_ndc(Preset(settings.changed(FITTED | sizes | more), FITTED_TRAINING))


def _paper(settings: Settings, training: dict[str, object], steps: int) -> Preset:
    budget = Budget(steps, in_steps=True)
    preset = Preset(settings, _PAPER_TRAINING.changed(training), budget, megapixels=math.inf)
    return _with_ndc(preset, density_noise=1.0)


def _with_ndc(preset: Preset, **more: object) -> Preset:
    settings = preset.settings.changed({"bounds": "ndc"} | more)
    return replace(preset, for_forward=replace(preset, settings=settings))


NERF_PRESETS = {
    # Noise keeps gradients flowing where the ReLU starts out dead, which leaves a blank picture.
    **{size: _fitted(NerfSettings(), size, 1 / 3, early_noise=0.1) for size in _SIZES},
    "paper": _paper(
        NerfSettings(), {"area_loss": False, "last_rate": 0.1, "warm_up_steps": 0}, 250_000
    ),
}
MIPNERF_PRESETS = {
    **{size: _fitted(MipNerfSettings(), size, 1 / 2) for size in _SIZES},
    "paper": _paper(
        MipNerfSettings(), {"area_loss": True, "last_rate": 0.01, "warm_up_steps": 2500}, 1_000_000
    ),
}


def choose_nerf_preset(device: torch.device, budget: Budget | None) -> str:
    return _choose(device, budget is not None and budget.at_most(*_BRIEF_FOR_NERF))


def choose_mipnerf_preset(device: torch.device, budget: Budget | None) -> str:
    return _choose(device, budget is None or budget.at_most(*_BRIEF_FOR_MIPNERF))


def _choose(device: torch.device, brief: bool) -> str:
    return "large" if device.type != "cpu" else "small" if brief else "medium"
