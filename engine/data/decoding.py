"""Image files as arrays. The pose solver's process uses this too, so it must not import torch."""

import contextlib
import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from engine.data import exr, tiff
from engine.data.colour_profiles import apply_cicp, apply_icc_profile
from engine.errors import InputError

FORMAT_NAMES = "PNG, JPEG, HEIC, AVIF, WebP, TIFF or EXR"
_TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", ".exr", ".jpg", ".jpeg", ".heic", ".heif", ".avif", ".webp", *_TIFF_SUFFIXES)
MAX_PIXELS = 64_000_000

_PILLOW_FORMATS = ["PNG", "JPEG", "AVIF", "HEIF", "WEBP"]
# What the decoders raise on a damaged or foreign file.
_DECODE_ERRORS = (
    OSError,
    EOFError,
    ValueError,
    IndexError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    SyntaxError,
    struct.error,
    Image.DecompressionBombError,
)
_FILM_DIAGONAL = 43.27  # millimetres, of the 35 mm frame

type _ColourProfile = bytes | tuple[int, int] | None  # ICC, or H.273 primaries and transfer

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)


class UnreadableImageError(InputError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path}: {reason}. Replace the file, or remove its frame.")
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Header:
    width: int  # as stored
    height: int
    orientation: int = 1  # EXIF's code for how to show the stored pixels; 1 is as they are
    focal: float = 0.0  # in image diagonals, if EXIF says
    lens: str = ""  # the same for photos that share a camera and a zoom

    def size(self, upright: bool) -> tuple[int, int]:
        swapped = upright and self.orientation > 4
        return (self.height, self.width) if swapped else (self.width, self.height)


def is_exr(path: Path) -> bool:
    return path.suffix.lower() == ".exr"


def is_tiff(path: Path) -> bool:
    return path.suffix.lower() in _TIFF_SUFFIXES


def is_linear(path: Path) -> bool:
    """Return whether the file holds linear light: an EXR, or a TIFF of floats."""
    if not is_tiff(path):
        return is_exr(path)
    with _translate_errors(path), tiff.open_first_page(path) as page:
        return bool(page.dtype.kind == "f")


def may_have_alpha(path: Path) -> bool:
    if is_exr(path):
        return True
    with _translate_errors(path):
        if is_tiff(path):
            with tiff.open_first_page(path) as page:
                return tiff.has_alpha(page)
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            return image.has_transparency_data


def measure(path: Path, verify: bool = True) -> Header:
    """What a file says of itself; with `verify`, after the cheapest check that it is all there."""
    with _translate_errors(path):
        if is_exr(path):
            header = _checked(path, Header(*exr.read_exr_size(path)))
            return Header(*exr.decode_exr(path).shape[1::-1]) if verify else header
        if is_tiff(path):
            with tiff.open_first_page(path) as page:
                tiff.check_page(page)
                orientation = _validate_orientation(page.tags.valueof("Orientation"))
                return _checked(path, Header(page.imagewidth, page.imagelength, orientation))
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            header = _checked(path, _header(image))
            if not verify:
                return header
            if image.format == "PNG":
                image.verify()
            elif image.format in ("HEIF", "AVIF"):
                _verify_boxes(path)  # decoding would take as long again as loading does
            elif image.format != "WEBP":  # whose decoder checks the length on opening
                image.draft("L", (1, 1))
                image.load()
            return header


def decode(
    path: Path, scale: int = 1, orientation: int = 1, to_srgb: bool = True
) -> tuple[np.ndarray, int]:
    """Return pixels, rotated as the EXIF `orientation` says, and the part of `scale` that is left.

    Integers have straight alpha, and with `to_srgb` are converted from any stated colour profile.
    Floats are linear and premultiplied. A JPEG is downscaled while it is decoded, which is faster.
    """
    with _translate_errors(path):
        stored, applied_scale, profile = _decode(path, scale, orientation)
        stored = np.atleast_3d(stored)
        if to_srgb:
            if isinstance(profile, tuple):
                stored = apply_cicp(stored, *profile)
            else:
                stored = apply_icc_profile(stored, profile)
    if orientation > 4:
        stored = stored.swapaxes(0, 1)
    rows = -1 if orientation in (3, 4, 7, 8) else 1
    columns = -1 if orientation in (2, 3, 6, 7) else 1
    return stored[::rows, ::columns], scale // applied_scale


@contextlib.contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (exr.LayerError, tiff.UnsupportedTiffError) as error:
        raise UnreadableImageError(path, str(error)) from error
    except _DECODE_ERRORS as error:
        # A decoder's own OSError has no errno.
        cause = error.strerror if isinstance(error, OSError) else None
        reason = f"cannot be read ({cause})" if cause else f"not a readable {FORMAT_NAMES} image"
        raise UnreadableImageError(path, reason) from error


def _decode(path: Path, scale: int, orientation: int) -> tuple[np.ndarray, int, _ColourProfile]:
    """Return the stored pixels at full depth, the scale applied to them, and their profile."""
    if is_exr(path):
        return exr.decode_exr(path), 1, None
    if is_tiff(path):
        with tiff.open_first_page(path) as page:
            return tiff.decode_page(page), 1, page.iccprofile
    with Image.open(path, formats=_PILLOW_FORMATS) as image:
        icc_profile = image.info.get("icc_profile")
        # Pillow would reduce these three formats to 8 bits.
        if image.format == "PNG":
            data = path.read_bytes()
            return imagecodecs.png_decode(data), 1, _read_png_cicp(data) or icc_profile
        if image.format == "HEIF":
            pixels = np.array(pillow_heif.open_heif(path, convert_hdr_to_8bit=False))
            nclx = image.info.get("nclx_profile")
            cicp = nclx and (nclx["color_primaries"], nclx["transfer_characteristics"])
            bit_depth = image.info["bit_depth"]
            pixels = _expand_bits(pixels >> 16 - bit_depth, bit_depth) if bit_depth > 8 else pixels
            return pixels, 1, icc_profile or cicp
        if image.format == "AVIF":
            info = imagecodecs.avif_info(data := path.read_bytes(), index=0)
            pixels = _expand_bits(imagecodecs.avif_decode(data, index=0), info["bitspersample"])
            return pixels, 1, icc_profile or (int(info["primaries"]), int(info["transfer"]))
        width, height = image.size
        # A rotation can bring leftover pixels to the top or the left, where none may be dropped.
        even = (scale,) if orientation == 1 else (scale, width, height)
        step = int(np.gcd.reduce([8, *even]))
        if step == 1 or not image.draft("RGB", (max(width // step, 1), max(height // step, 1))):
            step = 1
        pixels = np.asarray(image if image.mode in ("RGB", "RGBA", "L") else image.convert("RGB"))
        return pixels[: height // step, : width // step], step, icc_profile


def _expand_bits(pixels: np.ndarray, bit_depth: int) -> np.ndarray:
    """Return 10- or 12-bit samples scaled to 16 bits. Those of 8 or 16 are unchanged."""
    if bit_depth in (8, 16):
        return pixels
    return np.asarray(pixels << 16 - bit_depth | pixels >> 2 * bit_depth - 16)


def _read_png_cicp(data: bytes) -> tuple[int, int] | None:
    """Return the primaries and transfer of a cICP chunk, which neither decoder reports."""
    offset = data.find(b"\0\0\0\4cICP", 0, data.find(b"IDAT"))
    return None if offset < 0 else (data[offset + 8], data[offset + 9])


def _validate_orientation(value: object) -> int:
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def _header(image: Image.Image) -> Header:
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif") or b"")
        tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
        focal = float(tags.get(ExifTags.Base.FocalLengthIn35mmFilm) or 0) / _FILM_DIAGONAL
    except _DECODE_ERRORS:  # the pixels are none the worse
        return Header(*image.size)
    # HEIC's decoder has turned the pixels already.
    turn = 1 if image.format == "HEIF" else tags.get(ExifTags.Base.Orientation)
    lens = f"{tags.get(ExifTags.Base.Model)} {tags.get(ExifTags.Base.FocalLength)} {focal}"
    return Header(*image.size, _validate_orientation(turn), focal, lens)


def _verify_boxes(path: Path) -> None:
    """A HEIC or AVIF file is a sequence of boxes that each state their length."""
    with path.open("rb") as file:
        end, start = file.seek(0, os.SEEK_END), 0
        while start + 16 <= end:
            file.seek(start)
            head = file.read(16)
            length = int.from_bytes(head[:4])
            start += (int.from_bytes(head[8:]) if length == 1 else length) or end - start
            if head[4:8] == b"mdat" and start > end:
                raise EOFError("it is cut short")


def _checked(path: Path, header: Header) -> Header:
    if min(header.width, header.height) < 1:
        raise UnreadableImageError(path, "it has no pixels")
    if header.width * header.height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise UnreadableImageError(
            path, f"{header.width}x{header.height} is over the limit of {limit}"
        )
    return header
