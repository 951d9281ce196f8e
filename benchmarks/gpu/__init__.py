"""Checks and measurements on a GPU. See `python -m benchmarks.gpu --help`."""
