"""Converting pixels with a stated colour space to sRGB's. This must not import torch."""

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import imagecodecs
import numpy as np

if TYPE_CHECKING:
    import av

# Code points of ITU-T H.273, which video, HEIC, AVIF and PNG's cICP chunk share.
_BT709, _UNSPECIFIED, _SRGB_TRANSFER = 1, 2, 13
# Linear, PQ and HLG. The other curves are shown as sRGB by players, and are left as they are.
_CONVERTED_TRANSFERS = (8, 16, 18)
_WIDE_GAMUT_PRIMARIES = (9, 11, 12)  # BT.2020, DCI-P3 and Display P3
_RELATIVE_COLORIMETRIC = 1
_ICC_CHANNEL_COUNTS = {b"GRAY": 1, b"RGB ": 3}
_SRGB_TOLERANCE = 1.5 / 255
_REFORMATTER_LOCK = threading.Lock()


def apply_icc_profile(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Return `pixels` (height, width, channels) in sRGB, linear if floats, with alpha unchanged."""
    colour_count = 3 if pixels.shape[-1] > 2 else 1
    if not profile or _ICC_CHANNEL_COUNTS.get(profile[16:20]) != colour_count:
        return pixels
    colours = np.ascontiguousarray(pixels[..., :colour_count])
    if pixels.dtype.kind == "f":
        colours = _transform_to_linear(colours, profile) if colour_count == 3 else colours
    elif _is_srgb(profile):
        return pixels
    else:
        colours = _transform_to_srgb(colours, profile)
    return np.concatenate([colours, pixels[..., colour_count:]], axis=-1)


def apply_cicp(pixels: np.ndarray, primaries: int, transfer: int) -> np.ndarray:
    """Return integer `pixels` with these H.273 code points in sRGB, with their alpha unchanged."""
    if not needs_conversion(primaries, transfer) or pixels.shape[-1] < 3:
        return pixels
    import av  # late: FFmpeg would slow every start

    colours = pixels[..., :3].astype(np.uint16) * np.uint16(257 if pixels.itemsize == 1 else 1)
    frame = av.VideoFrame.from_ndarray(colours, format="rgb48le")
    frame.color_primaries, frame.color_trc = primaries, transfer
    colours = convert_frame_to_srgb(frame, "rgb24" if pixels.itemsize == 1 else "rgb48le")
    return np.concatenate([colours, pixels[..., 3:]], axis=-1)


def needs_conversion(primaries: int, transfer: int) -> bool:
    return primaries in _WIDE_GAMUT_PRIMARIES or transfer in _CONVERTED_TRANSFERS


def convert_frame_to_srgb(frame: "av.VideoFrame", pixel_format: str) -> np.ndarray:
    """Return an RGB frame's pixels in sRGB. HDR's reference white, 203 cd/m^2, becomes white."""
    if not needs_conversion(frame.color_primaries, frame.color_trc):
        return frame.to_ndarray(format=pixel_format)
    if frame.color_trc not in _CONVERTED_TRANSFERS:
        frame.color_trc = _SRGB_TRANSFER
    if frame.color_primaries == _UNSPECIFIED:
        frame.color_primaries = _BT709
    with _REFORMATTER_LOCK:
        converted = _get_reformatter().reformat(
            frame, format=pixel_format, dst_color_trc=_SRGB_TRANSFER, dst_color_primaries=_BT709
        )
    return converted.to_ndarray()


def apply_chromaticities(pixels: np.ndarray, chromaticities: Sequence[float]) -> np.ndarray:
    """Return linear `pixels` with sRGB's primaries, given the xy of red, green, blue and white."""
    matrix = _compute_primaries_matrix(tuple(chromaticities))
    if pixels.shape[-1] < 3 or np.allclose(matrix, np.eye(3), atol=2e-3):
        return pixels
    return np.concatenate([pixels[..., :3] @ matrix, pixels[..., 3:]], axis=-1)


@functools.cache
def _get_reformatter() -> "av.video.reformatter.VideoReformatter":
    """Shared, since it keeps a lookup table that takes 40 times as long to build as to apply."""
    import av  # late: FFmpeg would slow every start

    return av.video.reformatter.VideoReformatter()


@functools.lru_cache(maxsize=16)
def _compute_primaries_matrix(chromaticities: tuple[float, ...]) -> np.ndarray:
    """Measured near grey, since Little CMS may clip values that are out of gamut or above 1."""
    profile = imagecodecs.cms_profile(
        "rgb", whitepoint=chromaticities[6:], primaries=chromaticities[:6], gamma=1.0
    )
    step = 0.125
    probes = 0.5 + step * np.eye(4, 3, dtype=np.float32)[None]
    (results,) = _transform_to_linear(probes, profile)
    return (results[:3] - results[3]) / np.float32(step)


@functools.lru_cache(maxsize=16)
def _is_srgb(profile: bytes) -> bool:
    """Return whether `profile` changes no colour visibly. A damaged one counts as sRGB."""
    channel_count = _ICC_CHANNEL_COUNTS[profile[16:20]]
    probes = np.random.default_rng(0).integers(8000, 65535, (16, 16, channel_count), np.uint16)
    try:
        results = _transform_to_srgb(probes, profile)
    except (imagecodecs.CmsError, ValueError):
        return True
    return bool(np.abs(results / 65535 - probes / 65535).max() < _SRGB_TOLERANCE)


def _transform_to_linear(colours: np.ndarray, profile: bytes) -> np.ndarray:
    target, source = imagecodecs.cms_profile("linearrgb"), colours.astype(np.float32)
    return imagecodecs.cms_transform(source, profile, target, intent=_RELATIVE_COLORIMETRIC)


def _transform_to_srgb(colours: np.ndarray, profile: bytes) -> np.ndarray:
    is_grey = colours.shape[-1] == 1
    target = imagecodecs.cms_profile("sgray" if is_grey else "srgb")
    source = colours[..., 0] if is_grey else colours
    results = imagecodecs.cms_transform(source, profile, target, intent=_RELATIVE_COLORIMETRIC)
    return results.reshape(colours.shape)
