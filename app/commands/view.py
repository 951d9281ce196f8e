"""No command: the window, on the demo, a dataset or a run."""

import os
from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, NoReturn

import torch

from app.signals import call_on_signal, defer_signals
from app.terminal import print_device, print_warning, say, watch
from app.window import scaling
from app.window.desktop import connect_to_desktop
from app.window.launch import Launch, launch_from
from app.window.preferences import read_preferences
from engine import runs
from engine.devices import choose_device
from engine.kernels.runtime import shut_down_backend
from engine.status import Status

if TYPE_CHECKING:
    from app.window.window import Window

_SECONDS_TO_CLOSE = 2.0


def run(options: Namespace) -> int:
    device_warnings: list[str] = []
    device = choose_device(options.device, device_warnings.append)
    for warning in device_warnings:
        print_warning(warning)
    print_device(device)
    launch = replace(prepare(options, device), warnings=tuple(device_warnings))
    desktop = connect_to_desktop()
    chosen = options.ui_scale or (None if options.fresh else read_preferences().ui_scale)
    scaling.set_factor(chosen or desktop.get_scale())
    # Only now: with no display, Dear PyGui would abort the process.
    from app.window.window import Window

    window = Window(launch, desktop)
    with defer_signals() as signals, call_on_signal(lambda: _stop(window)):
        status = _report(window.run(lambda: bool(signals)))
        if not window.worker.stop(patience=0):
            _exit_immediately(status)
    return status


def prepare(options: Namespace, device: torch.device) -> Launch:
    """Check all that can be checked quickly, so that bad input never opens a window."""
    if options.compare is not None:
        runs.read_record(options.compare)
    return replace(
        launch_from(options, device, watch), compare=options.compare, fresh=options.fresh
    )


def _report(status: Status) -> int:
    errors = [notice.text for notice in status.notices if notice.kind == "error"]
    for text in errors:
        say(f"Error: {text}")
    if status.run is None:
        return 0 if not errors else 1 if status.failed else 2
    say(f"{status.run.folder} holds step {status.run.saved_step}.")
    return 0 if status.run.saved_step == status.run.step and not status.failed else 1


def _stop(window: "Window") -> None:
    """A minimised Dear PyGui sleeps through signals, so save, and if need be leave, from here."""
    window.worker.stop(_SECONDS_TO_CLOSE)
    if not window.closed.wait(_SECONDS_TO_CLOSE):
        _exit_immediately(_report(window.worker.status))


def _exit_immediately(status: int) -> NoReturn:
    """Skip the interpreter's finalisation, which would crash a thread that is in a library."""
    shut_down_backend()
    os._exit(status)
