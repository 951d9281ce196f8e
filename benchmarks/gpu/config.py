"""What the sections share: their inputs, their timers and the requests that the window makes."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import torch

from engine.jobs import finish
from engine.lighting.lights import PointLight
from engine.lighting.staging import Staging
from engine.models.registry import model_kind
from engine.rendering.comparison import Comparison
from engine.rendering.views import Quality, ViewRequest
from engine.training.session import Session

FULL_HD = (1920, 1080)


@dataclass(frozen=True, slots=True)
class BenchmarkConfig:
    dataset: Path
    lit_dataset: Path
    output_directory: Path
    device: torch.device
    budget_fraction: float

    def get_dataset(self, model: str) -> Path:
        return self.lit_dataset if model_kind(model).relights else self.dataset

    def scale_count(self, count: int) -> int:
        return max(round(count * self.budget_fraction), 1)


def print_markdown_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    columns = list(header)
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def measure_seconds(function: Callable[[], object], device: torch.device) -> float:
    """Return the wall time of one call, including the work that it queues on `device`."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start_time = time.perf_counter()
    function()
    synchronize()
    return time.perf_counter() - start_time


def measure_rate(function: Callable[[], object], device: torch.device) -> float:
    """Return calls per second, from the median of nine, so that first-call costs do not count."""
    return 1 / median(measure_seconds(function, device) for _ in range(9))


class FrameRenderer:
    """Renders frames as the window's worker does, up to bytes in the host's memory."""

    def __init__(self, session: Session, size: tuple[int, int]) -> None:
        self._session, self._size = session, size
        self._renderer, self._orbit = Comparison(session.model), session.model.scene.home()

    def render_orbit_frame(self) -> None:
        """Render from a new camera, with sub-cones."""
        self._orbit = self._orbit.turned(0.1, 0)
        self._render(self._make_request(), Quality())

    def render_light_frame(self, light_count: int = 1) -> None:
        """Render from the default camera, with the first of `light_count` point lights moved."""
        self._orbit, home = self._orbit.turned(0.1, 0), self._session.model.scene.home()
        orbits = [self._orbit, *(home.turned(index, 0) for index in range(1, light_count))]
        positions = ([row[3] for row in orbit.turned(0, 0.3).pose()] for orbit in orbits)
        lights = tuple(PointLight(position=(x, y, z), intensity=(9, 9, 9)) for x, y, z in positions)
        request = replace(self._make_request(), camera=home.camera(*self._size))
        self._render(replace(request, staging=Staging(lights)), Quality(draft=True))

    def _make_request(self) -> ViewRequest:
        return ViewRequest(self._orbit.camera(*self._size), 1, "colour", 1.0, (1, 1, 1))

    def _render(self, request: ViewRequest, quality: Quality) -> None:
        finish(self._renderer.draw(request, quality, self._session.step))
