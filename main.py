"""Conelight: a viewer and trainer for radiance fields. See `python main.py --help`."""

import sys

from app.cli import main

if __name__ == "__main__":
    sys.exit(main())
