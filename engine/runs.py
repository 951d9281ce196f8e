"""The saved run: a folder of JSON and safetensors files.

A save writes its tensors under new names and then replaces `run.json`, which says which
files count. That one rename is the commit, so an interrupted save leaves the last good one.
"""

import contextlib
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import safetensors
import safetensors.torch
from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from torch import Tensor

from engine import keepsakes
from engine.data.formats import Format
from engine.errors import ConelightError, DivergedError, InputError, first_problem
from engine.folders import replace_file, require_empty, retry_while_locked
from engine.history import METRICS_FILE
from engine.migrations import FORMAT_VERSION, migrate_record
from engine.scene import Scene
from engine.settings import TrainingSettings
from engine.training.schedule import Schedule

RECORD_FILE = "run.json"
CAMERAS_FILE = "cameras.json"  # the poses, if they were solved for this run
_LOCK_FILE, _FOLLOWED_FILE, _DRAFT_FILE = ".lock", ".followed", f"{RECORD_FILE}.part"
_OTHER_FILES = (METRICS_FILE, CAMERAS_FILE, _LOCK_FILE, _FOLLOWED_FILE, _DRAFT_FILE)
_LOCK_PATIENCE = 0.3  # seconds; a viewer takes the lock for an instant, to see if it is free
_WRITE_SECONDS = 0.05
_READ_TIMEOUT_SECONDS = 0.2
BRIEF_SECONDS = 20.0  # of training; a shorter run is as quickly made again
# Those of any save, and the temporary ones that safetensors leaves if it is killed.
_TENSOR_FILE = re.compile(r"(weights|optimiser)-\d+\.safetensors|\.tmp[A-Za-z0-9]{6}")


def _require_text(value: object) -> str:
    """pydantic's own check refuses a path that is not UTF-8."""
    if not isinstance(value, str):
        raise ValueError("it is not a path")
    return value


class RunRecord(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    run_id: str = ""  # tells this run from another that takes its directory; empty in format 1
    model: str
    dataset: Annotated[str, PlainValidator(_require_text)]  # an absolute path
    dataset_format: Format | None = None
    held_out: tuple[str, ...] = ()  # the photos that `holdout` set aside, within the dataset
    step: int = Field(default=0, ge=0)
    seconds: float = Field(default=0, ge=0)  # spent training
    save: int = Field(default=0, ge=0)  # the number in the names of the tensor files
    checksums: dict[str, int] = {}  # each tensor file's CRC-32, by kind; none in format 1
    schedule: Schedule
    training: TrainingSettings
    settings: dict[str, Any]  # the model's
    # If it went on from another run's grids: what would differ, were it to start from nothing.
    fresh_settings: dict[str, Any] = {}
    scene: Scene


def is_run(path: Path) -> bool:
    return (path / RECORD_FILE).is_file()


def holds_save(folder: Path, record: RunRecord) -> bool:
    """Return whether the newest save in `folder` is still `record`'s."""
    try:
        saved = read_record(folder)
    except InputError:
        return False
    return all(
        getattr(saved, name) == getattr(record, name) for name in ("run_id", "save", "seconds")
    )


def holds_other_run(folder: Path, run_id: str) -> bool:
    try:
        return read_record(folder).run_id != run_id
    except InputError:
        return False


def require_free(folder: Path) -> None:
    if is_run(folder):
        raise InputError(
            f"{folder} already holds a run. Choose another --out, or train on: train {folder}"
        )
    if not _is_stillborn(folder):
        require_empty(folder, "Choose another --out.")


def claim(folder: Path) -> FileLock:
    """Take a new or empty folder for a run. Of two processes that try at once, one fails."""
    require_free(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = lock(folder)
        (folder / METRICS_FILE).touch()
    except OSError as error:
        raise InputError(
            f"Cannot start a run in {folder}: {error.strerror}. Choose another place with --out."
        ) from error
    if is_run(folder):  # the other was quicker
        held.release()
        require_free(folder)
    return held


def lock(folder: Path, patience: float = _LOCK_PATIENCE) -> FileLock:
    """Two trainers would delete each other's saves. The system frees a killed one's lock."""
    held = FileLock(folder / _LOCK_FILE, thread_local=False)
    try:
        held.acquire(timeout=patience)
    except Timeout as error:
        raise InputError(f"{folder} is being trained elsewhere. Stop that first.") from error
    return held


def in_training(folder: Path) -> bool:
    """Whether any process holds its lock. On a disk that cannot be written, there is no telling."""
    try:
        lock(folder, patience=0).release()
    except (InputError, OSError) as error:
        return isinstance(error, InputError)
    return False


def signal_interest(folder: Path) -> None:
    """Tell its trainer that someone is watching, and would like saves more often."""
    with contextlib.suppress(OSError):
        (folder / _FOLLOWED_FILE).touch()


def last_interest(folder: Path) -> int:
    """Changes with each signal. Machines that share a disk may not share a clock."""
    try:
        return (folder / _FOLLOWED_FILE).stat().st_mtime_ns
    except OSError:
        return 0


def discard(folder: Path) -> None:
    """Delete a run's own files, and its folder if that leaves it empty."""
    own = (RECORD_FILE, *_OTHER_FILES, *keepsakes.FILES)
    # Twice, since a viewer may be in the middle of writing its view there.
    for pause in (0, _WRITE_SECONDS):
        time.sleep(pause)
        for path in folder.iterdir():
            if path.name in own or _TENSOR_FILE.fullmatch(path.name):
                path.unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()
            break


def read_record(folder: Path) -> RunRecord:
    path = folder / RECORD_FILE
    if not is_run(folder):
        cause = f"has no {RECORD_FILE}" if folder.exists() else "does not exist"
        raise InputError(f"{folder} is not a run: it {cause}. Give a folder that `train` wrote.")
    try:
        document = json.loads(retry_while_locked(path.read_bytes, _READ_TIMEOUT_SECONDS))
        version = document.get("format_version") if isinstance(document, dict) else None
        if not isinstance(version, int):
            raise InputError(f"{path} has no format_version. Give a folder that `train` wrote.")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this Conelight reads up to "
                f"{FORMAT_VERSION}. Upgrade Conelight to open it."
            )
        return RunRecord.model_validate(migrate_record(document))
    except ValidationError as error:
        raise damaged(path, first_problem(error)) from error
    except (OSError, ValueError, RecursionError) as error:
        raise damaged(path, error) from error


def read_weights(folder: Path) -> tuple[RunRecord, dict[str, Tensor]]:
    """The newest save, even while a trainer is replacing it."""
    while True:
        record = read_record(folder)
        try:
            return record, read_tensors(folder, "weights", record)
        except InputError:
            if read_record(folder).save == record.save:
                raise


def read_tensors(folder: Path, kind: str, record: RunRecord) -> dict[str, Tensor]:
    """The run's "weights" or "optimiser" tensors, on the CPU."""
    path = _tensor_file(folder, kind, record)
    try:
        # Not mapped: Windows could not delete the file, and safetensors takes only UTF-8 paths.
        data = path.read_bytes()
        tensors = safetensors.torch.load(data)
        if kind in record.checksums and zlib.crc32(data) != record.checksums[kind]:
            raise ValueError("its checksum differs from the one that was saved")
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(path, getattr(error, "strerror", None) or error) from error
    return tensors


def damaged(path: Path, cause: object) -> InputError:
    return InputError(f"{path} is damaged: {cause}. Restore the run from a copy, or train anew.")


def is_finite(tensor: Tensor) -> bool:
    # Any NaN or infinity carries into the extremes, which are quick to find.
    return not tensor.is_floating_point() or all(end.isfinite() for end in tensor.aminmax())


def save(folder: Path, record: RunRecord, tensors: Mapping[str, Mapping[str, Tensor]]) -> RunRecord:
    """Save a set of tensors for each kind, and return the record as it was written."""
    for kind, named in tensors.items():
        for name, tensor in named.items():
            if not is_finite(tensor):
                raise DivergedError(f"Not saved, because {name} in the {kind} is not finite.")
    record = record.model_copy(update={"save": record.save + 1})
    draft = folder / _DRAFT_FILE
    written = [draft, *(_tensor_file(folder, kind, record) for kind in tensors)]
    try:
        draft.touch()
        checksums = {}
        for path, (kind, named) in zip(written[1:], tensors.items(), strict=True):
            safetensors.torch.save_file({key: value.cpu() for key, value in named.items()}, path)
            shutil.copymode(draft, path)  # safetensors would let only the owner read it
            checksums[kind] = zlib.crc32(path.read_bytes())
        record = record.model_copy(update={"checksums": checksums})
        document = record.model_dump(mode="json", exclude={"dataset"}) | {"dataset": record.dataset}
        draft.write_text(json.dumps(document, indent=1), encoding="utf-8")
        for path in written:
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        replace_file(draft, folder / RECORD_FILE)
    except (OSError, safetensors.SafetensorError) as error:
        for path in written:
            path.unlink(missing_ok=True)
        raise ConelightError(
            f"Cannot save to {folder}: {getattr(error, 'strerror', None) or error}. "
            "Check its permissions and free space."
        ) from error
    for path in folder.iterdir():
        if _TENSOR_FILE.fullmatch(path.name) and path not in written:
            # Windows refuses while a reader has it open; the next save tries again.
            with contextlib.suppress(PermissionError):
                path.unlink()
    return record


def last_save(folder: Path, step: int) -> str:
    """What to tell someone whose training has failed."""
    return f"The last save, of step {step:,}, is intact in {folder}."


def _is_stillborn(folder: Path) -> bool:
    """Whether it holds only what a trainer leaves that is killed before its first save."""
    if not (folder / _LOCK_FILE).is_file():
        return False
    for path in folder.iterdir():
        first = _TENSOR_FILE.fullmatch(path.name) and not re.search(r"-(?!1\.)", path.name)
        used = path.name == METRICS_FILE and path.stat().st_size
        if used or not (first or path.name in _OTHER_FILES):
            return False
    return True


def _tensor_file(folder: Path, kind: str, record: RunRecord) -> Path:
    return folder / f"{kind}-{record.save}.safetensors"
