"""The entry point: runs a command, and turns its failures into messages and exit codes."""

import importlib
import io
import sys
from argparse import Namespace
from collections.abc import Sequence

from app.arguments import parse
from app.signals import Interrupted, raise_on_signals


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a path may not fit the terminal's encoding
            stream.reconfigure(errors="backslashreplace")
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        with raise_on_signals():
            return _run_command(options)
    except Interrupted as interruption:
        return 128 + interruption.signal_number


def _run_command(options: Namespace) -> int:
    # Imported only now, to keep --help instant.
    from engine.devices import explaining_memory
    from engine.errors import ConelightError, InputError, MovedDatasetError

    try:
        with explaining_memory():
            status: int = importlib.import_module(f"app.commands.{options.command}").run(options)
    except (ConelightError, OSError) as error:
        remedy = " Give its new place with --dataset." * isinstance(error, MovedDatasetError)
        print(f"Error: {error}{remedy}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return status
