"""Naming the machine that a figure was measured on."""

import os
import platform
import re
from pathlib import Path


def describe_machine() -> str:
    if platform.system() != "Linux":
        return f"{os.cpu_count()} cores of {platform.processor()}"
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {names[0] if names else platform.machine()}"
