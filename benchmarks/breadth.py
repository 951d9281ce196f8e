"""Time every feature on one dataset, by the command line and in the window.

    python -m benchmarks.breadth DATASET

Takes five to fifteen minutes, on Linux with Xvfb and xdotool. Run nothing else beside it.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.live_window import VIDEO_SECONDS, VIDEO_SIZE
from benchmarks.machine import describe_machine
from benchmarks.relighting import dragging
from benchmarks.targets import Bench, print_rows, virtual_screen
from engine import runs
from engine.data.dataset import Dataset
from engine.data.loading import load_dataset
from engine.models.registry import MODELS

_Rows = Iterator[tuple[str, str]]
_GRID_SECONDS, _NETWORK_SECONDS = 30, 4  # of training
_SIZE = "960x800"  # of the window's picture
_VIDEO = ("--path", "turntable", "--seconds", VIDEO_SECONDS, "--size", "{}x{}".format(*VIDEO_SIZE))


def starting(bench: Bench, path: Path, dataset: Dataset, scratch: Path) -> _Rows:
    yield "`--help`", f"{bench.seconds('--help'):.1f} s"
    for cache in ("first time", "kernels cached"):
        line = ("train", path, "--model", "mipgrid", "--steps", 1, "--out", scratch / cache)
        yield f"Loading, one step and saving: {cache}", f"{bench.seconds(*line):.1f} s"
    views = dataset.splits["train"]
    if dataset.alpha == "ignore":
        os.environ["XDG_CACHE_HOME"], started = str(scratch / "poses"), time.perf_counter()
        placed = len(load_dataset(views[0].photo.parent).splits["train"])
        yield "Solving poses", f"{time.perf_counter() - started:.0f} s, {placed} placed"


def training(bench: Bench, dataset: Dataset, trained: dict[str, Path]) -> _Rows:
    for model, kind in MODELS.items():
        seconds = _GRID_SECONDS if model.endswith("grid") else _NETWORK_SECONDS
        needs_light = kind.relights and not (kind.recovers_light or dataset.has_lights)
        options = ("--model", model, "--seconds", str(seconds), *("--light", "flash") * needs_light)
        record = runs.read_record(trained.setdefault(model, bench.train(*options)))
        rays = record.settings["rays"]
        yield f"A `{model}` step", f"{1000 * record.seconds / record.step:.0f} ms, {rays:,} rays"


def using(bench: Bench, model: str, run: Path, scratch: Path) -> _Rows:
    """Each figure is the window's, then a whole command's."""
    others = {
        "split": ("render", "--size", _SIZE, "--split", "cones,rays", "--out", "split.png"),
        "video": ("render", *_VIDEO, "--out", "video.mp4"),
        "mesh": ("export", "--mesh", "mesh.glb"),
    }
    for name, seconds in bench.on_run("features", run).items():
        figure = f"{seconds:.1f} s"
        if name not in ("open", "save"):
            still = ("render", "--size", _SIZE, "--buffer", name, "--out", f"{name}.png")
            command, *options, file = others.get(name, still)
            figure += (
                f"; {bench.seconds(command, run, *options, scratch / f'{model}-{file}'):.1f} s"
            )
        yield f"`{model}`: {name}", figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--device", default="auto")
    options, trained = parser.parse_args(), dict[str, Path]()
    dataset = load_dataset(options.dataset)
    print(f"{options.dataset} on {describe_machine()}\n\n| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder, virtual_screen():
        bench = Bench(options.dataset, scratch := Path(folder), options.device)
        print_rows(starting(bench, options.dataset, dataset, scratch))
        print_rows(training(bench, dataset, trained))
        for model in ("mipgrid", "nervgrid"):
            print_rows(using(bench, model, trained[model], scratch))
        print_rows(dragging(bench, trained["nervgrid"]))


if __name__ == "__main__":
    main()
