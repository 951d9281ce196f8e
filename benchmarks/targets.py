"""Measure the headline figures on a dataset, through the commands and the window.

    python -m benchmarks.targets DATASET

Takes about ten minutes, on Linux with Xvfb and xdotool. Run nothing else beside it.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.machine import describe_machine

ROOT = Path(__file__).parents[1]
# Equal work with and without the window, about as much as the first minute's.
SAME_WORK = ("--steps", "1000", "--preset", "medium")


class Bench:
    def __init__(self, dataset: Path, scratch: Path, device: str) -> None:
        self._dataset, self._scratch, self._device = dataset.resolve(), scratch, device
        # A kernel cache of its own, so that the first launch really is the first.
        cache = {"QD_OFFLINE_CACHE_FILE_PATH": str(scratch / "kernels")}
        search_path = os.pathsep.join([str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
        self._environment = os.environ | cache | {"PYTHONPATH": search_path}

    def window(self, task: str, *options: str) -> Any:
        out = tempfile.mkdtemp(dir=self._scratch)
        line = (task, time.time(), self._dataset, "--out", out, *options)
        return json.loads(self._python("-m", "benchmarks.live_window", *line))

    def on_run(self, task: str, run: Path) -> Any:
        """On a copy, since a task may train it on, or write beside it."""
        copy = shutil.copytree(run, Path(tempfile.mkdtemp(dir=self._scratch), "run"))
        return json.loads(self._python("-m", "benchmarks.live_window", task, time.time(), copy))

    def seconds(self, *arguments: object) -> float:
        """Of a whole command."""
        started = time.perf_counter()
        self._python(ROOT / "main.py", *arguments)
        return time.perf_counter() - started

    def train(self, *options: str) -> Path:
        out = Path(tempfile.mkdtemp(dir=self._scratch))
        self._python(ROOT / "main.py", "train", self._dataset, "--out", out, *options)
        return out

    def aliasing(self, run: Path) -> str:
        return self._python("-m", "benchmarks.aliasing", run).partition("\n")[2]

    def evaluate(self, run: Path, *options: str) -> Any:
        return json.loads(self._python(ROOT / "main.py", "eval", run, "--json", *options))

    def _python(self, *arguments: object) -> str:
        line = [sys.executable, *map(str, arguments), "--device", self._device]
        done = subprocess.run(line, env=self._environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout


@contextlib.contextmanager
def virtual_screen() -> Iterator[None]:
    line = ["Xvfb", "-displayfd", "1", "-noreset", "-screen", "0", "1280x800x24"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout is not None
        os.environ["DISPLAY"] = f":{server.stdout.readline().strip()}"
        try:
            yield
        finally:
            server.terminate()


def launches(bench: Bench) -> Iterator[tuple[str, str]]:
    for cache in ("first time", "kernels cached"):
        yield (
            f"Launch to a recognisable scene, {cache}",
            f"{bench.window('launch')['seconds']:.1f} s",
        )


def measure(bench: Bench, run: Path, seconds: float) -> Iterator[tuple[str, str]]:
    scores = bench.evaluate(run)
    each = ", ".join(f"{scale['psnr']:.2f}" for scale in scores["scales"].values())
    yield f"Mean PSNR after {seconds:g} s", f"{scores['psnr']:.2f} dB ({each})"
    yield "Mean SSIM", f"{scores['ssim']:.4f}"
    yield "One full-size frame", f"{scores['seconds_per_frame']:.2f} s"

    for when, drag in bench.window("drag").items():
        rate, stall = drag["frames_per_second"], 1000 * drag["longest_stall"]
        steps = f"{drag['steps_per_second']:.1f} steps/s"
        yield f"Dragging, {when} in training", f"{rate:.1f} frames/s, stall {stall:.0f} ms, {steps}"

    tools = bench.on_run("tools", run)
    yield (
        "Split view at full size: final, and scored",
        "{full size:.1f} s, {scored:.1f} s".format(**tools),
    )
    yield "At 1/8: final, and 64 samples", "{small:.1f} s, {converged:.1f} s".format(**tools)
    yield "Dragging that", f"{tools['frames_per_second']:.1f} frames/s"
    yield "Its automatic orbit", f"{tools['orbit']:.1f} frames/s"
    slow = bench.window("slow drag", "--model", "mipnerf")
    rate, stall = slow["frames_per_second"], 1000 * slow["longest_stall"]
    yield "Dragging while mipnerf trains", f"{rate:.1f} frames/s, stall {stall:.0f} ms"

    headless = json.loads((bench.train(*SAME_WORK) / "run.json").read_text())["seconds"]
    share = headless / bench.window("idle", *SAME_WORK)["seconds"]
    yield "Training speed with the window idle", f"{share:.0%} of headless"
    kibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    yield "Peak memory of any of these", f"{kibibytes * 1024 / 1e9:.2f} GB"


def print_rows(rows: Iterator[tuple[str, str]]) -> None:
    for what, figure in rows:
        print(f"| {what} | {figure} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path, help="a dataset with a test split")
    parser.add_argument("--seconds", type=float, default=120, help="of training before scoring")
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    print(f"{options.dataset} on {describe_machine()}\n")
    print("| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch, virtual_screen():
        bench = Bench(options.dataset, Path(scratch), options.device)
        print_rows(launches(bench))  # first, while the kernel cache is empty
        run = bench.train("--seconds", str(options.seconds))
        print_rows(measure(bench, run, options.seconds))
        print(bench.aliasing(run))


if __name__ == "__main__":
    main()
