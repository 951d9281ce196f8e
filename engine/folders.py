"""The rules for output: nothing is written among a user's files, and none is replaced."""

import contextlib
import itertools
import os
import secrets
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from engine.errors import ConelightError, InputError

_REPLACE_TIMEOUT_SECONDS = 3.0
_RETRY_INTERVAL_SECONDS = 0.02


def retry_while_locked[Result](operation: Callable[[], Result], timeout_seconds: float) -> Result:
    """Return `operation()`, retrying it on PermissionError for up to `timeout_seconds`.

    Windows and SMB shares refuse to replace a file that another process has open, such as a viewer,
    an indexer or a virus scanner. They also refuse to open one that is being replaced.
    """
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            return operation()
        time.sleep(_RETRY_INTERVAL_SECONDS)
    return operation()


def replace_file(source: Path, target: Path) -> None:
    """Rename `source` to `target` atomically, waiting for other processes to close either."""
    retry_while_locked(lambda: source.replace(target), _REPLACE_TIMEOUT_SECONDS)


def require_empty(folder: Path, remedy: str) -> None:
    """Refuse a path unless it is new or an empty folder."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and is not an empty folder. {remedy}")


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path} exists already. Choose another name, or delete it first.")


def empty_folder(folder: Path) -> None:
    """Make a folder for output. One that holds anything is refused."""
    require_empty(folder, "Choose another.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {folder}: {error.strerror}. Choose another.") from error


def free_name(folder: Path, stem: str, suffix: str = "") -> Path:
    """`stem-001` and the suffix, or the first after it that is not taken."""
    paths = (folder / f"{stem}-{number:03d}{suffix}" for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))


@contextlib.contextmanager
def drafted(path: Path, replace: bool = False) -> Iterator[Path]:
    """A file to write, which takes the name `path` only once it is whole."""
    draft = path.parent / f".{secrets.token_hex(4)}.part"
    try:
        if not replace:
            require_new(path)
            path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    try:
        yield draft
        if not replace:
            require_new(path)  # it may have appeared meanwhile
            path.touch(exist_ok=False)
        replace_file(draft, path)
    except OSError as error:
        cause = error.strerror or error
        raise ConelightError(
            f"Cannot write {path}: {cause}. Check the free space and permissions there, and in the "
            "temporary directory."
        ) from error
    finally:
        draft.unlink(missing_ok=True)
