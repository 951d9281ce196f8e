"""Radiance fields: data, models, training and rendering. Knows nothing of windows."""

import os

from engine.memory import reuse_pages

reuse_pages()

# torch reads these once, when it is imported.
# Grid lookups land all over large tables; huge pages spare most of their TLB misses.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
# torch's threads take turns with the kernels' threads, so they must not spin while they wait.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
