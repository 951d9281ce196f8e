"""How the user has chosen to look at the scene."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from app.window.path import PathEditor
from app.window.rig import RigEditor
from engine.data.dataset import View as Photo
from engine.geometry.cameras import Vector
from engine.geometry.crop import Crop
from engine.geometry.framing import frame_photo
from engine.geometry.orbit import Orbit
from engine.lighting.staging import AS_TRAINED, Staging
from engine.rendering.pictures import BACKGROUNDS, Background
from engine.rendering.probing import ProbeRequest
from engine.rendering.shimmer import ORBIT_STEP
from engine.rendering.tone import PLAIN, Tone
from engine.rendering.views import Source, ViewRequest
from engine.scene import Scene

SCALES = (1, 2, 4, 8)
MAX_CONE = 8.0
DISTANCES = (0.05, 32.0)  # in training distances
DOLLY = (0.25, 16.0)  # the part of those that the slider covers
FIELDS_OF_VIEW = (2.0, 120.0)
BACKDROPS: dict[str, Background] = {"slate": (0.13, 0.14, 0.165), **BACKGROUNDS}
SOURCES: dict[Source, str] = {
    "cones": "Cones",
    "rays": "Rays",
    "reference": "Reference",
    "photo": "Photo",
    "second": "Second run",
}
_CLEAR_OF_CAMERAS = 3.2  # training distances from which the dataset's cameras all show


@dataclass(frozen=True, slots=True)
class View:
    orbit: Orbit
    magnification: float = 1.0  # of lens and pixels alike, which keeps the object's size
    keep_size: bool = False
    photo: Photo | None = None  # if so, its camera stands in for the orbit's
    turn: int | None = None  # see `ViewRequest`
    scale: int = 1
    cone: float = 1.0
    divide: bool = True
    buffer: str = "colour"
    backdrop: str = "slate"
    left: Source = "cones"
    right: Source = "rays"
    split: bool = False
    errors: bool = False
    against_photo: bool = False
    staging: Staging = AS_TRAINED
    tone: Tone = PLAIN
    crop: Crop | None = None
    # These change nothing that is rendered.
    divider: float = 0.5  # as a share of the width
    flying: bool = False  # whether a drag turns the camera on the spot, rather than orbits
    loupe: bool = False
    cameras: bool = False
    probe: tuple[int, int] | None = None  # in the viewport's pixels
    probe_light: bool = False  # whether to show its surface's light, rather than its cone
    handles: bool = True
    cropping: bool = False  # whether the crop box's handles and card are shown
    timeline: bool = False
    photo_lights: bool = True  # whether going to a photo takes its lights too

    @property
    def sides(self) -> tuple[Source, ...]:
        return (self.left, self.right) if self.split else (self.left,)

    def request(self, width: int, height: int) -> ViewRequest:
        if self.photo is not None:
            camera, scale = frame_photo(self.photo.camera, width, height, self.scale)
        else:
            camera = self.orbit.magnified(self.magnification).camera(width, height)
            scale = max(round(self.scale * self.magnification), 1)
        return ViewRequest(
            camera,
            scale,
            self.buffer,
            self.cone,
            BACKDROPS[self.backdrop],
            self.sides,
            self.divide,
            self.errors,
            self.photo,
            self.against_photo,
            self.turn,
            self.staging,
            self.tone,
            self.crop,
        )

    def probe_request(self, width: int, height: int) -> ProbeRequest | None:
        if self.probe is None or self.probe[0] >= width or self.probe[1] >= height:
            return None
        (x, y), view = self.probe, self.request(width, height)
        source = self.sides[-1 if x >= self.divider * width else 0]
        return ProbeRequest(view, source, (x // view.scale, y // view.scale), self.probe_light)


class ViewStore:
    """The current view of a scene, which the panels and the mouse both edit."""

    def __init__(self, scene: Scene, relights: bool = False) -> None:
        self.scene = scene
        self.photos: Sequence[Photo] = ()  # the dataset's, once they are known
        self._home = scene.home()
        self.view = View(self._home, probe_light=relights, flying=scene.surrounds)
        self.rig = RigEditor(self) if relights else None
        self.path = PathEditor(self)

    def change(self, **changes: Any) -> None:
        view = replace(self.view, **changes)
        if "orbit" in changes:
            # Any move leaves a photo's camera, and starts the count of an orbit's frames anew.
            view = replace(view, photo=None, turn=view.turn and 0)
        ratio = min(max(view.orbit.distance / self.scene.distance, DOLLY[0]), DOLLY[1])
        self.view = replace(view, magnification=ratio if view.keep_size else 1.0)

    def set_distance(self, distance: float) -> None:
        nearest, farthest = (limit * self.scene.distance for limit in DISTANCES)
        distance = min(max(distance, nearest), farthest)
        self.change(orbit=replace(self.view.orbit, distance=distance))

    def fly(self, right: float, up: float, ahead: float) -> None:
        """By these shares of the scene's typical distance."""
        lengths = (share * self.scene.distance for share in (right, up, ahead))
        self.change(orbit=self.view.orbit.flown(*lengths), turn=None)

    def centre_on(self, point: Vector) -> None:
        self.change(orbit=self.view.orbit.facing(point), flying=False, keep_size=False, probe=None)

    def show_crop(self, on: bool) -> None:
        """The crop stays when its handles go."""
        self.change(cropping=on, crop=self.view.crop or (self.scene.whole() if on else None))

    def set_field_of_view(self, degrees: float) -> None:
        self.change(orbit=replace(self.view.orbit, field_of_view=degrees))

    def reset_camera(self) -> None:
        self.change(orbit=self._home)

    def set_orbiting(self, on: bool) -> None:
        self.change(turn=0 if on else None, photo=None if on else self.view.photo)

    def turn_on(self) -> None:
        """The automatic orbit's next frame."""
        if (view := self.view).turn is not None:
            self.view = replace(view, orbit=view.orbit.turned(ORBIT_STEP, 0), turn=view.turn + 1)

    def show_cameras(self, on: bool) -> None:
        self.change(cameras=on)
        # From among the cameras, few or none would be in view.
        if on and self.view.orbit.distance < _CLEAR_OF_CAMERAS * self.scene.distance:
            self.change(keep_size=False)
            self.set_distance(_CLEAR_OF_CAMERAS * self.scene.distance)

    def show_sides(self, **changes: Any) -> None:
        """Change what is compared. A photo can be seen only from its own camera."""
        self.change(**changes)
        view = self.view
        if view.photo is None and ("photo" in view.sides or changes.get("against_photo")):
            self.step_photo(0)

    def go_to_photo(self, index: int) -> None:
        photo = self.photos[index % len(self.photos)]
        self.change(orbit=Orbit.at(photo.camera, self.scene.box, self.scene.up), turn=None)
        self.change(photo=photo)
        if self.rig is not None and self.view.photo_lights:
            self.rig.take(self.scene.lights_for(photo.camera, photo.lights))

    def step_photo(self, steps: int) -> None:
        """Go on through the photos; from elsewhere, to the nearest one."""
        if self.view.photo in self.photos:
            self.go_to_photo(self.photos.index(self.view.photo) + steps)
        elif self.photos:
            self.go_to_photo(self.view.orbit.nearest([photo.camera for photo in self.photos]))
