"""Measurements. Run them with `python -m benchmarks.<name>`."""

import engine  # noqa: F401  (sets up the environment that torch reads when it is imported)
