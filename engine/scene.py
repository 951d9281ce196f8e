"""What a run knows of its scene besides the weights, so that viewing needs no dataset."""

import math
import statistics
from dataclasses import dataclass, replace

import torch

from engine.colour import ColourSpace
from engine.data.dataset import Dataset, View
from engine.data.pyramid import Pyramid
from engine.errors import InputError
from engine.geometry import bounds
from engine.geometry.bounds import Box
from engine.geometry.cameras import Camera, CameraBatch, Vector
from engine.geometry.crop import Crop
from engine.geometry.hull import box_from_silhouettes
from engine.geometry.ndc import Facing, find_facing
from engine.geometry.orbit import Orbit
from engine.geometry.subject import find_subject
from engine.geometry.upright import compass
from engine.lighting import calibration
from engine.lighting.lights import OWN, AmbientLight, MapLight, Rig
from engine.settings import LightKind

# Room around the object for wide cones to blur into, as a share of its size.
_MARGIN = 0.03
_ROOM = 0.2  # the same, around the subject of photos that are not cut out
_NEAR_PER_DISTANCE = 0.02
_GUESSED_NEAR = 0.6
_UPRIGHT = math.cos(math.radians(25))


@dataclass(frozen=True, slots=True)
class Scene:
    """All lengths are in the dataset's own units."""

    box: Box
    up: Vector
    camera: Camera  # the first training view's, at scale 1
    distance: float  # from a typical camera to the box's centre
    pixel_width: float  # of a scale-1 pixel at that distance
    scales: tuple[int, ...]  # all that training draws on, finest first
    colour_space: ColourSpace
    has_alpha: bool
    origin: Vector = (0, 0, 0)  # cones are measured from here, which keeps float32 precise
    # For a capture: an upright camera that shows it well, and whether it is all around them.
    vantage: Camera | None = None
    surrounds: bool = False
    facing: Facing | None = None  # if the cameras all face one way
    # The rest are for models that relight.
    lights: Rig = ()  # the run's own: the first lit photo's, with any map spread evenly
    flash: float = 0.0  # the intensity of a light at every photo's camera, if they had one
    light_gain: float = 1.0  # multiplies all light, if the dataset's is not in units of radiance
    clipped: bool = False  # whether the photos hold nothing brighter than white
    recovers_light: bool = False  # whether the photos' light is unknown, and `lights` names its map
    sky_up: Vector | None = None  # a map's top, if that is not z
    relit: Crop | None = None  # in a contracted space, the part that lights fall on

    @property
    def near(self) -> float:
        return _NEAR_PER_DISTANCE * self.distance

    @property
    def own_scale(self) -> float:
        """The radiance of a unit of the recovered light."""
        return next(light.scale for light in self.lights if isinstance(light, MapLight))

    @property
    def local_box(self) -> Box:
        """The box as cones meet it."""
        return self.box.moved(self.origin, -1)

    def home(self) -> Orbit:
        """The first view of it. A capture looks its best from near its cameras."""
        if (camera := self.vantage) is None:
            return Orbit.home(self.box, self.up, self.camera, self.distance)
        orbit = Orbit.at(camera, self.box, self.up)
        # A window is wide, so a tall photo's view needs opening up to keep its subject in.
        return orbit.magnified(min(camera.width / camera.height, 1) ** 0.6)

    def whole(self) -> Crop:
        """A first crop box, around the subject."""
        if self.surrounds:
            return Crop.around(self.box.padded(self.distance), self.up, ball=True)
        return Crop.around(self.box, self.up, ball=not self.has_alpha)

    def likely_near(self, view: View) -> float:
        """The depth of the nearest thing in a photo; a cautious guess unless its dataset says."""
        if view.depths is not None:
            return min(view.depths.near, self.distance)
        away = math.dist([row[3] for row in view.camera.pose], self.box.centre)
        return _GUESSED_NEAR * (self.distance / 2 if self.surrounds else min(away, self.distance))

    def caster(self, camera: Camera, device: torch.device) -> CameraBatch:
        """A camera, ready to cast cones at a model of this scene."""
        return CameraBatch.of([camera.from_origin(self.origin)], device)

    def from_sky(self, directions: torch.Tensor) -> torch.Tensor:
        """From a map's axes to the world's."""
        return (
            directions @ directions.new_tensor(compass(self.sky_up)) if self.sky_up else directions
        )

    def to_sky(self, directions: torch.Tensor) -> torch.Tensor:
        return (
            directions @ directions.new_tensor(compass(self.sky_up).T)
            if self.sky_up
            else directions
        )

    def lights_for(self, camera: Camera, stated: Rig | None = None) -> Rig:
        if stated is not None:
            return stated
        return calibration.flash(camera, self.flash) if self.flash else self.lights


def survey(dataset: Dataset, pyramid: Pyramid, contracted: bool = False) -> Scene:
    """Find the scene from its training views. Unless it is `contracted`, the box must hold it."""
    views = pyramid.views
    cameras = [view.upright().camera for view in views]
    depths = [view.depths for view in views]
    subject = find_subject(cameras, depths)
    if contracted:
        box = subject.box
    elif not pyramid.has_alpha:
        box = subject.box.padded(min(_ROOM * subject.box.longest, subject.distance / 4))
    elif tight := box_from_silhouettes(pyramid.silhouettes()):
        box = tight.padded(_MARGIN * tight.longest).moved(pyramid.origin)
    else:
        raise InputError(
            f"{dataset.folder}: no point lies inside the silhouettes of all the photos. Check "
            "that they are not blank, and that each transform_matrix is camera-to-world, for a "
            "camera that looks down -z with y up."
        )
    distance = subject.distance
    if pyramid.has_alpha and not contracted:
        distance = max(bounds.typical_distance(cameras, box.centre), box.longest / 4)
    return Scene(
        box=box,
        up=bounds.up_direction(cameras),
        camera=views[0].camera,
        distance=distance,
        pixel_width=distance / statistics.median(camera.focal[0] for camera in cameras),
        scales=pyramid.scales,
        colour_space=dataset.colour_space,
        has_alpha=pyramid.has_alpha,
        origin=pyramid.origin,
        vantage=None if pyramid.has_alpha else cameras[subject.vantage],
        surrounds=subject.surrounds and not pyramid.has_alpha,
        facing=find_facing([view.camera for view in views], depths),
    )


def with_lights(scene: Scene, pyramid: Pyramid, light: LightKind) -> Scene:
    """The scene as a model that relights sees it. The pyramid is in linear light."""
    views, centre = pyramid.views, scene.box.centre
    scene = replace(scene, colour_space="linear", clipped=scene.colour_space == "srgb")
    if light == "unknown":
        level = calibration.needed_gain(
            pyramid, [(AmbientLight(radiance=(1, 1, 1)),)] * len(views), centre
        )
        sky_up = None if scene.up[2] > _UPRIGHT else scene.up
        return replace(
            scene, lights=(MapLight(preset=OWN, scale=level),), recovers_light=True, sky_up=sky_up
        )
    if light == "flash":
        rigs = [calibration.flash(view.camera, 1.0) for view in views]
        intensity = calibration.needed_gain(pyramid, rigs, centre)
        return replace(scene, flash=intensity, lights=calibration.flash(scene.camera, intensity))
    rigs = [view.lights or () for view in views]
    # A run must not need the dataset's files to be seen.
    own = tuple(
        calibration.as_ambient(each) if isinstance(each, MapLight) else each
        for each in next((rig for rig in rigs if calibration.brightness(rig, centre)), ())
    )
    return replace(scene, lights=own, light_gain=calibration.corrective_gain(pyramid, rigs, centre))
