"""The shot at any time along a path.

An orbit's target, angles and distance are interpolated, not its position, so a camera swings around
what it looks at and its horizon stays level. The cubics are monotone: they never overshoot, and
two like keyframes hold still.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from engine.geometry.bounds import as_vector
from engine.geometry.orbit import Orbit
from engine.geometry.upright import compass
from engine.lighting.lights import MAX_LIGHTS, AmbientLight, Light, MapLight, PointLight, Rig
from engine.paths.path import CameraPath, Shot

_Curve = Callable[[float], np.ndarray]


class Motion:
    def __init__(self, path: CameraPath) -> None:
        """It must have a keyframe."""
        self.path = path
        shots = [each.shot for each in path.keyframes]
        self._times = np.array([each.time for each in path.keyframes])
        self._up = shots[0].orbit.up
        self._compass = compass(self._up)
        self._camera = self._curve(self._times, [_numbers(shot) for shot in shots], angles=2)
        lit = np.array([shot.lights is not None for shot in shots])
        rigs = [_by_role(shot.lights) for shot in shots if shot.lights is not None]
        roles = {role: light for rig in rigs for role, light in rig.items()}
        self._lit = bool(rigs)
        self._lights = [
            (light, self._light_curve(self._times[lit], [rig.get(role) for rig in rigs]))
            for role, light in roles.items()
        ]

    def at(self, time: float) -> Shot:
        yaw, roll, pitch, distance, zoom, cone, x, y, z = self._camera(time).tolist()
        field_of_view = math.degrees(2 * math.atan(math.exp(zoom)))
        orbit = Orbit((x, y, z), self._up, yaw, pitch, math.exp(distance), field_of_view, roll)
        lights = (self._light(like, curve(time)) for like, curve in self._lights)
        shining = tuple(light for light in lights if light)[:MAX_LIGHTS]
        return Shot(orbit, max(cone, 0.0), shining if self._lit else None)

    def _curve(self, times: np.ndarray, rows: Sequence[Sequence[float]], angles: int) -> _Curve:
        """The first few columns are `angles`, which go the short way round."""
        from scipy.interpolate import PchipInterpolator  # late: it would slow every start

        values, seconds = np.array(rows), self.path.seconds
        if len(values) == 1:
            return lambda _: values[0]
        if self.path.loop:
            # With a lap before and after, the slopes agree where it closes.
            times = np.concatenate([times - seconds, times, times + seconds])
            values = np.concatenate([values] * 3)
        values[:, :angles] = np.unwrap(values[:, :angles], axis=0)
        cubic = PchipInterpolator(times, values)
        return lambda time: cubic(np.clip(time, times[0], times[-1]))

    def _light_curve(self, times: np.ndarray, lights: Sequence[Light | None]) -> _Curve:
        """Where a keyframe lacks the light, it stays where it last was, and is off."""
        last, rows = next(light for light in lights if light), []
        for light in lights:
            last = light or last
            place, amounts = self._parts(last)
            rows.append([*place, *np.multiply(amounts, light is not None)])
        return self._curve(times, rows, angles=1)

    def _parts(self, light: Light) -> tuple[Sequence[float], Sequence[float]]:
        """Its bearing, radius and height about the path's centre; and its red, green and blue."""
        if isinstance(light, PointLight):
            east, north, up = self._compass @ np.subtract(light.position, self.path.centre)
            return (math.atan2(north, east), math.hypot(east, north), up), light.intensity
        if isinstance(light, MapLight):
            return (math.radians(light.rotation_degrees), 0, 0), (light.scale,) * 3
        return (0, 0, 0), light.radiance

    def _light(self, like: Light, values: Float[np.ndarray, "6"]) -> Light | None:
        (angle, radius, height), amounts = values[:3].tolist(), as_vector(values[3:].clip(0))
        if not any(amounts):
            return None
        if isinstance(like, AmbientLight):
            return like.model_copy(update={"radiance": amounts})
        if isinstance(like, MapLight):
            return like.model_copy(
                update={"scale": amounts[0], "rotation_degrees": math.degrees(angle) % 360}
            )
        offset = (radius * math.cos(angle), radius * math.sin(angle), height) @ self._compass
        position = as_vector(offset + self.path.centre)
        return like.model_copy(update={"position": position, "intensity": amounts})


def _numbers(shot: Shot) -> list[float]:
    orbit = shot.orbit
    # In logarithms, a steady dolly or zoom looks steady.
    sizes = (orbit.distance, math.tan(math.radians(orbit.field_of_view) / 2))
    return [orbit.yaw, orbit.roll, orbit.pitch, *map(math.log, sizes), shot.cone, *orbit.target]


def _by_role(rig: Rig) -> dict[object, Light]:
    """One keyframe's nth point light becomes the next one's. Different maps cross-fade."""
    counts, roles = Counter[object](), dict[object, Light]()
    for light in rig:
        kind = light.source if isinstance(light, MapLight) else light.type
        counts[kind] += 1
        roles[kind, counts[kind]] = light
    return roles
