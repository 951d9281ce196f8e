"""How long a view's pictures take to draw, judged by those drawn so far."""

import math
from collections.abc import Mapping
from statistics import median_low

from engine.rendering.comparison import RELIEF, Comparison
from engine.rendering.views import Frame, Quality, Source, ViewRequest

# A preview with fewer pixels is hard to steer by, so up to this long is spent on these.
_LEGIBLE_PIXELS, _LEGIBLE_SECONDS = 2000, 0.12
_FEWEST_PIXELS = 100
_RELIT_SECONDS = 0.042  # for a preview while a light is dragged
_RELIT_SPEED_UP = 7  # a first guess, over a preview from a new camera
_SAMPLES = "samples"  # the kind of picture that a supersampled reference is


class Costs:
    def __init__(self, subject: Comparison) -> None:
        self._subject = subject
        self._rates: dict[object, float] = {}  # seconds for each pixel, by kind of picture
        self._relit_pixels: float | None = None
        self._relit_seconds: list[float] = []  # of the previews since that last changed

    def learn(self, frame: Frame, spent: Mapping[str, float]) -> None:
        """`spent` has the seconds that each source of the frame took."""
        request, quality = frame.request, frame.quality
        if frame.reused and quality.relit:
            self._learn_relit(request, quality, sum(spent.values()))
        for source, seconds in spent.items():
            if source == RELIEF or (frame.reused and source != "reference"):
                continue
            kind, count = _kind(request, source, quality.draft), _pixels(request, quality)
            if source == "reference" and quality.reference:
                kind, count = _SAMPLES, self._subject.reference_rays(request, quality.reference)
            rate = seconds / count
            self._rates[kind] = (rate + self._rates.get(kind, rate)) / 2

    def seconds(self, request: ViewRequest, quality: Quality) -> float:
        sides = self._rate(request, quality.draft) * _pixels(request, quality)
        return sides + self.reference_seconds(request, quality.reference)

    def reference_seconds(self, request: ViewRequest, across: int) -> float:
        rate = self._rates.get(_SAMPLES, self._source_rate(request, "cones", draft=True))
        return rate * self._subject.reference_rays(request, across)

    def affordable(self, request: ViewRequest, seconds: float) -> int:
        """The least coarseness at which a preview can be drawn in about this time."""
        rate = self._rate(request, draft=True)
        excess = _pixels(request, Quality()) / max(seconds / rate, _least_pixels(rate))
        return max(math.ceil(math.sqrt(excess) - 0.2), 1)

    def relit_coarseness(self, request: ViewRequest) -> int:
        """For previews of new shading. It seldom changes: each size needs its own surfaces."""
        rate = self._rate(request, draft=True)
        wanted = self._relit_pixels or _RELIT_SECONDS * _RELIT_SPEED_UP / rate
        # Bounced light takes as long at any size, so shrinking may never make a preview quick.
        excess = _pixels(request, Quality()) / max(wanted, _least_pixels(rate))
        return max(math.ceil(math.sqrt(excess) - 0.1), 1)

    def _learn_relit(self, request: ViewRequest, quality: Quality, seconds: float) -> None:
        times = self._relit_seconds = [*self._relit_seconds[-3:], seconds]
        if len(times) < (2 if min(times) > 2 * _RELIT_SECONDS else 4):
            return
        size, typical = quality.coarseness, median_low(times)
        room = size > 1 and typical * (size / (size - 1)) ** 2 < _RELIT_SECONDS
        if room or typical > 1.2 * _RELIT_SECONDS:
            size = size - 1 if room else math.ceil(size * math.sqrt(typical / _RELIT_SECONDS))
            self._relit_seconds = []
        self._relit_pixels = _pixels(request, Quality()) / size**2

    def _rate(self, request: ViewRequest, draft: bool) -> float:
        rates = (self._source_rate(request, source, draft) for source in set(request.sides))
        return max(sum(rates), 1e-8)

    def _source_rate(self, request: ViewRequest, source: Source, draft: bool) -> float:
        guess = self._rates.get(_kind(request, source, True), self._subject.guess_seconds(source))
        return self._rates.get(_kind(request, source, draft), guess)


def _least_pixels(rate: float) -> float:
    return max(min(_LEGIBLE_PIXELS, _LEGIBLE_SECONDS / rate), _FEWEST_PIXELS)


def _pixels(request: ViewRequest, quality: Quality) -> int:
    camera = request.rendered_camera(quality.coarseness)
    return camera.width * camera.height


def _kind(request: ViewRequest, source: str, draft: bool) -> object:
    """Pictures of one kind cost about the same for each pixel. Final ones divide wide cones."""
    if source in ("", "photo"):  # nothing was rendered
        return source
    kind = (source == "second", request.buffer == "normal")
    if draft or source == "rays" or not request.divide:
        return kind
    return (*kind, request.scale, round(request.cone))
