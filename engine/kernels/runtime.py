"""Launching kernels: the compiler's back end, and its cache on disk.

Quadrants has one back end per process. Each launch selects the back end of its own tensors, so
models on different devices can be open together. Quadrants takes a second to import, so this module
imports it only when a kernel is defined.
"""

import atexit
import contextlib
import functools
import io
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import torch

from engine.kernels.cuda_driver import alias_driver_library

# Quadrants holds a cache lock file for milliseconds. An older one was left by a killed process.
_STALE_LOCK_SECONDS = 60
_SHUTDOWN_TIMEOUT_SECONDS = 2.0

_lock = threading.RLock()  # held during a launch, which includes compilation
_backend: str | None = None  # the device type that Quadrants is initialised for
_resources = contextlib.ExitStack()  # released with the back end


class Kernel:
    """A decorator that makes a cached Quadrants kernel, which runs on its tensors' device.

    At least one argument must be a tensor outside any dataclass. On CUDA, Quadrants shares memory
    only with device 0.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        import quadrants as qd

        self._kernel = qd.kernel(function, fastcache=True)
        self._wrap_stream = qd.lang.stream.Stream
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: object) -> None:
        device = next(each.device for each in arguments if isinstance(each, torch.Tensor))
        # On torch's current stream, a kernel is ordered with the operations around it.
        handle = torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else 0
        with _lock:
            if _backend != device.type:
                _initialise_backend(device)
            self._kernel(*arguments, qd_stream=self._wrap_stream(handle) if handle else None)


def needs_atomics(device: torch.device) -> bool:
    """A CPU gives each grid level to one thread; a GPU's threads share them."""
    return device.type != "cpu"


@atexit.register
def shut_down_backend() -> None:
    """Release the back end, which is the only time that Quadrants writes its cache.

    Call this before `os._exit`. It does nothing if another thread is still compiling after
    `_SHUTDOWN_TIMEOUT_SECONDS`. A later launch initialises the back end again.
    """
    global _backend
    if _backend is None or not _lock.acquire(timeout=_SHUTDOWN_TIMEOUT_SECONDS):
        return
    try:
        import quadrants as qd

        _backend = None
        # A full disk or a failed GPU costs only compilation time at the next launch.
        with contextlib.suppress(RuntimeError):
            qd.reset()
        _resources.close()
    finally:
        _lock.release()


def _initialise_backend(device: torch.device) -> None:
    """Compile kernels for `device` from now on. Raises RuntimeError if it cannot run them."""
    import quadrants as qd

    global _backend
    shut_down_backend()
    is_cuda = device.type == "cuda"
    if is_cuda:
        alias_driver_library()
    initialise = functools.partial(
        qd.init,
        arch=qd.cuda if is_cuda else qd.cpu,
        enable_fallback=False,
        log_level=qd.ERROR,
        cpu_max_num_threads=torch.get_num_threads(),
        # Otherwise loops of under 512 iterations, such as one per level, get one thread.
        cpu_work_scheduling=qd.CPUWorkScheduling.FIXED_SIZE,
        # Keep vectors whole: on a CPU they then become SIMD instructions.
        real_matrix_scalarize=is_cuda,
        # torch owns all arrays. A driver without memory pools would reserve 1 GB for more.
        device_memory_GB=1 / 16,
    )
    with contextlib.redirect_stdout(io.StringIO()):
        initialise()
        try:
            _prepare_cache_directory(Path(qd.cfg.offline_cache_file_path))
        except OSError:  # such as a container's read-only home directory
            # Quadrants writes to its cache directory even with caching disabled.
            directory = _resources.enter_context(tempfile.TemporaryDirectory())
            initialise(offline_cache_file_path=directory)
    # Without this, the first launch from another thread fails an assertion.
    qd.sync()
    _backend = device.type


def _prepare_cache_directory(directory: Path) -> None:
    """Raise OSError unless `directory` is writable, and remove stale lock files from it.

    While a lock file exists, Quadrants silently neither reads nor writes its cache.
    """
    directory.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=directory).close()
    for path in directory.glob("*/*.lock"):
        with contextlib.suppress(FileNotFoundError):  # a live process has just released it
            if time.time() - path.stat().st_mtime > _STALE_LOCK_SECONDS:
                path.unlink()
