"""The dialogs that take results away."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import dearpygui.dearpygui as dpg

from app.window.launch import own_folder
from app.window.panels.path_prompt import PathPrompt
from app.window.scaling import px
from app.window.view import ViewStore
from app.window.widgets import labelled
from engine.data.dataset import Dataset
from engine.errors import InputError
from engine.export import errands
from engine.export.environments import write_environment
from engine.export.mesh import USUAL_TRIANGLES, MeshOutput
from engine.export.views import Output, along, check_size
from engine.folders import free_name
from engine.paths.files import read_path, write_path
from engine.paths.nerfstudio import NORMALISED
from engine.paths.path import LEAST_FPS, MOST_FPS
from engine.rendering.views import ViewRequest
from engine.status import Notice, RunStatus
from engine.worker import Worker

_FIELD = px(160)
_FRAMES = ("PNG", "PNG, transparent", "EXR")


class Exports:
    def __init__(
        self,
        store: ViewStore,
        worker: Worker,
        prompt: PathPrompt,
        screen: Callable[[], tuple[int, int]],
        notify: Callable[[Notice], object],
    ) -> None:
        self._store, self._worker, self._prompt = store, worker, prompt
        self._screen, self._notify = screen, notify

    def screenshot(self) -> None:
        view = self._store.view
        request, folder = view.request(*self._screen()), own_folder(self._run, "screenshots")
        divider = round(view.divider * request.camera.width)
        self._worker.export(errands.screenshot(request, self._worker.frame, folder, divider))

    def ask_still(self) -> None:
        def add_fields() -> None:
            width, height = self._screen()
            _add_size((2 * width, 2 * height))
            with labelled(""):
                dpg.add_checkbox(tag="export transparent", label="Transparent background")

        def accept(file: Path) -> None:
            view = self._store.view
            request = replace(view.request(*self._screen()), scale=view.scale)
            request = replace(request, camera=request.camera.reframed(*_size()))
            output = Output(
                file, transparent=dpg.get_value("export transparent"), divider=view.divider
            )
            if output.suffix not in (".png", ".exr"):
                raise InputError("End its name in .png or .exr.")
            self._render([request], output)

        question = "A new .png or .exr file, for this view and buffer:"
        self._prompt.ask(question, "Render", accept, self._offer(".png"), add_fields)

    def ask_video(self) -> None:
        editor = self._store.path

        def add_fields() -> None:
            _add_size(editor.path.size)
            with labelled("Frames/s"):
                dpg.add_input_float(
                    tag="export fps",
                    default_value=editor.path.fps,
                    step=0,
                    format="%g",
                    width=_FIELD,
                )
            with labelled("In a folder"):
                dpg.add_combo(_FRAMES, tag="export frames", default_value=_FRAMES[0], width=_FIELD)

        def accept(file: Path) -> None:
            if not LEAST_FPS <= (fps := round(dpg.get_value("export fps"), 4)) <= MOST_FPS:
                raise InputError(f"Give from {LEAST_FPS} to {MOST_FPS:,} frames a second.")
            view, path = self._store.view, replace(editor.path, size=_size(), fps=fps)
            kind = None if Output(file).suffix else _FRAMES.index(dpg.get_value("export frames"))
            output = Output(file, kind == 2, kind == 1, fps, view.divider)
            self._render(along(path, replace(view.request(*path.size), scale=view.scale)), output)
            editor.take(path, undoable=False)

        if not editor.path.keyframes:
            editor.use_preset("turntable")
        elif not editor.path.seconds:
            raise InputError("The path has only one keyframe. Add another, or choose a preset.")
        self._store.change(timeline=True)
        question = "A new .mp4 file, or a new folder for frames, of the path on the timeline:"
        self._prompt.ask(question, "Render", accept, self._offer(".mp4"), add_fields)

    def ask_mesh(self) -> None:
        def add_fields() -> None:
            with labelled("Triangles"):
                dpg.add_input_int(
                    tag="export triangles", default_value=USUAL_TRIANGLES, step=0, width=_FIELD
                )
            with labelled("Resolution"):
                dpg.add_combo(
                    ("Automatic", "64", "128", "256", "384", "512"),
                    tag="export resolution",
                    default_value="Automatic",
                    width=_FIELD,
                )

        def accept(file: Path) -> None:
            cells = dpg.get_value("export resolution")
            output = MeshOutput(
                file, dpg.get_value("export triangles"), int(cells) if cells.isdigit() else None
            )
            output.check()
            self._worker.export(errands.mesh(self._store.view.crop, output))

        question = "A new .glb, .ply or .obj file, for what is inside the crop box:"
        self._prompt.ask(question, "Export", accept, self._offer(".glb"), add_fields)

    def ask_environment(self) -> None:
        def accept(file: Path) -> None:
            write_environment(file, self._run.environment, self._store.scene)
            self._notify(Notice(f"Saved {file}.", "info"))

        question = "A new .hdr or .exr file, for the light that was recovered from the photos:"
        self._prompt.ask(question, "Save", accept, self._offer(".hdr"))

    def ask_to_save_path(self) -> None:
        def accept(file: Path) -> None:
            write_path(file, self._store.path.path)
            self._notify(Notice(f"Saved {file}.", "info"))

        self._prompt.ask("A new file for the camera path:", "Save", accept, self._offer(".json"))

    def ask_to_load_path(self) -> None:
        normalised = self._run.record.dataset_format in NORMALISED

        def add_fields() -> None:
            label = "A nerfstudio path is in that program's own coordinates"
            dpg.add_checkbox(
                tag="path normalised", label=label, default_value=normalised, show=normalised
            )

        def accept(file: Path) -> None:
            dataset = self._dataset if dpg.get_value("path normalised") else None
            path = read_path(file, self._store.scene, dataset)
            self._store.path.take(path, 0)
            self._store.path.go_to(0)
            self._store.change(timeline=True, crop=path.crop or self._store.view.crop)

        self._prompt.ask("A camera path, ours or nerfstudio's:", "Load", accept, "", add_fields)

    @property
    def _run(self) -> RunStatus:
        run = self._worker.status.run
        assert run is not None
        return run

    def _dataset(self) -> Dataset:
        if (dataset := self._run.dataset) is None:
            raise InputError(
                "nerfstudio's coordinates follow from the dataset, which is not at hand."
            )
        return dataset

    def _offer(self, suffix: str) -> str:
        return str(
            free_name(own_folder(self._run, "exports"), self._run.folder.resolve().name, suffix)
        )

    def _render(self, requests: list[ViewRequest], output: Output) -> None:
        output = replace(output, supersample=self._run.record.training.supersample)
        output.check(requests)
        self._worker.export(errands.views(requests, output))


def _add_size(size: tuple[int, int]) -> None:
    with labelled("Size"):
        dpg.add_input_intx(tag="export size", size=2, default_value=size, width=_FIELD)


def _size() -> tuple[int, int]:
    width, height = dpg.get_value("export size")[:2]
    check_size(width, height)
    return width, height
