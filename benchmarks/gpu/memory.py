"""Train and render each model with default settings, in the memory of a 4 GB card."""

import gc

import torch

from benchmarks.gpu.config import FULL_HD, BenchmarkConfig, FrameRenderer, print_markdown_table
from engine import api
from engine.jobs import finish
from engine.models.registry import MODELS

_LIMIT_BYTES = 4 * 10**9
_LIGHT_COUNT = 16
_GRID_STEPS, _NETWORK_STEPS = 700, 32


def measure_model(config: BenchmarkConfig, model: str) -> tuple[object, ...]:
    """Return the peaks of torch's reserved memory, and the count of allocations that failed."""

    def pop_peak() -> str:
        peak_bytes = torch.cuda.max_memory_reserved(config.device)
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(config.device)
        return f"{peak_bytes / 1e9:.2f} GB"

    pop_peak()
    torch.cuda.reset_accumulated_memory_stats(config.device)
    step_count = config.scale_count(_GRID_STEPS if model.endswith("grid") else _NETWORK_STEPS)
    run = config.output_directory / model
    session = api.train(config.get_dataset(model), run, model=model, steps=step_count)
    training_peak = pop_peak()
    # The window renders with the trainer and its images in memory.
    finish(session.resume(None))
    renderer = FrameRenderer(session, FULL_HD)
    renderer.render_orbit_frame()
    if session.relights:
        renderer.render_light_frame(_LIGHT_COUNT)
    session.close()
    failure_count = torch.cuda.memory_stats(config.device)["num_ooms"]
    return f"`{model}`", training_peak, pop_peak(), failure_count


def print_table(config: BenchmarkConfig) -> None:
    total_bytes = torch.cuda.get_device_properties(config.device).total_memory
    torch.cuda.set_per_process_memory_fraction(min(_LIMIT_BYTES / total_bytes, 1.0), config.device)
    header = ("Model", "Training", "1920x1080, with the trainer loaded", "Failed allocations")
    print_markdown_table(header, (measure_model(config, model) for model in MODELS))
    free_bytes, _ = torch.cuda.mem_get_info(config.device)
    other_bytes = total_bytes - free_bytes - torch.cuda.memory_reserved(config.device)
    print(f"\nThe CUDA context and the kernel runtime take {other_bytes / 1e9:.2f} GB more.")
    torch.cuda.set_per_process_memory_fraction(1.0, config.device)
