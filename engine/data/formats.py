"""Telling what kind of dataset a folder or a file is."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from engine.data.decoding import FORMAT_NAMES, SUFFIXES
from engine.data.finding import (
    FEWEST_PHOTOS,
    IMAGES,
    copies_of,
    entries,
    is_image_directory,
    list_images_recursively,
    photos_in,
)
from engine.errors import InputError

Format = Literal[
    "blender",
    "transforms",
    "colmap",
    "llff",
    "metashape",
    "realitycapture",
    "polycam",
    "photos",
    "video",
]

TRAIN_FILE = "transforms_train.json"
CONDITIONS = "train_*"  # NeRV keeps a folder for each way that it lit a scene
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".mkv", ".avi", ".webm", ".mts")
_PHOTO_FOLDERS = re.compile(r"(images|input|train|val|test)(_\w+)?", re.IGNORECASE)
_LLFF_FILE = "poses_bounds.npy"
_IMAGE_LINE = re.compile(rb"\s*\d+(\s+\S+){8}\s+[-+.\deE\s]*+\S")
_SNIFFED_BYTES = 2**16
_MIN_IMAGE_RECORD_BYTES = 73  # in COLMAP's images.bin
# The formats whose files may have any name: their suffix, and what the start of one contains.
_SIGNATURES: dict[Format, tuple[str, tuple[bytes, ...]]] = {
    "transforms": (".json", (b'"frames"', b'"transform_matrix', b'"file_path"')),
    "metashape": (".xml", (b"<chunk", b"<sensors")),
    "realitycapture": (".csv", (b"name", b"pitch", b"roll", b"k1")),
}


@dataclass(frozen=True, slots=True)
class Source:
    format: Format
    folder: Path  # the user's, which is never written to
    origin: Path  # the file or folder of its poses; with none, of its photos, or the video
    notes: tuple[str, ...] = field(default=(), compare=False)  # on how it was chosen

    @property
    def has_poses(self) -> bool:
        return self.format not in ("photos", "video")

    @property
    def whole(self) -> Path:
        """All that a user would call the dataset."""
        folder = self.folder.resolve()
        if self.format == "video":
            return self.origin.resolve()
        return folder.parent if folder.name == IMAGES else folder

    @property
    def name(self) -> str:
        return self.whole.stem if self.format == "video" else self.whole.name

    @property
    def address(self) -> Path:
        """What to give, to come back to this: its folder, unless that would mean another."""
        with contextlib.suppress(InputError):  # the directory is ambiguous
            if self.format != "video" and next(_sources_of_folder(self.folder), None) == self:
                return self.folder.resolve()
        return self.origin.resolve()


def detect(path: Path, known: Format | None = None) -> Source:
    """A `known` format holds, whatever else has come into the folder."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder of a dataset or a run.")
    found = _sources_of_file(path) if path.is_file() else _sources_of_folder(path)
    if known in ("photos", "video") and path.is_dir():
        found = _unposed_in(path)
    if source := next((each for each in found if known in (None, each.format)), None):
        return source
    if path.suffix.lower() == ".zip":
        raise InputError(f"{path} is an archive. Unpack it, and give the directory.")
    if known is not None:
        raise InputError(f"{path} no longer holds a dataset of the format '{known}'. Put it back.")
    raise InputError(
        f"{path} is neither a dataset nor a run. Give a video, or a folder with transforms.json, "
        f"{TRAIN_FILE}, a COLMAP model in sparse, {_LLFF_FILE}, Metashape's XML, "
        f"RealityCapture's CSV, Polycam's keyframes or at least {FEWEST_PHOTOS} photos "
        f"({FORMAT_NAMES})."
    )


def list_sibling_models(source: Source) -> list[Source]:
    """Return the other numbered COLMAP models beside this one."""
    if source.format != "colmap" or not source.origin.name.isdecimal():
        return []
    models = _list_models(source.origin.parent)
    return [Source("colmap", source.folder, model) for model in models if model != source.origin]


def _sources_of_file(path: Path) -> Iterator[Source]:
    folder, suffix = path.parent, path.suffix.lower()
    if suffix in VIDEO_SUFFIXES:
        yield Source("video", folder, path)
    elif suffix == ".json" and folder.parent.name == "keyframes":
        yield from _posed_in(folder.parent.parent)
    elif suffix == ".json" and not _is_split(path):
        yield Source("transforms", folder, path)
    elif suffix in (".xml", ".csv"):
        if kind := _sniff_format(path):
            yield Source(kind, folder, path)
    elif path.name.lower() == _LLFF_FILE:
        yield Source("llff", folder, path)
    elif suffix in SUFFIXES:
        # Of a dataset above, if it is in one of the folders that those keep their photos in.
        for holder in (folder, _above(folder)):
            if _PHOTO_FOLDERS.fullmatch(holder.resolve().name):
                yield from _posed_in(_above(holder))
        yield from _sources_of_folder(folder)
    elif suffix in (".json", ".bin", ".txt", ".db", ".ini", ".ply"):
        yield from (each for each in _sources_of_folder(folder) if each.has_poses)


def _sources_of_folder(folder: Path) -> Iterator[Source]:
    """In order of preference."""
    if folder.name == "keyframes":
        yield from _posed_in(folder.parent)
    if models := _list_models(folder):
        # Its photos are in the nearest folder above that has any.
        above = [folder, _above(folder), _above(_above(folder)), _above(_above(_above(folder)))]
        roots = (each for each in above if _photo_folder(each) or _named(each, IMAGES))
        yield _choose_model(next(roots, folder), models)
    yield from _posed_in(folder)
    yield from _unposed_in(folder)


def _unposed_in(folder: Path) -> Iterator[Source]:
    videos = [path for path in entries(folder) if path.suffix.lower() in VIDEO_SUFFIXES]
    photos = _photo_folder(folder)
    # A subdirectory of images beside a video may hold anything, such as renders.
    if photos and not (videos and photos == folder and len(photos_in(folder)) < FEWEST_PHOTOS):
        yield Source("photos", folder, photos)
    if videos:
        yield Source("video", folder, _only(folder, videos, "videos", "Give one's file."))


def _posed_in(folder: Path) -> Iterator[Source]:
    if file := _named(folder, TRAIN_FILE):
        yield Source("blender", folder, file)
    if file := _named(folder, "transforms.json"):
        yield Source("transforms", folder, file)
    for parent in (folder, _named(folder, "colmap")):
        if parent and (sparse := _named(parent, "sparse")) and (models := _list_models(sparse)):
            yield _choose_model(folder, models)
    if file := _named(folder, _LLFF_FILE):
        yield Source("llff", folder, file)
    if conditions := sorted(folder.glob(f"{CONDITIONS}/{TRAIN_FILE}")):
        file = _only(folder, conditions, "training sets", "Give one's folder.")
        yield Source("blender", file.parent, file)
    for prefix in ("corrected_", ""):
        cameras = folder / f"keyframes/{prefix}cameras"
        if entries(cameras) and entries(cameras.with_name(f"{prefix}images")):
            yield Source("polycam", folder, cameras)
    kinds = {path: kind for path in entries(folder) if (kind := _sniff_format(path))}
    # Of a set of splits, the training one leads to the others.
    if files := [path for path in kinds if path.name.lower().endswith("train.json")] or [*kinds]:
        if _named(folder, TRAIN_FILE) or _named(folder, "transforms.json"):
            return
        file = _only(folder, files, "pose files", "Give one's file.")
        yield Source(kinds[file], folder, file, (f"The poses are read from {file.name}.",))


def _sniff_format(path: Path) -> Format | None:
    for kind, (suffix, signatures) in _SIGNATURES.items():
        if path.suffix.lower() == suffix:
            with contextlib.suppress(OSError), path.open("rb") as file:
                # Without its zero bytes, UTF-16 matches too.
                start = file.read(_SNIFFED_BYTES).replace(b"\0", b"").lower()
                return kind if all(each in start for each in signatures) else None
    return None


def _photo_folder(folder: Path) -> Path | None:
    places = [*(copy.path for copy in copies_of(folder / IMAGES)), folder, folder / "input"]
    if found := next((each for each in places if len(photos_in(each)) >= FEWEST_PHOTOS), None):
        return found
    # Or in a directory for each camera or session, unless those are datasets of their own.
    for parent in (folder / IMAGES, folder / "input", folder):
        children = [child for child in entries(parent) if is_image_directory(child)]
        if any(_is_dataset_root(child) for child in children):
            continue
        if len(list_images_recursively(parent, max_depth=1)) >= FEWEST_PHOTOS:
            return parent
    return None


def _is_dataset_root(directory: Path) -> bool:
    names = {path.name.lower() for path in entries(directory)}
    markers = {IMAGES, "sparse", "run.json", "transforms.json", TRAIN_FILE, _LLFF_FILE}
    return not markers.isdisjoint(names)


def _list_models(folder: Path) -> list[Path]:
    """Return its numbered COLMAP models in order, or else itself if it is one."""
    numbered = sorted((p for p in entries(folder) if p.name.isdecimal()), key=lambda p: int(p.name))

    def is_model(directory: Path) -> bool:
        return any((directory / f"cameras{suffix}").is_file() for suffix in (".bin", ".txt"))

    return list(filter(is_model, numbered)) or list(filter(is_model, [folder]))


def _choose_model(folder: Path, models: list[Path]) -> Source:
    """Return the first of the models that have the most registered images."""
    if len(models) == 1:
        return Source("colmap", folder, models[0])
    counts = {model: _count_model_images(model) for model in models}
    largest = max(models, key=counts.__getitem__)
    listing = ", ".join(f"{model.parent.name}/{model.name} has {counts[model]}" for model in models)
    note = f"Using the COLMAP model with the most images, {largest}: {listing}."
    return Source("colmap", folder, largest, (note,))


def _count_model_images(model: Path) -> int:
    with contextlib.suppress(OSError):
        if (model / "cameras.bin").is_file():
            with (model / "images.bin").open("rb") as file:
                count = int.from_bytes(file.read(8), "little")
                return count if count * _MIN_IMAGE_RECORD_BYTES <= file.seek(0, os.SEEK_END) else 0
        with (model / "images.txt").open("rb") as file:
            # An image's line has nine numbers and a name. The line of its points has only numbers.
            return sum(bool(_IMAGE_LINE.match(line)) for line in file)
    return 0


def _is_split(path: Path) -> bool:
    name, folder = path.name.lower(), path.parent
    beside_one = name in ("transforms_test.json", "transforms_val.json")
    if beside_one and _named(folder, "transforms.json"):
        return True
    return name.startswith("transforms_") and _named(folder, TRAIN_FILE) is not None


def _named(folder: Path, name: str) -> Path | None:
    """In any letter case."""
    alike = (path for path in entries(folder) if path.name.lower() == name)
    return folder / name if (folder / name).exists() else next(alike, None)


def _above(folder: Path) -> Path:
    return folder.parent if folder.name not in ("", "..") else folder.resolve().parent


def _only(folder: Path, paths: list[Path], kind: str, remedy: str) -> Path:
    if len(paths) > 1:
        names = ", ".join(path.relative_to(folder).parts[0] for path in paths)
        raise InputError(f"{folder} holds several {kind}: {names}. {remedy}")
    return paths[0]
