"""Rendering a camera's picture, a chunk of rays at a time."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from engine.colour import over
from engine.errors import InputError
from engine.geometry.cameras import Camera
from engine.geometry.cones import Cones, square_grid
from engine.geometry.crop import Crop
from engine.jobs import Job, Progress, Slices, reporting
from engine.lighting.sight import Sight
from engine.lighting.staging import AS_TRAINED, Staging
from engine.models.protocol import Model, Relightable
from engine.rendering.chunks import in_fitting_parts
from engine.rendering.tiles import pixels_to_render
from engine.sequences import GOLDEN_STEP

_FROM_DEPTH = ("opacity", "footprint")
Sights = dict[tuple[int, int], Sight]  # by each chunk's start and stop


@dataclass(frozen=True, slots=True)
class Sampling:
    """How a pixel becomes cones."""

    cone: float = 1.0  # multiplies their radii; 0 is point sampling
    supersample: int = 1  # the pixel is the mean of this many smaller ones each way
    divide: bool = True  # see `Model.render`
    crop: Crop | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.cone < math.inf:
            raise InputError(f"A cone radius cannot be {self.cone}. Give 0 or more.")


CONES = Sampling()


def buffers_of(model: Model) -> tuple[str, ...]:
    colour, depth, *others = model.buffers_offered
    return (colour, depth, "opacity", *others, "footprint")


def check_buffer(model: Model, buffer: str, name: str = "This model") -> None:
    if buffer not in buffers_of(model):
        offered = ", ".join(buffers_of(model))
        raise InputError(f"{name} has no buffer '{buffer}'. Choose one of: {offered}.")


def render_frame(
    model: Model,
    camera: Camera,
    buffer: str = "colour",
    sampling: Sampling = CONES,
    staging: Staging = AS_TRAINED,
    sights: Sights | None = None,
) -> Job[Float[Tensor, "height width 4"]]:
    """A premultiplied buffer. A model that cannot be relit takes no notice of the last two.

    `sights` keeps what the cones saw. Given again for the same camera and sampling, it leaves
    only the shading to do.
    """
    choosing = pixels_to_render(model, camera, sampling.cone)
    indices = yield from reporting(choosing, Progress("Rendering", 0))
    pixels = yield from render_pixels(model, camera, indices, buffer, sampling, staging, sights)
    frame = pixels.new_zeros(camera.height * camera.width, 4)
    return frame.index_copy_(0, indices, pixels).view(camera.height, camera.width, 4)


def render_pixels(
    model: Model,
    camera: Camera,
    indices: Int[Tensor, " pixels"],
    buffer: str = "colour",
    sampling: Sampling = CONES,
    staging: Staging = AS_TRAINED,
    sights: Sights | None = None,
) -> Job[Float[Tensor, "pixels 4"]]:
    """Some of a picture's pixels, counted a row at a time."""
    check_buffer(model, buffer)
    across = sampling.supersample
    relightable = model if isinstance(model, Relightable) else None
    staging = replace(staging, lights=model.scene.lights_for(camera, staging.lights))
    fine = camera.resized(camera.width * across, camera.height * across)
    cameras, within = model.scene.caster(fine, model.device), square_grid(across, model.device)
    asked = "depth" if buffer in _FROM_DEPTH else buffer

    def cast(chunk: Tensor) -> Cones:
        rows = chunk // camera.width
        places = torch.stack([chunk - rows * camera.width, rows], dim=-1).float()
        if across > 1:
            places = (places[:, None] * across + within).flatten(0, 1)
        cones = cameras.cast(places, model.scene.near, sampling.cone)
        return sampling.crop.cut(cones, model.scene.origin) if sampling.crop else cones

    def render(key: tuple[int, int], cones: Callable[[], Cones]) -> Slices[Tensor]:
        if relightable is None:
            parts = yield from model.render(cones(), asked, sampling.divide)
            return _derive(parts, buffer, cones)
        kept = {} if sights is None else sights
        if key not in kept:
            kept[key] = yield from relightable.look(cones(), sampling.divide)
        parts = yield from kept[key].shade(asked, staging)
        if buffer == "colour" and staging.sky_behind:
            ways = F.normalize(cones().directions, dim=-1)
            sky = relightable.direct.distant(staging.lights or (), ways, 1 / fine.focal[0])
            return F.pad(over(parts, sky), (0, 1), value=1.0)
        return _derive(parts, buffer, cones)

    def draw(span: slice) -> Slices[None]:
        chunk = indices[span]
        # Cast only if needed: a kept sight seldom needs its cones.
        cones = functools.cache(functools.partial(cast, chunk))
        parts = yield from render((span.start, span.stop), cones)
        pixels[span] = parts if across == 1 else parts.view(len(chunk), -1, 4).mean(dim=1)

    pixels = torch.empty(len(indices), 4, device=model.device)
    size = max(model.chunk_size // across**2, 1)
    # Out of order, so that the time taken so far is a fair guide to the time left.
    starts = sorted(range(0, len(indices), size), key=lambda start: start // size * GOLDEN_STEP % 1)
    for done, start in enumerate(starts):
        slices = in_fitting_parts(model, start, min(start + size, len(indices)), draw, across**2)
        yield from reporting(slices, Progress("Rendering", done / len(starts)))
        yield Progress("Rendering", (done + 1) / len(starts))
    if buffer == "normal":
        # A mean of unit vectors is shorter than they are.
        pixels[:, :3] = F.normalize(pixels[:, :3], dim=-1) * pixels[:, 3:]
    return pixels


def _derive(pixels: Tensor, buffer: str, cones: Callable[[], Cones]) -> Tensor:
    if buffer == "opacity":
        return pixels[:, 3:].repeat(1, 4)
    if buffer == "footprint":
        pixels[:, :3] = cones().widths(pixels[:, 0])[:, None]
    return pixels
