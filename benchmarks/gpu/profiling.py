"""Profile a training step and a frame of each model, with its default preset."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.autograd import DeviceType

from benchmarks.gpu.config import (
    FULL_HD,
    BenchmarkConfig,
    FrameRenderer,
    measure_seconds,
    print_markdown_table,
)
from engine import api
from engine.jobs import finish
from engine.models.registry import MODELS
from engine.training.schedule import Budget

_STEP_COUNT = 16  # rays are drawn once for this many
_FRAME_COUNT = 2
# The steps before profiling, after which a grid model has all its levels; and the frame's size.
_GRID_PROTOCOL, _NETWORK_PROTOCOL = (800, FULL_HD), (64, (480, 270))


def profile_calls(
    function: Callable[[], object], call_count: int, device: torch.device, report_path: Path
) -> tuple[str, ...]:
    """Return the wall time, GPU time, launches and host synchronisations of a mean call."""

    def repeat() -> None:
        for _ in range(call_count):
            function()

    function()
    wall_seconds = measure_seconds(repeat, device)  # without the profiler's overhead
    with torch.profiler.profile() as profiler:
        repeat()
    events = profiler.events()
    gpu_events = [event for event in events if event.device_type == DeviceType.CUDA]
    gpu_microseconds = sum(event.time_range.elapsed_us() for event in gpu_events)
    launch_count = sum(not event.name.startswith(("Memcpy", "Memset")) for event in gpu_events)
    # The profiler's own synchronisation, when it stops, is of the device and not of a stream.
    sync_count = sum(event.name.endswith("StreamSynchronize") for event in events)
    report_path.write_text(profiler.key_averages().table("self_device_time_total", row_limit=40))
    return (
        f"{1e3 * wall_seconds / call_count:.1f} ms",
        f"{1e-3 * gpu_microseconds / call_count:.1f} ms",
        f"{launch_count / call_count:,.0f}",
        f"{sync_count / call_count:.1f}",
    )


def profile_model(config: BenchmarkConfig, model: str) -> Iterator[tuple[str, ...]]:
    warm_up_steps, size = _GRID_PROTOCOL if model.endswith("grid") else _NETWORK_PROTOCOL
    size = (config.scale_count(size[0]), config.scale_count(size[1]))
    directory, device = config.output_directory, config.device
    dataset, step_count = config.get_dataset(model), config.scale_count(warm_up_steps)
    session = api.train(
        dataset, directory / model, model=model, steps=step_count, device=device.type
    )
    finish(session.resume(Budget(100 * _STEP_COUNT, in_steps=True)))
    trainer, renderer = session.trainer, FrameRenderer(session, size)
    assert trainer is not None
    tasks = {
        f"step of {session.model.batch_size:,} rays": (
            lambda: finish(trainer.take_step()),
            _STEP_COUNT,
        ),
        f"{size[0]}x{size[1]} frame": (renderer.render_orbit_frame, _FRAME_COUNT),
    }
    if session.relights:
        tasks["that frame, with a light moved"] = (renderer.render_light_frame, _FRAME_COUNT)
    for index, (title, task) in enumerate(tasks.items()):
        yield (
            f"`{model}`: {title}",
            *profile_calls(*task, device, directory / f"{model}-{index}.txt"),
        )
    session.close()


def print_table(config: BenchmarkConfig) -> None:
    header = ("What", "Wall time", "GPU time", "Launches", "Host synchronisations")
    print_markdown_table(header, (row for model in MODELS for row in profile_model(config, model)))
