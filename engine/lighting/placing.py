"""Putting point lights where a viewer points."""

import math

import numpy as np
import torch
from jaxtyping import Float

from engine.geometry.bounds import as_vector
from engine.geometry.cameras import Camera, CameraBatch, Vector
from engine.lighting.calibration import brightness
from engine.lighting.lights import MAX_VALUE, AmbientLight, PointLight, Rig, point_lights
from engine.scene import Scene
from engine.sequences import GOLDEN_STEP

_CPU = torch.device("cpu")
_AHEAD = 0.6  # a new light's depth, as a share of the way to the scene's centre
_RING = 0.46  # and its distance from the middle of the picture, in its shorter sides
_FIRST_TURN = 0.13
_KEY, _FILL, _AMBIENT = 0.75, 0.35, 0.12  # shares of the photos' brightness
_HUES = ((1.0, 0.55, 0.25), (0.3, 0.55, 1.0), (0.45, 1.0, 0.45), (1.0, 0.35, 0.8))


def usual_brightness(scene: Scene) -> float:
    return brightness(scene.lights, scene.box.centre) or 1 / scene.light_gain


def usual_intensity(scene: Scene) -> float:
    """That which is about as bright as the photos, from where a new light is put."""
    return usual_brightness(scene) * math.pi * ((1 - _AHEAD) * scene.distance) ** 2


def first_rig(scene: Scene, camera: Camera) -> Rig:
    """About as bright as the photos, but with its light in view, where it can be dragged.

    A light that was recovered from the photos is kept as it is, so that the scene looks like them.
    """
    if scene.recovers_light:
        return scene.lights
    level = _AMBIENT * usual_brightness(scene)
    return (new_light(scene, camera, ()), AmbientLight(radiance=(level, level, level)))


def new_light(scene: Scene, camera: Camera, rig: Rig) -> PointLight:
    """The first is white. Others are dimmer, coloured and well apart."""
    count = len(point_lights(rig))
    angle = 2 * math.pi * (_FIRST_TURN + 0.5 * count * GOLDEN_STEP)
    reach = _RING * min(camera.width, camera.height)
    # Over the upper half, so as not to be under a floor.
    pixel = (
        camera.width / 2 + reach * math.cos(angle),
        camera.height / 2 - 0.9 * reach * abs(math.sin(angle)),
    )
    position = _under(camera, pixel, _new_depth(scene, camera))
    level = (_FILL if count else _KEY) * usual_brightness(scene)
    strength = level * math.pi * math.dist(position, scene.box.centre) ** 2
    hue = _HUES[(count - 1) % len(_HUES)] if count else (1.0, 1.0, 1.0)
    return _light(position, np.multiply(hue, strength))


def seen_at(rig: Rig, camera: Camera) -> tuple[Float[np.ndarray, "lights 2"], np.ndarray]:
    """Each point light's place in the picture, and whether it is in front of the camera."""
    positions = torch.tensor([light.position for light in point_lights(rig)], device=_CPU)
    pixels, depths = CameraBatch.of([camera], _CPU).project(positions.view(-1, 3))
    return pixels.nan_to_num().numpy(), (depths > 0).numpy()


def dragged(light: PointLight, camera: Camera, pixel: tuple[float, float]) -> PointLight:
    """At the same depth, under this pixel."""
    return _light(_under(camera, pixel, _depth(camera, light.position)), light.intensity)


def fetched(
    light: PointLight, scene: Scene, camera: Camera, pixel: tuple[float, float]
) -> PointLight:
    """From out of view to under this pixel, leaving the scene about as bright."""
    position, centre = _under(camera, pixel, _new_depth(scene, camera)), scene.box.centre
    nearer = math.dist(position, centre) / max(math.dist(light.position, centre), 1e-9)
    return _light(position, np.multiply(light.intensity, min(nearer, 1e3) ** 2))


def pushed(light: PointLight, camera: Camera, times: float) -> PointLight:
    """So many times as far from the camera, along the line of sight."""
    eye = np.array(camera.pose)[:, 3]
    return _light(eye + (light.position - eye) * times, light.intensity)


def _light(position: Vector | np.ndarray, intensity: Vector | np.ndarray) -> PointLight:
    position, intensity = (np.clip(part, -MAX_VALUE, MAX_VALUE) for part in (position, intensity))
    return PointLight(position=as_vector(position), intensity=as_vector(intensity))


def _depth(camera: Camera, point: Vector) -> float:
    _, _, back, eye = np.array(camera.pose).T
    return float((eye - point) @ back)


def _new_depth(scene: Scene, camera: Camera) -> float:
    depth = _depth(camera, scene.box.centre)
    return max(depth - (1 - _AHEAD) * scene.distance, _AHEAD * depth, scene.near)


def _under(camera: Camera, pixel: tuple[float, float], depth: float) -> Vector:
    ray = CameraBatch.of([camera], _CPU).cast(torch.tensor([pixel], device=_CPU) - 0.5, near=0)
    return as_vector(ray.origins[0] + ray.directions[0] * depth)
