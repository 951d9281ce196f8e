"""Keeps the tools in step with the view: loupe, probe, cameras, handles, crop and orbit."""

import time

from app.window.crop_box import CropBox
from app.window.display import Display
from app.window.handles import Handles
from app.window.loupe import Loupe
from app.window.markers import Markers
from app.window.panels.cone import ConeCard
from app.window.panels.crop import CropCard
from app.window.panels.spheres import SpheresCard
from app.window.theme import Theme
from app.window.view import ViewStore
from app.window.viewport import Viewport
from engine.data.dataset import Dataset
from engine.status import Status
from engine.worker import Worker

_LEAST_TURN_SECONDS = 1 / 24


class Tools:
    def __init__(
        self,
        store: ViewStore,
        viewport: Viewport,
        display: Display,
        loupe: Loupe,
        worker: Worker,
        theme: Theme,
    ) -> None:
        self._store, self._viewport, self._display, self._worker = store, viewport, display, worker
        self.markers = Markers(viewport.window)
        self._loupe = loupe
        self.crop_box, self._crop = CropBox(viewport.window, store), CropCard(store, theme)
        self._cone, self._spheres = ConeCard(store, theme), SpheresCard(store, theme)
        self.handles = Handles(viewport.window, store.rig, store.scene) if store.rig else None
        self._dataset: Dataset | None = None
        self._turned_at = 0.0

    @property
    def settling(self) -> bool:
        """Whether the loupe needs another frame to reach the screen."""
        return self._loupe.picture.settling

    @property
    def awaiting(self) -> bool:
        """Whether a probe's answer or an orbit's next frame is about to come."""
        view, probed = self._store.view, self._worker.probed
        probe = view.probe_request(*self._viewport.size)
        return view.turn is not None or bool(probe and (not probed or probed.request != probe))

    def sync(self, status: Status, dragging: bool) -> None:
        """Call this before every frame."""
        if status.run and (dataset := status.run.dataset) and dataset is not self._dataset:
            self._load(dataset)
        self._turn()
        view, viewport = self._store.view, self._viewport
        viewport.hint(view.flying, bool(self.handles and self.handles.handles))
        looking = view.loupe and viewport.hovered and not dragging
        self._display.arrange(view.divider, viewport.pointer if looking else None)
        self._loupe.show(self._display.loupe if looking else None, viewport.pointer, viewport.size)

        shown = viewport.picture.canvas
        pointer = viewport.pointer if viewport.hovered else None
        self.markers.show_cameras(shown.camera if shown and view.cameras else None)
        self.crop_box.show(shown.camera if shown else None, pointer)
        self._crop.sync(viewport.size, viewport.labels_bottom)
        if self.handles is not None:
            self.handles.show(shown if view.handles else None, pointer)
        self._sync_probe(status)

    def _sync_probe(self, status: Status) -> None:
        view, viewport = self._store.view, self._viewport
        probe = view.probe_request(*viewport.size)
        self._worker.probe(probe, status.run.serial if status.run else None)
        self.markers.show_probe(probe)
        probed = self._worker.probed if probe else None
        lit = probed is not None and probed.request.light
        self._cone.sync(None if lit else probed, viewport.size)
        self._spheres.sync(probed if lit else None, viewport.size)

    def _load(self, dataset: Dataset) -> None:
        splits = {"train": dataset.splits["train"], **dataset.splits}
        photos = self._store.photos = [
            view.upright() for views in splits.values() for view in views
        ]
        self._dataset = dataset
        self.markers.load(dataset, [photo.camera for photo in photos], self._store.scene.distance)

    def _turn(self) -> None:
        """The automatic orbit moves on only when its last frame has been drawn."""
        view, frame, now = self._store.view, self._worker.frame, time.perf_counter()
        if view.turn is None or frame is None or now < self._turned_at + _LEAST_TURN_SECONDS:
            return
        if frame.request == view.request(*self._viewport.size):
            self._turned_at = now
            self._store.turn_on()
