"""OpenEXR files: their colour layer, display window and primaries. This must not import torch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import OpenEXR

from engine.data.colour_profiles import apply_chromaticities

# What renderers call the final image, among other passes that also have R, G and B.
_COLOUR_LAYER_NAMES = ("", "combined", "image", "beauty", "rgba", "rgb", "color")
_COMPONENT_ALIASES = {"red": "R", "green": "G", "blue": "B", "alpha": "A"}  # Nuke's


class LayerError(ValueError):
    """A readable file has no colour layer, or several. The message lists them."""


def read_exr_size(path: Path) -> tuple[int, int]:
    """Return the width and height of the display window, or of the data window if it is larger."""
    with path.open("rb") as file:
        header = OpenEXR.File(file, header_only=True).header()
    sizes = [tuple((upper - lower + 1).tolist()) for lower, upper in _get_windows(header)]
    # The caller limits the size, and the whole data window is decoded.
    return sizes[1] if np.prod(sizes[1]) > 4 * np.prod(sizes[0]) else sizes[0]


def decode_exr(path: Path) -> np.ndarray:
    """Return the display window's pixels (height, width, channels) in linear sRGB."""
    with path.open("rb") as file:
        parts = OpenEXR.File(file, separate_channels=True).parts
    if not parts:
        raise EOFError("it is truncated")
    header, channels = _select_colour_layer(parts)
    pixels = np.stack([channel.pixels for channel in channels], axis=-1)
    if pixels.dtype.kind != "f":
        pixels = pixels.astype(np.float32)
    if (chromaticities := header.get("chromaticities")) is not None:
        pixels = apply_chromaticities(np.nan_to_num(pixels), chromaticities)
    (display_lower, display_upper), (data_lower, data_upper) = _get_windows(header)
    # Columns then rows, before and after: positive to pad with empty pixels, negative to crop.
    margins = np.stack([data_lower - display_lower, display_upper - data_upper], axis=1)[::-1]
    (top, bottom), (left, right) = (-margins).clip(0)
    pixels = pixels[top : len(pixels) - bottom, left : pixels.shape[1] - right]
    return np.pad(pixels, [*margins.clip(0), (0, 0)]) if margins.max() > 0 else pixels


def _get_windows(header: dict[str, Any]) -> tuple[Any, Any]:
    return header["displayWindow"], header["dataWindow"]


def _select_colour_layer(parts: list[Any]) -> tuple[dict[str, Any], list[Any]]:
    layers = {name: (header, channels) for name, header, channels in _iterate_layers(parts)}
    for preferred in _COLOUR_LAYER_NAMES:
        if names := [name for name in layers if name.rpartition(".")[2].lower() == preferred]:
            break
    # Blender's compositor output is the final image.
    names = [name for name in names if name.startswith("Composite.")] or names or list(layers)
    if len(names) > 1:
        raise LayerError(f"it has several colour layers ({', '.join(names)}); export one of them")
    if not names:
        found = ", ".join(name for part in parts for name in part.channels)
        raise LayerError(f"it has no R, G and B channels, only {found}")
    return layers[names[0]]


def _iterate_layers(parts: list[Any]) -> Iterator[tuple[str, dict[str, Any], list[Any]]]:
    """Yield the name, header and channels of each layer that has RGB, or of a plain grey image."""
    for part in parts:
        groups: dict[str, dict[str, Any]] = {}
        for name, channel in part.channels.items():
            prefix, _, component = name.rpartition(".")
            groups.setdefault(prefix, {})[
                _COMPONENT_ALIASES.get(component.lower(), component.upper())
            ] = channel
        for prefix, group in groups.items():
            is_grey = not prefix and group.keys() <= {"Y", "A"} and "Y" in group
            if "A" in groups.get("", {}):
                group.setdefault("A", groups[""]["A"])
            if is_grey or group.keys() >= set("RGB"):
                channels = [group[key] for key in ("YA" if is_grey else "RGBA") if key in group]
                yield prefix or (part.name() if len(parts) > 1 else ""), part.header, channels
