"""Picking sharp frames from a video."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from engine.apart.reporting import report
from engine.data.colour_profiles import convert_frame_to_srgb, needs_conversion
from engine.data.decoding import MAX_PIXELS
from engine.errors import InputError
from engine.sfm.sharpness import sharpness, stretch_of

MAX_FRAMES = 108_000  # half an hour at 60 a second
_PER_SECOND, _FEWEST, _MOST = 3, 60, 240  # frames to keep
_CANDIDATES = 8  # that are judged in each stretch
_JUDGED_SIDE, _LONGEST_SIDE = 640, 1920
_UNSPECIFIED_MATRIX = 2  # in ITU-T H.273
# A playlist under a video's name could otherwise open other files, or the network.
_CONTAINERS = {"format_whitelist": "mov,matroska,avi,mpegts"}


def extract(video: Path, out: Path, cameras: Path | None = None) -> None:
    """Write the sharpest frame of each stretch, or else those that `cameras` names."""
    try:
        count, seconds, pixel_aspect = _measure(video)
        if cameras is None:
            stretches = min(max(round(_PER_SECOND * seconds), _FEWEST), _MOST, count)
            chosen = _sharpest(_frames(video, count), count, stretches)
        else:
            frames = json.loads(cameras.read_bytes())["frames"]
            names = {frame["file_path"] for frame in frames}
            chosen = (each for each in _frames(video, count) if _name(each[0]) in names)
        for index, frame in chosen:
            _convert_frame(frame, pixel_aspect).save(out / _name(index), quality=95, subsampling=0)
    except av.FFmpegError as error:
        raise InputError(
            f"{video} is not a readable video: {error.strerror}. Copy or export it again."
        ) from error


def _name(index: int) -> str:
    return f"frame_{index:06d}.jpg"


def _measure(video: Path) -> tuple[int, float, float]:
    """Return the frame count, the duration in seconds, and a pixel's width over its height."""
    with video.open("rb") as file, av.open(file, "r", options=_CONTAINERS) as container:
        if not container.streams.video:
            raise InputError(f"{video} has no picture. Give a video of the scene.")
        stream = container.streams.video[0]
        if stream.cctx.width * stream.cctx.height > MAX_PIXELS:
            raise InputError(f"{video} is over the limit of {MAX_PIXELS // 10**6} megapixels.")
        packets = (packet for packet in container.demux(stream) if packet.size)
        count = sum(1 for _ in itertools.islice(packets, MAX_FRAMES + 1))
        if count > MAX_FRAMES:
            raise InputError(f"{video} has over {MAX_FRAMES:,} frames. Trim it.")
        return (
            count,
            count / float(stream.average_rate or 30),
            float(stream.sample_aspect_ratio or 1),
        )


def _frames(video: Path, count: int) -> Iterator[tuple[int, av.VideoFrame]]:
    with video.open("rb") as file, av.open(file, "r", options=_CONTAINERS) as container:
        stream = container.streams.video[0]
        stream.cctx.thread_type = "AUTO"
        for index, frame in enumerate(container.decode(stream)):
            if index % 8 == 0:
                report("Picking sharp frames", index / count)
            yield index, frame


def _sharpest(
    frames: Iterator[tuple[int, av.VideoFrame]], count: int, stretches: int
) -> Iterator[tuple[int, av.VideoFrame]]:
    every = max(count // max(stretches * _CANDIDATES, 1), 1)
    candidates = (each for each in frames if each[0] % every == 0)
    for _, stretch in itertools.groupby(candidates, lambda e: stretch_of(e[0], count, stretches)):
        yield max(stretch, key=lambda each: sharpness(_to_grey(each[1])))


def _convert_frame(frame: av.VideoFrame, pixel_aspect: float) -> Image.Image:
    """Return the frame as a player shows it: upright, in sRGB and with square pixels."""
    colour_space = None
    if frame.colorspace == _UNSPECIFIED_MATRIX:
        # Players take untagged video for BT.709 if it is larger than standard definition.
        is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
        colour_space = "ITU709" if is_hd else "ITU601"
    is_hdr_or_wide = needs_conversion(frame.color_primaries, frame.color_trc)
    rgb = frame.reformat(
        *_fit_size(frame.width * pixel_aspect, frame.height, _LONGEST_SIDE),
        "rgb48le" if is_hdr_or_wide else "rgb24",
        src_colorspace=colour_space,
        interpolation="AREA",
    )
    return Image.fromarray(
        np.rot90(convert_frame_to_srgb(rgb, "rgb24"), round(frame.rotation / 90))
    )


def _to_grey(frame: av.VideoFrame) -> np.ndarray:
    size = _fit_size(frame.width, frame.height, _JUDGED_SIDE)
    return frame.reformat(*size, "gray", interpolation="AREA").to_ndarray()


def _fit_size(width: float, height: float, max_side: int) -> tuple[int, int]:
    zoom = min(max_side / max(width, height), 1)
    return max(round(width * zoom), 1), max(round(height * zoom), 1)
