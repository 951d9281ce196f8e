"""Buffers as 8-bit sRGB pictures, the same for a PNG file and the window."""

import math

import torch
from jaxtyping import Float, UInt8
from torch import Tensor

from engine.colour import decoded, linear_to_srgb, over, srgb_to_linear, straight
from engine.lighting.environment import Environment
from engine.lighting.sight import LIT_BUFFERS
from engine.rendering.tone import PLAIN, Tone
from engine.scene import Scene

Background = tuple[float, float, float]  # sRGB
BACKGROUNDS: dict[str, Background] = {"white": (1.0, 1.0, 1.0), "black": (0.0, 0.0, 0.0)}

# A footprint's colour is its width in scale-1 training pixels, one stop for each doubling.
FOOTPRINT_COLOURS: dict[float, Background] = {
    0.25: (0.16, 0.12, 0.42),
    0.5: (0.18, 0.38, 0.78),
    1: (0.16, 0.70, 0.72),
    2: (0.42, 0.80, 0.36),
    4: (0.96, 0.86, 0.28),
    8: (0.96, 0.56, 0.20),
    16: (0.86, 0.24, 0.26),
    32: (0.78, 0.34, 0.72),
    64: (0.98, 0.86, 0.96),
}
# An error's colour is its size in 8-bit levels, one stop for each doubling; none is black.
ERROR_COLOURS: dict[float, Background] = {
    1: (0.0, 0.0, 0.0),
    2: (0.10, 0.05, 0.25),
    4: (0.30, 0.08, 0.46),
    8: (0.60, 0.15, 0.45),
    16: (0.88, 0.30, 0.25),
    32: (0.98, 0.62, 0.10),
    64: (1.0, 0.98, 0.70),
}
_FARTHEST_GREY = 0.15


def to_picture(
    pixels: Float[Tensor, "height width 4"],
    buffer: str,
    scene: Scene,
    background: Background,
    tone: Tone = PLAIN,
) -> UInt8[Tensor, "height width 3"]:
    behind, alpha = pixels.new_tensor(background), pixels[..., 3:]
    if buffer in LIT_BUFFERS and tone != PLAIN:
        linear = pixels if scene.colour_space == "linear" else decoded(pixels)
        shown = linear_to_srgb(torch.lerp(srgb_to_linear(behind), tone(straight(linear)), alpha))
    elif buffer in (*LIT_BUFFERS, "albedo") and scene.colour_space == "linear":
        shown = linear_to_srgb(over(pixels, srgb_to_linear(behind)))
    elif buffer == "colour":
        shown = over(pixels, behind)
    elif buffer == "opacity":
        shown = pixels[..., :3]
    else:
        shown = torch.lerp(behind, _false_colour(straight(pixels), alpha, buffer, scene), alpha)
    return to_bytes(shown)


def to_cut_out(
    pixels: Float[Tensor, "height width 4"], buffer: str, scene: Scene, tone: Tone = PLAIN
) -> UInt8[Tensor, "height width 4"]:
    """With no background, and alpha as a PNG has it: not premultiplied."""
    alpha = to_bytes(pixels[..., 3:])
    opaque = torch.cat([straight(pixels), torch.ones_like(alpha)], dim=-1) * (alpha > 0)
    return torch.cat([to_picture(opaque, buffer, scene, BACKGROUNDS["black"], tone), alpha], dim=-1)


def environment_picture(environment: Environment, rows: int) -> Float[Tensor, "rows 2*rows 4"]:
    """sRGB from 0 to 1, exposed for its soft part."""
    light = environment.picture(rows)
    shown = linear_to_srgb(light / (light + 2 * environment.sky.mean()))
    return torch.cat([shown, torch.ones_like(shown[..., :1])], dim=-1)


def error_picture(
    image: Float[Tensor, "height width 3"], truth: Float[Tensor, "height width 3"]
) -> UInt8[Tensor, "height width 3"]:
    """A heat map of each pixel's root mean square error, on a scale that never changes."""
    return to_bytes(_ramp(ERROR_COLOURS, 255 * (image - truth).square().mean(dim=-1).sqrt()))


def to_bytes(shown: Tensor) -> Tensor:
    return shown.mul(255).round_().clamp_(0, 255).to(torch.uint8)


def _false_colour(values: Tensor, alpha: Tensor, buffer: str, scene: Scene) -> Tensor:
    if buffer == "normal":
        return values / 2 + 0.5
    if buffer == "footprint":
        return _ramp(FOOTPRINT_COLOURS, values[..., 0] / scene.pixel_width)
    return _depth_greys(values, alpha) if buffer == "depth" else values


def _depth_greys(depths: Tensor, alpha: Tensor) -> Tensor:
    """Near is bright. The range is the picture's own, less a few outliers."""
    solid = depths[..., :1][alpha > 0.5]
    if len(solid) == 0:
        return torch.ones_like(depths)
    near, far = solid[:: len(solid) // 20_000 + 1].quantile(solid.new_tensor([0.005, 0.995]))
    return 1 - (1 - _FARTHEST_GREY) * ((depths - near) / (far - near + 1e-12)).clamp(0, 1)


def _ramp(colours: dict[float, Background], sizes: Tensor) -> Tensor:
    ramp = sizes.new_tensor(list(colours.values()))
    stops = (sizes.log2() - math.log2(min(colours))).clamp(0, len(ramp) - 1)
    below = stops.long().clamp_max(len(ramp) - 2)
    return torch.lerp(ramp[below], ramp[below + 1], (stops - below)[..., None])
