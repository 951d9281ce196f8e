"""Reading and writing lists of lights."""

import json
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from engine.data.documents import read_json
from engine.errors import InputError, first_problem
from engine.folders import drafted
from engine.lighting import maps
from engine.lighting.lights import MAX_LIGHTS, Light, MapLight, Rig

_LIGHT: TypeAdapter[Light] = TypeAdapter(Light)


def parse_rig(entries: object, folder: Path) -> Rig:
    """Maps are looked for from `folder`. Raises ValueError, which names the light and its fault."""
    if not isinstance(entries, list):
        raise ValueError("the lights are not a list")
    if len(entries) > MAX_LIGHTS:
        raise ValueError(f"there are {len(entries)} lights, over the limit of {MAX_LIGHTS}")
    lights = []
    for index, entry in enumerate(entries):
        try:
            lights.append(_parse_light(entry, folder))
        except ValidationError as error:
            raise ValueError(f"light {index}: {first_problem(error)}") from error
        except ValueError as error:
            raise ValueError(f"light {index}: {error}") from error
    return tuple(lights)


def read_rig(path: Path) -> Rig:
    """A list of lights, alone or under "lights"."""
    document = read_json(path)
    entries = document.get("lights") if isinstance(document, dict) else document
    try:
        return parse_rig(entries, path.parent)
    except ValueError as error:
        raise InputError(f"{path}: {error}. Fix it, or give another rig.") from error


def rig_entries(rig: Rig, folder: Path) -> list[dict[str, Any]]:
    """For a file in `folder`. A map at or below it is named from there."""
    folder, entries = folder.resolve(), []
    for light in rig:
        entry = light.model_dump(mode="json", exclude_none=True)
        if isinstance(light, MapLight) and (file := light.file_path):
            near = file.is_relative_to(folder)
            entry["file_path"] = (file.relative_to(folder) if near else file).as_posix()
        entries.append(entry)
    return entries


def write_rig(path: Path, rig: Rig, replace: bool = False) -> None:
    lines = (f" {json.dumps(entry)}" for entry in rig_entries(rig, path.parent))
    with drafted(path, replace) as draft:
        draft.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")


def _parse_light(entry: object, folder: Path) -> Light:
    if isinstance(entry, dict):
        entry = dict(entry)
        if isinstance(kind := entry.get("type"), str):
            entry["type"] = kind.strip().lower()
        if isinstance(name := entry.get("file_path"), str):
            entry["file_path"] = (folder / name.strip().replace("\\", "/")).resolve()
    light = _LIGHT.validate_python(entry)
    return maps.checked(light) if isinstance(light, MapLight) else light
