"""The runs that share a parent folder: finding those of a dataset, and a name for another."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from engine.errors import InputError
from engine.runs import BRIEF_SECONDS, RECORD_FILE, RunRecord, in_training, read_record


def free_folder(parent: Path, name: str) -> Path:
    """`parent/name`, or `name-2`, `name-3` and so on if that is taken."""
    return next(folder for folder in _numbered(parent, name) if not folder.exists())


def create_free_directory(preferred: Path, min_number: int = 1) -> Path:
    """Create and return the first free one of `preferred` (number 1), `preferred-2` and so on.

    Of processes that call this at once, each gets a directory of its own.
    """
    candidates = itertools.islice(_numbered(preferred.parent, preferred.name), min_number - 1, None)
    try:
        preferred.parent.mkdir(parents=True, exist_ok=True)
        while True:
            with contextlib.suppress(FileExistsError):
                (directory := next(candidates)).mkdir()
                return directory
    except OSError as error:
        raise InputError(
            f"Cannot create a run in {preferred.parent}: {error.strerror}. Choose another "
            "directory with --out, or with Save as."
        ) from error


def last_run(parent: Path, dataset: Path, model: str) -> tuple[Path, RunRecord] | None:
    """Its newest such run in `parent` that can be resumed; a brief one only if all are."""
    found = []
    for folder, record in _runs_of(dataset.resolve(), parent):
        if record.model != model or in_training(folder):
            continue
        with contextlib.suppress(OSError):
            rank = (record.seconds >= BRIEF_SECONDS, (folder / RECORD_FILE).stat().st_mtime)
            found.append((rank, folder, record))
    return max(found, key=lambda entry: entry[:2])[1:] if found else None


def runs_beside(folder: Path) -> list[Path]:
    """The other runs of the same dataset in this run's parent folder."""
    parent = folder.parent if folder.name not in ("", "..") else folder.resolve().parent
    found = _runs_of(Path(read_record(folder).dataset), parent)
    return [other for other, _ in found if other.resolve() != folder.resolve()]


def _runs_of(dataset: Path, parent: Path) -> list[tuple[Path, RunRecord]]:
    """The dataset's runs in `parent` that can be read, by name."""
    found = []
    for path in sorted(parent.glob(f"*/{RECORD_FILE}")):
        with contextlib.suppress(InputError, OSError):
            record = read_record(path.parent)
            if Path(record.dataset) == dataset:
                found.append((path.parent, record))
    return found


def _numbered(parent: Path, name: str) -> Iterator[Path]:
    yield parent / name
    yield from (parent / f"{name}-{number}" for number in itertools.count(2))
