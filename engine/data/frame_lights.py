"""A frame's lights, in our own form or in those of NeRV's and NRHints' datasets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from engine.lighting.lights import Rig
from engine.lighting.rigs import parse_rig

KEYS = ("lights", "light_loc", "light_weights", "pl_pos", "pl_intensity")


def lights_of(frame: Mapping[str, Any], folder: Path) -> Rig | None:
    """None if it states none. Raises ValueError with the reason."""
    if frame.get("lights") is not None:
        return parse_rig(frame["lights"], folder)
    for places, powers in (("light_loc", "light_weights"), ("pl_pos", "pl_intensity")):
        if frame.get(places) is not None:
            try:
                entries = _point_lights(frame[places], frame.get(powers, 1.0))
            except (ValueError, TypeError, OverflowError) as error:
                raise ValueError(
                    f"{places} and {powers} do not give a position, and a number or a colour, "
                    "for each light"
                ) from error
            return parse_rig(entries, folder)
    return None


def _point_lights(places: object, powers: object) -> list[dict[str, object]]:
    """A fourth value, a homogeneous 1 or an alpha, is dropped."""
    positions, amounts = np.atleast_2d(np.array(places, float)), np.array(powers, float)
    if amounts.ndim == 1 and len(amounts) == len(positions):
        amounts = amounts[:, None]
    amounts = np.atleast_2d(amounts)
    if positions.shape[1:] not in ((3,), (4,)) or amounts.shape[1:] not in ((1,), (3,), (4,)):
        raise ValueError("wrong shapes")
    amounts = np.broadcast_to(amounts[:, :3], (len(positions), 3))
    return [
        {"type": "point", "position": position, "intensity": intensity}
        for position, intensity in zip(positions[:, :3].tolist(), amounts.tolist(), strict=True)
    ]
