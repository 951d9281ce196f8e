"""Run each model's commands on the GPU and on the CPU, with equal steps, and compare the scores.

The two devices' random generators differ, so one pair of runs differs as two seeds do. The means
over several seeds are compared.
"""

import itertools
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean

from benchmarks.gpu.config import BenchmarkConfig, print_markdown_table
from benchmarks.targets import ROOT

_SEEDS = (0, 1, 2)
_VIEW_COUNT = 5
# Each model's step count, and the scales that are scored.
_PROTOCOLS = {
    "nerv": (600, "4"),
    "nerf": (1500, "8"),
    "mipnerf": (1500, "8"),
    "nervgrid": (600, "1"),
    "mipgrid": (600, "1,2,4,8"),
}


def run_commands(config: BenchmarkConfig, model: str, device: str, seed: int) -> float:
    """Train and evaluate, and return the PSNR. A GPU's first seed is also rendered and meshed."""

    def run_cli(*arguments: object) -> str:
        line = [sys.executable, *map(str, (ROOT / "main.py", *arguments, "--device", device))]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        result = subprocess.run(line, env=environment, capture_output=True, text=True)
        if result.returncode:
            raise RuntimeError(f"{line} failed:\n{result.stderr}")
        return result.stdout

    (step_count, scales), run = (
        _PROTOCOLS[model],
        config.output_directory / model / f"{device}-{seed}",
    )
    options = ("--model", model, "--preset", "small", "--steps", config.scale_count(step_count))
    run_cli("train", config.get_dataset(model), "--out", run, "--seed", seed, *options)
    scores = run_cli("eval", run, "--json", "--scales", scales, "--views", _VIEW_COUNT)
    if device == "cuda" and seed == _SEEDS[0]:
        run_cli("render", run, "--size", "320x240", "--out", run.with_suffix(".png"))
        run_cli("export", run, "--resolution", 64, "--mesh", run.with_suffix(".ply"))
    return float(json.loads(scores)["psnr"])


def print_table(config: BenchmarkConfig) -> None:
    devices = ("cpu", config.device.type)
    with ThreadPoolExecutor(2 * (os.cpu_count() or 1)) as executor:
        futures = {
            key: executor.submit(run_commands, config, *key)
            for key in itertools.product(_PROTOCOLS, dict.fromkeys(devices), _SEEDS)
        }

        def make_row(model: str) -> tuple[object, ...]:
            cpu, gpu = (
                [futures[model, each, seed].result() for seed in _SEEDS] for each in devices
            )
            cells = (", ".join(f"{psnr:.2f}" for psnr in scores) for scores in (cpu, gpu))
            step_count = config.scale_count(_PROTOCOLS[model][0])
            return f"`{model}`", step_count, *cells, f"{fmean(gpu) - fmean(cpu):+.2f} dB"

        header = ("Model", "Steps", "CPU, by seed", "GPU, by seed", "Difference of means")
        print_markdown_table(header, map(make_row, reversed(_PROTOCOLS)))
