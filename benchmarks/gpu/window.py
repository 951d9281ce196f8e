"""Orbit and drag a light in the real window while it trains, and save screenshots."""

from collections.abc import Iterator

from benchmarks.gpu.config import BenchmarkConfig, print_markdown_table
from benchmarks.targets import Bench, virtual_screen


def measure_drags(config: BenchmarkConfig) -> Iterator[tuple[str, ...]]:
    for dataset in (config.dataset, config.lit_dataset):
        bench = Bench(dataset, config.output_directory, config.device.type)
        for name, drag in bench.window("screenshots").items():
            yield (
                f"`{dataset.name}`: {name}",
                f"{drag['frames_per_second']:.1f}",
                f"{drag['size']} pixels",
                f"{1000 * drag['longest_stall']:.0f} ms",
                f"{drag['steps_per_second']:.1f}",
            )


def print_table(config: BenchmarkConfig) -> None:
    header = ("Drag", "Frames/s", "Median rendered width", "Longest stall", "Training steps/s")
    with virtual_screen():
        print_markdown_table(header, measure_drags(config))
