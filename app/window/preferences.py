"""What the window remembers for this user, whatever run it shows."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import platformdirs
from pydantic import BaseModel, Field

from engine.data.documents import read_json, write_json
from engine.errors import InputError

_MOST_RECENT = 10
_Side = Annotated[int, Field(ge=100, le=2**15)]


class Preferences(BaseModel):
    place: tuple[int, int] = (0, 0)
    size: tuple[_Side, _Side] | None = None
    ui_scale: float | None = Field(default=None, ge=0.5, le=4)  # None follows the desktop
    recent: tuple[str, ...] = ()  # runs and datasets, newest first


def read_preferences() -> Preferences:
    """They are not worth refusing to start for."""
    try:
        return Preferences.model_validate(read_json(_file()))
    except (InputError, ValueError):
        return Preferences()


def change_preferences(**changes: Any) -> None:
    """On top of the file as it is now, since another window may have written it."""
    with contextlib.suppress(InputError, OSError):
        _file().parent.mkdir(parents=True, exist_ok=True)
        write_json(_file(), read_preferences().model_dump() | changes, replace=True)


def note_recent(*paths: Path) -> None:
    newest = [*(str(path.resolve()) for path in paths), *read_preferences().recent]
    change_preferences(recent=list(dict.fromkeys(newest))[:_MOST_RECENT])


def _file() -> Path:
    return platformdirs.user_config_path("conelight", appauthor=False) / "preferences.json"
