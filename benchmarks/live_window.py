"""Open the real window on a dataset, drive it with xdotool, and print what it achieved as JSON.

`benchmarks.targets` runs this in a fresh process, under Xvfb, and gives it the launch time.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from dataclasses import replace
from statistics import median_low
from typing import Any

import dearpygui.dearpygui as dpg
from PIL import ImageGrab

from app.arguments import parse
from app.commands.view import prepare
from app.window.desktop import Desktop, connect_to_desktop
from app.window.launch import Launch
from app.window.widgets import SIDEBAR_WIDTH
from app.window.window import Window
from engine.devices import choose_device
from engine.export import errands
from engine.export.mesh import MeshOutput
from engine.export.views import Output, along
from engine.lighting import placing
from engine.lighting.lights import MapLight, PointLight

RECOGNISABLE_DB = 20.0  # held-out PSNR; a blank picture of lego scores about 10
DRAG_SECONDS = 15.0
LIGHTS_SIZE = 512
VIDEO_SECONDS, VIDEO_SIZE = 1, (640, 360)
_MOVES_PER_SECOND = 100


class TimedWindow(Window):
    """Notes when each new picture is handed to the screen."""

    def __init__(self, launch: Launch, desktop: Desktop) -> None:
        super().__init__(launch, desktop)
        self.pictures: list[tuple[float, int]] = []  # the time, and the picture's training step
        self.widths: list[int] = []  # of each, as rendered
        self.resize: tuple[int, int] | None = None

    def draw(self) -> None:
        if self.resize is not None:
            dpg.configure_viewport(0, width=self.resize[0], height=self.resize[1])
            self.resize = None
        before = self.viewport.picture.canvas
        super().draw()
        if (canvas := self.viewport.picture.canvas) and canvas is not before:
            self.pictures.append((time.time(), canvas.frame.step))
            self.widths.append(canvas.frame.sides[0].picture.shape[1])

    def wait_for_training(self, seconds: float) -> tuple[float, int]:
        while (run := self.worker.status.run) is None or run.seconds < seconds or not run.step:
            time.sleep(0.25)
        return time.time(), run.step


def drag(
    window: TimedWindow,
    start_at: tuple[int, int] = (1000, 400),
    seconds: float = DRAG_SECONDS,
    pace: int = 3,
) -> dict[str, float]:
    """To and fro without a break. A frame counts only if it has a new picture."""
    moves = []
    for index in range(int(seconds * _MOVES_PER_SECOND)):
        step = pace if index // 120 % 2 else -pace
        moves += ["mousemove_relative", "--", str(step), "0", "sleep", str(1 / _MOVES_PER_SECOND)]
    grab = ["mousemove", *map(str, start_at), "sleep", "0.1", "mousedown", "1", "getmouselocation"]
    script = ["xdotool", *grab, *moves, "mouseup", "1"]
    with subprocess.Popen(script, stdout=subprocess.PIPE) as xdotool:
        assert xdotool.stdout is not None
        xdotool.stdout.readline()  # the location, printed just before the first move
        start, first_step = window.wait_for_training(0)
    end, last_step = window.wait_for_training(0)
    times = [start, *(moment for moment, _ in window.pictures if start < moment < end), end]
    return {
        "frames_per_second": (len(times) - 2) / (end - start),
        "size": median_low(window.widths[-len(times) :]),
        "longest_stall": max(after - before for before, after in itertools.pairwise(times)),
        "steps_per_second": (last_step - first_step) / (end - start),
    }


def settle(window: TimedWindow, size: tuple[int, int] | None = None) -> float:
    """Wait for the final picture, and say how long that took."""
    started = time.time()
    while True:
        canvas, store = window.viewport.picture.canvas, window.store
        wanted = store and store.view.request(*(size or window.viewport.size))
        if canvas and canvas.frame.final and canvas.frame.request == wanted:
            return time.time() - started
        time.sleep(0.01)


def tools(window: TimedWindow) -> dict[str, float]:
    """On a paused run: a split view's waits, its dragging, and the automatic orbit's rate."""

    def press(*keys: str) -> float:
        subprocess.run(["xdotool", "mousemove", "1000", "400", "key", *keys], check=True)
        return time.time()

    def wait_for(scale: int, sides: int, reference: int) -> float:
        while True:
            frame = canvas.frame if (canvas := window.viewport.picture.canvas) else None
            shape = frame and (frame.request.scale, len(frame.sides), frame.final)
            if frame and shape == (scale, sides, True) and frame.quality.reference >= reference:
                return time.time()
            time.sleep(0.01)

    wait_for(1, 1, 0)
    started = press("v")
    figures = {"full size": wait_for(1, 2, 0) - started, "scored": wait_for(1, 2, 2) - started}
    started = press("4")
    figures |= {"small": wait_for(8, 2, 0) - started, "converged": wait_for(8, 2, 8) - started}
    figures |= drag(window)
    started = press("r", "o")
    time.sleep(DRAG_SECONDS)
    return figures | {
        "orbit": sum(moment > started for moment, _ in window.pictures) / DRAG_SECONDS
    }


def lights(window: TimedWindow) -> dict[str, dict[str, float]]:
    """Drag a light to and fro in a small picture, and see how long the final one then takes."""

    def settled() -> float:
        return settle(window, (LIGHTS_SIZE, LIGHTS_SIZE))

    def measure_drag() -> dict[str, float]:
        settled()
        assert window.store is not None
        request = window.store.view.request(LIGHTS_SIZE, LIGHTS_SIZE)
        x, y = placing.seen_at(request.staging.lights or (), request.camera)[0][0]
        figures = drag(window, (SIDEBAR_WIDTH + round(x), round(y)), seconds=9.6)
        assert window.store.view.orbit.camera(LIGHTS_SIZE, LIGHTS_SIZE) == request.camera
        return figures | {"settled": settled()}

    window.resize = (SIDEBAR_WIDTH + LIGHTS_SIZE, LIGHTS_SIZE)
    settled()
    assert window.store is not None and window.store.rig is not None
    rig = window.store.rig
    if not any(isinstance(light, PointLight) for light in rig.lights):
        rig.add(window.store.view.orbit.camera(LIGHTS_SIZE, LIGHTS_SIZE))
    figures = {"point": measure_drag()}
    first = rig.lights
    for _ in range(15):
        rig.add(window.store.view.orbit.camera(LIGHTS_SIZE, LIGHTS_SIZE))
    rig.swap(None, MapLight(preset="studio"))
    figures["many"] = measure_drag()
    rig.take(first)
    window.worker.train()
    while not window.worker.status.training:
        time.sleep(0.1)
    time.sleep(5)
    return figures | {"training": measure_drag()}


def capture_drags(window: TimedWindow) -> dict[str, dict[str, float]]:
    """Drag in training and then paused. Screenshots from mid-drag are saved beside the run."""
    window.wait_for_training(5)
    store, run, figures = window.store, window.worker.status.run, {}
    assert store is not None and run is not None

    def save_screenshot(name: str) -> None:
        path = run.folder.parent / f"{run.model}-{name.replace(', ', '-')}.png"
        ImageGrab.grab(xdisplay=os.environ["DISPLAY"]).save(path, compress_level=1)

    def measure_drag(name: str, position: tuple[int, int]) -> None:
        threading.Timer(3.0, save_screenshot, [name]).start()
        figures[name] = drag(window, position, seconds=4.8, pace=1)

    for state in ("training", "paused"):
        if store.rig is not None:
            request = store.view.request(*window.viewport.size)
            x, y = placing.seen_at(request.staging.lights or (), request.camera)[0][0]
            measure_drag(f"light, {state}", (SIDEBAR_WIDTH + round(x), round(y)))
        measure_drag(f"orbit, {state}", (1000, 700))
        window.worker.pause()
        settle(window)
    time.sleep(0.5)
    save_screenshot("final")
    return figures


def features(window: TimedWindow) -> dict[str, float]:
    """On a paused run: the seconds from asking for each thing until it is there."""
    settle(window)
    store, worker, figures = window.store, window.worker, {}
    run = worker.status.run
    assert store is not None and run is not None
    for buffer in reversed(run.buffers):
        # From a camera of its own, so that nothing is kept from the last.
        store.change(buffer=buffer, orbit=store.view.orbit.turned(0.01, 0))
        figures[buffer] = settle(window)
    store.change(split=True)
    figures["split"] = settle(window)
    store.change(split=False)
    settle(window)
    store.path.use_preset("turntable")
    path = replace(store.path.path.lasting(VIDEO_SECONDS), size=VIDEO_SIZE)
    requests, beside = along(path, store.view.request(*path.size)), run.folder.parent
    video = errands.views(requests, Output(beside / "window.mp4"))
    mesh = errands.mesh(None, MeshOutput(beside / "window.glb"))
    for name, ask in (
        ("save", lambda: worker.save(beside / "saved")),
        ("video", lambda: worker.export(video)),
        ("mesh", lambda: worker.export(mesh)),
    ):
        started, told = time.time(), len(worker.status.notices)
        ask()
        while len(worker.status.notices) == told:
            time.sleep(0.01)
        assert worker.status.notices[-1].kind == "info", worker.status.notices[-1].text
        figures[name] = time.time() - started
    return figures


def recognisable(window: TimedWindow) -> float:
    """When the screen first showed a model that had been scored above the threshold."""
    for seconds in itertools.count(1):
        window.wait_for_training(seconds)
        history = window.worker.status.run.history if window.worker.status.run else ()
        steps = [m.step for m in history if (m.held_out_psnr or m.train_psnr) >= RECOGNISABLE_DB]
        if moments := [moment for moment, step in window.pictures if steps and step >= steps[0]]:
            break
    return moments[0]


def measure(window: TimedWindow, task: str, launched: float) -> dict[str, Any]:
    if task == "launch":
        return {"seconds": recognisable(window) - launched}
    if task == "drag":
        # From the start, when steps are slowest, and again once the model is sharp.
        window.wait_for_training(1)
        early = drag(window)
        window.wait_for_training(58)
        return {"early": early, "late": drag(window)}
    if task == "slow drag":
        window.wait_for_training(15)
        return drag(window)
    if task == "orbit":
        settle(window)
        return {"quick": drag(window), "gentle": drag(window, pace=1)}
    if task == "features":
        while not window.pictures:
            time.sleep(0.01)
        return {"open": window.pictures[0][0] - launched} | features(window)
    if task == "screenshots":
        return capture_drags(window)
    if task == "tools":
        return tools(window)
    if task == "lights":
        return lights(window)
    start, _ = window.wait_for_training(0)
    while window.worker.status.training:
        time.sleep(0.25)
    return {"seconds": time.time() - start}


def main() -> None:
    task, launched, *arguments = sys.argv[1:]
    options = parse([*arguments, "--fresh"])
    launch = prepare(options, choose_device(options.device))
    window = TimedWindow(launch, connect_to_desktop())
    script = threading.Thread(
        target=lambda: print(json.dumps(measure(window, task, float(launched)))), daemon=True
    )
    script.start()
    window.run(lambda: not script.is_alive() or window.worker.status.failed)


if __name__ == "__main__":
    main()
