"""The other process: `python -m engine.apart TASK PATH...`."""

import contextlib
import importlib
import os
import sys
import threading
import time
from pathlib import Path

from engine.apart.reporting import report_error, report_os_error
from engine.errors import InputError

# Each function's module.
_TASKS = {
    "read": "sfm.models",
    "extract": "sfm.video",
    "solve": "sfm.solver",
    "polygonise": "meshing.surface",
    "unwrap": "meshing.atlas",
    "write": "meshing.files",
}
_HEARTBEAT_SECONDS = 0.25


def _exit_with_parent() -> None:
    """Write blank lines until the parent's end of the pipe closes, and then exit.

    Waiting for the end of standard input would be simpler. But on Windows a pending read of it
    deadlocks libraries that inspect it while they load, such as NumPy's and SciPy's libgfortran.
    """
    with contextlib.suppress(OSError):
        while True:
            os.write(sys.stdout.fileno(), b"\n")  # unbuffered: it must hold no lock at shutdown
            time.sleep(_HEARTBEAT_SECONDS)
    os._exit(1)


def main() -> None:
    task, *paths = sys.argv[1:]
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        getattr(importlib.import_module(f"engine.{_TASKS[task]}"), task)(*map(Path, paths))
    except InputError as error:
        report_error(str(error))
    except OSError as error:
        report_os_error(error)


if __name__ == "__main__":
    main()
