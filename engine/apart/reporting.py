"""What the other process tells its parent: a marker and a line of JSON at a time."""

import json
import os
import sys

REPORT_MARKER = "conelight-report:"


def report(task: str, share: float) -> None:
    _send({"task": task, "share": min(share, 1.0)})


def report_error(text: str) -> None:
    _send({"error": text})


def report_os_error(error: OSError) -> None:
    _send({"errno": error.errno, "cause": error.strerror or str(error)})


def _send(message: dict[str, object]) -> None:
    """In one write, so that no other thread's output can split it."""
    os.write(sys.stdout.fileno(), f"{REPORT_MARKER}{json.dumps(message)}\n".encode())
