"""Photos or a video with no poses: solved once, and kept in the user's cache folder."""

import contextlib
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from engine.apart.process import run_apart
from engine.data.dataset import Dataset, Skipped
from engine.data.finding import Finder, list_capture_images
from engine.data.formats import Source
from engine.data.pairing import pair
from engine.data.transforms import MAX_FRAMES, frames_of, read_document
from engine.errors import ConelightError, InputError
from engine.folders import replace_file
from engine.jobs import Job
from engine.sfm import ADVICE

_RECIPE = 2  # raise this when the solver or the frames change, so that old results are not used
_WELL_PLACED = 0.9


def read_unposed(source: Source, cameras: Path | None = None) -> Job[Dataset]:
    """`cameras` is an earlier solution. Another would have other coordinates."""
    is_video = source.format == "video"
    files = [source.origin] if is_video else list_capture_images(source.origin)
    if len(files) > MAX_FRAMES:
        raise InputError(f"{source.origin} has {len(files)} photos. Keep at most {MAX_FRAMES}.")
    cache = platformdirs.user_cache_path("conelight", appauthor=False) / _fingerprint(files)
    photos = cache / "frames" if is_video else source.origin
    if is_video and cameras is not None and not _holds(photos, cameras):
        # Apart, so that no new run takes this one's frames for all the sharp ones.
        photos = cache / f"frames-{_fingerprint([cameras])}"
    if is_video and not photos.is_dir():
        with _made_whole(photos, source.origin) as draft:
            draft.mkdir()
            wanted = [] if cameras is None else [cameras]
            yield from run_apart("extract", "Picking sharp frames", source.origin, draft, *wanted)
    unsolved, cameras = cameras is None, cameras or cache / "cameras.json"
    if unsolved and not cameras.is_file():
        with _made_whole(cameras, source.origin) as draft:
            yield from run_apart("solve", "Reading photos", source.origin, photos, draft)
    document = read_document(cameras)
    paired = yield from pair(frames_of(document, cameras), cameras, Finder(photos, cameras))
    paired.require_most(cameras)
    left_out = tuple(Skipped(*entry) for entry in document.get("left_out", {}).items())
    placed, tried = len(document["frames"]), document.get("tried", 0)
    note = f"Placed {placed} of {tried} {'frames' if is_video else 'photos'}."
    well = placed >= _WELL_PLACED * tried
    return Dataset(
        source,
        {"train": paired.views},
        paired.skipped + left_out,
        notes=(note,) if well else (),
        doubts=() if well else (f"{note} {ADVICE}",),
        solved=cameras,
    )


def _holds(folder: Path, cameras: Path) -> bool:
    frames = frames_of(read_document(cameras), cameras)
    return all((folder / (frame.file_path or "")).is_file() for frame in frames)


def _fingerprint(files: list[Path]) -> str:
    """It follows the files' contents, so a moved or copied capture is not solved again."""
    digest = hashlib.sha256(str(_RECIPE).encode())
    for path in files:
        digest.update(json.dumps([path.name, path.stat().st_size]).encode())
        with contextlib.suppress(OSError), path.open("rb") as file:  # the solver will name it
            digest.update(file.read(2**16))  # with its EXIF
            file.seek(path.stat().st_size // 2)
            digest.update(file.read(2**16))
    return digest.hexdigest()[:24]


@contextlib.contextmanager
def _made_whole(path: Path, capture: Path) -> Iterator[Path]:
    """A place to make `path` in, so that it appears complete or not at all. It is for `capture`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(dir=path.parent))
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache, {path.parent}: {error.strerror}. Check its permissions."
        ) from error
    try:
        yield scratch / path.name
        if not path.exists():  # or else another process has made it meanwhile
            replace_file(scratch / path.name, path)
    except OSError as error:
        raise ConelightError(
            f"Cannot solve {capture} in the cache, {path.parent}: {error.strerror or error}"
        ) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
