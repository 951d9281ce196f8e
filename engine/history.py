"""A run's log of scores, a line of JSON for each."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from engine.folders import drafted

METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True, slots=True)
class Metrics:
    step: int
    seconds: float
    rays_per_second: float
    train_psnr: float
    held_out_psnr: float | None
    scale: int | None = None  # of both scores; None for format 1's mean over all scales


def describe_scale(scale: int | None) -> str:
    return {None: "all scales", 1: "full size"}.get(scale, f"1/{scale} size")


def read_metrics(folder: Path, last_step: int) -> list[Metrics]:
    """The log up to a step. A killed trainer leaves later lines, and perhaps half of one."""
    path, history = folder / METRICS_FILE, []
    parse = TypeAdapter(Metrics).validate_json
    for line in path.read_bytes().splitlines() if path.exists() else ():
        try:
            history.append(parse(line))
        except ValidationError:
            continue
    return [metrics for metrics in history if metrics.step <= last_step]


def log_metrics(folder: Path, metrics: Metrics) -> None:
    with (folder / METRICS_FILE).open("a", encoding="utf-8") as file:
        file.write(_metrics_line(metrics))


def rewrite_metrics(folder: Path, history: list[Metrics]) -> None:
    with drafted(folder / METRICS_FILE, replace=True) as draft:
        draft.write_text("".join(map(_metrics_line, history)), encoding="utf-8")


def _metrics_line(metrics: Metrics) -> str:
    omitted = ("scale",) if metrics.scale is None else ()
    values = {name: value for name, value in asdict(metrics).items() if name not in omitted}
    return json.dumps(values) + "\n"
