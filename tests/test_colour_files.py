"""Image and video files in other formats and colour spaces give the same sRGB pixels."""

from fractions import Fraction

import av
import imagecodecs
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import tifffile
from PIL import Image

from engine.data import images
from engine.data.decoding import UnreadableImageError, measure
from engine.sfm.video import extract

PATCHES = np.array([[200, 60, 40], [60, 170, 80], [50, 70, 190], [128, 128, 128]]) / 255
SRGB = PATCHES[None].repeat(32, axis=0).repeat(16, axis=1)
D65 = (0.3127, 0.3290)
SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
P3_PRIMARIES = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
BT2020_PRIMARIES = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046)


def decode_srgb(values):
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def encode_srgb(values):
    return np.where(values <= 0.0031308, values * 12.92, 1.055 * values ** (1 / 2.4) - 0.055)


def compute_xyz_matrix(primaries):
    x, y = np.reshape([*primaries, *D65], (4, 2)).T
    xyz = np.stack([x / y, np.ones(4), (1 - x - y) / y])
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


def convert_primaries(linear, primaries):
    matrix = np.linalg.inv(compute_xyz_matrix(primaries)) @ compute_xyz_matrix(SRGB_PRIMARIES)
    return linear @ matrix.T


def quantise(values, dtype=np.uint8):
    return (values * np.iinfo(dtype).max).round().astype(dtype)


def sample_patches(pixels):
    pixels = np.asarray(pixels)
    return pixels[len(pixels) // 2, pixels.shape[1] // 8 :: pixels.shape[1] // 4, :3]


def assert_patches(path, tolerance):
    assert (measure(path).width, measure(path).height) == (64, 32)
    assert np.abs(sample_patches(images.read(path)) - PATCHES).max() <= tolerance / 255


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "heic"])
@pytest.mark.parametrize("has_profile", [False, True])
def test_every_format_is_read_through_its_icc_profile(tmp_path, suffix, has_profile):
    profile = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=P3_PRIMARIES, gamma=1.8)
    stored = convert_primaries(decode_srgb(SRGB), P3_PRIMARIES) ** (1 / 1.8)
    options = {"icc_profile": profile} if has_profile else {}
    options |= {} if suffix == "tif" else {"quality": 100}
    Image.fromarray(quantise(stored if has_profile else SRGB)).save(
        path := tmp_path / f"a.{suffix}", **options
    )

    assert_patches(path, tolerance=4)


def test_heic_keeps_ten_bits_and_honours_nclx(tmp_path):
    ramp = np.linspace(0.4, 0.45, 64)[None, :, None].repeat(32, axis=0).repeat(3, axis=2)
    display_p3 = encode_srgb(convert_primaries(decode_srgb(SRGB), P3_PRIMARIES))
    for name, values, primaries in (("ramp", ramp, 1), ("p3", display_p3, 12)):
        pillow_heif.from_bytes("RGB;16", (64, 32), quantise(values, np.uint16).tobytes()).save(
            tmp_path / f"{name}.heic",
            quality=-1,
            chroma=444,
            color_primaries=primaries,
            transfer_characteristics=13,
        )

    assert len(images.read(tmp_path / "ramp.heic")[0, :, 1].unique()) > 40  # 8 bits give 14
    assert_patches(tmp_path / "p3.heic", tolerance=3)


@pytest.mark.parametrize(
    "options",
    [{"compression": "lzw"}, {"compression": "zlib", "tile": (16, 16)}, {"byteorder": ">"}],
)
def test_sixteen_bit_tiff_keeps_its_precision(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tiff", quantise(SRGB + 0.001, np.uint16), **options)

    assert np.allclose(images.read(path)[..., :3], SRGB + 0.001, atol=2e-5)


def test_float_tiff_is_converted_from_its_linear_profile(tmp_path):
    profile = imagecodecs.cms_profile("rgb", whitepoint=D65, primaries=BT2020_PRIMARIES, gamma=1.0)
    stored = convert_primaries(4 * SRGB, BT2020_PRIMARIES).astype(np.float32)
    tifffile.imwrite(path := tmp_path / "a.tif", stored, photometric="rgb", iccprofile=profile)

    assert np.allclose(images.read(path, linear=True)[..., :3], 4 * SRGB, atol=5e-3)


def test_damaged_tiff_header_is_read_or_refused_without_a_traceback(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", quantise(SRGB))
    data, refusal_count = path.read_bytes(), 0
    for offset in range(8, 180):
        path.write_bytes(data[:offset] + bytes([0 if data[offset] else 77]) + data[offset + 1 :])
        try:
            measure(path)
            images.read(path)
        except UnreadableImageError:
            refusal_count += 1

    assert refusal_count > 10


def test_truncated_tiff_is_refused(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", quantise(SRGB))
    path.write_bytes(path.read_bytes()[:-100])

    with pytest.raises(UnreadableImageError, match=r"a\.tif"):
        measure(path)


def write_exr(path, layers, **header):
    channels = {
        f"{layer}{name}": np.ascontiguousarray(pixels[..., index], np.float32)
        for layer, pixels in layers.items()
        for index, name in enumerate("RGB")
    }
    OpenEXR.File(header, channels).write(str(path))
    return path


@pytest.mark.parametrize("layer", ["ViewLayer.Combined.", "Image.", ""])
def test_exr_colour_layer_is_chosen(tmp_path, layer):
    path = write_exr(tmp_path / "a.exr", {layer: SRGB, "ViewLayer.DiffCol.": SRGB / 2})

    assert np.allclose(images.read(path, linear=True)[..., :3], SRGB)


def test_ambiguous_exr_layers_are_listed(tmp_path):
    path = write_exr(tmp_path / "a.exr", {"Left.Combined.": SRGB, "Right.Combined.": SRGB})

    with pytest.raises(UnreadableImageError, match=r"Left\.Combined, Right\.Combined"):
        measure(path)


def test_exr_display_window_and_chromaticities_are_honoured(tmp_path):
    path = write_exr(
        tmp_path / "a.exr",
        {"": convert_primaries(4 * SRGB, BT2020_PRIMARIES)},
        chromaticities=(*BT2020_PRIMARIES, *D65),
        displayWindow=(np.array([16, -4], np.int32), np.array([63, 31], np.int32)),
    )

    pixels = images.read(path, linear=True)[..., :3]

    assert pixels.shape == (36, 48, 3) and not pixels[:4].any()
    assert np.allclose(pixels[4:], 4 * SRGB[:, 16:], atol=5e-3)


def encode_pq(luminance):
    power = (luminance / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def encode_hlg(luminance):
    """For a grey on the reference display, of 1,000 cd/m^2 with a system gamma of 1.2."""
    scene = (luminance / 1000) ** (1 / 1.2)
    upper = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), upper)


def extract_frame(directory, values, weights, size=(64, 32), pixel_aspect=1, **tags):
    """Encode RGB `values` as 10-bit video, with the luma `weights` of red and blue."""
    red, green, blue = np.moveaxis(values, -1, 0)
    luma = weights[0] * red + (1 - sum(weights)) * green + weights[1] * blue
    chromas = ((blue - luma) / (2 - 2 * weights[1]), (red - luma) / (2 - 2 * weights[0]))
    planes = np.stack([64 + 876 * luma, *(512 + 896 * chroma for chroma in chromas)])
    planes = planes.repeat(size[1] // 32, axis=1).repeat(size[0] // 64, axis=2)
    frame = av.VideoFrame(*size, "yuv444p10le")
    for plane, samples in zip(frame.planes, planes, strict=True):
        plane.update(samples.round().astype("<u2").tobytes())
    with av.open(directory / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", width=size[0], height=size[1], pix_fmt="yuv444p10le")
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    extract(directory / "a.mkv", directory)
    return np.asarray(Image.open(directory / "frame_000000.jpg")) / 255


@pytest.mark.parametrize(("transfer", "encode"), [(16, encode_pq), (18, encode_hlg)])
def test_hdr_reference_white_becomes_white(tmp_path, transfer, encode):
    greys = np.array([1.0, 0.8, 0.5, 0.25])
    values = encode(203 * decode_srgb(greys)).repeat(16)[None, :, None] * np.ones((32, 1, 3))
    tags = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9}

    frame = extract_frame(tmp_path, values, (0.2627, 0.0593), **tags)

    assert np.allclose(sample_patches(frame), greys[:, None], atol=6 / 255)


def test_pq_colours_are_converted_from_bt2020(tmp_path):
    values = encode_pq(203 * convert_primaries(decode_srgb(SRGB), BT2020_PRIMARIES))
    tags = {"color_trc": 16, "color_primaries": 9, "colorspace": 9}

    frame = extract_frame(tmp_path, values, (0.2627, 0.0593), **tags)

    assert np.allclose(sample_patches(frame), PATCHES, atol=6 / 255)


@pytest.mark.parametrize(
    ("size", "weights"), [((1280, 704), (0.2126, 0.0722)), ((640, 480), (0.299, 0.114))]
)
def test_untagged_video_has_the_matrix_that_players_assume(tmp_path, size, weights):
    frame = extract_frame(tmp_path, SRGB, weights, size)

    assert np.allclose(sample_patches(frame), PATCHES, atol=3 / 255)


def test_anamorphic_video_gets_square_pixels(tmp_path):
    assert extract_frame(tmp_path, SRGB, (0.299, 0.114), pixel_aspect=2).shape == (32, 128, 3)
