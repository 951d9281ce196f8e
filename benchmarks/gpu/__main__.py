"""Check and measure Conelight on a GPU.

    python -m benchmarks.gpu LEGO SPOT_LIT --out DIRECTORY

Each section prints a Markdown table. Runs and screenshots are kept in DIRECTORY. The `window`
section needs Xvfb and xdotool. With `--device cpu --fraction 0.02`, all but `memory` run anywhere.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from benchmarks.gpu import memory, parity, profiling, speed, window
from benchmarks.gpu.config import BenchmarkConfig
from benchmarks.machine import describe_machine
from benchmarks.targets import ROOT
from engine.devices import choose_device, describe_device


def run_tests(_config: BenchmarkConfig) -> None:
    line = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", "4"]
    subprocess.run(line, cwd=ROOT, check=True)


SECTIONS = {
    "tests": run_tests,
    "parity": parity.print_table,
    "window": window.print_table,
    "profile": profiling.print_table,
    "memory": memory.print_table,
    "speed": speed.print_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path, help="an alpha-masked dataset with a test split")
    parser.add_argument("lit_dataset", type=Path, help="a dataset with lights and test splits")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--fraction", type=float, default=1, help="of each training budget")
    options = parser.parse_args()
    device = choose_device(options.device)
    print(f"On {describe_device(device)}, with {describe_machine()}")
    for name in options.sections:
        (directory := options.out.resolve() / name).mkdir(parents=True)
        print(f"\n## {name}\n", flush=True)
        datasets = (options.dataset.resolve(), options.lit_dataset.resolve())
        SECTIONS[name](BenchmarkConfig(*datasets, directory, device, options.fraction))


if __name__ == "__main__":
    main()
