"""PNG and EXR files. Each appears whole or not at all, and replaces nothing."""

import io
from pathlib import Path

import imageio.v3 as iio
import numpy as np
import OpenEXR
from jaxtyping import Float, UInt8
from torch import Tensor

from engine.folders import drafted


def write_png(path: Path, picture: UInt8[np.ndarray, "height width channels"]) -> None:
    with drafted(path) as draft, draft.open("wb") as file:
        iio.imwrite(file, picture, extension=".png", compress_level=3)


def write_exr(path: Path, pixels: Float[Tensor, "height width 4"]) -> None:
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    # In memory first: OpenEXR takes only UTF-8 paths, and its errors name the temporary file.
    OpenEXR.File(header, {"RGBA": pixels.contiguous().numpy()}).write(buffer := io.BytesIO())
    with drafted(path) as draft:
        draft.write_bytes(buffer.getvalue())
