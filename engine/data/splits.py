"""Datasets of transforms files: Blender's, with one for each split, and those with one for all."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from engine.data.dataset import Dataset, Skipped, View
from engine.data.finding import Finder, entries
from engine.data.formats import CONDITIONS, Source
from engine.data.pairing import Paired, pair
from engine.data.transforms import frames_of, read_document
from engine.errors import InputError
from engine.jobs import Job

_LISTS = ("train", "val", "test")


def read_transforms(source: Source) -> Job[Dataset]:
    path = source.origin
    document, finder = read_document(path), Finder(path.parent, path)
    paired = yield from pair(frames_of(document, path), path, finder)
    paired.require_most(path)
    splits = _by_lists(document, paired, path, finder)
    skipped, doubts = list(paired.skipped), list(paired.doubts)
    for name, other in _other_files(source):
        try:
            frames = frames_of(read_document(other), other)
            own = finder if other.parent == path.parent else Finder(other.parent, other)
            paired = yield from pair(frames, other, own)
        except InputError as error:
            if name == "test":
                raise
            # Others may be anything: a camera path, an old copy.
            skipped.append(Skipped(other.name, str(error)))
            continue
        if paired.views:
            splits.setdefault(name, paired.views)
        skipped += paired.skipped
    others = {view.photo for name in ("val", "test") for view in splits.get(name, ())}
    rest = tuple(view for view in splits["train"] if view.photo not in others)
    if rest and source.format == "transforms":  # its one file lists every photo
        splits["train"] = rest
    elif len(rest) < len(splits["train"]):
        doubts.append("Some held-out photos are also training photos, so their scores flatter.")
    doubts += [
        f"None of the {name}_filenames in {path.name} is a usable frame."
        for name in _LISTS
        if document.get(f"{name}_filenames") and name not in splits
    ]
    times = (frame.get("time") for frame in document["frames"])
    if len({time for time in times if isinstance(time, int | float)}) > 1:
        doubts.append(
            f"The frames in {path.name} have a time, but the models assume a still scene."
        )
    point_cloud = document.get("ply_file_path")
    return Dataset(
        source,
        splits,
        tuple(dict.fromkeys(skipped)),
        doubts=tuple(doubts),
        point_cloud=path.parent / str(point_cloud).replace("\\", "/") if point_cloud else None,
        orientation_override=str(document.get("orientation_override", "up")),
    )


def _by_lists(
    document: dict[str, Any], paired: Paired, path: Path, finder: Finder
) -> dict[str, tuple[View, ...]]:
    """nerfstudio's `train_filenames` and the like. With no such list, the rest are to train on."""
    splits = {}
    for name in _LISTS:
        key = f"{name}_filenames"
        if (listed := document.get(key)) is None:
            continue
        if not (isinstance(listed, list) and all(isinstance(each, str) for each in listed)):
            raise InputError(f"{path}: {key} is not a list of paths. Fix or remove it.")
        photos = {found.path for each in listed if (found := finder.find(each))}
        splits[name] = tuple(view for view in paired.views if view.photo in photos)
    taken = {view.photo for views in splits.values() for view in views}
    rest = tuple(view for view in paired.views if view.photo not in taken)
    splits = {"train": rest} | splits
    if not splits["train"]:
        raise InputError(f"{path}: its lists leave no photo to train on. Fix train_filenames.")
    return {name: views for name, views in splits.items() if views}


def _other_files(source: Source) -> Iterator[tuple[str, Path]]:
    places = [source.folder]
    if (own := source.folder.resolve()).match(CONDITIONS):
        # NeRV's training conditions share the test views beside them.
        places += [own.parent, own.parent / "test"]
    files = (path for place in places[::-1] for path in entries(place))
    found = {path.name.lower(): path for path in files}
    # Beside `transform_train.json` or `train.json`, the other splits are named in the same way.
    own_name = source.origin.name.lower()
    prefix = (
        own_name.removesuffix("train.json") if own_name.endswith("train.json") else "transforms_"
    )
    for file, path in sorted(found.items()):
        if not (file.startswith(prefix) and file.endswith(".json")):
            continue
        name = file.removeprefix(prefix).removesuffix(".json")
        wanted = source.format == "blender" or name in _LISTS
        if wanted and name != "train" and path != source.origin:
            yield name, path
