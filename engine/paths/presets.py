"""Ready-made paths, each from a first shot."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from engine.errors import InputError
from engine.geometry.bounds import as_vector
from engine.geometry.upright import compass
from engine.lighting.lights import AmbientLight, Light, MapLight
from engine.paths.path import CameraPath, Keyframe, Shot
from engine.scene import Scene

_SECONDS = 6.0
_TURNS = [math.tau * eighth / 8 for eighth in range(8)]
_SWAY = math.radians(7)
_DOLLY = 8.0  # times as far, which is the coarsest scale that `eval` scores


def turntable(scene: Scene, shot: Shot) -> CameraPath:
    """Once around the target. A capture from one side sways, and one from inside looks around."""
    orbit = shot.orbit
    if scene.facing is not None and not scene.has_alpha:
        orbits = [orbit.turned(_SWAY * math.sin(a), _SWAY / 2 * (math.cos(a) - 1)) for a in _TURNS]
    else:
        orbits = [(orbit.looked if scene.surrounds else orbit.turned)(angle, 0) for angle in _TURNS]
    return _path(scene, (replace(shot, orbit=each) for each in orbits), loop=True)


def dolly_out(scene: Scene, shot: Shot) -> CameraPath:
    far = replace(shot.orbit, distance=_DOLLY * shot.orbit.distance)
    return _path(scene, (shot, replace(shot, orbit=far)), loop=False)


def light_orbit(scene: Scene, shot: Shot) -> CameraPath:
    """The camera stands still, and every lamp and map goes once around the scene."""
    rig = shot.lights or ()
    if all(isinstance(light, AmbientLight) for light in rig):
        raise InputError("A light orbit needs a run that can be relit, and a point light or a map.")
    rigs = (tuple(_swung(light, scene, angle) for light in rig) for angle in _TURNS)
    return _path(scene, (replace(shot, lights=each) for each in rigs), loop=True)


PRESETS: dict[str, Callable[[Scene, Shot], CameraPath]] = {
    "turntable": turntable,
    "dolly-out": dolly_out,
    "light-orbit": light_orbit,
}


def _path(scene: Scene, shots: Iterable[Shot], loop: bool) -> CameraPath:
    keyframes = tuple(Keyframe(index, shot) for index, shot in enumerate(shots))
    return CameraPath(scene.box.centre, keyframes, loop).lasting(_SECONDS)


def _swung(light: Light, scene: Scene, angle: float) -> Light:
    if isinstance(light, AmbientLight):
        return light
    if isinstance(light, MapLight):
        turned = light.rotation_degrees + math.degrees(angle)
        return light.model_copy(update={"rotation_degrees": turned})
    axes = compass(scene.up)
    east, north, up = axes @ np.subtract(light.position, scene.box.centre)
    swung = complex(east, north) * np.exp(1j * angle)
    position = (swung.real, swung.imag, up) @ axes + scene.box.centre
    return light.model_copy(update={"position": as_vector(position)})
