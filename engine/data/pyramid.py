"""The photos of some views at several scales, as one table of pixels."""

import math
import statistics
from collections.abc import Sequence
from itertools import accumulate

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.data.dataset import View, format_names
from engine.errors import InputError
from engine.geometry.cameras import Camera, CameraBatch, Vector
from engine.geometry.cones import Cones
from engine.geometry.hull import Silhouette, widened
from engine.history import describe_scale
from engine.jobs import Job, in_threads
from engine.lighting.tables import Lighting, RayLights

MAX_PIXELS = 1_000_000_000  # over all views and scales, at 8 bytes each
_SILHOUETTE_SIDE = 256
_MOST_SILHOUETTES = 150  # more would carve little more
_STRAY_SHARE = 0.002
MASKED = -1.0  # stands for the alpha of a pixel that is not to be used


def check_scales(cameras: Sequence[Camera], scales: Sequence[int]) -> None:
    if not scales or not all(isinstance(scale, int) and scale > 0 for scale in scales):
        raise InputError(f"{list(scales)} are not scales. Give whole numbers, from 1.")
    smallest = min(min(camera.width, camera.height) for camera in cameras)
    if max(scales) > smallest:
        raise InputError(
            f"Scale {max(scales)} leaves nothing of an image {smallest} pixels across. "
            "Choose smaller scales."
        )


def _clear_share(photo: Tensor) -> float:
    return int((photo[..., 3] < 0.5).count_nonzero()) / photo[..., 3].numel()


class Pyramid:
    """Image `s * len(views) + v` is view v at the s-th scale, as premultiplied half floats."""

    def __init__(
        self,
        views: Sequence[View],
        scales: Sequence[int],
        device: torch.device,
        linear: bool,
        origin: Vector,
    ) -> None:
        """Makes room for the pixels; `load_pyramid` also fills it. See `images.read`.

        Its cameras and cones are relative to `origin`.
        """
        check_scales([view.camera for view in views], scales)
        self.views, self.scales, self.device = tuple(views), tuple(scales), device
        self.lighting: Lighting | None = None  # with a rig for each view, if the model relights
        self.leeway = 0.0  # radians by which silhouettes may be out of place
        self._linear, self.origin = linear, origin
        self.cameras = [
            view.camera.from_origin(origin).shrunk(scale) for scale in scales for view in views
        ]
        self._starts = [0, *accumulate(camera.width * camera.height for camera in self.cameras)]
        if self._starts[-1] > MAX_PIXELS:
            raise InputError(
                f"The photos in {views[0].photo.parent} come to {self._starts[-1] // 10**6} "
                f"megapixels, over the limit of {MAX_PIXELS // 10**6}. Leave out the finest "
                "scales, as in --scales 4,8."
            )
        self._pixels = torch.empty(self._starts[-1], 4, dtype=torch.float16, device=device)
        self._clear_shares = [0.0] * len(views)  # of each photo's pixels
        self._hidden_indices: set[int] = set()  # of the views that are wholly masked
        self.sizes = torch.tensor([(c.width, c.height) for c in self.cameras], device=device)
        self._first_pixels = torch.tensor(self._starts[:-1], device=device)
        self._camera_batch = CameraBatch.of(self.cameras, device)

    @property
    def has_alpha(self) -> bool:
        """Whether the photos are cut-outs. A stray transparent pixel does not make them so."""
        return statistics.median_high(self._clear_shares) > _STRAY_SHARE

    def describe(self) -> str:
        first, share = self.cameras[0], describe_scale(self.scales[0])
        return f"Training on {len(self.views)} photos at {share}, {first.width}x{first.height}."

    def warnings(self) -> list[str]:
        pairs = zip(self.views, self._clear_shares, strict=True) if self.has_alpha else ()
        blank = [view.photo.name for view, share in pairs if share in (0, 1)]
        hidden = [view.photo.name for view in self._get_hidden_views()]
        messages = {
            "Unlike most photos, these are blank or not cut out, and may spoil the scene": blank,
            "Masks hide every pixel of these photos": hidden,
        }
        return [f"{text}: {format_names(names)}." for text, names in messages.items() if names]

    def require_pixels(self) -> None:
        """Raise InputError if masks leave nothing to train on."""
        if len(self._get_hidden_views()) == len(self.views):
            view = self.views[0]
            cause = f"such as {view.mask.path}" if view.mask else "or transparency"
            raise InputError(
                f"{view.photo.parent}: masks, {cause}, hide every pixel of every training photo. A "
                "mask must be bright or opaque where the photo is to be used. Try --set "
                "masks=inverted, or masks=none."
            )

    def _get_hidden_views(self) -> list[View]:
        return [view for index, view in enumerate(self.views) if index in self._hidden_indices]

    def image(self, index: int) -> Float[Tensor, "height width 4"]:
        pixels = self._pixels[self._starts[index] : self._starts[index + 1]]
        return pixels.view(self.cameras[index].height, -1, 4)

    def colours(
        self, indices: Int[Tensor, " rays"], pixels: Int[Tensor, "rays 2"]
    ) -> Float[Tensor, "rays 4"]:
        """The colours of (column, row) pixels in the images at `indices`."""
        flat = self._first_pixels[indices] + pixels[:, 1] * self.sizes[indices, 0] + pixels[:, 0]
        return self._pixels.index_select(0, flat).float()

    def cones(
        self, indices: Int[Tensor, " rays"], pixels: Int[Tensor, "rays 2"], near: float
    ) -> Cones:
        return self._camera_batch[indices].cast(pixels, near)

    def lights(self, indices: Int[Tensor, " rays"]) -> RayLights | None:
        return RayLights(self.lighting, indices % len(self.views)) if self.lighting else None

    def silhouettes(self) -> list[Silhouette]:
        """The views' masks, at the first scale that is small enough to be quick."""
        found, has_alpha = [], self.has_alpha
        for view in range(0, len(self.views), math.ceil(len(self.views) / _MOST_SILHOUETTES)):
            indices = range(view, len(self.cameras), len(self.views))
            small = (i for i in indices if self.cameras[i].width <= _SILHOUETTE_SIDE)
            index = next(small, indices[-1])
            mask = (self.image(index)[..., 3] != 0) | (not has_alpha)
            # A blank photo would carve everything away.
            if mask.any():
                found.append(widened((self.cameras[index], mask), self.leeway))
        return found

    def edge_colour(self) -> Float[Tensor, "3"]:
        """The median colour at the sides of the photos: a first guess at the background."""
        sides = [self.image(view)[:, [0, -1]] for view in range(len(self.views))]
        pixels = torch.cat(sides).flatten(0, 1).float()
        is_used = pixels[:, 3] != MASKED
        return (pixels[is_used] if is_used.any() else pixels)[:, :3].median(dim=0).values

    def store(self, view: int) -> None:
        """Read one photo, and store it at every scale."""
        first = math.gcd(*self.scales)
        photo = self.views[view].load(self._linear, first)
        smaller, smaller_scale = photo, first
        for level, scale in enumerate(self.scales):
            if scale % smaller_scale:
                smaller, smaller_scale = photo, first
            smaller, smaller_scale = smaller.downscale(scale // smaller_scale), scale
            image = self.image(level * len(self.views) + view).copy_(smaller.pixels)
            if smaller.ignored is not None:
                image[..., 3].masked_fill_(smaller.ignored.to(self.device), MASKED)
        self._clear_shares[view] = _clear_share(photo.pixels)
        if photo.ignored is not None and photo.ignored.all():
            self._hidden_indices.add(view)


def load_pyramid(
    views: Sequence[View],
    scales: Sequence[int],
    device: torch.device,
    linear: bool = False,
    origin: Vector = (0, 0, 0),
) -> Job[Pyramid]:
    pyramid = Pyramid(views, scales, device, linear, origin)
    yield from in_threads("Loading photos", pyramid.store, range(len(views)))
    return pyramid
