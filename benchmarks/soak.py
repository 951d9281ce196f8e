"""Click, drag, type and resize at random while the window trains, and watch its health.

    python -m benchmarks.soak DATASET [--minutes 20] [--seed 0]

Needs Linux with Xvfb and xdotool. It works in a scratch folder, and ends with status 1 if the
window raised, the worker failed, or either stood still.
"""

import argparse
import contextlib
import faulthandler
import gc
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import dearpygui.dearpygui as dpg
import torch

from app.arguments import parse
from app.commands.view import prepare
from app.window.desktop import Desktop, connect_to_desktop
from app.window.launch import Launch, launch_on
from app.window.window import Window
from benchmarks.targets import virtual_screen
from engine.devices import choose_device

_KEYS = "Left Right Up Down plus minus comma period " + " ".join("wasdqzfrcp1234velohbtkkgx")
_RARE_KEYS = "F1 F12 Escape space ctrl+s ctrl+shift+s ctrl+o"
_CHECKS = 10
_TENSORS = (torch.Tensor, torch.nn.Parameter)
_HUNG_SECONDS = 90


class Soaked(Window):
    def __init__(self, launch: Launch, desktop: Desktop) -> None:
        super().__init__(launch, desktop)
        self.drawn_at, self.longest_frame = time.monotonic(), 0.0
        self.going_home: Launch | None = None
        dpg.disable_item("menu Quit")

    def draw(self) -> None:
        if (launch := self.going_home) is not None:
            self.going_home = None
            self.open(launch)
        super().draw()
        now = time.monotonic()
        self.drawn_at, self.longest_frame = now, max(self.longest_frame, now - self.drawn_at)
        faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)


def act(chance: random.Random) -> str:
    """One random deed, as xdotool's commands."""
    width, height = dpg.get_viewport_client_width(), dpg.get_viewport_client_height()

    def place(right: int = width, bottom: int = height, top: int = 0) -> str:
        return f"mousemove {chance.randrange(right)} {chance.randrange(top, bottom)} sleep 0.06"

    def click(where: str) -> str:
        return f"{where} click 1 sleep 0.1"

    if dpg.is_item_shown("path prompt"):
        # One click at most, so that browsing cannot leave the scratch folder.
        answer = chance.choice(["Return", "Escape"])
        return f"{click(place(620, 420))} key {answer} sleep 0.3 key Escape"
    button = chance.choice("1113")
    stroke = " ".join(place() for _ in range(chance.randint(1, 8)))
    sweep = (
        f"mousemove_relative -- {chance.randint(-4, 4)} {chance.randint(-2, 2)} sleep 0.01 " * 60
    )
    size = f"{chance.randint(640, 1280)} {chance.randint(400, 800)}"
    deeds = {
        click(place()): 14,
        click(place(320, top=24)): 22,
        click(place(top=height - 100)): 8,
        f"{click(place(250, 24))} {click(place(330, 240))}": 3,
        f"{place()} click --repeat 2 --delay 40 1": 3,
        f"{place()} mousedown {button} {stroke} mouseup {button}": 10,
        f"{place()} mousedown 1 {sweep} mouseup 1": 8,
        f"{place()} click --repeat 3 --delay 20 {chance.choice('45')}": 6,
        f"key {chance.choice(_KEYS.split())}": 20,
        f"key {chance.choice(_RARE_KEYS.split())}": 3,
        f"search --name ^Conelight$ windowsize {size}": 3,
        "sleep 1": 3,
    }
    return chance.choices(list(deeds), list(deeds.values()))[0]


def describe(window: Soaked) -> str:
    status, view = window.worker.status, window.store and window.store.view
    faulthandler.dump_traceback()
    return f"{status.loading}, {window.worker.outlook}, {status.notices[-3:]}, {view}"


def settled_memory(window: Soaked, run: Path) -> float:
    """In gigabytes, back on the first run and training, since other models need other amounts."""
    worker, deadline = window.worker, time.monotonic() + _HUNG_SECONDS
    subprocess.run(["xdotool", "key", "Escape"], check=True)
    before = worker.status.run
    window.going_home = launch_on(run, choose_device())
    while (now := worker.status.run) is None or before is None or now.serial == before.serial:
        time.sleep(0.2)
        assert time.monotonic() < deadline, "the run did not open"
    step = now.step
    while (now := worker.status.run) is None or now.step < step + 20:
        worker.cancel()
        worker.train()
        time.sleep(0.5)
        assert time.monotonic() < deadline, f"training did not go on: {describe(window)}"
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e9


def held_memory() -> str:
    """In gigabytes: tensors that are still reachable, and Dear PyGui's textures, which stay."""
    gc.unfreeze()
    storages = (each.untyped_storage() for each in gc.get_objects() if type(each) in _TENSORS)
    tensors = sum({each.data_ptr(): each.nbytes() for each in storages}.values())
    gc.freeze()
    items = (each for each in dpg.get_all_items() if dpg.does_item_exist(each))
    textures = [each for each in items if dpg.get_item_type(each).endswith("RawTexture")]
    pixels = sum((dpg.get_item_width(e) or 0) * (dpg.get_item_height(e) or 0) for e in textures)
    return f"{tensors / 1e9:.2f} in tensors, {16 * pixels / 1e9:.2f} in {len(textures)} textures"


def soak(window: Soaked, seconds: float, seed: int, outcome: list[str]) -> None:
    chance, worker, deeds, memory = random.Random(seed), window.worker, 0, []
    while (run := worker.status.run) is None:
        time.sleep(0.2)
    started, window.longest_frame = time.monotonic(), 0.0
    for check in range(1, _CHECKS + 1):
        while time.monotonic() < started + seconds * check / _CHECKS:
            subprocess.run(["xdotool", *act(chance).split()], check=False)
            deeds += 1
            assert not worker.status.failed, worker.status.notices[-1].text
            if deeds % 25 == 0:  # or one long export, or one pause, would take up the rest
                worker.cancel()
                worker.train()
        memory.append(f"{settled_memory(window, run.folder):.2f}")
        print(f"{deeds} deeds, {memory[-1]} GB, {held_memory()}", file=sys.stderr, flush=True)
    last = worker.status.run
    outcome += [
        f"| Random deeds; runs opened | {deeds:,}; {last and last.serial} |",
        f"| Longest time between two frames | {window.longest_frame:.1f} s |",
        f"| Memory at each tenth | {', '.join(memory)} GB |",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options, outcome = parser.parse_args(), list[str]()
    dataset = options.dataset.resolve()
    faulthandler.enable()
    with tempfile.TemporaryDirectory() as scratch, virtual_screen():
        (deep := Path(scratch, "a", "b")).mkdir(parents=True)
        os.environ["XDG_CONFIG_HOME"] = scratch
        with contextlib.chdir(deep):
            launch = prepare(parse([str(dataset), "--out", "runs/first"]), choose_device())
            window = Soaked(launch, connect_to_desktop())
            arguments = (window, 60 * options.minutes, options.seed, outcome)
            script = threading.Thread(target=soak, args=arguments, daemon=True)
            script.start()
            status = window.run(lambda: not script.is_alive())
    said = {notice.text for notice in status.notices if notice.kind == "error"}
    print(*outcome, *(f"| Error shown | {text} |" for text in said), sep="\n")
    sys.exit(0 if outcome else 1)


if __name__ == "__main__":
    main()
