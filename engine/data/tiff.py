"""TIFF files, of which Pillow cannot read 16-bit or float colour. This must not import torch."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6  # PhotometricInterpretation
_ASSOCIATED_ALPHA, _UNASSOCIATED_ALPHA = 1, 2  # ExtraSamples
_JPEG_COMPRESSION = 7


class UnsupportedTiffError(ValueError):
    """A readable file holds samples that are not grey, palette or RGB values."""


@contextlib.contextmanager
def open_first_page(path: Path) -> Iterator[Any]:
    import tifffile  # late: most datasets have no TIFF

    with tifffile.TiffFile(path) as file:
        yield file.pages.first


def has_alpha(page: Any) -> bool:
    return page.extrasamples[:1] in ((_ASSOCIATED_ALPHA,), (_UNASSOCIATED_ALPHA,))


def check_page(page: Any) -> None:
    """Raise unless the page's samples are supported, and all lie within the file."""
    supported = page.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE)
    if not (supported or (page.photometric, page.compression) == (_YCBCR, _JPEG_COMPRESSION)):
        raise UnsupportedTiffError(f"it is {page.photometric.name}; convert it to RGB")
    if page.dtype is None or (page.dtype.kind != "f" and page.dtype.char not in "?BH"):
        raise UnsupportedTiffError(f"its samples are {page.dtype}; convert them to 16 bits")
    if max(np.add(page.dataoffsets, page.databytecounts)) > page.parent.filehandle.size:
        raise EOFError("it is truncated")


def decode_page(page: Any) -> np.ndarray:
    """Return (height, width, channels): integers with straight alpha, or premultiplied floats."""
    pixels = page.asarray()
    pixels = np.atleast_3d(np.moveaxis(pixels, 0, -1) if page.axes == "SYX" else pixels)
    if page.photometric == _PALETTE:
        return np.asarray(page.colormap.T[pixels[..., 0].astype(np.intp)])
    colour_count = 1 if page.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK) else 3
    pixels = pixels[..., : colour_count + has_alpha(page)]
    colours, alpha = pixels[..., :colour_count], pixels[..., colour_count:]
    if pixels.dtype.kind == "f":
        if page.extrasamples[:1] == (_UNASSOCIATED_ALPHA,):
            colours *= alpha
        return pixels
    stored_white = 2**page.bitspersample - 1
    if page.extrasamples[:1] == (_ASSOCIATED_ALPHA,):
        colours[:] = (colours * (stored_white / alpha.clip(1))).round().clip(0, stored_white)
    if page.photometric == _MIN_IS_WHITE:
        colours[:] = stored_white - colours
    if page.bitspersample in (8, 16):
        return pixels
    return (pixels * np.float32(65535 / stored_white)).round().astype(np.uint16)
