"""Drawing a view's sides, and scoring them against the reference or the photo."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from engine.colour import convert_space
from engine.data import images
from engine.data.dataset import View
from engine.data.images import MaskedImage
from engine.errors import InputError
from engine.geometry.bounds import as_vector
from engine.geometry.cameras import Camera, Vector
from engine.geometry.cones import Cones
from engine.geometry.framing import overlap
from engine.jobs import Job, finish, stage
from engine.models.protocol import Model
from engine.rendering.frames import Sampling, Sights, buffers_of, render_frame, render_pixels
from engine.rendering.metrics import ImagePair
from engine.rendering.pictures import error_picture, to_picture
from engine.rendering.relief import FINEST_CELL, Relief, find_relief
from engine.rendering.relighting import KeptSights, hidden_lights
from engine.rendering.shimmer import Shimmer
from engine.rendering.views import Frame, Quality, Side, Source, ViewRequest
from engine.sequences import PLASTIC_STEPS

# An orbit that does not show the reference renders it for one pixel in this many, or more.
_SPARSENESS, _MOST_SPARSE_PIXELS = 8, 4000
_SHIMMER_MEMORY = 24
_MIN_COVERED_ALPHA = 1 / 255
RELIEF = "relief"  # the name under which finding one is reported
FILED_REFERENCE = 4  # samples across a pixel, of a reference that goes into a file


@dataclass(slots=True)
class _Layers:
    """The sides of one view at one step, kept while its reference converges."""

    key: object
    pixels: dict[Source, Tensor] = field(default_factory=dict)


class Comparison:
    def __init__(self, model: Model, second: Model | None = None) -> None:
        self.model, self.second = model, second
        self._layers, self._sights = _Layers(None), KeptSights()
        self._photo: tuple[View, MaskedImage | None] | None = None
        self._orbit: ViewRequest | None = None  # its last frame's
        self._shimmers: dict[Source, Shimmer] = {}
        self._relief: Relief | None = None

    def guess_seconds(self, source: Source) -> float:
        """For each pixel."""
        return model.seconds_per_ray if (model := self._model_of(source)) else 0.0

    def reference_rays(self, request: ViewRequest, across: int) -> int:
        camera = request.rendered_camera()
        count = _sparse_count(camera) if _is_sparse(request) else camera.width * camera.height
        return count * across**2

    def draw(self, request: ViewRequest, quality: Quality, step: int) -> Job[Frame]:
        """Progress is reported under the name of the source being drawn."""
        camera = request.rendered_camera(quality.coarseness)
        key = (request, quality.coarseness, quality.draft, quality.relit, step)
        if self._layers.key != key:
            self._layers = _Layers(key)
        layers = self._layers.pixels
        # Until it has been supersampled, the reference is one cone for each pixel.
        wanted = [s for s in request.sides if s != "reference" or not quality.reference]
        work = {
            source: model.seconds_per_ray * camera.width * camera.height
            for source in wanted
            if source not in layers
            and (model := self._model_of(source))
            and (source != "second" or request.buffer in buffers_of(model))
        }
        if quality.reference:
            rays = self.reference_rays(request, quality.reference)
            work["reference"] = self.model.seconds_per_ray * rays
        done, whole, reused = 0.0, sum(work.values()), False
        for source, cost in work.items():
            sights = self._kept(request, source, quality, step)
            reused = reused or bool(sights)
            job = self._render(request, source, camera, quality, sights)
            pixels = yield from stage(job, source, done / whole, (done + cost) / whole)
            layers[source] = self._match_colour_space(pixels, source, request.buffer)
            done += cost
        hidden = finish(hidden_lights(self.model, request.camera, request.staging.lights or ()))
        sides = self._sides(request, camera, quality, dict(layers))
        relief = (yield from self._find_relief(request, quality)) if quality.relief else None
        return Frame(request, sides, quality, step, reused, hidden, relief)

    def side(self, request: ViewRequest, source: Source, supersample: int) -> Job[Tensor]:
        """One side's pixels, with no picture made of them."""
        model = self._model_of(source)
        assert model is not None
        sampling = _sampling(request, source, Quality(reference=FILED_REFERENCE))
        sampling = replace(sampling, supersample=max(sampling.supersample, supersample))
        camera = request.rendered_camera()
        pixels = yield from render_frame(model, camera, request.buffer, sampling, request.staging)
        return self._match_colour_space(pixels, source, request.buffer)

    def cone_at(
        self, request: ViewRequest, source: Source, pixel: tuple[int, int]
    ) -> tuple[Model, Cones]:
        """The cone of a rendered pixel. The photo and the reference have none but the run's."""
        model = self._model_of(source) or self.model
        place = torch.tensor([pixel], dtype=torch.float32, device=model.device)
        cameras = model.scene.caster(request.rendered_camera(), model.device)
        cone = cameras.cast(place, model.scene.near, cone_of(request, source))
        return model, request.crop.cut(cone, model.scene.origin) if request.crop else cone

    def point_at(self, request: ViewRequest, pixel: tuple[int, int]) -> Vector | None:
        """What a rendered pixel shows, in the world; None if it is mostly clear."""
        model, ray = self.cone_at(request, "rays", pixel)
        weighted, _, _, opacity = finish(model.render(ray, "depth", False))[0].tolist()
        if opacity < 0.5:
            return None
        point = ray.origins[0] + ray.directions[0] * (weighted / opacity)
        return as_vector(np.add(point.tolist(), model.scene.origin))

    def _find_relief(self, request: ViewRequest, quality: Quality) -> Job[Relief]:
        if self._relief and quality.relit and self._relief.camera == request.camera:
            return self._relief
        backed = not (self.model.scene.has_alpha or request.crop) or request.staging.sky_behind
        cell = max(math.ceil(1.5 * request.scale * quality.coarseness), FINEST_CELL)
        job = find_relief(self.model, request.camera, cell, request.crop, backed)
        self._relief = yield from stage(job, RELIEF, 1, 1)
        return self._relief

    def _model_of(self, source: Source) -> Model | None:
        return {"photo": None, "second": self.second}.get(source, self.model)

    def _match_colour_space(self, pixels: Tensor, source: Source, buffer: str) -> Tensor:
        """A relightable copy of a run works in linear light, where its source works in sRGB."""
        if source != "second" or self.second is None or buffer != "colour":
            return pixels
        return convert_space(pixels, self.second.scene.colour_space, self.model.scene.colour_space)

    def _kept(
        self, request: ViewRequest, source: Source, quality: Quality, step: int
    ) -> Sights | None:
        if request.staging.lights is None or source == "reference":
            return None
        divided = request.divide and not quality.draft
        key = (source, request.scale * quality.coarseness, request.cone, divided, request.crop)
        return self._sights.get(request.camera, key, step, quality.relit)

    def _render(
        self,
        request: ViewRequest,
        source: Source,
        camera: Camera,
        quality: Quality,
        sights: Sights | None,
    ) -> Job[Tensor]:
        model = self._model_of(source)
        assert model is not None
        sampling = _sampling(request, source, quality)
        if sampling.supersample > 1 and _is_sparse(request):
            indices = _sparse_pixels(camera, model.device)
            return render_pixels(model, camera, indices, request.buffer, sampling, request.staging)
        return render_frame(model, camera, request.buffer, sampling, request.staging, sights)

    def _sides(
        self, request: ViewRequest, camera: Camera, quality: Quality, layers: dict[Source, Tensor]
    ) -> tuple[Side, ...]:
        scene, truth = self.model.scene, request.truth
        blank = torch.zeros(camera.height, camera.width, 4, device=self.model.device)
        photo = self._place_photo(request, camera) if "photo" in (*request.sides, truth) else None
        if photo is not None:
            layers["photo"] = photo.pixels
        is_ready = not quality.draft and (truth == "photo" or quality.reference > 0)
        pairs = self._pair_sides(request, camera, layers, photo) if is_ready else {}
        self._follow_orbit(request)

        sides = []
        for source in dict.fromkeys(request.sides):
            pixels, score, shimmer = layers.get(source, blank), None, None
            buffer = "colour" if source == "photo" else request.buffer
            picture = to_picture(pixels, buffer, scene, request.background, request.tone)
            if (pair := pairs.get(source)) is not None:
                score = pair.compute_psnr()
                if request.errors:
                    picture = error_picture(pair.image, pair.target)
                if request.turn is not None:
                    meter = self._shimmers.setdefault(source, Shimmer(_SHIMMER_MEMORY))
                    meter.add(pair.image, pair.target)
                    shimmer = meter.value
            sides.append(Side(picture.cpu().numpy(), source not in layers, score, shimmer))
        return tuple(sides * (len(request.sides) // len(sides)))

    def _pair_sides(
        self,
        request: ViewRequest,
        camera: Camera,
        layers: dict[Source, Tensor],
        photo: MaskedImage | None,
    ) -> dict[Source, ImagePair]:
        """Return each side that can be scored, paired with the photo or the reference."""
        if request.truth not in layers:
            return {}
        target, space = layers[request.truth], self.model.scene.colour_space
        sides = {s: layers[s] for s in request.sides if s in layers and s != request.truth}
        if request.truth == "photo":
            assert photo is not None and request.photo is not None
            target_space, ignored = images.colour_space(request.photo.photo), photo.ignored
        else:
            if _is_sparse(request):
                indices = _sparse_pixels(camera, target.device)
                sides = {source: side.flatten(0, 1)[indices] for source, side in sides.items()}
            # Empty background would raise the score as the object recedes.
            alphas = torch.stack([each[..., 3] for each in (target, *sides.values())])
            target_space, ignored = space, alphas.amax(dim=0) < _MIN_COVERED_ALPHA
        return {
            source: ImagePair.from_pixels(side, target, space, target_space, ignored)
            for source, side in sides.items()
        }

    def _follow_orbit(self, request: ViewRequest) -> None:
        """Shimmer is measured only from one frame of an orbit to the very next."""
        last, self._orbit = self._orbit, request
        if last is not None and last.turn is not None:
            camera = replace(last.camera, pose=request.camera.pose)
            if replace(last, camera=camera, turn=last.turn + 1) == request:
                return
        self._shimmers.clear()

    def _place_photo(self, request: ViewRequest, camera: Camera) -> MaskedImage | None:
        """Return the photo as this camera sees it. The pixels outside it are ignored too."""
        if request.photo is None or (found := overlap(request.photo.camera, camera)) is None:
            return None
        scale, in_photo, in_picture = found
        if (photo := self._read(request.photo, scale)) is None:
            return None
        pixels = torch.zeros(camera.height, camera.width, 4, device=self.model.device)
        pixels[in_picture] = photo.pixels[in_photo].to(pixels.device)
        ignored = torch.ones_like(pixels[..., 0], dtype=torch.bool)
        ignored[in_picture] = photo.ignored is not None and photo.ignored[in_photo].to(
            pixels.device
        )
        return MaskedImage(pixels, ignored)

    def _read(self, view: View, scale: int) -> MaskedImage | None:
        if self._photo is None or self._photo[0] != view:
            try:
                linear = self.model.scene.colour_space == "linear"
                fits = linear or images.colour_space(view.photo) == "srgb"
                self._photo = (view, view.load(linear) if fits else None)
            except InputError:  # it has gone since the dataset was loaded; its side says so
                self._photo = (view, None)
        return None if self._photo[1] is None else self._photo[1].downscale(scale)


def cone_of(request: ViewRequest, source: Source) -> float:
    """The multiple of a pixel's own cone that a side casts."""
    return {"rays": 0.0, "reference": 1.0, "photo": 1.0}.get(source, request.cone)


def _sampling(request: ViewRequest, source: Source, quality: Quality) -> Sampling:
    across = max(quality.reference, 1) if source == "reference" else 1
    divide = (request.divide or source == "reference") and not quality.draft
    return Sampling(cone_of(request, source), across, divide, request.crop)


def _is_sparse(request: ViewRequest) -> bool:
    return request.turn is not None and not request.shows_reference


def _sparse_count(camera: Camera) -> int:
    return min(math.ceil(camera.width * camera.height / _SPARSENESS), _MOST_SPARSE_PIXELS)


def _sparse_pixels(camera: Camera, device: torch.device) -> Tensor:
    turns = torch.arange(_sparse_count(camera), dtype=torch.float64, device=device)
    columns, rows = (
        ((0.5 + turns * step) % 1 * size).long()
        for step, size in zip(PLASTIC_STEPS, (camera.width, camera.height), strict=True)
    )
    return (rows * camera.width + columns).sort().values
