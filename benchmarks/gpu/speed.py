"""Measure time to quality and frame rates, with default settings."""

import itertools
from collections.abc import Iterator
from statistics import fmean

from benchmarks.gpu.config import (
    FULL_HD,
    BenchmarkConfig,
    FrameRenderer,
    measure_rate,
    print_markdown_table,
)
from engine import api
from engine.jobs import finish
from engine.training.plan import make_plan
from engine.training.schedule import Budget
from engine.training.session import Session

type _Rows = Iterator[tuple[str, str]]


def train_model(
    config: BenchmarkConfig, model: str, seconds: float, scales: tuple[int, ...] = (1, 2, 4, 8)
) -> Session:
    return api.train(
        config.get_dataset(model),
        config.output_directory / f"{model}-{seconds}",
        seconds=seconds * config.budget_fraction,
        device=config.device.type,
        scales=scales,
    )


def measure_mipgrid(config: BenchmarkConfig) -> _Rows:
    for name, seconds, scales in (("Single scale", 15, (1,)), ("Four scales", 30, (1, 2, 4, 8))):
        session = train_model(config, "mipgrid", seconds, scales)
        psnr = fmean(scores.psnr for scores in api.evaluate(session, scales).values())
        yield f"{name} after {session.seconds:.0f} s", f"{psnr:.2f} dB, {session.step:,} steps"
    rate = measure_rate(FrameRenderer(session, FULL_HD).render_orbit_frame, config.device)
    yield "Orbiting at 1920x1080", f"{rate:.1f} frames/s"


def measure_nervgrid(config: BenchmarkConfig) -> _Rows:
    session = train_model(config, "nervgrid", 15)
    for split in sorted(session.load_dataset().splits.keys() - {"train"}):
        (scores,) = api.evaluate(session, [1], split=split).values()
        yield f"`{split}` after {session.seconds:.0f} s", f"{scores.psnr:.2f} dB"
    rate = measure_rate(FrameRenderer(session, FULL_HD).render_light_frame, config.device)
    yield "Dragging a light with shadows at 1920x1080", f"{rate:.1f} frames/s"


def measure_paper_step_rate(config: BenchmarkConfig, precision: str) -> float:
    overrides = {"precision": precision, "rays": config.scale_count(4096)}
    plan = make_plan(
        config.dataset,
        config.device,
        Budget(100, in_steps=True),
        model="mipnerf",
        preset="paper",
        changes=overrides,
    )
    session = finish(Session.start(plan, config.output_directory / precision))
    trainer = session.trainer
    assert trainer is not None
    session.close()
    return measure_rate(lambda: finish(trainer.take_step()), config.device)


def measure_mipnerf(config: BenchmarkConfig) -> _Rows:
    float32, mixed = (measure_paper_step_rate(config, each) for each in ("float32", "mixed"))
    yield "`mipnerf`'s paper preset", f"{mixed:.1f} steps/s, {mixed / float32:.1f} times float32's"


def print_table(config: BenchmarkConfig) -> None:
    rows = (measure(config) for measure in (measure_mipgrid, measure_nervgrid, measure_mipnerf))
    print_markdown_table(("What", "Measured"), itertools.chain.from_iterable(rows))
