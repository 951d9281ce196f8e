"""H.264 in an MP4 file."""

import contextlib
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from jaxtyping import UInt8

from engine.errors import ConelightError
from engine.folders import drafted

LONGEST_SIDE = 8192
# Few frames are held back, so that ending or cancelling is quick.
_OPTIONS = {"crf": "17", "preset": "veryfast"}
_CONTAINER_OPTIONS = {"movflags": "+faststart"}  # the index first, so that it plays as it downloads
_BT709, _SRGB, _LIMITED_RANGE = 1, 13, 1  # FFmpeg's codes


@contextlib.contextmanager
def video_writer(
    path: Path, width: int, height: int, fps: float
) -> Iterator[Callable[[UInt8[np.ndarray, "height width 3"]], None]]:
    """Gives a function that adds a frame. The file appears only if the block ends well."""
    # Most players want colour at half size, which odd sizes cannot have.
    layout = "yuv444p" if width % 2 or height % 2 else "yuv420p"
    try:
        with (
            drafted(path) as draft,
            # By name, since faststart reopens it. The prefix allows a colon in the name.
            av.open(f"file:{draft}", "w", format="mp4", options=_CONTAINER_OPTIONS) as container,
        ):
            stream = container.add_stream(
                "libx264", Fraction(fps).limit_denominator(1001), _OPTIONS
            )
            codec = stream.cctx
            codec.width, codec.height, codec.pix_fmt = width, height, layout
            codec.colorspace = codec.color_primaries = _BT709
            codec.color_trc, codec.color_range = _SRGB, _LIMITED_RANGE

            def add(picture: np.ndarray) -> None:
                frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
                frame = frame.reformat(
                    format=layout, dst_colorspace="ITU709", dst_color_range="MPEG"
                )
                container.mux(stream.encode(frame))

            yield add
            container.mux(stream.encode())
    except av.FFmpegError as error:
        raise ConelightError(f"Cannot write {path}: {error.strerror}.") from error
