"""Keeping the view, the lights, the path and the crop box in the run's folder."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from app.window.view import BACKDROPS, MAX_CONE, ViewStore
from engine import keepsakes, runs
from engine.data.documents import parse_versioned, read_json, write_json
from engine.errors import ConelightError, InputError
from engine.geometry.orbit import Orbit
from engine.lighting.rigs import read_rig, write_rig
from engine.lighting.staging import Visibility
from engine.paths.files import read_path, write_path
from engine.rendering.tone import Tone
from engine.status import Notice, RunStatus

_SECONDS = 2.0  # between writes
_Share = Annotated[float, Field(ge=0, le=1)]
_OF_STAGING = {"tint", "roughness", "visibility", "bounce", "sky_behind"}


class _SavedView(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: Literal[1] = 1
    orbit: Orbit
    scale: Literal[1, 2, 4, 8]
    cone: float = Field(ge=0)
    divide: bool
    buffer: str
    backdrop: str
    tone: Tone
    flying: bool
    handles: bool
    timeline: bool
    cropping: bool
    tint: tuple[_Share, _Share, _Share]
    roughness: float = Field(gt=0)
    visibility: Visibility | None
    bounce: bool
    sky_behind: bool
    tab: str | None = None

    @field_validator("orbit")
    @classmethod
    def _check(cls, orbit: Orbit) -> Orbit:
        if not (orbit.distance > 0 and 0 < orbit.field_of_view < 180 and any(orbit.up)):
            raise ValueError("it is not a camera's")
        return orbit


_OF_VIEW = set(_SavedView.model_fields) - _OF_STAGING - {"format_version", "tab"}


class Memory:
    """A file is written only when its part has changed, and never if it could not be read."""

    def __init__(
        self, store: ViewStore, run: RunStatus, notify: Callable[[Notice], object]
    ) -> None:
        self.tab: str | None = None  # of the sidebar
        self._store, self._buffers, self._notify = store, run.buffers, notify
        self._folder, self._due = run.folder, 0.0
        self._run_id = run.record.run_id
        self._unreadable: set[str] = set()
        self._warned = False
        for name in keepsakes.FILES:
            try:
                if (run.folder / name).exists():
                    self._read(name)
            except InputError as error:
                self._unreadable.add(name)
                notify(Notice(f"{error} Until then, changes to it are not kept.", "warning"))
        self._written = self._parts()

    def keep(self, folder: Path, now: bool = False) -> None:
        """Call this often. The run may have been saved under another name."""
        if folder != self._folder:
            self._folder, self._written = folder, {}
        if not (now or time.monotonic() > self._due):
            return
        self._due = time.monotonic() + _SECONDS
        for name, part in self._parts().items():
            if (name, part) in self._written.items() or name in self._unreadable:
                continue
            if runs.holds_other_run(folder, self._run_id):
                return
            try:
                self._write(name)
                self._written = self._written | {name: part}
            except (ConelightError, OSError) as error:
                # Just looking at a run that cannot be written to is no cause for alarm.
                if name != keepsakes.VIEW_FILE and not self._warned:
                    self._warned = True
                    self._notify(Notice(f"{error} File, Save as keeps your changes.", "warning"))

    def _parts(self) -> dict[str, object]:
        view = self._store.view
        return {
            keepsakes.CROP_FILE: view.crop,
            keepsakes.PATH_FILE: self._store.path.path,
            keepsakes.LIGHTS_FILE: view.staging.lights,
            keepsakes.VIEW_FILE: self._saved_view(),
        }

    def _saved_view(self) -> _SavedView:
        view = self._store.view
        staged = {name: getattr(view.staging, name) for name in _OF_STAGING}
        return _SavedView(
            tab=self.tab, **{name: getattr(view, name) for name in _OF_VIEW}, **staged
        )

    def _read(self, name: str) -> None:
        store, file = self._store, self._folder / name
        if name == keepsakes.CROP_FILE:
            store.change(crop=keepsakes.read_crop(self._folder))
        elif name == keepsakes.PATH_FILE:
            store.path.take(read_path(file, store.scene, None), undoable=False)
        elif name == keepsakes.VIEW_FILE:
            saved = parse_versioned(read_json(file), file, _SavedView, 1)
            known = saved.buffer in self._buffers and saved.backdrop in BACKDROPS
            names = _OF_VIEW if known else _OF_VIEW - {"buffer", "backdrop"}
            store.change(**{name: getattr(saved, name) for name in names})
            store.change(cone=min(saved.cone, MAX_CONE))
            if store.rig is not None:
                store.rig.stage(**{name: getattr(saved, name) for name in _OF_STAGING})
            self.tab = saved.tab
        elif store.rig is not None:
            store.rig.stage(lights=read_rig(file))

    def _write(self, name: str) -> None:
        store, file = self._store, self._folder / name
        if name == keepsakes.CROP_FILE:
            keepsakes.write_crop(self._folder, store.view.crop)
        elif name == keepsakes.VIEW_FILE:
            write_json(file, self._saved_view().model_dump(mode="json"), replace=True)
        elif name == keepsakes.LIGHTS_FILE:
            if store.rig is not None:
                write_rig(file, store.rig.lights, replace=True)
        elif store.path.path.keyframes:
            write_path(file, store.path.path, replace=True)
        else:
            file.unlink(missing_ok=True)
