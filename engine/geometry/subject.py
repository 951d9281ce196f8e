"""What the cameras of a capture look at."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from engine.geometry import bounds
from engine.geometry.bounds import Box, Depths, as_vector
from engine.geometry.cameras import Camera

_PULL_OF_KNOWN_DEPTHS, _PULL_OF_GUESSES = 0.1, 1e-3
_GUESSED_DEPTH = 3.0  # in spreads of the cameras
_MOST_CAMERAS = 48  # that are checked for a common view
_COMMON_SHARE = 0.3
_MOST_WITNESSES = 200
_MARGIN = 0.05
_ENOUGH_WITNESSES = 0.7  # one counts as the square of its distance, in typical ones


@dataclass(frozen=True, slots=True)
class Subject:
    box: Box  # a cube; what lies outside its ball needs ever less detail
    distance: float  # from a typical camera to what it sees
    surrounds: bool  # whether the cameras look out, or all ways, rather than in at it
    vantage: int  # the camera that shows it best


def find_subject(cameras: Sequence[Camera], depths: Sequence[Depths | None]) -> Subject:
    positions, forwards = bounds.lines_of_sight(cameras)
    spread = float(np.linalg.norm(positions.std(axis=0))) or 1.0
    known = [each.typical for each in depths if each]
    usual = float(np.median(known)) if known else _GUESSED_DEPTH * spread
    along = np.array([min(each.typical, 3 * usual) if each else usual for each in depths])
    pull = _PULL_OF_KNOWN_DEPTHS if known else _PULL_OF_GUESSES
    centre = bounds.meeting_point(positions, forwards, along, pull)
    offsets = centre - positions
    distances = np.linalg.norm(offsets, axis=-1).clip(1e-30)
    facing = (offsets * forwards).sum(axis=-1) / distances
    half_view = min(bounds.half_view(cameras), 1.0)
    all_round = cameras[0].projection == "equirectangular"
    if surrounds := all_round or bool(np.median(facing) < math.cos(math.atan(half_view))):
        ahead = not known and np.linalg.norm(forwards.mean(axis=0)) > 0.9
        distance = usual if known or ahead else 1.5 * spread
        centre = (positions + distance * forwards).mean(axis=0)
        radius = max(distance * half_view, 1.5 * spread)
    else:
        distance = float(np.median(distances))
        radius = distance * max(half_view, 0.3)
    # One that looks the usual way from the usual height, straight at it and from well back.
    merits = forwards @ forwards.mean(axis=0)
    merits -= np.linalg.norm(positions - positions.mean(axis=0), axis=-1) / (2 * distance)
    if not surrounds:
        merits += 8 * facing + np.minimum(distances / distance, 1.25)
    place = as_vector(centre)
    return Subject(Box(place, place).padded(radius), distance, surrounds, int(np.argmax(merits)))


def share_a_view(cameras: Sequence[Camera]) -> bool:
    """False if their lines of sight meet behind them, or if no point is in many of the frames."""
    cameras = cameras[:: math.ceil(len(cameras) / _MOST_CAMERAS)]
    if len(cameras) < 3 or cameras[0].projection == "equirectangular":
        return True
    origin = bounds.working_origin(cameras)
    cameras = [camera.from_origin(origin) for camera in cameras]
    positions, forwards = bounds.lines_of_sight(cameras)
    spread = float(np.linalg.norm(positions.std(axis=0))) or 1.0
    meeting = bounds.meeting_point(positions, forwards, np.full(len(cameras), spread), 0.02)
    if np.median(((meeting - positions) * forwards).sum(axis=-1)) < -spread / 4:
        return False
    reaches = spread * np.geomspace(0.25, 16, 13)[:, None, None]
    points = torch.tensor(positions + reaches * forwards, dtype=torch.float32, device="cpu")
    framed = torch.stack([camera.framing(points.view(-1, 3))[0] for camera in cameras])
    return int(framed.sum(dim=0).max()) >= max(_COMMON_SHARE * len(cameras), 2)


def vouched_for(
    points: torch.Tensor, cameras: Sequence[Camera], distance: float, clear: Sequence[float]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Where a surface could be, and where one is unlikely.

    The first is what several photos see, or one from far enough for it not to be a floater. The
    second is what a camera has within its `clear` depth, unless many others see it too.
    """
    every = math.ceil(len(cameras) / _MOST_WITNESSES)
    witnesses, count = points.new_zeros(2, len(points))
    close = torch.zeros_like(witnesses, dtype=torch.bool)
    for camera, near in zip(cameras[::every], clear[::every], strict=True):
        framed, _, depths = camera.framing(points, _MARGIN)
        witnesses += framed * (depths / distance).square()
        count += framed
        close |= framed & (depths < near)
    return witnesses >= _ENOUGH_WITNESSES, close & (count * every < _COMMON_SHARE * len(cameras))
