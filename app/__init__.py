"""The command line and the window. Holds no maths of fields or light."""

import engine  # noqa: F401  (sets up the environment that torch reads when it is imported)
