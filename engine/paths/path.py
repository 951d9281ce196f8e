"""Keyframes on a timeline. Every edit gives a new path."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import Field

from engine.errors import InputError
from engine.geometry.cameras import Vector
from engine.geometry.crop import Crop
from engine.geometry.orbit import Orbit
from engine.lighting.lights import Rig

MAX_FRAMES = 20_000  # to render, and so also of keyframes
MAX_SECONDS = 36_000.0
USUAL_SIZE = (1280, 720)
LEAST_FPS, MOST_FPS = 0.01, 1000
# As a file may give them.
Fps = Annotated[float, Field(ge=LEAST_FPS, le=MOST_FPS)]
FieldOfView = Annotated[float, Field(gt=1e-3, lt=179)]  # in degrees
Side = Annotated[int, Field(gt=0)]
_USUAL_GAP, _LEAST_GAP = 2.0, 1e-3  # seconds between keyframes


@dataclass(frozen=True, slots=True)
class Shot:
    """All that changes along a path."""

    orbit: Orbit
    cone: float = 1.0
    lights: Rig | None = None  # None for the run's own


@dataclass(frozen=True, slots=True)
class Keyframe:
    time: float
    shot: Shot


@dataclass(frozen=True, slots=True)
class CameraPath:
    centre: Vector  # lights swing around this, rather than pass through it
    keyframes: tuple[Keyframe, ...] = ()  # in order of time, from 0
    loop: bool = False
    fps: float = 30.0
    size: tuple[int, int] = USUAL_SIZE
    crop: Crop | None = None  # of an imported path; it is saved with the run, not with the path

    @property
    def seconds(self) -> float:
        """A loop takes the mean gap to come back to its start."""
        count = len(self.keyframes)
        if count < 2:
            return 0.0
        return self.keyframes[-1].time * (count / (count - 1) if self.loop else 1)

    def times(self) -> list[float]:
        """Of the frames. A loop leaves out its end, which is its start."""
        gaps = round(self.seconds * self.fps)
        if gaps + (not self.loop) > MAX_FRAMES:
            raise InputError(
                f"{self.seconds:g} s at {self.fps:g} frames a second is over the limit of "
                f"{MAX_FRAMES:,} frames. Make it shorter."
            )
        return [self.seconds * i / gaps for i in range(gaps + (not self.loop))] if gaps else [0.0]

    def lasting(self, seconds: float) -> Self:
        stretch = min(seconds, MAX_SECONDS) / self.seconds if self.seconds else 1
        keyframes = (replace(each, time=each.time * stretch) for each in self.keyframes)
        return replace(self, keyframes=tuple(keyframes))

    def inserted(self, index: int, shot: Shot) -> Self:
        """With a new keyframe at this index, and those after it put off to make room."""
        before, after = self.keyframes[:index], self.keyframes[index:]
        new = Keyframe(before[-1].time + _USUAL_GAP if before else 0.0, shot)
        later = (replace(each, time=each.time + _USUAL_GAP) for each in after)
        return self.holding([*before, new, *later])

    def without(self, index: int) -> Self:
        return self.holding(each for at, each in enumerate(self.keyframes) if at != index)

    def reshot(self, index: int, shot: Shot) -> Self:
        keyframes = list(self.keyframes)
        keyframes[index] = replace(keyframes[index], shot=shot)
        return self.holding(keyframes)

    def swapped(self, first: int, second: int) -> Self:
        """The two shots change places, and the times stay."""
        one, other = self.keyframes[first].shot, self.keyframes[second].shot
        return self.reshot(first, other).reshot(second, one)

    def retimed(self, index: int, time: float) -> tuple[Self, int]:
        """With a keyframe moved, perhaps past others; and its new index."""
        others = self.keyframes[:index] + self.keyframes[index + 1 :]
        at = sum(each.time < time for each in others)
        moved = replace(self.keyframes[index], time=time)
        return self.holding([*others[:at], moved, *others[at:]]), at

    def holding(self, keyframes: Iterable[Keyframe]) -> Self:
        """With these in place of its own: sorted, from a time of 0, and no two at once."""
        given, kept = sorted(keyframes, key=lambda each: each.time), list[Keyframe]()
        for each in given:
            least = kept[-1].time + _LEAST_GAP if kept else 0.0
            kept.append(replace(each, time=max(each.time - given[0].time, least)))
        path = replace(self, keyframes=tuple(kept))
        return path.lasting(MAX_SECONDS) if path.seconds > MAX_SECONDS else path
