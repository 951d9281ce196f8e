"""Lights as users write them: in a frame's `lights`, and in a saved rig."""

from pathlib import Path
from typing import Annotated, Final, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, model_validator

from engine.lighting.environment import Environment

MAX_LIGHTS = 64
MAX_VALUE = 1e12

_Amount = Annotated[float, Field(ge=0, le=MAX_VALUE)]
_Coordinate = Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE)]
_Colour = Annotated[
    tuple[_Amount, _Amount, _Amount],
    BeforeValidator(lambda value: (value,) * 3 if isinstance(value, int | float) else value),
]
SkyName = Literal["noon", "sunset", "overcast", "studio"]
OWN: Final = "own"  # in place of a sky's name: the light that a run has recovered from its photos
NO_OWN_LIGHT = 'The run has recovered no light, so no rig can name "preset": "own". Choose a sky.'
Source = tuple[Path | SkyName | Literal["own"] | Environment, int]  # of a map, with its version


class _Light(BaseModel):
    # A mistyped optional key would otherwise be dropped without a word.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PointLight(_Light):
    """Gives an irradiance of `intensity * cos(angle) / distance**2`."""

    type: Literal["point"] = "point"
    position: tuple[_Coordinate, _Coordinate, _Coordinate]
    intensity: _Colour


class AmbientLight(_Light):
    type: Literal["ambient"] = "ambient"
    radiance: _Colour


class MapLight(_Light):
    """An equirectangular map with z up: a file, a built-in sky, or the run's own."""

    type: Literal["envmap"] = "envmap"
    file_path: Path | None = None
    preset: Literal[SkyName, "own"] | None = None
    scale: _Amount = 1.0
    rotation_degrees: _Coordinate = 0.0  # anticlockwise, seen from above
    # When the file was last written, so that once it changes this is another light.
    version: int = Field(default=0, exclude=True)

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if (self.file_path is None) == (self.preset is None):
            raise ValueError("an envmap needs either a file_path or a preset")
        return self

    @property
    def source(self) -> Source:
        source = self.file_path or self.preset
        assert source is not None
        return source, self.version


class RecoveredLight(MapLight):
    """The run's own map as it stands at one moment, so that what it has lit can be remembered."""

    environment: InstanceOf[Environment]

    @property
    def source(self) -> Source:
        return self.environment, 0


Light = Annotated[PointLight | AmbientLight | MapLight, Field(discriminator="type")]
Rig = tuple[Light, ...]


def point_lights(rig: Rig) -> list[PointLight]:
    return [light for light in rig if isinstance(light, PointLight)]


def names_own_light(rig: Rig) -> bool:
    return any(type(light) is MapLight and light.preset == OWN for light in rig)


def with_own(rig: Rig, environment: Environment) -> Rig:
    """With this wherever the rig names the run's own map."""
    return tuple(
        RecoveredLight(**light.model_dump(), environment=environment)
        if type(light) is MapLight and light.preset == OWN
        else light
        for light in rig
    )


def parts(rig: Rig) -> list[Rig]:
    """Each point light alone, and all else together. Light adds up, so each is worked out once."""
    distant = tuple(light for light in rig if not isinstance(light, PointLight))
    return [(light,) for light in point_lights(rig)] + ([distant] if distant else [])
