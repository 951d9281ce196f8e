"""Finding the file that a path means, though it was written on another machine."""

import contextlib
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from engine.data.decoding import SUFFIXES
from engine.errors import InputError

IMAGES = "images"
FEWEST_PHOTOS = 3
_AUXILIARY_DIRECTORY = re.compile(
    r"(?:(?:.*[\W_])?masks?|depths?|normals?|confidence|thumbnails?|sparse|dense)"
    r"(?:[\W_](?:\d+|maps?|images?|png))?"
    r"|images_\d+|runs|exports|screenshots|__MACOSX",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Found:
    path: Path
    shrunk: int = 1  # N, if it is from a folder such as `images_N` in place of `images`
    guessed: bool = False  # whether nothing of the stated folder's name was found


def entries(folder: Path) -> list[Path]:
    """What a folder holds, by name, without hidden files such as macOS's `._*`."""
    with contextlib.suppress(OSError, ValueError):
        return sorted((p for p in folder.iterdir() if p.name[0] != "."), key=lambda p: p.name)
    return []


def photos_in(folder: Path) -> list[Path]:
    """Return the directory's images, without the masks that lie beside them."""
    paths = [path for path in entries(folder) if path.suffix.lower() in SUFFIXES and path.is_file()]
    mask_stems = {stem for path in paths for stem in get_adjacent_mask_stems(path)}
    return [path for path in paths if fold_name(path.stem) not in mask_stems]


def list_images_recursively(directory: Path, max_depth: int = 2) -> list[Path]:
    """Return the images in `directory` and below it, apart from masks, depth maps and the like."""
    paths = photos_in(directory)
    for child in entries(directory) if max_depth else ():
        if is_image_directory(child):
            paths += list_images_recursively(child, max_depth - 1)
    return paths


def list_capture_images(directory: Path) -> list[Path]:
    """Return the images to solve: those in `directory`, or with too few, those one level below."""
    paths = photos_in(directory)
    return paths if len(paths) >= FEWEST_PHOTOS else list_images_recursively(directory, max_depth=1)


def is_image_directory(path: Path) -> bool:
    """Return whether `path` is a directory whose name does not mark it as holding other data."""
    return path.is_dir() and not _AUXILIARY_DIRECTORY.fullmatch(path.name)


def get_adjacent_mask_stems(image_path: Path) -> list[str]:
    """Return the folded stems that tools give to an image's mask. The first is instant-ngp's."""
    name, stem = fold_name(image_path.name), fold_name(image_path.stem)
    suffixed = (f"{base}{separator}mask" for base in (stem, name) for separator in "_.-")
    return [f"dynamic_mask_{stem}", name, *suffixed, f"mask_{stem}"]


def copies_of(folder: Path) -> list[Found]:
    """The folder and its smaller copies, `<name>_N`, that hold photos. The largest is first."""
    pattern = re.compile(re.escape(fold_name(folder.name)) + r"(?:_([1-9]\d?))?")
    matches = ((path, pattern.fullmatch(fold_name(path.name))) for path in entries(folder.parent))
    found = [Found(path, int(match[1] or 1)) for path, match in matches if match]
    return sorted((each for each in found if photos_in(each.path)), key=lambda each: each.shrunk)


class Finder:
    """Lists each folder once, so a lookup costs the same however many photos there are."""

    def __init__(self, root: Path, source: Path) -> None:
        """Paths are relative to `root`, and were stated in the file `source`."""
        self.root, self._source = root, source
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._folders: dict[PurePosixPath, Found | None] = {}
        self._claims: dict[Path, PurePosixPath] = {}  # the stated directory that found each file
        self._has_photos = functools.cache(lambda folder: bool(photos_in(folder)))
        self._index_subdirectories = functools.cache(_index_subdirectories)

    def find(self, stated: str, extension: str = "") -> Found | None:
        path = _parse_path(stated)
        if path.parent not in self._folders:
            self._folders[path.parent] = self._find_folder(path.parent)
        bare = path.stem if path.suffix.lower() in SUFFIXES else path.name
        # As stated; with any extension added; and as converted to another format.
        for names in (
            [f"{path.name}.{extension.lstrip('.')}"],
            [path.name],
            [path.name + suffix for suffix in SUFFIXES],
            [bare + suffix for suffix in SUFFIXES],
        ):
            if (folder := self._folders[path.parent]) is None:
                break
            files = [each for name in names for each in self.named(folder.path, name)]
            if file := self._only((each for each in files if each.is_file()), stated):
                return replace(folder, path=file)
        return self._find_in_subdirectory(path)

    def find_all(self, frames: Sequence[tuple[str, str]]) -> list[Found | None]:
        """Each stated path and extension. No photo serves frames that name different folders."""
        found = [(self.find(*frame), _parse_path(frame[0]).parent) for frame in frames]
        claimants = defaultdict(set)
        for each, directory in found:
            if each and each.guessed:
                claimants[each.path].add(directory)
            elif each:
                self._claims[each.path] = directory
        for path, directories in claimants.items():
            if len(directories) == 1:
                self._claims.setdefault(path, *directories)
        return [
            None if each and each.guessed and self._claims.get(each.path) != directory else each
            for each, directory in found
        ]

    def _find_in_subdirectory(self, stated: PurePosixPath) -> Found | None:
        """Return the only image of that name below the stated directory, if it was sorted there."""
        parent = stated.parent if stated.parent.parts else PurePosixPath(IMAGES)
        if stated.anchor or ".." in parent.parts or PureWindowsPath(stated).anchor:
            return None
        paths = self._index_subdirectories(self.root / parent).get(fold_name(stated.name), [])
        return Found(paths[0], guessed=True) if len(paths) == 1 else None

    def named(self, folder: Path, name: str) -> list[Path]:
        """The entry of that very name, or else those that differ only in case or in encoding."""
        if folder not in self._listings:
            listing = self._listings[folder] = defaultdict(list)
            with contextlib.suppress(OSError, ValueError):
                for path in sorted(folder.iterdir()):
                    listing[fold_name(path.name)].append(path)
        alike = self._listings[folder].get(fold_name(name), [])
        return [path for path in alike if path.name == name] or alike

    def _find_folder(self, stated: PurePosixPath) -> Found | None:
        """As stated, or else the longest end of the path that leads to photos from the root."""
        if self._has_photos(exact := self.root / stated):
            return Found(exact)
        for start in range(bool(stated.anchor), len(stated.parts)):
            if found := self._follow(stated.parts[start:]):
                return found
        # Its folder has another name here. One that is simply missing must not be taken for that.
        top = stated.parts[0] if stated.parts else ""
        foreign = PureWindowsPath(stated).anchor or not self.named(self.root, top)
        if not stated.parts or (foreign and len(stated.parts) > 1):
            found = self._follow(()) or self._follow((IMAGES,))
            return found and replace(found, guessed=bool(stated.parts))
        # The images may have been flattened beside the pose file.
        found = self._follow(()) if foreign else None
        return found and replace(found, guessed=True)

    def _follow(self, parts: tuple[str, ...]) -> Found | None:
        folder, shrunk = self.root, 1
        for index, part in enumerate(parts):
            place = folder / part if part == ".." else self._only(self.named(folder, part), part)
            last = index == len(parts) - 1
            if place is None or (last and not self._has_photos(place)):
                copies = self._smaller(folder, part, last)
                if not copies:
                    return None
                place, shrunk = copies[0].path, copies[0].shrunk
            folder = place
        return Found(folder, shrunk) if self._has_photos(folder) else None

    def _smaller(self, folder: Path, name: str, last: bool) -> list[Found]:
        sizes = [Found(path, n) for n in range(2, 65) for path in self.named(folder, f"{name}_{n}")]
        # Unless it is the last, its photos are in folders of their own, as a rig's are.
        return [each for each in sizes if not last or self._has_photos(each.path)]

    def _only(self, paths: Iterable[Path], stated: str) -> Path | None:
        first, second, *_ = (*paths, None, None)
        if first is not None and second is not None:
            raise InputError(
                f"{self._source}: '{stated}' could mean {first.name} or {second.name}. State each "
                "name in full, with its extension and letter case, or remove one of the two."
            )
        return first


def _parse_path(stated: str) -> PurePosixPath:
    return PurePosixPath(stated.strip().replace("\\", "/"))


def _index_subdirectories(directory: Path) -> dict[str, list[Path]]:
    """Return the images below `directory`, by folded name and by folded stem."""
    index = defaultdict(list)
    for path in list_images_recursively(directory):
        if path.parent != directory:
            for key in (path.name, path.stem):
                index[fold_name(key)].append(path)
    return index


def fold_name(name: str) -> str:
    """Return a form that is equal for names that differ only in case or Unicode normalisation."""
    return unicodedata.normalize("NFC", name).casefold()
