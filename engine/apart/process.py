"""Running a task in another process, and following its progress."""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

from engine.apart.reporting import REPORT_MARKER
from engine.errors import InputError, SubprocessError
from engine.jobs import Job, Progress

_ROOT = Path(__file__).parents[2]
_POLL_SECONDS = 0.03


def run_apart(task: str, title: str, subject: Path, *others: Path) -> Job[None]:
    """See `__main__` for the tasks. Closing this job ends the process.

    An OSError of the task is raised here, so that the caller can name the user's file.
    """
    # -P keeps the user's own folder off the import path.
    line = [sys.executable, "-P", "-m", "engine.apart", task, *map(str, (subject, *others))]
    search = os.pathsep.join([str(_ROOT), *filter(None, [os.environ.get("PYTHONPATH")])])
    progress, lines = Progress(title, 0.0), queue.SimpleQueue[bytes]()
    last_output = "no message"
    with subprocess.Popen(
        line,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,  # not a file, which a full disk would leave empty
        env=os.environ | {"PYTHONPATH": search},
    ) as process:

        def listen() -> None:
            for text in process.stdout or ():
                lines.put(text)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            while listener.is_alive() or not lines.empty():
                yield progress
                try:
                    output = lines.get(timeout=_POLL_SECONDS).decode(errors="replace").strip()
                except queue.Empty:
                    continue
                # A library's own output may precede a report on its line.
                text, marker, report = output.partition(REPORT_MARKER)
                last_output = text or last_output
                if not marker:
                    continue
                message = json.loads(report)
                if "error" in message:
                    raise InputError(message["error"])
                if "errno" in message:
                    raise OSError(message["errno"], message["cause"])
                progress = Progress(message["task"], message["share"])
            process.wait()
        finally:
            process.kill()
            listener.join()
        if process.returncode:
            raise SubprocessError(
                f"The step '{progress.task}' ended with status {process.returncode} "
                f"({last_output}). Check that there is free memory and disk space."
            )
