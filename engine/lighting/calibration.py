"""How strong the photos' lights are, judged by the photos."""

import math
from collections.abc import Sequence
from statistics import median

import torch

from engine.data.pyramid import Pyramid
from engine.geometry.bounds import as_vector
from engine.geometry.cameras import Camera, Vector
from engine.lighting import maps
from engine.lighting.lights import AmbientLight, MapLight, PointLight, Rig

_VIEWS = 32
_BRIGHT = 0.97  # the quantile of a photo that stands for its palest lit surface
_PALE = 0.8  # the albedo that such a surface is taken to have
# Stated lights are believed if they make that albedo fall in this range.
_PLAUSIBLE = (0.01, 2.0)


def flash(camera: Camera, intensity: float) -> Rig:
    x, y, z = (row[3] for row in camera.pose)
    return (PointLight(position=(x, y, z), intensity=(intensity, intensity, intensity)),)


def brightness(rig: Rig, point: Vector) -> float:
    """About the radiance of a white surface there that faces every light at once."""
    total = 0.0
    for light in rig:
        if isinstance(light, PointLight):
            squared = math.dist(light.position, point) ** 2
            total += max(light.intensity) / (math.pi * squared) if squared else 0.0
        else:
            # A surface that faces a sun gets four times the sphere's mean.
            total += max(as_ambient(light).radiance) * (2 if isinstance(light, MapLight) else 1)
    return total


def as_ambient(light: AmbientLight | MapLight) -> AmbientLight:
    """The same light, spread evenly."""
    if isinstance(light, AmbientLight):
        return light
    mean = maps.resampled(maps.small(light.source), 1).mean(dim=(0, 1)) * light.scale
    return AmbientLight(radiance=as_vector(mean))


def needed_gain(pyramid: Pyramid, rigs: Sequence[Rig], centre: Vector) -> float:
    """What to multiply the views' rigs by, for their palest surfaces to be pale."""
    ratios = []
    for view in range(0, len(rigs), math.ceil(len(rigs) / _VIEWS)):
        pixels = pyramid.image(view).flatten(0, 1)
        pixels = pixels[:: len(pixels) // 20_000 + 1].float()
        solid = pixels[pixels[:, 3] > 0.5, :3]
        if len(solid) and (expected := brightness(rigs[view], centre)):
            ratios.append(float(torch.quantile(solid.amax(dim=-1), _BRIGHT)) / expected)
    return (median(ratios) / _PALE if ratios else 0.0) or 1.0


def corrective_gain(pyramid: Pyramid, rigs: Sequence[Rig], centre: Vector) -> float:
    """1, unless the rigs are in units that no albedo could make up for."""
    gain = needed_gain(pyramid, rigs, centre)
    return 1.0 if _PLAUSIBLE[0] <= gain * _PALE <= _PLAUSIBLE[1] else gain
