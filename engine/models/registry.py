"""The models by name: the one place that knows which there are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from engine.errors import InputError
from engine.models import mipgrid_settings, nerf_settings, nerv_settings, nervgrid_settings
from engine.models.mipgrid_settings import MipGridSettings
from engine.models.mipnerf import MipNerf
from engine.models.nerf import Nerf
from engine.models.nerv import Nerv
from engine.models.nervgrid_settings import NervGridSettings
from engine.models.presets import Preset
from engine.models.protocol import Model
from engine.scene import Scene
from engine.settings import Settings
from engine.training.schedule import Budget


@dataclass(frozen=True, slots=True)
class ModelKind:
    build: Callable[[Any, Scene, torch.device], Model]  # from settings of the presets' type
    presets: Mapping[str, Preset]
    # The preset that suits a device and a budget; no budget means open-ended training.
    choose_preset: Callable[[torch.device, Budget | None], str]
    default_seconds: Mapping[str, float]  # the budget when none is given, by device type
    data_parallel: bool = False  # whether its step shares the batch out over an `engine.team`
    relights: bool = False  # whether it is `Relightable`, and so needs the photos' lights
    refines: bool = False  # whether it is `Refinable`

    @property
    def settings_type(self) -> type[Settings]:
        return type(next(iter(self.presets.values())).settings)

    @property
    def recovers_light(self) -> bool:
        return all(preset.for_unknown_light for preset in self.presets.values())

    def default_budget(self, device: torch.device, preset: str | None = None) -> Budget:
        own = self.preset(preset).budget if preset else None
        return own or Budget(self.default_seconds[device.type])

    def preset(self, name: str) -> Preset:
        if name not in self.presets:
            raise InputError(
                f"There is no preset '{name}'. Choose from: {', '.join(self.presets)}."
            )
        return self.presets[name]


def _mipgrid(settings: MipGridSettings, scene: Scene, device: torch.device) -> Model:
    # Imported late: the kernel compiler takes seconds, which a window can spend on screen.
    from engine.models.mipgrid import MipGrid

    return MipGrid(settings, scene, device)


def _nervgrid(settings: NervGridSettings, scene: Scene, device: torch.device) -> Model:
    from engine.models.nervgrid import NervGrid

    return NervGrid(settings, scene, device)


_SLOW = {"cpu": 400, "cuda": 600}
MODELS = {
    "mipgrid": ModelKind(
        _mipgrid,
        mipgrid_settings.PRESETS,
        mipgrid_settings.choose_preset,
        {"cpu": 120, "cuda": 60},
        refines=True,
    ),
    "nervgrid": ModelKind(
        _nervgrid,
        nervgrid_settings.PRESETS,
        mipgrid_settings.choose_preset,
        {"cpu": 300, "cuda": 60},
        relights=True,
    ),
    "nerf": ModelKind(
        Nerf,
        nerf_settings.NERF_PRESETS,
        nerf_settings.choose_nerf_preset,
        _SLOW,
        data_parallel=True,
    ),
    "mipnerf": ModelKind(
        MipNerf,
        nerf_settings.MIPNERF_PRESETS,
        nerf_settings.choose_mipnerf_preset,
        _SLOW,
        data_parallel=True,
    ),
    "nerv": ModelKind(
        Nerv,
        nerv_settings.PRESETS,
        nerv_settings.choose_preset,
        {"cpu": 600, "cuda": 600},
        data_parallel=True,
        relights=True,
    ),
}


def default_model(has_lights: bool) -> str:
    return "nervgrid" if has_lights else "mipgrid"


def model_kind(name: str) -> ModelKind:
    if name not in MODELS:
        raise InputError(f"There is no model '{name}'. Choose from: {', '.join(MODELS)}.")
    return MODELS[name]


def why_not_relightable(model: str) -> str:
    start = "RUN" if model == "mipgrid" else "DATASET"
    return (
        f"This {model} run cannot be relit: it has the photos' light baked into its colours. "
        f"To make one that can: train {start} --model nervgrid"
    )
