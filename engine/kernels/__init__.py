"""Compiled code, and the only place that imports the kernel compiler."""

import os

# Quadrants otherwise prints a banner to standard output, which belongs to --json.
os.environ.setdefault("ENABLE_QUADRANTS_HEADER_PRINT", "0")
