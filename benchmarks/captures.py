"""Measure real captures, through the commands.

    python -m benchmarks.captures quality DATASET [--scale K] [--solve] [OPTIONS OF TRAIN]
    python -m benchmarks.captures poses DATASET
    python -m benchmarks.captures loading DATASET [--photos N]

Linux only. Run nothing else beside it.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from benchmarks.machine import describe_machine
from benchmarks.targets import ROOT, Bench, print_rows
from engine import api, runs
from engine.data.dataset import View
from engine.data.loading import load_dataset
from engine.geometry.drift import turns_of
from engine.geometry.lenses import COEFFICIENTS
from engine.models.protocol import Refinable
from engine.training.session import Session

_Rows = Iterator[tuple[str, str]]
_LARGE_PIXELS = 12e6


def quality(options: argparse.Namespace, rest: list[str], scratch: Path) -> _Rows:
    """With `--solve`, from its photos alone."""
    source = options.dataset
    if options.solve:
        os.environ["XDG_CACHE_HOME"] = str(scratch / "cache")
        source = load_dataset(source).splits["train"][0].photo.parent
        started = time.perf_counter()
        dataset = load_dataset(source)
        placed = f"{len(dataset.splits['train'])} placed, {len(dataset.skipped)} not"
        yield "Solving", f"{placed}, in {time.perf_counter() - started:.0f} s"
    bench = Bench(source, scratch, options.device)
    run = bench.train("--seconds", str(options.seconds), "--holdout", "8", *rest)
    scores = bench.evaluate(run, "--scales", str(options.scale))
    figures = "{psnr:.2f} dB, SSIM {ssim:.3f}, {step:,} steps, {seconds_per_frame:.2f} s a frame"
    yield f"Scale {options.scale} after {options.seconds:g} s", figures.format(**scores)


def poses(options: argparse.Namespace, _: list[str], scratch: Path) -> _Rows:
    """Every training camera is turned by one degree, about its own centre and a random axis."""
    splits = load_dataset(options.dataset).splits
    axes = Rotation.random(len(splits["train"]), rng=0).as_rotvec()
    turns = Rotation.from_rotvec(axes / np.linalg.norm(axes, axis=1)[:, None], degrees=True)
    for name, views in splits.items():
        frames = [_frame(view, view.photo.resolve()) for view in views]
        for frame, turn in zip(frames, turns.as_matrix() if name == "train" else (), strict=False):
            pose = np.array(frame["transform_matrix"])
            pose[:, :3] = turn @ pose[:, :3]
            frame["transform_matrix"] = pose.tolist()
        (scratch / f"transforms_{name}.json").write_text(json.dumps({"frames": frames}))
    for name, source, *flags in (
        ("One degree out, refined", scratch, "--refine-poses"),
        ("True poses", options.dataset),
        ("One degree out, as they are", scratch),
    ):
        run = Bench(source, scratch, options.device).train(
            "--seconds", str(options.seconds), *flags
        )
        session = api.open_run(run, options.device)
        yield name, _scores(session)
        if flags:
            yield "The scene's offset", f"{_align(session, splits['train']):.4f} units"
            yield "The same run, with that taken out", _scores(session)


def _scores(session: Session) -> str:
    psnrs = [scores.psnr for scores in api.evaluate(session).values()]
    return f"{np.mean(psnrs):.2f} dB; {psnrs[0]:.2f} at full size"


def _align(session: Session, truth: Sequence[View]) -> float:
    """Move the whole scene, so that the true training cameras see it as the refined ones do."""
    model, scene = session.model, session.model.scene
    assert isinstance(model, Refinable)
    learnt = runs.read_tensors(session.folder, "optimiser", session.record)["photos.poses"]
    given = np.array([view.camera.pose for view in session.load_dataset().splits["train"]])
    turns = turns_of(learnt.double(), torch.from_numpy(given[..., :3])).numpy()
    axes = Rotation.from_rotvec(turns).as_matrix() @ given[..., :3]
    places = given[..., 3] + learnt[:, 1].numpy() * scene.distance
    true = np.array([view.camera.pose for view in truth])
    points = np.random.default_rng(0).uniform(scene.box.lower, scene.box.upper, (64, 3))

    def seen(points: np.ndarray, axes: np.ndarray, places: np.ndarray) -> np.ndarray:
        local = (points - places[:, None]) @ axes
        return np.ravel(local[..., :2] / local[..., 2:])

    def matrix(motion: np.ndarray) -> np.ndarray:
        return (1 + motion[6]) * Rotation.from_rotvec(motion[:3]).as_matrix()

    wanted = seen(points, true[..., :3], true[..., 3])
    motion = least_squares(
        lambda each: seen(points @ matrix(each).T + each[3:6], axes, places) - wanted, np.zeros(7)
    ).x
    parts = (matrix(motion), motion[3:6])
    model.follow(*(torch.tensor(part, dtype=torch.float32, device=model.device) for part in parts))
    return float(np.linalg.norm(motion[3:6]))


def loading(options: argparse.Namespace, _: list[str], scratch: Path) -> _Rows:
    """Its photos, enlarged to 12 megapixels with a sensor's noise, and repeated under new names."""
    views, random, frames = (
        load_dataset(options.dataset).splits["train"],
        np.random.default_rng(0),
        [],
    )
    for index in range(options.photos):
        view, path = views[index % len(views)], scratch / f"{index:05d}.jpg"
        if index < len(views):
            zoom = math.sqrt(_LARGE_PIXELS / (view.camera.width * view.camera.height))
            size = (round(view.camera.width * zoom), round(view.camera.height * zoom))
            pixels = np.array(Image.open(view.photo).convert("RGB").resize(size))
            noisy = pixels + random.integers(-5, 6, (*pixels.shape[:2], 1), dtype=np.int16)
            Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=93)
        else:
            path.hardlink_to(scratch / f"{index % len(views):05d}.jpg")
        frames.append(_frame(view, path))
    (scratch / "transforms.json").write_text(json.dumps({"frames": frames}))
    yield "A photo", f"{(scratch / '00000.jpg').stat().st_size / 1e6:.1f} MB"
    run, started = scratch / "run", time.perf_counter()
    line = [ROOT / "main.py", "train", scratch, "--out", run, "--preset", "medium", "--steps", 300]
    process = subprocess.Popen(
        [sys.executable, *map(str, line), "--device", options.device],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while not (run / "run.json").exists() and process.poll() is None:
        time.sleep(0.1)
    yield (
        f"Launch to the first step, {options.photos} photos",
        f"{time.perf_counter() - started:.0f} s",
    )
    usage = os.wait4(process.pid, 0)[2]
    record = json.loads((run / "run.json").read_text())
    yield "Finest scale", str(record["scene"]["scales"][0])
    yield "Peak memory", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    yield "A step", f"{1000 * record['seconds'] / record['step']:.0f} ms"


def _frame(view: View, photo: Path) -> dict[str, object]:
    camera = view.camera
    (fl_x, fl_y), (cx, cy) = camera.focal, camera.centre
    lens = {"w": camera.width, "h": camera.height, "fl_x": fl_x, "fl_y": fl_y, "cx": cx, "cy": cy}
    terms = dict(zip(COEFFICIENTS, camera.distortion, strict=False))
    return {"file_path": str(photo), "transform_matrix": camera.pose, **lens, **terms}


def main() -> None:
    tasks = {task.__name__: task for task in (quality, poses, loading)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("task", choices=tasks)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--seconds", type=float, default=300, help="of training before scoring")
    parser.add_argument("--scale", type=int, default=1, help="to score at")
    parser.add_argument("--solve", action="store_true", help="ignore the dataset's poses")
    parser.add_argument("--photos", type=int, default=300, help="to load")
    parser.add_argument("--device", default="auto")
    options, rest = parser.parse_known_args()
    print(f"{options.dataset} on {describe_machine()}\n\n| What | Measured |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        print_rows(tasks[options.task](options, rest, Path(scratch)))


if __name__ == "__main__":
    main()
