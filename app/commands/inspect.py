"""`inspect`: what a dataset or a run holds."""

import json
import textwrap
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from app.commands.planning import collect_overrides
from app.terminal import print_warning, say, watch
from engine import runs
from engine.data.dataset import get_unique_names
from engine.data.formats import detect
from engine.data.loading import reading
from engine.settings import TrainingSettings, check_names
from engine.training.session import Session


def run(options: Namespace) -> int:
    source = options.source
    facts = _of_run(source) if runs.is_run(source) else _of_dataset(options)
    if options.json:
        print(json.dumps(facts, indent=2))
        return 0
    for name in ("warnings", "notes", "alpha"):  # already printed, as sentences
        facts.pop(name, None)
    for name, value in facts.items():
        lines = _lines(value) or ["none"]
        print(f"{name.replace('_', ' '):<14}" + f"\n{'':<14}".join(lines))
    return 0


def _of_dataset(options: Namespace) -> dict[str, Any]:
    check_names(overrides := collect_overrides(options), [TrainingSettings])
    settings = TrainingSettings().changed(overrides)
    dataset = watch(reading(detect(options.source), settings)).with_holdout(settings.holdout)
    for doubt in dataset.doubts:
        print_warning(doubt)
    for note in dataset.notes:
        say(note)
    cameras = [view.camera for view in dataset.splits["train"]]
    return {
        "format": dataset.source.format,
        "views": {name: len(views) for name, views in dataset.splits.items()},
        "sizes": sorted({f"{camera.width}x{camera.height}" for camera in cameras}),
        "colour_space": dataset.colour_space,
        "has_lights": dataset.has_lights,
        "held_out": [name.as_posix() for name in get_unique_names(dataset.held_out)],
        "skipped": [asdict(entry) for entry in dataset.skipped],
        "skipped_count": len(dataset.skipped),
        "masks": sum(view.mask is not None for view in dataset.splits["train"]),
        "alpha": dataset.alpha,
        "notes": list(dataset.notes),
        "warnings": list(dataset.doubts),
    }


def _of_run(source: Path) -> dict[str, Any]:
    session = Session.open(source, torch.device("cpu"))
    record = session.record
    return {
        "model": record.model,
        "parameters": sum(parameter.numel() for parameter in session.model.parameters()),
        "step": record.step,
        "seconds": round(record.seconds, 2),
        "dataset": record.dataset,
        "colour_space": record.scene.colour_space,
        "settings": record.training.model_dump(mode="json") | record.settings,
    }


def _lines(value: object) -> list[str]:
    if isinstance(value, dict):
        return [f"{key} = {entry}" for key, entry in value.items()]
    if isinstance(value, list):
        if all(isinstance(entry, str) for entry in value):
            return textwrap.wrap(", ".join(value), width=64)
        return [": ".join(entry.values()) for entry in value]
    return [{True: "yes", False: "no"}[value] if isinstance(value, bool) else str(value)]
