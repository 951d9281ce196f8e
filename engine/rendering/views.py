"""What a viewer asks for, and what it gets back. All of it is immutable."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from jaxtyping import UInt8

from engine.data.dataset import View
from engine.geometry.cameras import Camera
from engine.geometry.crop import Crop
from engine.lighting.staging import AS_TRAINED, Staging
from engine.rendering.pictures import Background
from engine.rendering.relief import Relief
from engine.rendering.tone import PLAIN, Tone

# The reference is the run itself, supersampled. "second" is another run.
Source = Literal["cones", "rays", "reference", "photo", "second"]


@dataclass(frozen=True, slots=True)
class ViewRequest:
    camera: Camera  # with one pixel for each of the screen's
    scale: int  # screen pixels across a rendered one
    buffer: str
    cone: float
    background: Background
    sides: tuple[Source, ...] = ("cones",)
    divide: bool = True  # see `Model.render`; a preview never does
    errors: bool = False  # whether sides are shown as heat maps of their error
    photo: View | None = None  # the dataset's view that the camera stands at
    against_photo: bool = False  # whether to score by that, rather than by the reference
    turn: int | None = None  # counts the frames of an unbroken automatic orbit
    staging: Staging = AS_TRAINED
    tone: Tone = PLAIN
    crop: Crop | None = None

    @property
    def plain(self) -> bool:
        """Whether it compares nothing."""
        return self.sides == ("cones",) and not self.errors and self.turn is None

    @property
    def truth(self) -> Source | None:
        """What the sides are scored against, if they are."""
        if self.plain or self.buffer != "colour":
            return None
        return "photo" if self.against_photo and self.photo else "reference"

    @property
    def shows_reference(self) -> bool:
        return "reference" in self.sides or (self.errors and self.truth == "reference")

    def relights(self, other: "ViewRequest") -> bool:
        """Whether this shows the same lit surfaces as the other, only shaded in another way."""
        look = {name: getattr(other, name) for name in ("staging", "tone", "buffer", "background")}
        return self.staging.lights is not None and replace(self, **look) == other

    @property
    def warpable(self) -> bool:
        """Whether its picture can stand in for those of cameras nearby."""
        camera = self.camera
        return self.plain and camera.projection == "perspective" and not any(camera.distortion)

    def only_moves(self, other: "ViewRequest") -> bool:
        """Whether this can be shown by warping the other's picture."""
        ours, theirs = self.camera, other.camera
        alike = (ours.width, ours.height) == (theirs.width, theirs.height) and self.warpable
        return alike and replace(self, camera=theirs, photo=other.photo) == other

    def rendered_camera(self, coarseness: int = 1) -> Camera:
        size, screen = self.scale * coarseness, self.camera
        # Rounded up, so that the magnified picture covers the screen.
        width, height = math.ceil(screen.width / size), math.ceil(screen.height / size)
        return replace(screen.shrunk(size), width=width, height=height)


@dataclass(frozen=True, slots=True)
class Quality:
    coarseness: int = 1  # 1 at the requested scale; k in a preview with pixels k times as wide
    draft: bool = False
    reference: int = 0  # samples across a pixel of the reference; 0 if there is none yet
    relit: bool = False  # a preview of new shading, on surfaces that may be a little out of date
    relief: bool = field(default=False, compare=False)  # whether to find the frame's


@dataclass(frozen=True, slots=True, eq=False)
class Side:
    picture: UInt8[np.ndarray, "height width 3"]
    missing: bool = False  # there is no photo from here, or no second run with this buffer
    psnr: float | None = None
    shimmer: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    request: ViewRequest
    sides: tuple[Side, ...]
    quality: Quality
    step: int  # of training
    reused: bool = False  # whether its surfaces were kept from an earlier frame
    hidden: tuple[bool, ...] = ()  # whether each point light is behind the scene
    relief: Relief | None = None  # if the camera may move faster than pictures can follow
    backing: "Frame | None" = None  # a sharper one from nearby, to take detail from

    @property
    def magnification(self) -> int:
        """Screen pixels across one of the pictures'."""
        return self.request.scale * self.quality.coarseness

    @property
    def final(self) -> bool:
        awaited = self.request.shows_reference and not self.quality.reference
        return not self.quality.draft and not awaited
