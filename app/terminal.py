"""Progress bars and messages. All go to standard error."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from tqdm import tqdm

from engine.devices import choose_device, describe_device
from engine.jobs import Job, Progress, finish

_BAR = "{desc:<24}{percentage:3.0f}% |{bar:16}| {elapsed}<{remaining}{postfix}"


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


def typed_path(text: str) -> Path | None:
    """File managers copy a path in quotes."""
    text = text.strip().strip("\"'")
    return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111  (Path's own can raise)


def print_warning(text: str) -> None:
    say(f"Warning: {text}")


def print_device(device: torch.device) -> None:
    say(f"Device: {describe_device(device)}")


def announce_device(name: str) -> torch.device:
    """Choose the device, and print it after any warning about an unusable GPU."""
    device = choose_device(name, print_warning)
    print_device(device)
    return device


def watch[Result](job: Job[Result], note: Callable[[], str] = str) -> Result:
    """Run a job under a progress bar. `note` is called at each slice, and shown beside it."""
    # A log file gets a line now and then, not ten a second.
    interval = 0.1 if sys.stderr.isatty() else 5.0
    with tqdm(total=1.0, bar_format=_BAR, leave=False, mininterval=interval, miniters=0) as bar:

        def report(progress: Progress) -> None:
            bar.set_postfix_str(note(), refresh=False)
            bar.set_description_str(progress.task, refresh=progress.task != bar.desc)
            bar.update(progress.share - bar.n)

        return finish(job, report)
