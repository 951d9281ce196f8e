"""Time the kernels of a mipgrid step on a CPU, beside the least that their memory traffic takes.

    python -m benchmarks.kernels RUN

The run is left as it is. Run nothing else beside it.
"""

import argparse
import contextlib
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.machine import describe_machine
from engine import api
from engine.jobs import finish
from engine.models.grid_model import GridModel
from engine.training.schedule import Budget
from engine.volume import density, features, grid

_STEPS, _LINE = 40, 64
# Each kernel's module, the grids whose cache lines it needs, and how often it reads or writes each.
_KERNELS = {
    "march": (density, ("density",), 1),
    "gather_features": (features, ("features",), 1),
    "scatter_density": (density, ("density",), 2),
    "scatter_features": (features, ("features",), 2),
    "update_touched": (grid, ("density", "features"), 4),
}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_per_line() -> tuple[float, float]:
    """With all threads, on far more than the caches hold: in order, and at random."""
    lines = torch.ones(2**22, _LINE // 4)
    places = torch.randint(len(lines), (8, 1024, 256))
    in_order = min(seconds(lines.sum) for _ in places) / len(lines)
    # Its loop does nothing else, and prefetches.
    reads = (partial(F.embedding_bag, each, lines, mode="sum") for each in places)
    return in_order, min(map(seconds, reads)) / places[0].numel()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="of mipgrid, whose dataset is still at hand")
    run = parser.parse_args().run
    spent: dict[str, float] = defaultdict(float)
    rows: list[dict[str, float]] = []

    def watch(name: str, kernel: Callable[..., None], *arguments: Tensor) -> None:
        if name == "update_touched":
            kind = "features" if "density" in spent else "density"  # the order of the updates
            spent[kind] = int(arguments[3].view(torch.uint8).count_nonzero())
        spent[name] += seconds(partial(kernel, *arguments))

    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as patches:
        session = api.open_run(shutil.copytree(run, Path(scratch, "run")), "cpu")
        finish(session.resume(Budget(100 * _STEPS, in_steps=True)))
        assert isinstance(session.model, GridModel) and session.trainer is not None
        for name, (module, _, _) in _KERNELS.items():
            watched = partial(watch, name, getattr(module, name))
            patches.enter_context(mock.patch.object(module, name, watched))
        for _ in range(_STEPS):
            spent.clear()
            spent["step"] = seconds(partial(finish, session.trainer.take_step()))
            rows.append(dict(spent))
        session.close()
    usual = {name: median(row[name] for row in rows) for name in rows[0]}
    in_order, at_random = seconds_per_line()
    print(f"{run} on {describe_machine()}: {1000 * usual['step']:.1f} ms a step")
    print(f"{_LINE / in_order / 1e9:.0f} GB/s in order, {_LINE / at_random / 1e9:.0f} at random\n")
    print("| Kernel | Time | Traffic | That in order | At random |\n|---|---|---|---|---|")
    for name, (_, grids, passes) in _KERNELS.items():
        lines = passes * sum(usual[each] for each in grids)
        limits = " | ".join(f"{1000 * lines * each:.1f} ms" for each in (in_order, at_random))
        print(
            f"| `{name}` | {1000 * usual[name]:.1f} ms | {lines * _LINE / 1e6:.0f} MB | {limits} |"
        )


if __name__ == "__main__":
    main()
