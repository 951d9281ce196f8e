"""Measure a saved run's exports, its orbiting, and how quickly the window closes.

    python -m benchmarks.application RUN

Takes a few minutes, on Linux with Xvfb and xdotool. Run nothing else beside it.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.machine import describe_machine
from benchmarks.targets import ROOT, print_rows, virtual_screen
from engine import runs

_Rows = Iterator[tuple[str, str]]
_MAIN = (sys.executable, ROOT / "main.py")
_EXPORTS = {
    "A 3840x2160 still": "render --size 3840x2160 --out a.png",
    "A 2 s turntable at 1280x720": "render --path turntable --seconds 2 --out a.mp4",
    "A PLY mesh": "export --mesh a.ply",
    "A GLB mesh": "export --mesh a.glb",
}
# Places on the screen: a menu, then its entry.
_QUIT, _MESH = ((28, 12), (40, 216)), ((130, 12), (140, 88))


def exports(run: Path, scratch: Path) -> _Rows:
    for name, line in _EXPORTS.items():
        (command, *options), started = line.split(), time.perf_counter()
        subprocess.run(
            [*_MAIN, command, run, *options], cwd=scratch, check=True, capture_output=True
        )
        yield name, f"{time.perf_counter() - started:.0f} s"


def orbiting(run: Path) -> _Rows:
    line = [sys.executable, "-m", "benchmarks.live_window", "orbit", "0", str(run)]
    for pace, drag in json.loads(subprocess.check_output(line, cwd=ROOT)).items():
        text = "{frames_per_second:.1f} frames/s, stall {longest_stall:.2f} s, {size} pixels wide"
        yield f"A {pace} orbit, paused", text.format(**drag)


def closing(run: Path, scratch: Path) -> _Rows:
    """By the menu. Every run is checked to open afterwards."""
    dataset, copy = runs.read_record(run).dataset, shutil.copytree(run, scratch / "copy")
    cold = {"QD_OFFLINE_CACHE_FILE_PATH": str(scratch / "kernels")}
    for name, source, wait, environment, mesh in (
        ("loading photos", [dataset], 0.5, {}, False),
        ("compiling for the first time", [dataset], 4, cold, False),
        ("training", [copy, "--seconds", "600"], 15, {}, False),
        ("exporting a mesh", [copy, "--seconds", "600"], 15, {}, True),
    ):
        line = [*map(str, (*_MAIN, *source)), "--fresh"]
        with subprocess.Popen(
            line, cwd=scratch, env=os.environ | environment, stderr=subprocess.DEVNULL
        ) as window:
            _xdotool("search", "--sync", "--onlyvisible", "--name", "^Conelight$", "sleep", wait)
            if mesh:
                _pick(_MESH)
                _xdotool("key", "Return", "sleep", 12)
            _pick(_QUIT)
            started = time.perf_counter()
            status = window.wait(60)
        yield f"Closing while {name}", f"{time.perf_counter() - started:.1f} s, status {status}"
    for record in scratch.rglob(runs.RECORD_FILE):
        runs.read_weights(record.parent)


def _pick(places: tuple[tuple[int, int], ...]) -> None:
    for x, y in places:
        _xdotool("sleep", 0.4, "mousemove", x, y, "sleep", 0.4, "click", 1)
    if places is not _QUIT:
        _xdotool("sleep", 1)


def _xdotool(*words: object) -> None:
    subprocess.run(["xdotool", *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="whose dataset is still at hand")
    run = parser.parse_args().run.resolve()
    print(f"{run} on {describe_machine()}\n\n| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch, virtual_screen():
        for rows in (orbiting(run), closing(run, Path(scratch)), exports(run, Path(scratch))):
            print_rows(rows)


if __name__ == "__main__":
    main()
