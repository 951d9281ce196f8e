"""Rendering views to a still, a video or a folder of frames."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from engine.colour import decoded
from engine.data.decoding import MAX_PIXELS
from engine.errors import InputError
from engine.export.images import write_exr, write_png
from engine.folders import empty_folder, free_name, require_empty, require_new
from engine.geometry.cameras import Camera
from engine.jobs import Job, Progress, aside, reporting, stage
from engine.paths.motion import Motion
from engine.paths.path import CameraPath
from engine.rendering.comparison import Comparison
from engine.rendering.frames import check_buffer
from engine.rendering.pictures import to_cut_out, to_picture
from engine.rendering.views import Frame, ViewRequest

# Given as a folder's name, these would be a mistake.
_UNWRITTEN = re.compile(
    r"\.(jpe?g|tiff?|webp|gif|bmp|tga|hdr|avif|heic|mov|avi|mkv|m4v|webm)", re.I
)


@dataclass(frozen=True, slots=True)
class Output:
    path: Path  # a .png, .exr or .mp4 file; or else a folder, for 0000.png, 0001.png, ...
    exr: bool = False  # in a folder
    transparent: bool = False  # of a PNG; an EXR always is
    fps: float = 30.0
    divider: float = 0.5  # where a second side starts, as a share of the width
    supersample: int = 1

    @property
    def suffix(self) -> str:
        """Empty for a folder."""
        suffix = self.path.suffix.lower()
        return suffix if suffix in (".png", ".exr", ".mp4") else ""

    @property
    def linear(self) -> bool:
        return self.suffix == ".exr" or (self.exr and not self.suffix)

    def check(self, requests: Sequence[ViewRequest]) -> None:
        """All that can be refused without a model."""
        path, sizes = self.path, {(each.camera.width, each.camera.height) for each in requests}
        if _UNWRITTEN.fullmatch(path.suffix):
            raise InputError(f"{path}: choose .png, .exr or .mp4, or a folder for frames.")
        if self.suffix:
            require_new(path)
        else:
            require_empty(path, "Choose another.")
        if any("photo" in each.sides or each.errors for each in requests):
            raise InputError("A photo or an error map cannot be exported. Take a screenshot.")
        if self.suffix in (".png", ".exr") and len(requests) > 1:
            raise InputError(
                f"{path} holds one picture, not {len(requests)}. Give a folder or an .mp4."
            )
        if self.suffix == ".mp4":
            from engine.export.video import LONGEST_SIDE  # late: FFmpeg would slow every start

            if self.transparent or self.exr:
                raise InputError("An MP4 has no transparency or linear light. Give a folder.")
            if len(sizes) > 1 or max(*max(sizes)) > LONGEST_SIDE:
                raise InputError(
                    f"An MP4's frames need one size, of at most {LONGEST_SIDE} a side."
                )


def check_size(width: int, height: int) -> None:
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise InputError(f"A picture cannot be {width}x{height}. Give from 1 pixel to {limit}.")


def along(path: CameraPath, like: ViewRequest) -> list[ViewRequest]:
    """A request for each frame. What the path does not say is `like`'s."""
    check_size(*path.size)
    motion, requests = Motion(path), []
    for shot in map(motion.at, path.times()):
        staging = like.staging if shot.lights is None else replace(like.staging, lights=shot.lights)
        camera = shot.orbit.camera(*path.size)
        requests.append(replace(like, camera=camera, cone=shot.cone, staging=staging, photo=None))
    return requests


def export_views(subject: Comparison, requests: Sequence[ViewRequest], output: Output) -> Job[None]:
    """If it is cut short, a folder keeps the frames that are done, and a file never appears."""
    output.check(requests)
    check_buffer(subject.model, requests[0].buffer)
    if "second" in requests[0].sides:
        if subject.second is None:
            raise InputError("One side is a second run, and none is open. Choose one first.")
        check_buffer(subject.second, requests[0].buffer, "The second run")
    with _writer(output, requests[0].camera) as write:
        for index, request in enumerate(requests):
            sides, parts = [], len(requests) * len(request.sides)
            for done, source in enumerate(request.sides, start=index * len(request.sides)):
                job = subject.side(request, source, output.supersample)
                pixels = yield from stage(job, "Rendering", done / parts, (done + 1) / parts)
                sides.append(_encoded(pixels, subject, request, output))
            divider = round(output.divider * request.camera.width)
            image = _joined(sides, request.camera, request.scale, divider)
            if len(sides) > 1 and not output.linear:
                image[:, max(divider - 1, 0) : divider + 1] = 255
            progress = Progress("Rendering", (index + 1) / len(requests))
            yield from reporting(aside(partial(write, index, image)), progress)


def write_screenshot(frame: Frame, divider: int, folder: Path, name: str) -> Path:
    """Write a frame at its size on screen, under the first number that is free."""
    sides = [torch.from_numpy(side.picture) for side in frame.sides]
    path = free_name(folder, name, ".png")
    write_png(path, _joined(sides, frame.request.camera, frame.magnification, divider).numpy())
    return path


def _encoded(pixels: Tensor, subject: Comparison, request: ViewRequest, output: Output) -> Tensor:
    scene, buffer, pixels = subject.model.scene, request.buffer, pixels.cpu()
    if output.linear:
        return decoded(pixels) if buffer == "colour" and scene.colour_space == "srgb" else pixels
    if output.transparent:
        return to_cut_out(pixels, buffer, scene, request.tone)
    return to_picture(pixels, buffer, scene, request.background, request.tone)


def _joined(sides: Sequence[Tensor], screen: Camera, magnification: int, divider: int) -> Tensor:
    if magnification > 1:
        sides = [
            s.repeat_interleave(magnification, 0).repeat_interleave(magnification, 1) for s in sides
        ]
    image = torch.cat([sides[0][:, :divider], sides[1][:, divider:]], 1) if sides[1:] else sides[0]
    return image[: screen.height, : screen.width].contiguous()


@contextlib.contextmanager
def _writer(output: Output, camera: Camera) -> Iterator[Callable[[int, Tensor], None]]:
    def write_file(index: int, image: Tensor) -> None:
        numbered = output.path / f"{index:04d}.{'exr' if output.linear else 'png'}"
        path = output.path if output.suffix else numbered
        if output.linear:
            write_exr(path, image)
        else:
            write_png(path, image.numpy())

    if output.suffix == ".mp4":
        from engine.export.video import video_writer

        with video_writer(output.path, camera.width, camera.height, output.fps) as add:
            yield lambda _, image: add(image.numpy())
        return
    if not output.suffix:
        empty_folder(output.path)
    yield write_file
